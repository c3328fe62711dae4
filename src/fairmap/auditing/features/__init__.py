"""Attacker features: numbers that may reveal that a row was made up by a map, as a domain expert would notice.

Examples are a hiring date on a Sunday, a price with an unusual ending, and a total that is not the sum of its parts.
`facts` reads basic properties off each value, the other modules derive features from those, and `reader` collects them
all.

No code here sees a row's group. Nor does it reuse the map's search for constraints, because it must catch what that
search misses. A row is compared with the real rows of other people, and never with its own original.
"""

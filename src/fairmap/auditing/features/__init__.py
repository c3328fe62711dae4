"""Signs of a made-up row, as someone who knows the field would look for them.

Nothing here sees a row's group, and nothing is shared with the map's own finder of constraints: these signs
must catch what that misses. A row is compared with the real rows of other people, never with its own original.
"""

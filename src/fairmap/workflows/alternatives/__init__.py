"""Less discriminatory alternatives: fit several fairer ways to decide, and compare them with the user's own.

Each is a map that scores and decides a table's rows. It is fitted on two thirds of the audited rows, and all are
evaluated on the same held-out third.
"""

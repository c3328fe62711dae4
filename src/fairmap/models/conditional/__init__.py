"""Fit one variable's distribution, given the earlier variables and the group.

Its logits are a sum. `fit.py` adds the parts in turn: a linear `trend`, `count_tables`, a small `network`, and last the
`group_effects`, which are the only part that must be told from noise with care. `shrinkage.py` does that.
"""

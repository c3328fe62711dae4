"""Fit one variable's distribution, given the earlier variables and the group.

The model's logits are a sum of parts, which `fit.py` fits in turn: a linear `trend`, `count_tables`, a small `network`,
and the `group_effects`. A spurious group effect would change rows needlessly, so `shrinkage.py` shrinks those toward
zero.
"""

"""Find the most accurate decisions at one cut-off that meet a fairness criterion.

`problem` states the task. `thresholds` solves it with a cut-off for each group, `mixtures` with a random choice among
cut-offs, and `additive` without the group, by a sum of step functions of the other columns. `classes`
states the task for more than two classes, which `additive` and its `multipliers` solve too.
"""

"""Exact relations between columns. A row that broke one would show that it had been moved.

Methods never see a constrained column: it is folded away before they run and worked out again afterwards.
"""

from collections.abc import Sequence

from fairmap.arrays import Floats, differs
from fairmap.encoding.constraints.base import Constraint, ConstraintSearch
from fairmap.encoding.constraints.dummies import find_dummies
from fairmap.encoding.constraints.formulas import find_formulas
from fairmap.encoding.constraints.lookups import find_lookups
from fairmap.encoding.constraints.orderings import find_orderings
from fairmap.randomness import RowGenerator


def find_constraints(search: ConstraintSearch) -> list[Constraint]:
    """The table's constraints, in the order in which they are restored."""
    found: list[list[Constraint]] = []
    for finder in (find_dummies, find_formulas, find_lookups, find_orderings):
        found.append(list(finder(search)))
    dummies, formulas, lookups, orderings = found
    # A column derived early may depend on one that was derived later.
    return dummies + orderings + lookups[::-1] + formulas[::-1]


def restore(constraints: Sequence[Constraint], before: Floats, after: Floats, row_rng: RowGenerator) -> None:
    """Work out the constrained columns of `after` in place. Where that cannot be done, a constraint's cells go back."""
    for number, constraint in enumerate(constraints):
        constraint.restore(before, after, row_rng.fork(number))
    undone = True
    while undone:
        undone = False
        for constraint in constraints:
            columns = constraint.columns
            rows = constraint.broken(after) & differs(before[:, columns], after[:, columns]).any(axis=1)
            for column in columns:
                after[rows, column] = before[rows, column]
            undone |= bool(rows.any())

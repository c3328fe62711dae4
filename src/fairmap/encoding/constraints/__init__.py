"""Exact relations between columns. A row that broke one would show that it had been moved.

Methods never see a tied column: it is folded away before they run and worked out again afterwards.
"""

from collections.abc import Sequence

from fairmap.arrays import Floats, differs
from fairmap.encoding.constraints.base import Evidence, Tie
from fairmap.encoding.constraints.dummies import find_dummies
from fairmap.encoding.constraints.formulas import find_formulas
from fairmap.encoding.constraints.lookups import find_lookups
from fairmap.encoding.constraints.orderings import find_orderings
from fairmap.randomness import Draws


def find_ties(evidence: Evidence) -> list[Tie]:
    """The table's ties, in the order in which they are restored."""
    found: list[list[Tie]] = []
    for finder in (find_dummies, find_formulas, find_lookups, find_orderings):
        found.append(list(finder(evidence)))
    dummies, formulas, lookups, orderings = found
    # A column derived early may depend on one that was derived later.
    return dummies + orderings + lookups[::-1] + formulas[::-1]


def restore(ties: Sequence[Tie], before: Floats, after: Floats, draws: Draws) -> None:
    """Work out the tied columns of `after` in place. Where that cannot be done, a tie's cells go back."""
    for number, tie in enumerate(ties):
        tie.restore(before, after, draws.fork(number))
    undone = True
    while undone:
        undone = False
        for tie in ties:
            columns = tie.columns
            rows = tie.broken(after) & differs(before[:, columns], after[:, columns]).any(axis=1)
            for column in columns:
                after[rows, column] = before[rows, column]
            undone |= bool(rows.any())

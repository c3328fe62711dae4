"""FlipTest (Black, Yeom and Fredrikson, 2020): whose decision changes when their row is mapped, and why."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats, Ints, Mask

#: Columns are ranked only for a flipset of at least this many rows. The mean change of fewer rows mostly reflects the
#: map's random draws, and could disclose those people's own values.
FEWEST_RANKED_ROWS = 10


@dataclass(frozen=True)
class Shift:
    """How mapping changes one column within a flipset. Each category is treated as a column of 0 and 1."""

    column: str
    category: str | None
    mean_change: float  # in the column's own units; in days for a date
    mean_change_in_sd: float
    mean_sign: float  # the share of rows in which the value rose, minus the share in which it fell


@dataclass(frozen=True)
class Flipset:
    """The rows whose decision changes in one direction, and the paper's transparency report on them."""

    rows: list[int]  # the rows' positions in the table
    by_change: list[Shift]  # ranked by the size of the mean change in standard deviations, largest first
    by_sign: list[Shift]  # ranked by the size of the mean sign, largest first


@dataclass(frozen=True)
class GroupFlips:
    """The two flipsets of one protected group."""

    group: str
    label: str | None  # the true label of these rows, if rows were mapped separately within each label
    rows: int
    advantaged: Flipset  # the rows whose decision is favourable before mapping, but not after
    disadvantaged: Flipset  # the rows whose decision is favourable only after mapping


def flipset(rows: Ints, columns: Sequence[tuple[str, str | None]], before: Floats, after: Floats) -> Flipset:
    """Return the flipset of `rows`, with the columns ranked by how mapping changes them in those rows.

    `before` and `after` have shape (n_rows, len(columns)). Each of `columns` is (name, None) for a number, or (name,
    category) for an indicator of that category. A change to or from a blank counts as no change.
    """
    if len(rows) < FEWEST_RANKED_ROWS:
        return Flipset(rows.tolist(), [], [])
    changes = np.nan_to_num(after[rows] - before[rows])
    spreads = np.ma.masked_invalid(before).std(axis=0).filled(0)
    # Every category is scaled by 0.5, the largest standard deviation that an indicator can have. Dividing a rare
    # category by its own small standard deviation would put it first in every report.
    is_category: Mask = np.array([category is not None for _, category in columns])
    spreads = np.where(is_category, 0.5, np.where(spreads > 0, spreads, 1))
    shifts = [
        Shift(*column, float(change.mean()), float(change.mean() / spread), float(np.sign(change).mean()))
        for column, change, spread in zip(columns, changes.T, spreads, strict=True)
        if change.any()
    ]
    return Flipset(
        rows.tolist(),
        sorted(shifts, key=lambda shift: -abs(shift.mean_change_in_sd)),
        sorted(shifts, key=lambda shift: (-abs(shift.mean_sign), -abs(shift.mean_change_in_sd))),
    )

"""FlipTest (Black, Yeom and Fredrikson, 2020): whose decision turns when their row is mapped, and why."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats, Ints, Mask

#: The mean change of fewer rows is mostly the map's random draws, and may show those people's own values.
FEWEST_RANKED_ROWS = 10


@dataclass(frozen=True)
class Shift:
    """How a column changes within a flipset. A category counts as a column of 0 and 1."""

    column: str
    category: str | None
    mean_change: float  # in the column's own units; in days for a date
    mean_change_in_sd: float
    mean_sign: float


@dataclass(frozen=True)
class Flipset:
    rows: list[int]  # positions in the table
    by_change: list[Shift]  # the transparency report, largest first
    by_sign: list[Shift]


@dataclass(frozen=True)
class GroupFlips:
    group: str
    label: str | None  # the true label, where rows were mapped within it
    rows: int
    advantaged: Flipset  # favourable as they are, and not once mapped
    disadvantaged: Flipset  # favourable only once mapped


def flipset(rows: Ints, columns: Sequence[tuple[str, str | None]], before: Floats, after: Floats) -> Flipset:
    """`before` and `after` have a column for each number and each category. A blank counts as no change."""
    if len(rows) < FEWEST_RANKED_ROWS:
        return Flipset(rows.tolist(), [], [])
    changes = np.nan_to_num(after[rows] - before[rows])
    spreads = np.ma.masked_invalid(before).std(axis=0).filled(0)
    # Dividing a rare category by its own small spread would put it first in every report.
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

"""Pairs of columns in which only a few combinations of values occur, such as a department and a division."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.messages import quoted
from fairmap.rules.functions import blanks_last
from fairmap.rules.rule import Rule
from fairmap.stored import stored


@stored("pair_levels")
class PairLevels:
    """A coarse coding of one column into *levels*: its frequent values, or equal-width intervals over its range."""

    column: int
    points: Floats  # The values, or the bounds of the intervals. Infinity stands for a blank.
    is_grid: bool  # Whether the levels are intervals.

    def of(self, values: Floats) -> Ints:
        """Each row's level, or -1 for a value that has none."""
        column = blanks_last(values[:, self.column])
        levels = np.searchsorted(self.points, column, "right") - 1
        is_known = levels < len(self.points) - 1 if self.is_grid else self.points[levels] == column
        return np.where(is_known, levels, -1)


@stored("known_pairs")
class KnownPairs(Rule):
    """A mapped row should not have a combination of two columns' values that occurs in no training row.

    New real rows occasionally have an unseen combination too. So a violation only causes the row's mapping to be drawn
    again, and never restores the original values.
    """

    first: PairLevels
    second: PairLevels
    seen: Mask  # Shape (levels of the first, levels of the second).

    is_strict: ClassVar[bool] = False

    @property
    def columns(self) -> list[int]:
        return [self.first.column, self.second.column]

    @property
    def targets(self) -> list[int]:
        return []

    def describe(self, names: Sequence[str]) -> str:
        first, second = (quoted(names[j]) for j in self.columns)
        return f"{first} and {second} keep to the pairs of values that real rows have"

    def broken(self, after: Floats) -> Mask:
        first, second = self.first.of(after), self.second.of(after)
        return np.asarray((first >= 0) & (second >= 0) & ~self.seen[first, second])

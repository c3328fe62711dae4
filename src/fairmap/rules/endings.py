"""How a number ends: whether it is round, falls on a weekday, or is a whole number of another unit."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.discretiser import Discretiser
from fairmap.messages import quoted
from fairmap.randomness import RowGenerator
from fairmap.rules.patterns import DaysOfMonth, Lattice, Pattern
from fairmap.rules.rule import Rule
from fairmap.stored import stored


@stored("ending", added={"shares": None, "maps_frequency": False})
class Ending(Rule):
    """A rule that keeps the endings of a column's values realistic, such as round hundreds or prices ending in .99.

    A value's *ending* is the index of the first pattern that it follows, or the number of patterns if it follows none.

    Methods map the ending as an extra categorical column, so each ending becomes as frequent as in the target group.
    The mapped amount is then shifted to a nearby value with that ending.
    """

    column: int
    # The index of the derived column that holds each value's ending, or None if all values follow the first pattern.
    part: int | None
    patterns: list[Pattern]
    discretiser: Discretiser  # The discretiser of the column.
    of_days: bool  # The column counts days.
    # The number of attempts to find a nearby value with the wanted ending. With 0, the rule is only checked.
    tries: int = 8
    # The share of each ending among the privileged group's rare values. If the shares are given, frequent values count
    # as having no ending, because changing their ending would turn them into rare values. A row that has no ending and
    # is mapped to a rare value then draws an ending with these probabilities.
    shares: Floats | None = None
    # Whether a row gets a frequent value exactly if it was mapped to having no ending. People who have a frequent value
    # in one column tend to have one in the next, which is lost if each column decides that by itself.
    maps_frequency: bool = False

    @property
    def columns(self) -> list[int]:
        return [self.column, *self.parts]

    @property
    def targets(self) -> list[int]:
        return [self.column] if self.tries else []

    @property
    def parts(self) -> dict[int, tuple[int, str]]:
        return {} if self.part is None else {self.part: (self.column, "ending")}

    def describe(self, names: Sequence[str]) -> str:
        patterns = ", ".join(dict.fromkeys(map(self._in_words, self.patterns)))
        rate = "" if self.part is None else ", as often as real values do"
        return f"{quoted(names[self.column])} keeps to {patterns}{rate}"

    def endings(self, values: Floats) -> Floats:
        """Each value's ending. It is NaN for a blank, and for a value so frequent that it has a bin to itself."""
        follows = np.column_stack(
            [*(pattern.holds(values) for pattern in self.patterns), np.ones(len(values))]
        )
        in_own_bin = np.r_[self.discretiser.spikes, True][self.discretiser.code(values)]
        has_none = in_own_bin & (np.isin(values, self.discretiser.support) | np.isnan(values))
        if self.shares is not None:
            has_none |= np.isin(values, self.discretiser.support[self.discretiser.tiers > 0])
        return np.where(has_none, np.nan, follows.argmax(axis=1))

    def measure(self, values: Floats) -> None:
        values[:, self.part] = self.endings(values[:, self.column])

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        """Move each amount with the wrong ending to a value that has the wanted one, further away at each try."""
        rows = np.flatnonzero(self.changed(before, after))
        aims = np.zeros(len(rows)) if self.part is None else after[rows, self.part]
        if self.maps_frequency:
            is_other_kind = np.isnan(aims) != np.isnan(self.endings(after[rows, self.column]))
            others = rows[is_other_kind]
            after[others, self.column] = self.discretiser.with_frequency(
                after[others, self.column], np.isnan(aims[is_other_kind]), row_rng[others].fork("frequency")
            )
        if self.shares is not None:
            drawn = np.searchsorted(np.cumsum(self.shares)[:-1], row_rng[rows].uniform("ending"))
            aims = np.where(np.isnan(aims), drawn, aims)
        endings = np.array([self.endings(after[rows, self.column]), aims])
        is_wrong = np.abs(endings[1] - endings[0]) > 0  # This is false where either ending is NaN.
        rows, (present, wanted) = rows[is_wrong], endings[:, is_wrong].astype(int)
        steps = np.array([*(pattern.step for pattern in self.patterns), 0])
        low, high = self.discretiser.amount_range
        for k in range(self.tries):
            if not len(rows):
                break
            # A value that is rounder than wanted, such as 500, represents all the amounts that round to it, so it is
            # shifted at random within its pattern's step.
            reach = steps[present] * (present < wanted) * (1 + k / 4) + steps[wanted] * k / 2
            try_rng = row_rng[rows].fork(k)
            shifted = after[rows, self.column] + reach * (try_rng.uniform("shift") - 0.5)
            # Rounding a value near the column's minimum or maximum can take it out of range. So each further attempt
            # starts farther from those limits.
            margin = steps[wanted] * k / self.tries
            points = self._near(shifted.clip(low + margin, high - margin), wanted, try_rng)
            reached = self.endings(points) if self.part else np.nan_to_num(self.endings(points))
            if self.shares is not None:
                # A value that is already frequent in the column is accepted only in the later attempts. Accepting it
                # at once would make it more frequent than in real rows.
                reached = np.where(np.isnan(reached) & (k >= self.tries // 2), wanted, reached)
            fits = (reached == wanted) & (points >= low) & (points <= high)
            after[rows[fits], self.column] = points[fits]
            rows, present, wanted = rows[~fits], present[~fits], wanted[~fits]

    def broken(self, after: Floats) -> Mask:
        return super().broken(after) if self.tries else self.endings(after[:, self.column]) > 0

    def _near(self, values: Floats, wanted: Ints, row_rng: RowGenerator) -> Floats:
        """For each value, a nearby point of its wanted pattern."""
        result, uniform = self.discretiser.snap(values), row_rng.uniform("origin")
        # Keep only the support points that are valid values of the column. The others only shape the distribution.
        known = self.discretiser.support[
            self.discretiser.snap(self.discretiser.support) == self.discretiser.support
        ]
        for k, pattern in enumerate(self.patterns):
            points = pattern.near(values[wanted == k], uniform[wanted == k])
            if isinstance(pattern, Lattice):  # A known value shows how a conversion of units was rounded.
                above = known[np.searchsorted(known[:-1], points - pattern.tolerance)]
                points = np.where(np.abs(above - points) <= pattern.tolerance, above, points)
            result[wanted == k] = points
        return result

    def _in_words(self, pattern: Pattern) -> str:
        if isinstance(pattern, DaysOfMonth):
            return "certain days of the month"
        if self.of_days and pattern.step == 7:
            return "certain days of the week"
        if len(pattern.origins) == 1 and pattern.holds(np.zeros(1))[0]:
            return f"multiples of {pattern.step:.5g}"
        return f"endings that repeat every {pattern.step:.5g}"

"""How a number ends: round or not, on a weekday or not, on the lattice of another unit.

Which of its column's patterns a value follows is a variable of its own, so it reaches the target's rate. The
moved amount then goes to a value close by that follows it.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.constraints.base import Constraint, ConstraintSearch
from fairmap.encoding.constraints.calendars import DAY
from fairmap.encoding.constraints.lattices import (
    DaysOfMonth,
    Lattice,
    Pattern,
    converted_unit,
    favoured_patterns,
)
from fairmap.encoding.constraints.precision import Precision
from fairmap.encoding.discretiser import Discretiser
from fairmap.messages import quoted
from fairmap.randomness import RowGenerator
from fairmap.stored import stored
from fairmap.table.columns import DateColumn
from fairmap.table.people import RARE_BELOW, once_per_person

_FEWEST_VALUES, _MOST_VALUES, _SMOOTH_VALUES = 20, 5000, 20_000
# Of the rows. Where fewer have a rare value, the column's own values already end as they should, at their own rates.
_LEAST_RARE_SHARE = 0.1


@stored("ending")
class Ending(Constraint):
    column: int
    part: int | None  # None where every value follows the first pattern
    patterns: list[Pattern]  # a value's ending is the first that it follows, or their number
    discretiser: Discretiser
    of_days: bool
    tries: int = 8  # with 0 none is mended, and a row whose value ends otherwise is drawn again

    @property
    def columns(self) -> list[int]:
        return [self.column, *self.parts]

    @property
    def parts(self) -> dict[int, tuple[int, str]]:
        return {} if self.part is None else {self.part: (self.column, "ending")}

    def describe(self, names: Sequence[str]) -> str:
        def words(pattern: Pattern) -> str:
            if isinstance(pattern, DaysOfMonth):
                return "certain days of the month"
            if self.of_days and pattern.step == 7:
                return "certain days of the week"
            if len(pattern.origins) == 1 and pattern.holds(np.zeros(1))[0]:
                return f"multiples of {pattern.step:.5g}"
            return f"endings that repeat every {pattern.step:.5g}"

        steps = map(words, self.patterns)
        rate = ", as often as real values do" * (self.part is not None)
        return f"{quoted(names[self.column])} keeps to {', '.join(dict.fromkeys(steps))}{rate}"

    def endings(self, values: Floats) -> Floats:
        """A blank has none, nor has a value with a bin of its own."""
        follows = np.column_stack(
            [*(pattern.holds(values) for pattern in self.patterns), np.ones(len(values))]
        )
        is_spike = np.r_[self.discretiser.spikes, True][self.discretiser.code(values)]
        return np.where(
            is_spike & (np.isin(values, self.discretiser.support) | np.isnan(values)),
            np.nan,
            follows.argmax(axis=1),
        )

    def measure(self, values: Floats) -> None:
        values[:, self.part] = self.endings(values[:, self.column])

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        rows = np.flatnonzero(self.changed(before, after))
        aims = np.zeros(len(rows)) if self.part is None else after[rows, self.part]
        endings = np.array([self.endings(after[rows, self.column]), aims])
        is_wrong = np.abs(endings[1] - endings[0]) > 0  # not where either is NaN
        rows, (present, wanted) = rows[is_wrong], endings[:, is_wrong].astype(int)
        steps = np.array([*(pattern.step for pattern in self.patterns), 0])
        for k in range(self.tries):
            if not len(rows):
                break
            # A value that is too round stood for all those around it.
            reach = steps[present] * (present < wanted) * (1 + k / 4) + steps[wanted] * k / 2
            try_rng = row_rng[rows].fork(k)
            shifted = after[rows, self.column] + reach * (try_rng.uniform("shift") - 0.5)
            # At an end of the range, the nearest point may lie outside it.
            (low, high), margin = self.discretiser.amount_range, steps[wanted] * k / self.tries
            found = self._near(shifted.clip(low + margin, high - margin), wanted, try_rng)
            reached = self.endings(found) if self.part else np.nan_to_num(self.endings(found))
            fits = (reached == wanted) & (found >= low) & (found <= high)
            after[rows[fits], self.column] = found[fits]
            rows, present, wanted = rows[~fits], present[~fits], wanted[~fits]

    def broken(self, after: Floats) -> Mask:
        return super().broken(after) if self.tries else self.endings(after[:, self.column]) > 0

    def _near(self, values: Floats, wanted: Ints, row_rng: RowGenerator) -> Floats:
        found, uniform, known = (
            self.discretiser.snap(values),
            row_rng.uniform("origin"),
            self.discretiser.support,
        )
        known = known[
            self.discretiser.snap(known) == known
        ]  # a point between two possible values is never written
        for k, pattern in enumerate(self.patterns):
            points = pattern.near(values[wanted == k], uniform[wanted == k])
            if isinstance(pattern, Lattice):  # a known value shows how the conversion was rounded
                above = known[np.searchsorted(known[:-1], points - pattern.tolerance)]
                points = np.where(np.abs(above - points) <= pattern.tolerance, above, points)
            found[wanted == k] = points
        return found


def find_endings(search: ConstraintSearch, precisions: Sequence[Precision]) -> Iterator[Ending]:
    for j, shape in list(search.shapes.items()):
        column, is_computed = search.columns[j], j in search.computed
        of_days = (isinstance(column, DateColumn) and column.tick == DAY) or j in search.days
        if j in search.fixed | search.unordered or (not of_days if is_computed else j in search.derived):
            continue
        if search.discretisers[j].empty_gaps.all() and shape.empty_gaps.all():
            continue
        values = search.values[:, j]
        rows = once_per_person(search.people, values) & ~np.r_[shape.spikes, True][shape.code(values)]
        distinct, counts = np.unique(values[rows], return_counts=True)
        if len(distinct) < _FEWEST_VALUES:
            continue
        patterns = _patterns(search, j, values[rows], search.groups[rows], precisions, of_days=of_days)
        if not patterns:
            continue
        usual = max(patterns, key=lambda pattern: counts @ pattern.holds(distinct))
        are_rare = counts[counts < RARE_BELOW].sum() >= _LEAST_RARE_SHARE * counts.sum()
        is_always = counts @ ~usual.holds(distinct) <= 0.005 * counts.sum()
        if is_computed:
            # A mend would break its formula, and drawing again is enough only for a pattern that most days follow.
            if is_always and usual.holds(np.arange(366.0)).mean() > 0.5:
                yield Ending(j, None, [usual], shape, of_days, tries=0)
        elif is_always and (len(patterns) == 1 or not are_rare):
            yield Ending(j, None, [usual], shape, of_days)
        elif are_rare:
            search.add_parts(found := Ending(j, len(search.columns), patterns, shape, of_days), ordered=False)
            yield found


def _patterns(
    search: ConstraintSearch,
    j: int,
    values: Floats,
    groups: Ints,
    precisions: Sequence[Precision],
    *,
    of_days: bool,
) -> list[Pattern]:
    shape, rng = search.shapes[j], np.random.default_rng(0)
    if not of_days and (lattice := converted_unit(np.unique(values), shape.places, shape.grain)):
        return [lattice]
    # The groups' habits can cancel in the whole table. A value that recurs counts for little more than a lone one.
    step = len(values) // _MOST_VALUES + 1
    counted = [np.unique(part[::step], return_counts=True) for part in (values, values[groups == 0])]
    spread = np.ptp(np.quantile(counted[0][0], [0.1, 0.9])) / 2
    smooth = np.resize(counted[0][0], _SMOOTH_VALUES) + spread * (rng.random(_SMOOTH_VALUES) - 0.5)
    smooth = shape.snap(smooth[(smooth >= shape.support[0]) & (smooth <= shape.support[-1])])
    for precision in precisions:
        smooth = precision.shortened(smooth) if precision.column == j else smooth
    samples = [(distinct, 1 + np.log(counts)) for distinct, counts in counted]
    return favoured_patterns(samples, smooth, shape.places, shape.grain, of_days=of_days)

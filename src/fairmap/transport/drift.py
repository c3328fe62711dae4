"""Compare new rows with the table that a map was fitted on.

A map keeps a `Profile` of that table: a histogram of every column in every group, rounded so that it holds no person's
values. `DriftCheck` compares new rows with it, and with the schema, for two purposes:

- Applying a map refuses a table that the map would not hide, because its values lie outside what was fitted, or because
  the codes of two groups have been swapped. The map would then move the wrong rows, and widen the groups' difference.
- An audit lists the `Shift`s: the smaller changes in a group's distribution of a column.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import chdtrc, pdtrc

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.column_bins import bins_of, commonest
from fairmap.files.spool import Spool
from fairmap.messages import FairmapError, listed, notice, quoted
from fairmap.rules.combinations import Combination
from fairmap.stored import stored
from fairmap.table.columns import CategoryColumn, Column, RangedColumn
from fairmap.table.people import count_people, once_per_person
from fairmap.table.table import Table
from fairmap.table.weights import effective_rows
from fairmap.transport.schema import Parsed, Schema

Piece = TypeVar("Piece")

_FEWEST_PEOPLE = 30  # A group with fewer people is not profiled.
_LEVELS = np.arange(1, 20) / 20  # The quantiles at which a numeric column is cut into bins.
_MOST_CATEGORIES = 30  # This many categories of a column get a separate bin. All the others share one.
_FEWEST_VALUES = 20  # A column with fewer values in the new table cannot show drift.
# A value is *far* if it lies outside the fitted range by over this many times the range's width. Such a value is
# probably a typing error, or in another unit.
_FAR = 10
# A tail is long if it makes the range this many times as wide as that of the other 95% of the values. A new extreme may
# then lie as many times further out before it counts as far, up to `_LONGEST_TAIL` times.
_LONG_TAIL, _LONGEST_TAIL = 3, 100
# If training had no larger share of blanks in a column, a new blank there counts as drift.
_FEW_BLANKS = 0.05
# The number of standard errors by which a reversal must be significant. It is high because a table is refused on this
# evidence, so false alarms must be very rare.
_LEAST_Z = 5
# Two fitted groups are tested for a swap only if they differ by this many standard errors.
_LEAST_FITTED_Z = 3
# The smallest shift that is reported. A smaller one lowers an attacker's balanced error by under 0.04.
_LEAST_DISTANCE = 0.08
# The significance level over all groups and columns together: the share of unshifted tables that may raise an alarm.
_FALSE_ALARMS = 0.01
_REMEDY = "`allow_drift=True` maps the table anyway."


@stored("column_profile")
class ColumnProfile:
    """The histogram of one column in each group."""

    points: Floats  # the most common categories, or the boundaries between a numeric column's bins
    ordered: bool  # Whether the column holds numbers.
    # Shape (n_groups, len(points) + 2). The second-last bin holds all other categories, or the numbers above the last
    # boundary. The last bin holds the blanks.
    shares: Floats
    medians: Floats  # shape (n_groups,); NaN for a categorical column, or for a group that is too small

    @classmethod
    def of(
        cls, column: Column, values: Floats, members: Sequence[Mask], people: Ints, weights: Floats
    ) -> "ColumnProfile":
        """Profile one column. `members` has a mask of each group's rows, with none set if the group is too small."""
        medians = np.full(len(members), np.nan)
        if ordered := not isinstance(column, CategoryColumn):
            step = _step(values[once_per_person(people, values)])
            points = _cuts(values, step)
            medians = (
                np.rint(np.array([_median(values[rows], weights[rows]) for rows in members]) / step) * step
            )
        else:
            points = commonest(values, _MOST_CATEGORIES)
        empty = cls(points, ordered, np.zeros(0), medians)
        shares = np.array([empty.shares_of(values[rows], weights[rows]) for rows in members])
        return replace(empty, shares=shares.round(3))

    def bins(self, values: Floats) -> Ints:
        """Return the bin of each value, as a column index into `shares`."""
        return bins_of(values, self.points, ordered=self.ordered)

    def shares_of(self, values: Floats, weights: Floats) -> Floats:
        """Return the weighted share of these values that falls in each bin."""
        return np.bincount(self.bins(values), weights, len(self.points) + 2) / (weights.sum() or 1)


@stored("profile")
class Profile:
    """The histograms of all the columns of a fitted table."""

    columns: list[ColumnProfile]  # one for each column of the schema
    sizes: Floats  # each group's effective number of people, or 0 if the group is too small to profile

    @classmethod
    def of(
        cls, columns: Sequence[Column], values: Floats, groups: Ints, people: Ints, weights: Floats
    ) -> "Profile":
        """Profile `values`, which has shape (n_rows, n_columns). The other arrays have shape (n_rows,).

        A group with fewer than `_FEWEST_PEOPLE` people gets shares of 0, medians of NaN and a size of 0.
        """
        is_large = count_people(groups, people) >= _FEWEST_PEOPLE
        members = [(groups == g) & is_large[g] for g in range(len(is_large))]
        return cls(
            [
                ColumnProfile.of(c, v, members, people, weights)
                for c, v in zip(columns, values.T, strict=True)
            ],
            np.array([_effective_people(people[rows], weights[rows]) for rows in members]),
        )


@dataclass(frozen=True)
class Shift:
    """A shift in one group's distribution of one column."""

    group: str
    column: str
    distance: float  # the Kolmogorov-Smirnov distance on coarse bins, or the total variation for categories
    what: str  # the statistic that illustrates the shift, such as "median" or "share of blanks"
    before: str  # that statistic when the map was fitted
    after: str  # that statistic in the new table


@dataclass(frozen=True)
class _Likeness:
    """Running sums that measure how much the rows of each group resemble each fitted group.

    The likeness of a row x to a fitted group g is the sum over the columns j of P_g(bin of x_j), where P_g is the
    histogram in the profile. The sums for separate chunks of a table can be added with `+`.
    """

    rows: Floats  # shape (n_groups,): the number of rows
    sums: Floats  # shape (n_groups, n_fitted_groups): the sum of the rows' likenesses
    products: Floats  # shape (n_groups, n_fitted_groups, n_fitted_groups): sums of products, for variances

    @classmethod
    def of(cls, profile: Profile, columns: list[int], values: Floats, groups: Ints) -> "_Likeness":
        """Compute the sums from `values`, with shape (n_rows, n_columns). Only the listed `columns` are used."""
        size = len(profile.sizes)
        likeness = np.zeros((len(groups), size))
        for j in columns:
            likeness += profile.columns[j].shares.T[profile.columns[j].bins(values[:, j])]
        by_group = [likeness[groups == group] for group in range(size)]
        sums, products = [rows.sum(axis=0) for rows in by_group], [rows.T @ rows for rows in by_group]
        return cls(1.0 * np.bincount(groups, minlength=size), np.array(sums), np.array(products))

    def __add__(self, other: "_Likeness") -> "_Likeness":
        return _Likeness(self.rows + other.rows, self.sums + other.sums, self.products + other.products)

    def swapped(self, profile: Profile, columns: list[int]) -> tuple[int, int] | None:
        """Return the indices of two groups that appear to be swapped, or None if there is no such pair.

        For groups g and h, let s(x) = (likeness of x to g) - (likeness of x to h). On data like the fitted table,
        mean(s | g) - mean(s | h) is about the squared distance between the two groups' histograms, which is positive.
        The groups count as swapped if that difference is significantly negative, and at least half the fitted size.
        """
        for g, h in combinations(
            np.flatnonzero((profile.sizes > 0) & (self.rows >= _LEAST_Z**2)).tolist(), 2
        ):
            if not (fitted := _fitted_difference(profile, columns, g, h)):
                continue
            contrast = np.eye(len(self.rows))[g] - np.eye(len(self.rows))[h]
            means = self.sums[[g, h]] @ contrast / self.rows[[g, h]]
            variances = self.products[[g, h]] @ contrast @ contrast / self.rows[[g, h]] - means**2
            error = np.sqrt((variances.clip(0) / self.rows[[g, h]]).sum())
            if means[0] - means[1] < -max(fitted / 2, _LEAST_Z * error):
                return g, h
        return None


class FarValue(NamedTuple):
    row: int
    column: RangedColumn
    text: str


@dataclass(frozen=True)
class DriftCount:
    """The evidence of drift in one chunk of a table. The arrays have one count for each of the schema's columns."""

    rows: int
    judged: Ints  # The non-blank values, plus the blanks in a column that had hardly any in training.
    outside: Ints  # Of those values: the new categories, the numbers out of range, and the blanks.
    blanks: Ints  # The blanks among those.
    far_in_tail: Ints  # The values beyond `_FAR`, without the allowance for a long tail.
    far: FarValue | None = None  # The first value that is far even with that allowance.
    likeness: _Likeness | None = None
    broke_rule: int = 0  # The rows for which every candidate broke a rule.

    @classmethod
    def empty(cls, schema: Schema) -> "DriftCount":
        judged, outside, blanks, far_in_tail = np.zeros((4, len(schema.columns)), int)
        return cls(0, judged, outside, blanks, far_in_tail)

    def __add__(self, later: "DriftCount") -> "DriftCount":
        return DriftCount(
            self.rows + later.rows,
            self.judged + later.judged,
            self.outside + later.outside,
            self.blanks + later.blanks,
            self.far_in_tail + later.far_in_tail,
            self.far or (later.far and later.far._replace(row=self.rows + later.far.row)),
            self.likeness + later.likeness
            if self.likeness and later.likeness
            else self.likeness or later.likeness,
            self.broke_rule + later.broke_rule,
        )


@dataclass(frozen=True)
class DriftCheck:
    """Compares new rows with those that a map was fitted on. Maps of format version 1 have no profile."""

    schema: Schema
    profile: Profile | None

    def count(self, parsed: Parsed, groups: Ints | None) -> DriftCount:
        """Count one piece of a table. `groups` is None where the map does not read the groups."""
        schema = self.schema
        # A blank label is no drift, since rows that are yet to be decided have none. A combination's variable is never
        # blank, although the column that it is named after may often be.
        combined = {rule.members[0] for rule in schema.rules.rules if isinstance(rule, Combination)}
        complete = {
            v.name
            for v in schema.variables
            if v.blank_share <= _FEW_BLANKS and not v.is_label and v.column not in combined
        }
        (judged, outside, blanks, far_in_tail), far = np.zeros((4, len(schema.columns)), int), []
        for j, (column, values) in enumerate(zip(schema.columns, parsed.values.T, strict=True)):
            blanks[j] = np.isnan(values).sum() if column.name in complete else 0
            judged[j] = (~np.isnan(values)).sum() + blanks[j]
            outside[j] = column.outside(values).sum() + blanks[j]
            if isinstance(column, RangedColumn) and column.name not in schema.roles.fixed and outside[j]:
                # How far each value lies below and above the fitted range, in widths of that range.
                past = np.array([column.low - values, values - column.high]) / (
                    column.high - column.low or np.inf
                )
                far_in_tail[j] = (past > _FAR).sum()
                for row in np.flatnonzero((_FAR * self._tail_lengths(j, column) < past.T).any(axis=1))[:1]:
                    cells = parsed.table.cells(column.name)
                    far.append(FarValue(int(row), column, cells.texts[cells.index[row]]))
        likeness = None
        if self.profile and groups is not None and self._features:
            likeness = _Likeness.of(self.profile, self._features, parsed.values, groups)
        first_far = min(far, key=lambda value: value.row, default=None)
        return DriftCount(len(parsed.values), judged, outside, blanks, far_in_tail, first_far, likeness)

    def watch(self, results: Iterable[tuple[Piece, DriftCount]], *, refuse: bool) -> Iterator[Piece]:
        """Yield the mapped chunks of a table, given each with its `DriftCount`.

        Drift is judged on the sum of the counts, so the verdict does not depend on the size of the chunks. With
        `refuse`, chunks are held back while the rows so far look drifted, and FairmapError is raised if they still do
        at the end.
        """
        total = DriftCount.empty(self.schema)
        with Spool[Piece]() as held_back:
            for piece, count in results:
                total += count
                if refuse and total.far:
                    raise _far_error(total.far)
                if refuse and self._objection(total):
                    held_back.append(piece)
                else:
                    yield from held_back.drain()
                    yield piece
            if held_back.count:
                raise FairmapError(
                    f"This table has drifted from the one that the map was fitted on: {self._objection(total)} "
                    + _REMEDY
                )
        self._give_notices(total)

    def shifts(self, table: Table, people: Ints, weights: Floats) -> list[Shift] | None:
        """Return the table's shifts from the profile that are both large and significant, with the largest first.

        `people` and `weights` have shape (n_rows,). Significance is by a two-sample chi-squared test, with Bonferroni's
        correction. Groups with very few people are skipped. Without a profile, the result is None and a notice.
        """
        schema, profile, shifts = self.schema, self.profile, []
        if profile is None:
            notice(
                "Shifts are not measured, because this map file has no summary of the table that it was fitted on. "
                "Fit the map again to measure them."
            )
            return None
        parsed, groups = schema.parse(table), schema.groups.assign(table)
        present = [j for j, reading in enumerate(parsed.readings) if reading is not None]
        tests = len(schema.columns) * len(schema.groups)
        for g, name in enumerate(schema.groups.names):
            rows = groups == g
            size, fitted_size = _effective_people(people[rows], weights[rows]), profile.sizes[g]
            if min(size, fitted_size) < _FEWEST_PEOPLE / 3:
                continue
            for j in present:
                column, fitted, values = schema.columns[j], profile.columns[j], parsed.values[rows, j]
                old, new = fitted.shares[g], fitted.shares_of(values, weights[rows])
                gaps = new - old
                pooled = (old * fitted_size + new * size) / (fitted_size + size)
                statistic = (gaps**2 / np.maximum(pooled, 1e-3)).sum() / (1 / size + 1 / fitted_size)
                p_value = chdtrc(max((pooled > 0).sum() - 1, 1), statistic)
                distance = np.abs(np.cumsum(gaps)).max() if fitted.ordered else np.abs(gaps).sum() / 2
                if distance >= _LEAST_DISTANCE and p_value * tests < _FALSE_ALARMS:
                    change = _in_words(column, fitted, g, new, _median(values, weights[rows]), distance)
                    shifts.append(Shift(name, column.name, float(distance), *change))
        return sorted(shifts, key=lambda shift: -shift.distance)

    @property
    def _features(self) -> list[int]:
        return [j for j, column in enumerate(self.schema.columns) if column.name != self.schema.roles.label]

    def _tail_lengths(self, j: int, column: RangedColumn) -> Floats:
        """Return the factors by which `_FAR` is multiplied below and above the fitted range, with shape (2,).

        A factor is the width of the range divided by its width without the outer 5% of the values on that side. It is 1
        unless that ratio exceeds `_LONG_TAIL`.
        """
        if not self.profile or not len(cuts := self.profile.columns[j].points):
            return np.ones(2)
        bulks = np.array([column.high - cuts[0], cuts[-1] - column.low])
        lengths = (column.high - column.low) / np.where(bulks > 0, bulks, np.inf)
        return np.where(lengths > _LONG_TAIL, np.minimum(lengths, _LONGEST_TAIL), 1)

    def _objection(self, total: DriftCount) -> str | None:
        """Why the table must be refused, as the end of a sentence, or None."""
        columns, names = self.schema.columns, self.schema.groups.names
        rare = np.array(
            [column.rare_share if isinstance(column, CategoryColumn) else 0 for column in columns]
        )
        is_mostly_new = (total.judged >= _FEWEST_VALUES) & (total.outside > total.judged * (1 + rare) / 2)
        # Of m new values, m / n are expected to pass the largest of n fitted ones. A change of unit gives many more.
        expected = total.rows / sum(self.schema.groups.counts)
        is_stretched = (total.far_in_tail > 0) & (total.outside > 3 + 10 * expected)
        for is_drifted, amount in ((is_mostly_new, "most"), (is_stretched, "too many")):
            if is_drifted.any():
                return (
                    f"{amount} values of {listed(columns[j].name for j in np.flatnonzero(is_drifted))} are new, blank "
                    "or out of range, so the map would not hide the groups. Check their units and spelling, or fit "
                    "again."
                )
        if self.profile and total.likeness and (pair := total.likeness.swapped(self.profile, self._features)):
            first, second = (quoted(names[group]) for group in pair)
            return (
                f"the rows of {first} look like those that were fitted as {second}, and the reverse. Check whether "
                f"the codes in {listed(self.schema.roles.sensitive)} are swapped, or fit again."
            )
        return None

    def _give_notices(self, total: DriftCount) -> None:
        shares = {variable.name: variable.blank_share for variable in self.schema.variables}
        expected = total.rows * np.array([shares.get(column.name, 0) for column in self.schema.columns])
        # Blanks are unusual only if there are clearly over twice as many as the fitted table would have.
        is_usual = pdtrc(total.blanks - 1, 2 * expected) > _FALSE_ALARMS
        counts = zip(self.schema.columns, total.outside - is_usual * total.blanks, strict=True)
        if named := [f"{count:,} in {quoted(column.name)}" for column, count in counts if count]:
            more = f" and {len(named) - 12} more columns" if len(named) > 12 else ""
            notice(
                f"Some values of these {total.rows:,} rows are rare, new, unusually blank or outside the fitted range: "
                f"{', '.join(named[:12])}{more}. The map may hide the group less well in those rows. If they are many, "
                "fit it again on recent rows."
            )
        if total.broke_rule:
            notice(
                f"For {total.broke_rule:,} of {total.rows:,} rows, the map found no version that keeps all the rules "
                "of real rows. Such a row keeps its original values in the columns of a formula that failed, or has a "
                "pair of values that no training row had. `fairmap inspect MAP` lists the rules."
            )


def _far_error(value: FarValue) -> FairmapError:
    column = value.column
    return FairmapError(
        f"{quoted(value.text)} in column {quoted(column.name)}, data row {value.row + 1:,}, has drifted far outside "
        f"the fitted range, {column.label(column.low)} to {column.label(column.high)}. A map would pull it in for "
        f"one group and leave it for another. Check the value and its unit, or fit again. {_REMEDY}"
    )


def _in_words(
    column: Column, fitted: ColumnProfile, g: int, new: Floats, new_median: float, distance: float
) -> tuple[str, str, str]:
    """Choose a statistic that illustrates group `g`'s shift, and return its name, old value and new value as texts.

    `new` has the group's share in each bin of `fitted`, with the blanks last. The statistic is the share of blanks if
    that explains half of the `distance`. Otherwise it is the share of the category that changed most, or the median if
    that moved to another bin, or else the share below the cut at which the distributions differ most.
    """
    old, cuts = fitted.shares[g], fitted.points
    if abs(new[-1] - old[-1]) >= distance / 2:
        what, shares = "share of blanks", (old[-1], new[-1])
    elif not fitted.ordered:
        k = int(np.abs(new - old)[:-1].argmax())
        what, shares = (
            f"share of {column.label(cuts[k]) if k < len(cuts) else 'other values'}",
            (old[k], new[k]),
        )
    elif np.ptp(fitted.bins(np.array([fitted.medians[g], new_median]))) and not np.isnan(
        fitted.medians[g] + new_median
    ):
        return "median", column.label(fitted.medians[g]), column.label(new_median)
    else:
        k = int(np.abs(np.cumsum(new - old))[: len(cuts)].argmax())
        what, shares = f"share under {column.label(cuts[k])}", (old[: k + 1].sum(), new[: k + 1].sum())
    return what, f"{shares[0]:.0%}", f"{shares[1]:.0%}"


def _fitted_difference(profile: Profile, columns: list[int], g: int, h: int) -> float:
    """Return the squared distance between the histograms of groups g and h, corrected for sampling noise.

    The result is 0 if sampling noise alone could explain the distance.
    """
    first, second = (np.concatenate([profile.columns[j].shares[group] for j in columns]) for group in (g, h))
    variances = (
        (first + second) / 2 * (1 - (first + second) / 2) * (1 / profile.sizes[g] + 1 / profile.sizes[h])
    )
    distance = float(((first - second) ** 2 - variances).sum())
    return distance if distance > _LEAST_FITTED_Z * np.sqrt(2 * (variances**2).sum()) else 0.0


def _effective_people(people: Ints, weights: Floats) -> float:
    """Return the effective sample size (Kish), counting all the rows of one person as one observation."""
    return effective_rows(np.bincount(people, weights).astype(float)) if len(people) else 0.0


def _median(values: Floats, weights: Floats) -> float:
    """Return the weighted median of the non-blank values, or NaN if there are too few of them."""
    filled = ~np.isnan(values)
    if filled.sum() < _FEWEST_PEOPLE / 2 or not weights[filled].any():
        return np.nan
    return float(np.quantile(values[filled], 0.5, weights=weights[filled], method="inverted_cdf"))


def _step(values: Floats) -> float:
    """Return the unit to which a column's stored numbers are rounded: the largest power of ten <= spread / 20.

    The spread is the distance from the 5th to the 95th percentile, or the full range if that distance is 0.
    """
    filled = values[~np.isnan(values)]
    spread = (np.ptp(np.quantile(filled, [0.05, 0.95])) or np.ptp(filled)) if len(filled) else 0
    return float(10 ** np.floor(np.log10(spread / 20))) if 0 < spread < np.inf else 1.0


def _cuts(values: Floats, step: float) -> Floats:
    """Return the bin boundaries. They lie halfway between multiples of `step`, so no round value falls on one."""
    filled = values[~np.isnan(values)]
    return (
        np.unique((np.floor(np.quantile(filled, _LEVELS) / step) + 0.5) * step)
        if len(filled)
        else np.zeros(0)
    )

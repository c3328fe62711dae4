"""Count the values that lie outside what a map was fitted on, and refuse a table that the map would not hide."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.profile import Profile
from fairmap.encoding.swapped_groups import Likeness
from fairmap.files.spool import Spool
from fairmap.messages import FairmapError, listed, notice, quoted
from fairmap.rules.combinations import Combination
from fairmap.table.columns import CategoryColumn, RangedColumn
from fairmap.transport.schema import Parsed, Schema

Piece = TypeVar("Piece")

_FEWEST_VALUES = 20  # A column with fewer values in the new table cannot show drift.
# A value is *far* if it lies outside the fitted range by over this many times the range's width. Such a value is
# probably a typing error, or in another unit.
_FAR = 10
# A tail is long if it makes the range this many times as wide as that of the other 95% of the values. A new extreme may
# then lie as many times further out before it counts as far, up to `_LONGEST_TAIL` times.
_LONG_TAIL, _LONGEST_TAIL = 3, 100
_FEW_BLANKS = (
    0.05  # If training had no larger share of blanks in a column, a new blank there counts as drift.
)
_REMEDY = "`allow_drift=True` maps the table anyway."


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
    far_in_tail: Ints  # The values beyond `_FAR`, without the allowance for a long tail.
    far: FarValue | None = None  # The first value that is far even with that allowance.
    likeness: Likeness | None = None
    broke_rule: int = 0  # The rows for which every candidate broke a rule.

    @classmethod
    def empty(cls, schema: Schema) -> "DriftCount":
        judged, outside, far_in_tail = np.zeros((3, len(schema.columns)), int)
        return cls(0, judged, outside, far_in_tail)

    def __add__(self, later: "DriftCount") -> "DriftCount":
        return DriftCount(
            self.rows + later.rows,
            self.judged + later.judged,
            self.outside + later.outside,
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
        (judged, outside, far_in_tail), far = np.zeros((3, len(schema.columns)), int), []
        for j, (column, values) in enumerate(zip(schema.columns, parsed.values.T, strict=True)):
            new_blanks = np.isnan(values).sum() if column.name in complete else 0
            judged[j] = (~np.isnan(values)).sum() + new_blanks
            outside[j] = column.outside(values).sum() + new_blanks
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
            likeness = Likeness.of(self.profile, self._features, parsed.values, groups)
        first_far = min(far, key=lambda value: value.row, default=None)
        return DriftCount(len(parsed.values), judged, outside, far_in_tail, first_far, likeness)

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
        counts = zip(self.schema.columns, total.outside, strict=True)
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

"""Count the cells that lie outside what a map was fitted on, and refuse a table that the map would not hide."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.profile import Profile
from fairmap.encoding.swapped_groups import Likeness
from fairmap.messages import FairmapError, listed, notice, quoted
from fairmap.table.columns import CategoryColumn, RangedColumn
from fairmap.transport.schema import Parsed, Schema

Piece = TypeVar("Piece")

_FEWEST_CELLS = 20  # of a column; fewer cannot show drift
_FAR = 10  # widths of the fitted range; past that, a value is a slip or is in another unit
# A tail is long if it is this many times as wide as the range of the other 95% of the values. The next extreme may
# lie as many times further out again, up to `_LONGEST_TAIL`.
_LONG_TAIL, _LONGEST_TAIL = 3, 100
# Of m new values, m / n are expected to pass the largest of n fitted ones. A change of unit takes many more past it.
_SPARE_CELLS, _MOST_OVER_EXPECTED = 3, 10
_FEW_BLANKS = 0.05  # in training, for a column of blanks to be a fault and not a kind of row
_MOST_LISTED = 12
_REMEDY = "`allow_drift=True` maps the table anyway."


class FarCell(NamedTuple):
    row: int
    column: RangedColumn
    text: str


@dataclass(frozen=True)
class DriftCount:
    """By column of the schema. Counts of a table's pieces add up."""

    rows: int
    judged: Ints  # filled cells, and blanks where training had hardly any
    outside: Ints  # new categories, numbers out of range, and such blanks
    far_in_tail: Ints  # far values that a long tail could explain, if they are few
    far: FarCell | None = None  # the first that none could
    likeness: Likeness | None = None

    @classmethod
    def empty(cls, schema: Schema) -> "DriftCount":
        return cls(0, *np.zeros((3, len(schema.columns)), int))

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
        )


@dataclass(frozen=True)
class DriftCheck:
    """Compares new rows with those that a map was fitted on. Maps of the first format have no profile."""

    schema: Schema
    profile: Profile | None

    def count(self, parsed: Parsed, groups: Ints | None) -> DriftCount:
        """`groups` is None where the map does not read them."""
        schema = self.schema
        # Rows that are yet to be decided have no label.
        complete = {v.name for v in schema.variables if v.blank_share <= _FEW_BLANKS and not v.is_label}
        (judged, outside, far_in_tail), far = np.zeros((3, len(schema.columns)), int), []
        for j, (column, values) in enumerate(zip(schema.columns, parsed.values.T, strict=True)):
            new_blanks = np.isnan(values).sum() * (column.name in complete)
            judged[j] = (~np.isnan(values)).sum() + new_blanks
            outside[j] = column.outside(values).sum() + new_blanks
            if isinstance(column, RangedColumn) and column.name not in schema.roles.fixed and outside[j]:
                past = np.array([column.low - values, values - column.high]) / (
                    column.high - column.low or np.inf
                )
                far_in_tail[j] = (past > _FAR).sum()
                for row in np.flatnonzero((_FAR * self._tail_lengths(j, column) < past.T).any(axis=1))[:1]:
                    cells = parsed.table.cells(column.name)
                    far.append(FarCell(int(row), column, cells.texts[cells.index[row]]))
        likeness = None
        if self.profile and groups is not None and self._features:
            likeness = Likeness.of(self.profile, self._features, parsed.values, groups)
        first_far = min(far, key=lambda cell: cell.row, default=None)
        return DriftCount(len(parsed.values), judged, outside, far_in_tail, first_far, likeness)

    def watch(self, results: Iterable[tuple[Piece, DriftCount]], *, refuse: bool) -> Iterator[Piece]:
        """Pass mapped pieces on, and judge the whole table, so that its cutting into pieces changes nothing.

        While the rows so far look drifted, their pieces wait in a nameless file.
        """
        total, waiting = DriftCount.empty(self.schema), 0
        with ExitStack() as stack:
            for piece, count in results:
                total += count
                if refuse and total.far:
                    raise _far_error(total.far)
                if refuse and self._objection(total):
                    if not waiting:
                        file = stack.enter_context(tempfile.TemporaryFile())
                    pickle.dump(piece, file)
                    waiting += 1
                    continue
                if waiting:
                    file.seek(0)
                    yield from (pickle.load(file) for _ in range(waiting))
                    stack.close()
                    waiting = 0
                yield piece
        if waiting:
            raise FairmapError(
                f"This table has drifted from the one that the map was fitted on: {self._objection(total)} {_REMEDY}"
            )
        self._notice_outside(total)

    @property
    def _features(self) -> list[int]:
        return [j for j, column in enumerate(self.schema.columns) if column.name != self.schema.roles.label]

    def _tail_lengths(self, j: int, column: RangedColumn) -> Floats:
        """For the lower and the upper tail: how many times it widens the column's range if it is long, or else 1."""
        if not self.profile or not len(cuts := self.profile.columns[j].points):
            return np.ones(2)
        bulks = np.array([column.high - cuts[0], cuts[-1] - column.low])
        lengths = (column.high - column.low) / np.where(bulks > 0, bulks, np.inf)
        return np.where(lengths > _LONG_TAIL, np.minimum(lengths, _LONGEST_TAIL), 1)

    def _objection(self, total: DriftCount) -> str | None:
        columns, names = self.schema.columns, self.schema.groups.names
        rare = np.array([c.rare_share if isinstance(c, CategoryColumn) else 0 for c in columns])
        is_mostly_new = (total.judged >= _FEWEST_CELLS) & (total.outside > total.judged * (1 + rare) / 2)
        most = _SPARE_CELLS + _MOST_OVER_EXPECTED * total.rows / sum(self.schema.groups.counts)
        is_stretched = (total.far_in_tail > 0) & (total.outside > most)
        for is_drifted, amount in ((is_mostly_new, "most"), (is_stretched, "too many")):
            if is_drifted.any():
                return (
                    f"{amount} cells of {listed(columns[j].name for j in np.flatnonzero(is_drifted))} are new, blank "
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

    def _notice_outside(self, total: DriftCount) -> None:
        counts = zip(self.schema.columns, total.outside, strict=True)
        if named := [f"{quoted(column.name)} {count:,}" for column, count in counts if count]:
            more = f" and {len(named) - _MOST_LISTED} more columns" * (len(named) > _MOST_LISTED)
            notice(
                f"Cells that are rare, new, unusually blank or outside the fitted range, of {total.rows:,} rows: "
                f"{', '.join(named[:_MOST_LISTED])}{more}."
            )


def _far_error(cell: FarCell) -> FairmapError:
    column = cell.column
    return FairmapError(
        f"{quoted(cell.text)} in column {quoted(column.name)}, data row {cell.row + 1:,}, has drifted far outside the "
        f"fitted range, {column.label(column.low)} to {column.label(column.high)}. A map would pull it in for "
        f"one group and leave it for another. Check the cell and its unit, or fit again. {_REMEDY}"
    )

"""Count the cells that lie outside what a map was fitted on, and refuse a table that the map would not hide."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from fairmap.arrays import Ints
from fairmap.encoding.schema import Parsed, Schema
from fairmap.messages import FairmapError, listed, notice, quoted
from fairmap.table.columns import CategoryColumn, RangedColumn

Piece = TypeVar("Piece")

_FEWEST_CELLS = 20  # of a column; fewer cannot show drift
# In widths of the fitted range. Even under a Pareto tail of index 2, a new table half as long as the
# fitted one goes this far once in 250 times.
_FAR = 10
_FEW_BLANKS = 0.05  # in training, for a column of blanks to be a fault and not a kind of row
_MOST_LISTED = 12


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
    far: FarCell | None = None  # the first

    @classmethod
    def empty(cls, schema: Schema) -> "DriftCount":
        return cls(0, np.zeros(len(schema.columns), int), np.zeros(len(schema.columns), int))

    @classmethod
    def of(cls, schema: Schema, parsed: Parsed) -> "DriftCount":
        # Rows that are yet to be decided have no label.
        complete = {v.column for v in schema.variables if v.blank_share <= _FEW_BLANKS and not v.is_label}
        judged, outside, far = [], [], []
        for j, (column, values) in enumerate(zip(schema.columns, parsed.values.T, strict=True)):
            new_blanks = np.isnan(values).sum() * (j in complete)
            judged.append((~np.isnan(values)).sum() + new_blanks)
            outside.append(column.outside(values).sum() + new_blanks)
            if isinstance(column, RangedColumn) and column.name not in schema.roles.fixed and outside[-1]:
                reach = _FAR * (column.high - column.low) or np.inf
                for row in np.flatnonzero((values < column.low - reach) | (values > column.high + reach))[:1]:
                    cells = parsed.table.cells(column.name)
                    far.append(FarCell(int(row), column, cells.texts[cells.index[row]]))
        return cls(
            len(parsed.values),
            np.array(judged),
            np.array(outside),
            min(far, key=lambda c: c.row, default=None),
        )

    def __add__(self, later: "DriftCount") -> "DriftCount":
        far = self.far or (later.far and later.far._replace(row=self.rows + later.far.row))
        return DriftCount(
            self.rows + later.rows, self.judged + later.judged, self.outside + later.outside, far
        )

    def drifted(self, schema: Schema) -> list[str]:
        """The columns in which most cells lie outside, beyond the share that was rare in training."""
        rare = np.array([c.rare_share if isinstance(c, CategoryColumn) else 0 for c in schema.columns])
        is_drifted = (self.judged >= _FEWEST_CELLS) & (self.outside > self.judged * (1 + rare) / 2)
        return [schema.columns[j].name for j in np.flatnonzero(is_drifted)]


def watch_drift(
    schema: Schema, results: Iterable[tuple[Piece, DriftCount]], *, refuse: bool
) -> Iterator[Piece]:
    """Pass mapped pieces on, and judge the whole table, so that its cutting into pieces changes nothing.

    While the rows so far look drifted, their pieces wait in a nameless file.
    """
    total, waiting = DriftCount.empty(schema), 0
    with ExitStack() as stack:
        for piece, count in results:
            total += count
            if refuse and total.far:
                raise _far_error(total.far)
            if refuse and total.drifted(schema):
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
            "This table has drifted from the one that the map was fitted on: most cells of "
            f"{listed(total.drifted(schema))} are new, blank or out of range, so the map would not hide the groups. "
            "Check their units and spelling, or fit again. `allow_drift=True` maps the table anyway."
        )
    if found := [f"{quoted(c.name)} {n:,}" for c, n in zip(schema.columns, total.outside, strict=True) if n]:
        more = f" and {len(found) - _MOST_LISTED} more columns" * (len(found) > _MOST_LISTED)
        notice(
            f"Cells that are rare, new, unusually blank or outside the fitted range, of {total.rows:,} rows: "
            f"{', '.join(found[:_MOST_LISTED])}{more}."
        )


def _far_error(cell: FarCell) -> FairmapError:
    column = cell.column
    return FairmapError(
        f"{quoted(cell.text)} in column {quoted(column.name)}, data row {cell.row + 1:,}, has drifted far outside the "
        f"fitted range, {column.label(column.low)} to {column.label(column.high)}. A map would pull it in for "
        "one group and leave it for another. Check the cell and its unit, or fit again. "
        "`allow_drift=True` maps the table anyway."
    )

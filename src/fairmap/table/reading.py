"""A column that has been read as floats, and how new floats are written back into it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Mask, differs
from fairmap.table.cells import Cells, holds_numbers, patched, usual_nan, with_one_blank

NAN = "NaN"  # how a column of floats writes its blanks, if not as nulls


@dataclass(frozen=True)
class Reading:
    """One table's column as floats, with what it takes to write it again in a single spelling."""

    cells: Cells
    values: Floats
    spell: Callable[[float], str]
    respell: Callable[[str], str]
    blank: str | None

    def written(self, after: Floats, replaced: Mask | bool = False) -> pd.Series:
        """A `replaced` cell is written from its value alone, even where that has not changed."""
        series, moved = self.cells.series, differs(self.values, after) | replaced
        if holds_numbers(series) and self.spell is plain_number:
            result = patched(series, moved, after[moved])
            if usual_nan(result) is None:
                return result
            # A blank of another kind than the others would show that its row had moved.
            return with_one_blank(
                result, as_nan=self.blank == NAN if (own := usual_nan(series)) is None else own
            )
        if not moved.any() and not self.cells.is_text:
            return series
        distinct, index = np.unique(after[moved], return_inverse=True)
        # Among dates that are held as numbers, a number such as 0 may stand for a blank.
        filler = self.blank if holds_numbers(series) and (self.blank or "").lstrip("-").isdecimal() else None
        texts = [filler if np.isnan(value) else self.spell(value) for value in distinct.tolist()]
        if not self.cells.is_text:
            return patched(series, moved, _objects(self.cells.typed(texts))[index].tolist())

        # Unmoved cells are spelled anew too: a stray spelling would show that its row had not moved.
        is_blank = np.zeros(len(self.cells.objects), bool)
        is_blank[self.cells.index] = np.isnan(self.values)
        blank, pad = self._blank(is_blank), self._pad()
        kept = [None if b else self.respell(t) for t, b in zip(self.cells.texts, is_blank, strict=True)]
        spelled = _objects([blank if text is None else pad + text for text in kept + texts])
        source = self.cells.index.copy()
        source[moved] = len(kept) + index
        if isinstance(series.dtype, pd.StringDtype):
            return pd.Series(pd.array(spelled, series.dtype).take(source), series.index, name=series.name)
        rows = moved | (spelled[: len(kept)] != _objects(self.cells.objects))[self.cells.index]
        return patched(series, rows, spelled[source[rows]].tolist())

    def _blank(self, is_blank: Mask) -> str | None:
        seen = {self.cells.objects[k]: self.cells.counts[k] for k in np.flatnonzero(is_blank)}
        return self.blank if not seen or self.blank in seen else max(seen, key=seen.__getitem__)

    def _pad(self) -> str:
        """The space that follows each separator in some files."""
        return " " * all(cell.startswith(" ") for cell in self.cells.objects if cell) * any(self.cells.texts)


def _objects(values: Sequence[Any]) -> Any:
    return np.fromiter(values, object, len(values))


def plain_number(value: float) -> str:
    return np.format_float_positional(value, trim="-")

"""A column that has been parsed into floats, together with the means to write new floats back in its format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isnan
from typing import Any

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Mask, differs
from fairmap.table.cells import Cells, holds_numbers, patched, usual_nan, with_one_blank

#: The value of a column's `blank` field when an Arrow float column stores its blanks as NaN rather than as nulls.
NAN = "NaN"


@dataclass(frozen=True)
class Reading:
    """One column of one table, parsed into floats, with the functions that format its values consistently."""

    cells: Cells
    # Shape (n_rows,), with NaN for a blank.
    values: Floats
    # Formats a new value as text.
    spell: Callable[[float], str]
    # Rewrites an existing text in the same style, without rounding it to a float.
    respell: Callable[[str], str]
    # The fitted column's text for a blank, or None for a null.
    blank: str | None

    def written(self, after: Floats, replaced: Mask | bool = False) -> pd.Series:
        """Return the column with the values `after`, of shape (n_rows,), in its original dtype and text format.

        Rows that are marked in `replaced` are written from their float even if it has not changed. That discards
        anything that the float does not hold, such as extra digits. If nothing needs to change, the original series may
        be returned.
        """
        series = self.cells.series
        moved = differs(self.values, after) | replaced
        if holds_numbers(series) and self.spell is plain_number:
            result = patched(series, moved, after[moved])
            if usual_nan(result) is None:
                return result
            # Store all blanks in the same way, because a NaN among nulls would reveal that its row had been mapped.
            # Follow this table's convention, or the fitted table's if this one had no blanks.
            prefers_nan = usual_nan(series)
            return with_one_blank(result, as_nan=self.blank == NAN if prefers_nan is None else prefers_nan)
        if not moved.any() and not self.cells.is_text:
            return series
        distinct, index = np.unique(after[moved], return_inverse=True)
        # In a column of dates stored as integers, a filler such as 0 may stand for a blank.
        filler = self.blank if holds_numbers(series) and (self.blank or "").lstrip("-").isdecimal() else None
        texts = [filler if isnan(value) else self.spell(value) for value in distinct.tolist()]
        if not self.cells.is_text:
            return patched(series, moved, _objects(self.cells.typed(texts))[index].tolist())

        # Unchanged values are reformatted too, because an unusual spelling would reveal that its row had not been
        # mapped.
        is_blank = np.zeros(len(self.cells.objects), bool)
        is_blank[self.cells.index] = np.isnan(self.values)
        blank = self._blank(is_blank)
        pad = self._pad()
        kept = [None if b else self.respell(t) for t, b in zip(self.cells.texts, is_blank, strict=True)]
        spelled = _objects([blank if text is None else pad + text for text in kept + texts])
        # For each row, an index into `spelled`, which lists the existing distinct values and then the new ones.
        source = self.cells.index.copy()
        source[moved] = len(kept) + index
        if isinstance(series.dtype, pd.StringDtype):
            return pd.Series(pd.array(spelled, series.dtype).take(source), series.index, name=series.name)
        rows = moved | (spelled[: len(kept)] != _objects(self.cells.objects))[self.cells.index]
        return patched(series, rows, spelled[source[rows]].tolist())

    def _blank(self, is_blank: Mask) -> str | None:
        """Return the text for a blank: the fitted one, unless this table has blanks and never writes them that way.

        In that case the table's most common spelling is used. `is_blank` has one entry for each distinct value.
        """
        seen = {self.cells.objects[k]: self.cells.counts[k] for k in np.flatnonzero(is_blank)}
        return self.blank if not seen or self.blank in seen else max(seen, key=seen.__getitem__)

    def _pad(self) -> str:
        """Return " " if every non-empty value starts with a space, as in a file separated by ", ", and otherwise ""."""
        is_padded = all(value.startswith(" ") for value in self.cells.objects if value)
        return " " if is_padded and any(self.cells.texts) else ""


def _objects(values: Sequence[Any]) -> Any:
    return np.fromiter(values, object, len(values))


def plain_number(value: float) -> str:
    """Format a number with no exponent and no trailing zeros."""
    return np.format_float_positional(value, trim="-")

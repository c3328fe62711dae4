"""Cells that pass between formats with types and formats without."""

import datetime as dt
import json
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

#: Stand for a missing value in any column, apart from case.
BLANK_TEXTS = frozenset({"", "?", "n/a", "#n/a", "nan", "<na>", "null", "\\n"})


def as_text(value: object) -> str:
    """One spelling for a value of any type, so that 1, 1.0 and "1" are the same category."""
    if isinstance(value, str):
        return value
    if isinstance(value, float | np.floating):
        return np.format_float_positional(value, trim="-")
    if isinstance(value, dt.date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return format(value, "f")
    return str(value)


def as_objects(series: pd.Series) -> list[Any]:
    """Python's own values, with None for a blank."""
    if pd.api.types.is_float_dtype(series.dtype) and series.dtype.itemsize < 8:
        series = pd.Series(series.to_numpy(np.float32, na_value=np.nan).astype(str).astype(float))
    cells = (cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in series.tolist())
    # An Arrow column may have NaN beside its nulls.
    return [None if blank or cell != cell else cell for cell, blank in zip(cells, series.isna(), strict=True)]


def as_strings(series: pd.Series) -> pa.Array:
    if isinstance(series.dtype, pd.StringDtype):
        return (
            pa.chunked_array(pa.array(series)).combine_chunks().fill_null("")
            if len(series)
            else pa.array([], "string")
        )
    texts = (
        ""
        if cell is None
        else json.dumps(cell, default=as_text)
        if isinstance(cell, list | dict)
        else as_text(cell)
        for cell in as_objects(series)
    )
    return pa.array(texts, pa.string())


def frame_of(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> pd.DataFrame:
    """A frame of Python values, in which a column's numbers are of one type, and so are its dates.

    Otherwise 3 beside 3.0 could show which cells had moved. A workbook gives a time at midnight as a plain date.
    """
    columns = {}
    for j, name in enumerate(names):
        cells = [row[j] for row in rows]
        kinds = set(map(type, cells))
        if {int, float} <= kinds:
            cells = [float(cell) if type(cell) is int and abs(cell) < 2**53 else cell for cell in cells]
        if {dt.date, dt.datetime} <= kinds:
            cells = [
                dt.datetime.combine(cell, dt.time()) if type(cell) is dt.date else cell for cell in cells
            ]
        columns[name] = pd.Series(cells, dtype=object)
    return pd.DataFrame(columns, index=range(len(rows)))

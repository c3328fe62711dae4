"""Cells that pass between formats with types and formats without."""

import datetime as dt
import json
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairmap.messages import FairmapError, quoted

# Up to 15 digits survive a spreadsheet. A leading zero makes a code.
_PLAIN = {
    "int64[pyarrow]": r"^(-?(0|[1-9]\d{0,14}))?$",
    "double[pyarrow]": r"^(-?(0|[1-9]\d{0,14})(\.\d+)?)?$",
}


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
    return [None if blank else cell for cell, blank in zip(cells, series.isna(), strict=True)]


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
    """A frame of Python values, in which the numbers of a column are all whole or all floats.

    Otherwise 3 beside 3.0 could show which cells had moved.
    """
    columns = {}
    for j, name in enumerate(names):
        cells = [row[j] for row in rows]
        if {int, float} <= set(map(type, cells)):
            cells = [float(cell) if type(cell) is int and abs(cell) < 2**53 else cell for cell in cells]
        columns[name] = pd.Series(cells, dtype=object)
    return pd.DataFrame(columns, index=range(len(rows)))


def with_numbers(frames: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Frames of text, with a number's type for each column that starts out as plain numbers."""
    kinds: dict[str, str | None] = {}
    for frame in frames:
        typed = {}
        for name in frame.columns:
            texts = as_strings(frame[name])
            fitting = [
                k for k, plain in _PLAIN.items() if pc.all(pc.match_substring_regex(texts, plain)).as_py()
            ]
            kind = kinds.setdefault(name, fitting[0] if fitting and frame[name].any() else None)
            if kind and kind not in fitting:
                raise FairmapError(
                    f"Column {quoted(name)} changes its type far down the file, and this output format "
                    "needs one type a column. Write a .csv file instead."
                )
            if kind:
                numbers = pc.if_else(pc.equal(texts, ""), None, texts).cast(kind.partition("[")[0])
                typed[name] = pd.Series(pd.arrays.ArrowExtensionArray(numbers), frame.index)
        yield pd.DataFrame({name: typed.get(name, frame[name]) for name in frame.columns})


def for_models(frame: pd.DataFrame, *, is_text: bool) -> pd.DataFrame:
    """With the NumPy types that a user's model expects, and NaN for a blank."""
    frame = next(with_numbers([frame])) if is_text else frame
    cells = {
        name: [None if cell == "" else cell for cell in as_objects(frame[name])] for name in frame.columns
    }
    return pd.DataFrame(cells, frame.index)

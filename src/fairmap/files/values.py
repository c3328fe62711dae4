"""Convert values between pandas columns, Python objects and text, for the file readers and writers."""

import datetime as dt
import json
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fairmap.arrays import from_single_precision

#: Texts that mean a missing value in a column of any type. They are compared after case folding.
BLANK_TEXTS = frozenset({"", "?", "n/a", "#n/a", "nan", "<na>", "null", "\\n"})


def as_text(value: object) -> str:
    """Return the canonical text of a value, so that 1, 1.0 and "1" all become the same category."""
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
    """Return the column as a list of Python objects, with None for every missing value."""
    if pd.api.types.is_float_dtype(series.dtype) and series.dtype.itemsize < 8:
        series = pd.Series(from_single_precision(series.to_numpy(np.float32, na_value=np.nan)))
    values = (value.tolist() if isinstance(value, np.ndarray) else value for value in series.tolist())
    # An Arrow float column can hold NaN as well as nulls, and `isna` may miss it. Only NaN differs from itself.
    return [
        None if blank or value != value else value for value, blank in zip(values, series.isna(), strict=True)
    ]


def as_strings(series: pd.Series) -> pa.Array:
    """Return the column as an Arrow array of strings. A missing value becomes "", and a list or a dict becomes JSON."""
    if isinstance(series.dtype, pd.StringDtype):
        return (
            pa.chunked_array(pa.array(series)).combine_chunks().fill_null("")
            if len(series)
            else pa.array([], "string")
        )
    texts = (
        ""
        if value is None
        else json.dumps(value, default=as_text)
        if isinstance(value, list | dict)
        else as_text(value)
        for value in as_objects(series)
    )
    return pa.array(texts, pa.string())


def frame_of(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> pd.DataFrame:
    """Build a data frame of Python objects from rows of values, with one column for each of the `names`.

    In a column that mixes ints and floats, the ints become floats if that is exact. Otherwise 3 beside 3.0 could reveal
    which values a map had changed. Likewise, dates that are mixed with timestamps become timestamps, because the
    workbook reader returns a timestamp at midnight as a plain date.
    """
    columns = {}
    for j, name in enumerate(names):
        values = [row[j] for row in rows]
        kinds = set(map(type, values))
        if {int, float} <= kinds:
            values = [
                float(value) if type(value) is int and abs(value) < 2**53 else value for value in values
            ]
        if {dt.date, dt.datetime} <= kinds:
            values = [
                dt.datetime.combine(value, dt.time()) if type(value) is dt.date else value for value in values
            ]
        columns[name] = pd.Series(values, dtype=object)
    return pd.DataFrame(columns, index=range(len(rows)))

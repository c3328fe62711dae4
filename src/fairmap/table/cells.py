"""A pandas column of any type as text, and new cells put back in that type."""

import datetime as dt
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from fairmap.arrays import Floats, Ints, Mask
from fairmap.files.values import as_strings, as_text
from fairmap.messages import quoted


def holds_numbers(series: pd.Series) -> bool:
    return not is_opaque(series) and (
        types.is_integer_dtype(series.dtype) or types.is_float_dtype(series.dtype)
    )


def is_opaque(series: pd.Series) -> bool:
    """Whether pandas can carry the column's Arrow type, and cannot edit it."""
    kind = getattr(series.dtype, "pyarrow_dtype", None)
    return isinstance(kind, pa.BaseExtensionType) or (kind is not None and pa.types.is_interval(kind))


def as_floats(series: pd.Series) -> Floats:
    if types.is_float_dtype(series.dtype) and series.dtype.itemsize < 8:
        # Through text, or 0.1 in single precision would gain nine decimals.
        return series.to_numpy(np.float32, na_value=np.nan).astype(str).astype(float)
    return series.to_numpy(float, na_value=np.nan)


@dataclass(frozen=True)
class Cells:
    """A column's distinct cells, so that each is parsed and spelled once."""

    series: pd.Series

    @cached_property
    def _factors(self) -> tuple[Ints, list[Any]]:
        if len(self.series) == 1 and type(cell := self.series.array[0]) in (str, int):
            return np.zeros(1, int), [cell]
        try:
            index, distinct = pd.factorize(self.series)
        except (TypeError, NotImplementedError):  # lists or records
            index, distinct = pd.factorize(as_strings(self.series).to_pandas())
        if (index < 0).any():
            return np.where(index < 0, len(distinct), index), [*distinct.tolist(), None]
        return index, distinct.tolist()

    @property
    def index(self) -> Ints:
        """Each row's place among the distinct cells."""
        return self._factors[0]

    @property
    def objects(self) -> list[Any]:
        return self._factors[1]

    @cached_property
    def texts(self) -> list[str]:
        """The distinct cells with no space around them. A null is the empty text."""
        return ["" if cell is None else as_text(cell).strip() for cell in self.objects]

    @cached_property
    def counts(self) -> Ints:
        return np.bincount(self.index, minlength=len(self.objects))

    @cached_property
    def is_text(self) -> bool:
        filled = [cell for cell in self.objects if cell is not None]
        if not filled:
            return self.series.dtype == object or types.is_string_dtype(self.series.dtype)
        return all(isinstance(cell, str) for cell in filled)

    @property
    def is_nested(self) -> bool:
        first = self.series.iloc[np.unique(self.index, return_index=True)[1][:20]].tolist()
        return any(isinstance(cell, list | dict | set | np.ndarray) for cell in first)

    def where(self, text: str) -> str:
        """Name a cell for a message."""
        row = int(np.argmax(self.index == self.texts.index(text))) + 1
        return f"{quoted(text)} in column {quoted(self.series.name)}, data row {row:,}"

    def typed(self, texts: Sequence[str | None]) -> list[Any]:
        """Texts as values of the type that this column holds."""
        # A categorical type knows its values, whichever of them this batch has.
        known = [*getattr(self.series.dtype, "categories", []), *self.objects]
        samples = [cell for cell in known if cell is not None]
        existing = {as_text(cell).strip(): cell for cell in samples}
        if not samples or any(isinstance(cell, str) for cell in samples):
            return [None if text is None else existing.get(text, text) for text in texts]
        # Among dates and timestamps, or whole numbers and floats, the finer type holds every new value.
        convert = _converter(
            next((cell for cell in samples if isinstance(cell, dt.datetime | float)), samples[0])
        )
        return [
            None if text is None else existing[text] if text in existing else convert(text) for text in texts
        ]


def _converter(sample: object) -> Callable[[str], Any]:
    """To the sample's very type: one of pandas's among Python's own would show that its cell had moved."""
    if isinstance(sample, bool | np.bool_):
        return lambda text: text.casefold() in ("true", "yes", "1")
    if isinstance(sample, pd.Timestamp):
        return lambda text: pd.to_datetime(text, utc=True).tz_convert(sample.tzinfo)
    if isinstance(sample, dt.datetime):
        return lambda text: pd.to_datetime(text, utc=True).tz_convert(sample.tzinfo).to_pydatetime(warn=False)
    if isinstance(sample, dt.date):
        return lambda text: pd.Timestamp(text).date()
    if isinstance(sample, dt.time):
        return dt.time.fromisoformat
    if isinstance(sample, pd.Timedelta):
        return pd.Timedelta
    if isinstance(sample, dt.timedelta):
        return lambda text: pd.Timedelta(text).to_pytimedelta()
    if isinstance(sample, pd.Period):
        return lambda text: pd.Period(text, sample.freq)
    if isinstance(sample, Decimal | UUID):
        return type(sample)
    if isinstance(sample, pd.Interval):
        ends = _converter(sample.left)
        return lambda text: pd.Interval(*map(ends, text[1:-1].split(", ")), closed=sample.closed)
    if isinstance(sample, int | float | np.number):
        return lambda text: _number_like(sample, text)
    return str


def _number_like(sample: object, text: str) -> object:
    if isinstance(sample, int | np.integer) and text.removeprefix("-").isdecimal():
        return int(text)  # a float would round a long code
    try:
        number = float(text)
    except ValueError:  # a category that mixed numbers and words, in a batch with no words
        return text
    return int(number) if isinstance(sample, int | np.integer) and number.is_integer() else number


def patched(series: pd.Series, rows: Mask, cells: Sequence[Any] | Floats) -> pd.Series:
    """A copy with new cells in some rows. The type widens only where it cannot hold them."""
    if not rows.any():
        return series
    if (
        types.is_object_dtype(series.dtype)
        and isinstance(cells, list)
        and all(cell is not None for cell in cells)
    ):
        objects = series.to_numpy(copy=True)
        objects[rows] = cells
        return pd.Series(objects, series.index, object, series.name)
    new = pd.Series(cells, dtype=None if isinstance(cells, np.ndarray) else object)
    dtype = _holding(series, new)
    if types.is_object_dtype(dtype):
        blanks = series[series.isna()]
        new = new.astype(object).where(new.notna(), blanks.iloc[0] if len(blanks) else np.nan)
    elif not isinstance(dtype, np.dtype):
        new = new.astype(object).where(new.notna(), None)
    array = series.astype(dtype).array.copy()
    array[rows] = pd.array(new.tolist() if new.dtype == object else new, dtype=dtype)
    return pd.Series(array, index=series.index, name=series.name, dtype=dtype)


def _holding(series: pd.Series, new: pd.Series) -> Any:
    dtype, filled = series.dtype, new.dropna()
    if isinstance(dtype, pd.CategoricalDtype):
        extra = [cell for cell in filled.unique() if cell not in dtype.categories]
        return series.cat.add_categories(extra).dtype if extra else dtype
    nullable = not isinstance(dtype, np.dtype) or len(filled) == len(new)
    if types.is_bool_dtype(dtype):
        return dtype if nullable else pd.BooleanDtype()
    if not holds_numbers(series):
        return dtype
    if any(isinstance(cell, str) for cell in filled.unique()):
        return np.dtype(object)
    if types.is_integer_dtype(dtype):
        numbers, limits = filled.to_numpy(float), np.iinfo(getattr(dtype, "numpy_dtype", dtype))
        if (numbers % 1).any():
            return np.dtype(float)
        if not nullable or ((numbers < limits.min) | (numbers > limits.max)).any():
            return pd.Int64Dtype()
    return dtype


def usual_nan(series: pd.Series) -> bool | None:
    """Whether Arrow floats, which have two kinds of blank, have more NaN than nulls. None if they have neither."""
    if not isinstance(series.dtype, pd.ArrowDtype) or not types.is_float_dtype(series.dtype):
        return None
    array = pa.array(series)
    nans = pc.sum(pc.is_nan(array)).as_py() or 0
    return nans > array.null_count if nans or array.null_count else None


def with_one_blank(series: pd.Series, *, as_nan: bool) -> pd.Series:
    values = series.to_numpy(series.dtype.numpy_dtype, na_value=np.nan)
    array = pd.arrays.ArrowExtensionArray(pa.array(values, from_pandas=not as_nan))
    return pd.Series(array, series.index, name=series.name)


def usual_blank(cells: Cells, keys: frozenset[str]) -> str | None:
    """The commonest of the column's texts for a blank, given the words that stand for one."""
    blanks = [k for k, text in enumerate(cells.texts) if text.casefold() in keys]
    usual = cells.objects[max(blanks, key=cells.counts.__getitem__)] if blanks else None
    return usual if isinstance(usual, str) else None

"""View a pandas column of any dtype as text, and write new values back into it without changing its dtype."""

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

from fairmap.arrays import Floats, Ints, Mask, from_single_precision
from fairmap.files.values import as_strings, as_text
from fairmap.messages import quoted


def holds_numbers(series: pd.Series) -> bool:
    """Return whether the column has an integer or a float dtype. Numbers stored as text or objects do not count."""
    return not is_opaque(series) and (
        types.is_integer_dtype(series.dtype) or types.is_float_dtype(series.dtype)
    )


def is_opaque(series: pd.Series) -> bool:
    """Return whether the column has an Arrow extension or interval type, which pandas can hold but cannot modify."""
    kind = getattr(series.dtype, "pyarrow_dtype", None)
    return isinstance(kind, pa.BaseExtensionType) or (kind is not None and pa.types.is_interval(kind))


def as_floats(series: pd.Series) -> Floats:
    """Return a numeric column as float64, with NaN for a blank."""
    if types.is_float_dtype(series.dtype) and series.dtype.itemsize < 8:
        return from_single_precision(series.to_numpy(np.float32, na_value=np.nan))
    return series.to_numpy(float, na_value=np.nan)


def first_row(rows: Mask, index: pd.Index | None = None) -> str:
    """Name the first of the `rows` for a message, as in "data row 7".

    A chunk or a sample of a file has the rows' numbers in that file as its `index`. Any other index is ignored.
    """
    position = int(rows.argmax())
    number = index[position] if index is not None and types.is_integer_dtype(index.dtype) else position
    return f"data row {number + 1:,}"


@dataclass(frozen=True)
class Cells:
    """A column factorised into its distinct values, so that each value is parsed and formatted only once.

    `objects`, `texts`, `is_filled` and `counts` have one entry for each distinct value. Indexing such an array with
    `index` expands it to one entry for each row.
    """

    series: pd.Series

    @cached_property
    def _factors(self) -> tuple[Ints, list[Any]]:
        """The pair (`index`, `objects`). All nulls share one distinct value, None, which comes last."""
        # A shortcut for mapping a single record, which avoids the overhead of `pd.factorize`.
        if len(self.series) == 1 and type(value := self.series.array[0]) in (str, int):
            return np.zeros(1, int), [value]
        try:
            index, distinct = pd.factorize(self.series)
        except (TypeError, NotImplementedError):  # Lists and dicts cannot be hashed, so use their text.
            index, distinct = pd.factorize(as_strings(self.series).to_pandas())
        if (index < 0).any():
            return np.where(index < 0, len(distinct), index), [*distinct.tolist(), None]
        return index, distinct.tolist()

    @property
    def index(self) -> Ints:
        """For each row, the position of its value among the distinct values. Shape (n_rows,)."""
        return self._factors[0]

    @property
    def objects(self) -> list[Any]:
        """The distinct values, in their original types."""
        return self._factors[1]

    @cached_property
    def texts(self) -> list[str]:
        """The distinct values as text, stripped of surrounding whitespace. A null becomes the empty string."""
        return ["" if value is None else as_text(value).strip() for value in self.objects]

    @cached_property
    def is_filled(self) -> Mask:
        """For each distinct value, whether its text is not empty. Numbers are not formatted, which would be slow."""
        if holds_numbers(self.series):
            return np.not_equal(np.array(self.objects, object), None)  # type: ignore[call-overload]
        return np.array(list(map(bool, self.texts)), bool)

    @cached_property
    def counts(self) -> Ints:
        """The number of rows that have each distinct value."""
        return np.bincount(self.index, minlength=len(self.objects))

    @cached_property
    def is_text(self) -> bool:
        """Whether every non-null value is a string. If all values are null, the dtype decides."""
        filled = [value for value in self.objects if value is not None]
        if not filled:
            return self.series.dtype == object or types.is_string_dtype(self.series.dtype)
        return all(isinstance(value, str) for value in filled)

    @property
    def is_nested(self) -> bool:
        """Whether the column holds lists, dicts, sets or arrays, judging by its first 20 distinct values."""
        if holds_numbers(self.series):
            return False
        first = self.series.iloc[np.unique(self.index, return_index=True)[1][:20]].tolist()
        return any(isinstance(value, list | dict | set | np.ndarray) for value in first)

    def where(self, text: str) -> str:
        """Locate the first occurrence of `text` for a message, as in "'12o' in column 'age', data row 7"."""
        row = first_row(self.index == self.texts.index(text), self.series.index)
        return f"{quoted(text)} in column {quoted(self.series.name)}, {row}"

    def typed(self, texts: Sequence[str | None]) -> list[Any]:
        """Convert texts to values of the type that this column holds. None stays None.

        A text that matches an existing value gives that same value. Other texts are parsed, unless the column holds
        strings or is empty.
        """
        # A categorical dtype lists all its categories, including those that do not occur in this batch of rows.
        known = [*getattr(self.series.dtype, "categories", []), *self.objects]
        samples = [value for value in known if value is not None]
        existing = {as_text(value).strip(): value for value in samples}
        if not samples or any(isinstance(value, str) for value in samples):
            return [None if text is None else existing.get(text, text) for text in texts]
        # If the column mixes dates with timestamps, or ints with floats, use the finer type, which can hold every new
        # value.
        convert = _converter(
            next((value for value in samples if isinstance(value, dt.datetime | float)), samples[0])
        )
        return [
            None if text is None else existing[text] if text in existing else convert(text) for text in texts
        ]


def _converter(sample: object) -> Callable[[str], Any]:
    """Return a function that parses a text into a value of the same type as `sample`.

    The type must match exactly. A pandas Timestamp among Python datetimes, for example, would reveal that the map had
    changed that value.
    """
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
        convert_end = _converter(sample.left)
        return lambda text: pd.Interval(*map(convert_end, text[1:-1].split(", ")), closed=sample.closed)
    if isinstance(sample, int | float | np.number):
        return lambda text: _number_like(sample, text)
    return str


def _number_like(sample: object, text: str) -> object:
    """Parse a number, as an int if `sample` is an int and the number is whole. Other text is returned unchanged."""
    if isinstance(sample, int | np.integer) and text.removeprefix("-").isdecimal():
        return int(text)  # Parsing it as a float would round a long code.
    try:
        number = float(text)
    except ValueError:
        # The fitted categories mixed numbers and words, but this batch happens to hold only numbers.
        return text
    return int(number) if isinstance(sample, int | np.integer) and number.is_integer() else number


def patched(series: pd.Series, rows: Mask, values: Sequence[Any] | Floats) -> pd.Series:
    """Return a copy of `series` with new values in the rows of the mask `rows`, or `series` itself if there are none.

    `values` has one entry for each selected row. The dtype is widened only if it cannot hold the new values.
    """
    if not rows.any():
        return series
    if (
        types.is_object_dtype(series.dtype)
        and isinstance(values, list)
        and all(value is not None for value in values)
    ):
        objects = series.to_numpy(copy=True)
        objects[rows] = values
        return pd.Series(objects, series.index, object, series.name)
    new = pd.Series(values, dtype=None if isinstance(values, np.ndarray) else object)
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
    """Return the dtype of `series` if it can hold the `new` values, and otherwise a wider dtype that can."""
    dtype = series.dtype
    filled = new.dropna()
    if isinstance(dtype, pd.CategoricalDtype):
        extra = [value for value in filled.unique() if value not in dtype.categories]
        return series.cat.add_categories(extra).dtype if extra else dtype
    # NumPy's bool and integer dtypes cannot hold a blank, which matters only if the new values include one.
    fits_blanks = not isinstance(dtype, np.dtype) or len(filled) == len(new)
    if types.is_bool_dtype(dtype):
        return dtype if fits_blanks else pd.BooleanDtype()
    if not holds_numbers(series):
        return dtype
    if new.dtype == object and any(isinstance(value, str) for value in filled.unique()):
        return np.dtype(object)
    if types.is_integer_dtype(dtype):
        numbers = filled.to_numpy(float)
        limits = np.iinfo(getattr(dtype, "numpy_dtype", dtype))
        if (numbers % 1).any():
            return np.dtype(float)
        if not fits_blanks or ((numbers < limits.min) | (numbers > limits.max)).any():
            return pd.Int64Dtype()
    return dtype


def usual_nan(series: pd.Series) -> bool | None:
    """Return whether an Arrow float column has more NaNs than nulls, which are its two ways to store a blank.

    Returns None if the column has no blanks, or is not an Arrow float column.
    """
    if not isinstance(series.dtype, pd.ArrowDtype) or not types.is_float_dtype(series.dtype):
        return None
    array = pa.array(series)
    nans = pc.sum(pc.is_nan(array)).as_py() or 0
    return nans > array.null_count if nans or array.null_count else None


def with_one_blank(series: pd.Series, *, as_nan: bool) -> pd.Series:
    """Return an Arrow float column in which every blank is NaN if `as_nan` is true, and null otherwise."""
    values = series.to_numpy(series.dtype.numpy_dtype, na_value=np.nan)
    array = pd.arrays.ArrowExtensionArray(pa.array(values, from_pandas=not as_nan))
    return pd.Series(array, series.index, name=series.name)


def usual_blank(cells: Cells, keys: frozenset[str]) -> str | None:
    """Return the column's most common spelling of a blank, given the case-folded texts (`keys`) that mean one.

    Returns None if the column has no blanks, or if the most common one is not a string.
    """
    blanks = [k for k, text in enumerate(cells.texts) if text.casefold() in keys]
    usual = cells.objects[max(blanks, key=cells.counts.__getitem__)] if blanks else None
    return usual if isinstance(usual, str) else None

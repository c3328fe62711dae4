"""The boundary: pandas, polars, Arrow, NumPy or one record in, and the same kind of thing out."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from fairmap.files.parquet import from_arrow
from fairmap.messages import FairmapError, quoted

Rebuild = Callable[[pd.DataFrame], Any]


def to_pandas(data: Any, names: Sequence[str] | None = None) -> tuple[pd.DataFrame, Rebuild]:
    """`data` as a frame, and the way back. An array's columns take `names`, if there are as many."""
    if isinstance(data, pd.DataFrame):
        return data, lambda frame: frame
    if hasattr(data, "toarray"):
        raise TypeError("A sparse matrix cannot be mapped. Pass a dense array or a data frame.")
    if isinstance(data, Mapping):
        if any(np.ndim(value) for value in data.values()):
            raise FairmapError(
                "A dict is one record, with one value a column. Make several rows a DataFrame."
            )
        return pd.DataFrame([list(data.values())], columns=list(data), dtype=object), partial(_record, data)
    native = nw.from_native(data, eager_only=True, pass_through=True)
    if isinstance(native, nw.DataFrame):
        return from_arrow(_as_arrow(native)), lambda frame: _like(native, frame)
    array = _matrix(data)
    frame = pd.DataFrame(array, columns=names if names and len(names) == array.shape[1] else None)
    return frame, lambda frame: frame.to_numpy(object if array.dtype.kind in "OSU" else None)


def as_container(frame: pd.DataFrame, container: str) -> Any:
    """For scikit-learn's `set_output`."""
    if container not in ("pandas", "polars"):
        raise FairmapError(f"The output is 'default', 'pandas' or 'polars', not {quoted(container)}.")
    return frame if container == "pandas" else nw.from_arrow(_to_arrow(frame), backend="polars").to_native()


def _as_arrow(native: nw.DataFrame[Any]) -> pa.Table:
    if foreign := [
        name for name, kind in native.schema.items() if kind in (nw.Int128, nw.UInt128, nw.Object)
    ]:
        raise FairmapError(
            f"Column {quoted(foreign[0])} has the type {native.schema[foreign[0]]}, which Arrow lacks. "
            "Cast it to text or to a narrower type, or remove it."
        )
    return native.to_arrow()


def _to_arrow(frame: pd.DataFrame) -> pa.Table:
    return pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()


def _record(given: Mapping[Any, Any], frame: pd.DataFrame) -> dict[Any, Any]:
    """A cell that has become blank is None."""
    cells = zip(frame.columns, frame.to_numpy(object)[0], strict=True)
    return {name: None if pd.isna(cell) and not pd.isna(given[name]) else cell for name, cell in cells}


def _like(native: nw.DataFrame[Any], frame: pd.DataFrame) -> Any:
    result = nw.from_arrow(_to_arrow(frame), backend=native.implementation)
    for name in result.columns:
        wanted = native.schema[name]
        if isinstance(wanted, nw.Enum) and set(frame[name].dropna()) <= set(wanted.categories):
            result = result.with_columns(nw.col(name).cast(nw.String).cast(wanted))
    return result.to_native()


def _matrix(data: Any) -> Any:
    array = np.array(data, dtype=object) if isinstance(data, list | tuple) else np.asarray(data)
    if isinstance(data, list | tuple) and all(isinstance(cell, int | float) for cell in array.flat):
        array = np.array(data)
    if array.ndim != 2:
        raise FairmapError(
            f"Expected a table, but got {type(data).__name__} with {array.ndim} dimension(s). "
            "Reshape your data to rows by columns, or pass a pandas or polars DataFrame."
        )
    if array.dtype.kind == "c":
        raise FairmapError("Complex data not supported. Split it into real columns.")
    return array

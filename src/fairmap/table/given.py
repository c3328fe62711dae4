"""Arrays that are passed beside a table, as scikit-learn passes `y` and Fairlearn `sensitive_features`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fairmap.messages import FairmapError
from fairmap.table.frames import to_pandas
from fairmap.table.roles import Header


def is_array(value: Any, frame: pd.DataFrame) -> bool:
    """Whether a role holds a value for each row of the frame, and not the names of columns."""
    if isinstance(value, str | int | np.integer) or value is None:
        return False
    if isinstance(value, pd.Series | pd.DataFrame) or np.ndim(value) > 1:
        return True
    return len(value) > frame.shape[1] or (
        len(value) == len(frame) and not all(map(Header(frame).find, value))
    )


def as_columns(values: Any, keyword: str, index: pd.Index) -> list[pd.Series]:
    """One series for each column of `values`, paired with the rows by position. One with no name has None."""
    if len(index) > 1 and isinstance(values, str | Mapping):
        raise FairmapError(
            f"`{keyword}` takes an array with a value for each row. A column is named by its role."
        )
    if isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        columns = [pd.Series(values)]
    elif hasattr(values, "columns"):
        columns = [column for _, column in to_pandas(values)[0].items()]
    elif hasattr(values, "to_frame"):  # a series of polars
        columns = [to_pandas(values.to_frame())[0].iloc[:, 0]]
    else:
        array = np.array(values, object) if isinstance(values, list | tuple) else np.asarray(values)
        # One record's several sensitive values may come as one flat list.
        array = array.reshape(1, -1) if len(index) == 1 else array if array.ndim > 1 else array.reshape(-1, 1)
        columns = [pd.Series(column).infer_objects() for column in array.T]
    if wrong := [len(column) for column in columns if len(column) != len(index)]:
        raise FairmapError(
            f"`{keyword}` needs one value for each of {len(index):,} rows, and has {wrong[0]:,}."
        )
    return [column.set_axis(index) for column in columns]


def with_columns(
    frame: pd.DataFrame, values: Any, keyword: str, names: Sequence[Any] = ()
) -> tuple[pd.DataFrame, list[str]]:
    """The frame with `values` as further columns, and their names.

    Given `names`, they take those, by name where they have the same ones. Otherwise a series keeps its own
    name, unless the frame has another column of that name, and an array is named after the keyword.
    """
    columns, frame, taken = as_columns(values, keyword, frame.index), frame.copy(deep=False), []
    if names and len(names) != len(columns):
        raise FairmapError(f"`{keyword}` has {len(columns)} column(s), and {len(names)} are needed.")
    by_name = {str(column.name): column for column in columns}
    if names and set(by_name) == set(map(str, names)):
        columns = [by_name[str(name)] for name in names]
    for k, column in enumerate(columns):
        header, name = Header(frame), str(names[k]) if names else column.name
        if not names and (
            not isinstance(name, str) or not name or _is_another(frame, header.find(name), column)
        ):
            name = f"({keyword}{f' {k + 1}' * (len(columns) > 1)})"
        taken.append(header.find(name) or str(name))
        frame[header.labels.get(taken[-1], taken[-1])] = column
    return frame, taken


def _is_another(frame: pd.DataFrame, name: str | None, column: pd.Series) -> bool:
    return name is not None and not frame[Header(frame).labels[name]].equals(column)

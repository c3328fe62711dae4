"""A wrapper around a data frame that finds columns by name and caches what has been parsed from them."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from pandas.api import types

from fairmap.arrays import Floats, Ints
from fairmap.files.values import as_text
from fairmap.messages import FairmapError, holding_notices, notice, quoted
from fairmap.randomness import Keys, text_keys
from fairmap.table.cells import Cells
from fairmap.table.columns import Column
from fairmap.table.reading import Reading
from fairmap.table.roles import Header
from fairmap.table.text.conventions import Conventions
from fairmap.table.text.dates import DATE_ORDERS
from fairmap.table.text.words import word_key

T = TypeVar("T")


class Table:
    """A data frame, with its `Header`, the `Cells` of each column, and the `Conventions` for parsing its text.

    `decimal` and `date_order` are the user's settings for ambiguous numbers and dates.
    """

    def __init__(
        self, frame: pd.DataFrame, decimal: str | None = None, date_order: str | None = None
    ) -> None:
        """Check the settings and wrap the frame. A column is not parsed until it is needed."""
        if decimal not in (None, ".", ","):
            raise FairmapError(f"`decimal` must be '.' or ',', but got {quoted(decimal)}.")
        if date_order not in (None, *DATE_ORDERS):
            raise FairmapError(
                f"`date_order` must be {' or '.join(DATE_ORDERS)}, but got {quoted(date_order)}."
            )
        self.frame = frame
        self.header = Header(frame)
        self._cells = {name: Cells(_dense(frame[label])) for name, label in self.header.labels.items()}
        # The results of `people_of`, which is slow, keyed by the repr of the roles that it was called with.
        self.people: dict[str, Ints] = {}
        self._remembered: dict[Hashable, tuple[Any, list[str]]] = {}
        self.conventions = Conventions(list(self._cells.values()), decimal, date_order)

    def __len__(self) -> int:
        return len(self.frame)

    def like(self, frame: pd.DataFrame) -> "Table":
        """Wrap another frame with the same `decimal` and `date_order` settings."""
        return Table(frame, self.conventions.decimal, self.conventions.date_order)

    def cells(self, name: str, purpose: str = "needed by the map") -> Cells:
        """Return the values of the column `name`. If there is no such column, the error quotes `purpose`."""
        return self._cells[self.header.require(name, purpose)]

    def read(self, column: Column) -> Reading:
        """Parse the values of a fitted column, with the means to write new ones back."""
        return column.read(self.cells(column.name), self.conventions)

    def values(self, column: Column) -> Floats:
        """Return a fitted column's values as floats of shape (n_rows,). They are parsed once, so do not modify them."""
        return self.remembered(column, lambda: self.read(column).values)

    def remembered(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, which is called only once for each `key`. Its notices are given every time."""
        if key not in self._remembered:
            with holding_notices() as notices:
                self._remembered[key] = compute(), notices
        result, notices = self._remembered[key]
        for message in notices:
            notice(message)
        return result

    def index_keys(self) -> Keys:
        """Return a 64-bit key for each row, derived from its index label, to seed the row's random draws."""
        if types.is_integer_dtype(self.frame.index.dtype):
            return self.frame.index.to_numpy(np.int64, na_value=-1).view(np.uint64)
        return text_keys(map(as_text, self.frame.index))

    def id_keys(self, name: str) -> Keys:
        """Return a 64-bit hash of each row's value in the id column `name`. A blank id raises FairmapError."""
        cells = self.cells(name, "the `id`, which seeds each row's random draws")
        if "" in cells.texts:
            raise FairmapError(
                f"Every row needs an `id`, but found {cells.where('')}. Fill in the blank ids."
            )
        return text_keys(word_key(text, exact_case=True) for text in cells.texts)[cells.index]


def _dense(series: pd.Series) -> pd.Series:
    return series.sparse.to_dense() if isinstance(series.dtype, pd.SparseDtype) else series

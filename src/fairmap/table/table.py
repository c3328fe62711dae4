"""A frame being read: its columns by name, and the conventions that its text follows."""

import numpy as np
import pandas as pd
from pandas.api import types

from fairmap.arrays import Ints
from fairmap.files.values import as_text
from fairmap.messages import FairmapError, quoted
from fairmap.randomness import Keys, text_keys
from fairmap.table.cells import Cells
from fairmap.table.roles import Header
from fairmap.table.text.conventions import Conventions
from fairmap.table.text.dates import DATE_ORDERS
from fairmap.table.text.words import word_key


class Table:
    def __init__(
        self, frame: pd.DataFrame, decimal: str | None = None, date_order: str | None = None
    ) -> None:
        if decimal not in (None, ".", ","):
            raise FairmapError(f"`decimal` is '.' or ',', not {quoted(decimal)}.")
        if date_order not in (None, *DATE_ORDERS):
            raise FairmapError(f"`date_order` is {' or '.join(DATE_ORDERS)}, not {quoted(date_order)}.")
        self.frame, self.header = frame, Header(frame)
        self._cells = {name: Cells(_dense(frame[label])) for name, label in self.header.labels.items()}
        self.people: dict[str, Ints] = {}  # by the roles that they were found under, since that is slow
        self.conventions = Conventions(list(self._cells.values()), decimal, date_order)

    def __len__(self) -> int:
        return len(self.frame)

    def like(self, frame: pd.DataFrame) -> "Table":
        """Another frame, read with the same word from the user."""
        return Table(frame, self.conventions.decimal, self.conventions.date_order)

    def cells(self, name: str, purpose: str = "needed by the map") -> Cells:
        return self._cells[self.header.require(name, purpose)]

    def index_keys(self) -> Keys:
        if types.is_integer_dtype(self.frame.index.dtype):
            return self.frame.index.to_numpy(np.int64, na_value=-1).view(np.uint64)
        return text_keys(map(as_text, self.frame.index))

    def id_keys(self, name: str) -> Keys:
        cells = self.cells(name, "the `id` that keys each row's random draws")
        if "" in cells.texts:
            raise FairmapError(
                f"Every row needs an `id`, but found {cells.where('')}. Fill in the blank ones."
            )
        return text_keys(word_key(text, exact_case=True) for text in cells.texts)[cells.index]


def _dense(series: pd.Series) -> pd.Series:
    return series.sparse.to_dense() if isinstance(series.dtype, pd.SparseDtype) else series

"""Parse an audit's tables into arrays of values, and into the facts from which attacker features are computed."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.features.facts import Facts, column_facts, common_words
from fairmap.auditing.features.feature import Feature
from fairmap.auditing.features.reader import FeatureReader
from fairmap.messages import FairmapError
from fairmap.table.cells import Cells
from fairmap.table.columns import CategoryColumn, Column, exact_values
from fairmap.table.kinds import is_free_text, is_row_counter, learn_column
from fairmap.table.roles import Roles
from fairmap.table.table import Table

# An identifier is split only if it has at most this many parts, and if this share of its values have the same number.
_MOST_PARTS, _SAME_FORM = 6, 0.9


@dataclass(frozen=True)
class ParsedColumn:
    """One column of a table, with a number for each row in `values`."""

    column: Column
    table: Table
    values: Floats

    @classmethod
    def read(cls, table: Table, column: Column) -> "ParsedColumn":
        """Parse the table's column in the way that `column` describes."""
        return cls(column, table, table.values(column))

    @classmethod
    def learn(cls, table: Table, name: str, roles: Roles | None) -> "ParsedColumn":
        """Infer the column's kind from this table alone, and parse it. If no kind fits, it is read as categories."""
        try:
            column = learn_column(
                name, table.cells(name), table.conventions, roles.declared(name) if roles else None
            )
        except FairmapError:
            column = learn_column(name, table.cells(name), table.conventions, "categorical")
        return cls.read(table, column)

    @property
    def cells(self) -> Cells:
        return self.table.cells(self.column.name)

    @property
    def signature(self) -> Hashable:
        """What decides the column's facts. It is the same if two methods learned the column from different rows."""
        column = self.column
        return column.name, column.kind, getattr(column, "places", None), getattr(column, "tick", None)

    @property
    def identifies_rows(self) -> bool:
        """Whether the column holds names, codes or a row counter, by which a reader could find a person's row."""
        return is_free_text(self.column) or is_row_counter(self.column, self.values)

    def parts(self) -> dict[str, "ParsedColumn"]:
        """Split an identifier such as "48213-1987" into its runs of digits and of letters, each as a column.

        An attacker can read a year of birth or a branch from one part, and compare it with the rest of the row. There
        are no parts unless nearly all the values have the same number of runs, and that number is small.
        """
        if not isinstance(self.column, CategoryColumn) or not self.identifies_rows:
            return {}
        runs = [re.findall(r"\d+|[^\W\d_]+", text) for text in self.cells.texts]
        size = Counter(map(len, runs)).most_common(1)[0][0]
        if not 1 < size <= _MOST_PARTS or np.mean([len(found) == size for found in runs]) < _SAME_FORM:
            return {}
        texts = np.array([found if len(found) == size else [""] * size for found in runs], object)[
            self.cells.index
        ]
        # Leading zeros would make a part a code, whose order an attacker could not use.
        frame = pd.DataFrame(texts, columns=[f"{self.column.name} (part {k + 1})" for k in range(size)])
        table = Table(frame.apply(lambda part: part.str.replace(r"^0+(?=\d)", "", regex=True)))
        return {name: ParsedColumn.learn(table, name, None) for name in table.header.labels}

    @cached_property
    def meanings(self) -> Floats:
        """The values, with a number of its own even for each rare category, whatever its spelling."""
        return exact_values(self.column, self.cells, self.values, exact_case=False)

    @cached_property
    def spellings(self) -> Floats:
        """A number for each row that differs wherever the category's text differs. For other kinds, the values."""
        return exact_values(self.column, self.cells, self.values)

    def facts(self, rows: Ints, real: "ParsedColumn") -> Facts:
        """Return the column's facts at `rows`. Its `real` version decides which words and digits are looked at."""
        words, largest = common_words(real.column, real.cells), np.nanmax(np.abs(real.values), initial=0)
        facts = column_facts(self.column, self.cells, self.values, words, largest)
        return {fact: values[rows] for fact, values in facts.items()}


Columns = dict[str, ParsedColumn]


@dataclass(frozen=True)
class View:
    """Some columns of one version of the table, at the audited rows."""

    names: list[str]
    values: Floats  # shape (n_rows, n_columns), with NaN for a blank
    categorical: Mask  # shape (n_columns,)
    reader: FeatureReader  # computes the attacker features of this version of the table

    def columns(self, names: Sequence[str]) -> "View":
        """Return a view of only the named columns."""
        kept = [self.names.index(name) for name in names]
        return View(list(names), self.values[:, kept], self.categorical[kept], self.reader)

    def beside(self, other: "View") -> "View":
        """Return a view of these columns followed by those of `other`. It keeps this view's reader."""
        values = np.hstack([self.values, other.values])
        categorical = np.r_[self.categorical, other.categorical]
        return replace(self, names=self.names + other.names, values=values, categorical=categorical)

    @cached_property
    def value_features(self) -> list[Feature]:
        """One attacker feature for each column, which holds the column's plain values."""
        columns = zip(self.names, self.values.T, self.categorical, strict=True)
        return [Feature("value", (name,), values, not categorical) for name, values, categorical in columns]

    @cached_property
    def derived_features(self) -> list[Feature]:
        """All the other attacker features that can be computed from these columns."""
        return self.reader.features(self.names)


def values_of(columns: Iterable[ParsedColumn], n_rows: int) -> Floats:
    """Return the columns' values as one matrix, with shape (n_rows, n_columns)."""
    values = [parsed.values for parsed in columns]
    return np.reshape(values, (len(values), n_rows)).T


def view_of(columns: Columns, rows: Ints, reader: FeatureReader, *, carried: bool = False) -> View:
    """Return a view of the columns at `rows`.

    With `carried`, a column of free text is given as each text's rank in alphabetical order, and not as categories.
    """
    values = np.zeros((len(rows), len(columns)))
    categorical = np.array([isinstance(parsed.column, CategoryColumn) for parsed in columns.values()], bool)
    for j, (name, parsed) in enumerate(columns.items()):
        values[:, j] = parsed.values[rows]
        if carried and is_free_text(parsed.column):
            # Keys and names seldom repeat, but their prefixes can reveal the group, and alphabetical order shows those.
            cells = parsed.table.cells(name)
            values[:, j] = np.unique(cells.texts, return_inverse=True)[1][cells.index[rows]]
            categorical[j] = False
    return View(list(columns), values, categorical, reader)

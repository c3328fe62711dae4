"""Read the tables of an audit into arrays, and into the facts that an attacker can read off their cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.auditing.data import View
from fairmap.auditing.features.facts import Facts, cell_facts, common_words
from fairmap.auditing.features.reader import FeatureReader
from fairmap.messages import FairmapError
from fairmap.table.columns import CategoryColumn, Column, exact_values
from fairmap.table.kinds import is_free_text, learn_column
from fairmap.table.roles import Roles
from fairmap.table.table import Table


@dataclass(frozen=True)
class ParsedColumn:
    column: Column
    table: Table
    values: Floats

    @classmethod
    def read(cls, table: Table, column: Column) -> "ParsedColumn":
        return cls(column, table, column.read(table.cells(column.name), table.conventions).values)

    @classmethod
    def learn(cls, table: Table, name: str, roles: Roles) -> "ParsedColumn":
        """From this table alone. A column that fits no kind is taken as text."""
        try:
            column = learn_column(name, table.cells(name), table.conventions, roles.declared(name))
        except FairmapError:
            column = learn_column(name, table.cells(name), table.conventions, "categorical")
        return cls.read(table, column)

    @cached_property
    def spellings(self) -> Floats:
        """For categories, a number for each row that tells any two texts apart. For other columns, the values."""
        return exact_values(self.column, self.table.cells(self.column.name), self.values)

    @cached_property
    def words(self) -> list[str]:
        return common_words(self.column, self.table.cells(self.column.name))

    def facts(self, rows: Ints, words: Sequence[str]) -> Facts:
        facts = cell_facts(self.column, self.table.cells(self.column.name), self.values, words)
        return {fact: values[rows] for fact, values in facts.items()}


def values_of(table: Table, columns: Sequence[Column]) -> Floats:
    values = [ParsedColumn.read(table, column).values for column in columns]
    return np.reshape(values, (len(columns), len(table))).T


def view_of(
    columns: Mapping[str, ParsedColumn], rows: Ints, reader: FeatureReader, *, carried: bool = False
) -> View:
    values = np.zeros((len(rows), len(columns)))
    categorical = np.array([isinstance(parsed.column, CategoryColumn) for parsed in columns.values()], bool)
    for j, (name, parsed) in enumerate(columns.items()):
        values[:, j] = parsed.values[rows]
        if carried and is_free_text(parsed.column):
            # Keys and names tell by their place in the alphabet, and so by their prefixes.
            cells = parsed.table.cells(name)
            values[:, j], categorical[j] = (
                np.unique(cells.texts, return_inverse=True)[1][cells.index[rows]],
                False,
            )
    return View(list(columns), values, categorical, reader)

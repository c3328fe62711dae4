"""A fitted table's shape: which columns are read, how, and what becomes of each."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Mask
from fairmap.encoding.variables import Variable
from fairmap.files.missing_codes import is_companion
from fairmap.messages import FairmapError, listed, notice, quoted
from fairmap.randomness import Keys, RowGenerator, value_keys
from fairmap.rules.graph import RuleGraph
from fairmap.stored import stored
from fairmap.table.columns import Column
from fairmap.table.groups import Groups
from fairmap.table.learning import (
    WAYS_TO_KEEP,
)
from fairmap.table.reading import Reading
from fairmap.table.roles import Header, Roles
from fairmap.table.table import Table


@dataclass(frozen=True)
class Parsed:
    """A table's cells as floats: one column for each of the schema's."""

    table: Table
    readings: list[
        Reading | None
    ]  # None for a mapped label, or a survey's missing codes, that the table lacks
    values: Floats


@stored("schema")
class Schema:
    names: list[str]  # every column of the training table
    roles: Roles
    groups: Groups
    columns: list[Column]  # the fixed and the mapped ones
    left_out: dict[str, str]  # with the reason
    rules: RuleGraph
    variables: list[Variable]

    def row_keys(self, table: Table, values: Floats) -> Keys:
        """What seeds a row's random numbers, apart from its index label: its id, or else its values."""
        if self.roles.id is not None:
            return table.id_keys(self.roles.id)
        return value_keys(values[:, [column.name != self.roles.label for column in self.columns]])

    def parse(self, table: Table) -> Parsed:
        meant: dict[str, str] = {}
        for name in self.names:
            if (found := table.header.find(name)) and meant.setdefault(found, name) != name:
                raise FairmapError(
                    f"Column {quoted(found)} could be the map's {quoted(meant[found])} or its {quoted(name)}. "
                    "Give the table both, under those names."
                )
        readings = [
            None
            if (column.name == self.roles.label or is_companion(column.name))
            and table.header.find(column.name) is None
            else column.read(table.cells(column.name), table.conventions)
            for column in self.columns
        ]
        values = [np.full(len(table), np.nan) if r is None else r.values for r in readings]
        return Parsed(table, readings, np.array(values).T)

    def fold(self, values: Floats) -> Floats:
        """From shape (n_rows, n_columns) to the variables that methods move, of shape (n_rows, n_variables)."""
        folded = self.rules.fold(self.rules.with_parts(values))
        return folded[:, [variable.column for variable in self.variables]]

    def unfold(self, before: Floats, moved: Floats, row_rng: RowGenerator) -> tuple[Floats, Mask]:
        """The inverse of `fold`: the mapped columns, given the original ones and the `moved` variables.

        Also returns a mask of the rows that broke a rule.
        """
        before = self.rules.with_parts(before)
        after = before.copy("K")
        after[:, [variable.column for variable in self.variables]] = moved
        after, failed = self.rules.unfold(before, after, row_rng.fork("ties"))
        return after[:, : len(self.columns)], failed

    def output_names(self, *, keep_sensitive: bool) -> list[str]:
        written = {*self.roles.carried, *(column.name for column in self.columns)}
        written |= set(self.roles.sensitive if keep_sensitive else ())
        return [name for name in self.names if name in written and name not in self.left_out]

    def written_labels(self, header: Header, *, keep_sensitive: bool) -> list[Hashable]:
        """A table's columns that reach the output, in its own order."""
        written = {header.find(name) for name in self.output_names(keep_sensitive=keep_sensitive)}
        known = {header.find(name) for name in self.names}
        if unknown := [name for name in header.labels if name not in known]:
            notice(f"Left out {listed(unknown)}, unknown to the map. To keep one, fit again. {WAYS_TO_KEEP}")
        return [label for name, label in header.labels.items() if name in written]

    def write(
        self, parsed: Parsed, after: Floats | None, *, keep_sensitive: bool, anew: bool = False
    ) -> pd.DataFrame:
        """The table with `after` in its mapped columns. With None, every cell's text is copied.

        With `anew`, nothing is left of a cell but its value: not the sign of a zero, nor digits past a float's.
        """
        result = parsed.table.frame[
            self.written_labels(parsed.table.header, keep_sensitive=keep_sensitive)
        ].copy()
        for j, (column, reading) in enumerate(zip(self.columns, parsed.readings, strict=True)):
            if (
                after is not None
                and reading is not None
                and column.name not in (*self.roles.fixed, *self.left_out)
            ):
                cells = reading.written(after[:, j], anew & ~column.outside(after[:, j]))
                if cells is not parsed.table.cells(column.name).series:
                    dtype = result[cells.name].dtype
                    is_sparse = isinstance(dtype, pd.SparseDtype)
                    result[cells.name] = (
                        cells.astype(pd.SparseDtype(cells.dtype, dtype.fill_value)) if is_sparse else cells
                    )
        return result

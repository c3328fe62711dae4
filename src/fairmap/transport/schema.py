"""The schema of a fitted map: how a table is read into variables, and how mapped variables are written back."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Mask
from fairmap.encoding.variables import Variable
from fairmap.files.surveys import is_companion
from fairmap.messages import FairmapError, listed, notice, quoted
from fairmap.randomness import Keys, RowGenerator, value_keys
from fairmap.rules.graph import RuleGraph
from fairmap.stored import stored
from fairmap.table.columns import Column
from fairmap.table.groups import Groups
from fairmap.table.learning import WAYS_TO_KEEP
from fairmap.table.reading import Reading
from fairmap.table.roles import Header, Roles
from fairmap.table.table import Table


@dataclass(frozen=True)
class Parsed:
    """A table, together with its values in the schema's columns as floats."""

    table: Table
    # One for each of the schema's columns. It is None for an optional column that the table lacks: a mapped label, or
    # the column that holds a survey variable's missing-value codes.
    readings: list[Reading | None]
    values: Floats  # Shape (n_rows, n_columns), with NaN for a blank.


@stored("schema")
class Schema:
    """What a map has learned about its table's columns. Rows pass through `parse`, `fold`, `unfold` and `write`."""

    names: list[str]  # Every column of the training table, whatever its role.
    roles: Roles
    groups: Groups
    columns: list[Column]  # The columns that the map reads: the mapped ones and the fixed ones.
    left_out: dict[str, str]  # Each column that was automatically left out of the output -> the reason.
    rules: RuleGraph
    variables: list[Variable]

    def row_keys(self, table: Table, values: Floats) -> Keys:
        """Return the hash of each row's id or, if there is no id column, of its values apart from the label."""
        if self.roles.id is not None:
            return table.id_keys(self.roles.id)
        return value_keys(values[:, [column.name != self.roles.label for column in self.columns]])

    def parse(self, table: Table) -> Parsed:
        """Read the schema's columns from a table as floats. An optional column that is absent is read as blanks."""
        # Names are matched loosely, so one column of the table could match two of the schema's names.
        matches: dict[str, str] = {}
        for name in self.names:
            table_name = table.header.find(name)
            if table_name and matches.setdefault(table_name, name) != name:
                raise FairmapError(
                    f"Column {quoted(table_name)} could be the map's {quoted(matches[table_name])} or its "
                    f"{quoted(name)}. Include both columns in the table, under exactly those names."
                )
        readings: list[Reading | None] = []
        for column in self.columns:
            is_optional = column.name == self.roles.label or is_companion(column.name)
            if is_optional and table.header.find(column.name) is None:
                readings.append(None)
            else:
                readings.append(column.read(table.cells(column.name), table.conventions))
        values = [np.full(len(table), np.nan) if reading is None else reading.values for reading in readings]
        return Parsed(table, readings, np.array(values).T)

    def fold(self, values: Floats) -> Floats:
        """Turn columns, of shape (n_rows, n_columns), into the variables that methods move: (n_rows, n_variables)."""
        folded = self.rules.fold(self.rules.with_parts(values))
        return folded[:, [variable.column for variable in self.variables]]

    def unfold(self, before: Floats, moved: Floats, row_rng: RowGenerator) -> tuple[Floats, Mask]:
        """Invert `fold`: return the mapped columns, given the original columns `before` and the `moved` variables.

        Also returns a mask of the rows that broke a rule.
        """
        before = self.rules.with_parts(before)
        after = before.copy("K")
        after[:, [variable.column for variable in self.variables]] = moved
        after, failed = self.rules.unfold(before, after, row_rng.fork("ties"))
        return after[:, : len(self.columns)], failed

    def output_names(self, *, keep_sensitive: bool) -> list[str]:
        """Return the names of the columns that are written, in the order of the training table."""
        written = {*self.roles.carried, *(column.name for column in self.columns)}
        if keep_sensitive:
            written.update(self.roles.sensitive)
        return [name for name in self.names if name in written and name not in self.left_out]

    def written_labels(self, header: Header, *, keep_sensitive: bool) -> list[Hashable]:
        """Return the labels of a table's columns that are written, in its own order. Unknown columns get a notice."""
        written = {header.find(name) for name in self.output_names(keep_sensitive=keep_sensitive)}
        known = {header.find(name) for name in self.names}
        if unknown := [name for name in header.labels if name not in known]:
            notice(
                f"Left out {listed(unknown)}, unknown to the map. To keep a new column, fit the map again on a "
                f"table that has it. {WAYS_TO_KEEP}"
            )
        return [label for name, label in header.labels.items() if name in written]

    def write(
        self, parsed: Parsed, after: Floats | None, *, keep_sensitive: bool, rewrite_all: bool = False
    ) -> pd.DataFrame:
        """Return the output table, with the values `after`, of shape (n_rows, n_columns), in its mapped columns.

        If `after` is None, the columns are copied exactly. With `rewrite_all`, even unchanged values are written from
        their floats, unless they lie outside what was fitted. That removes traces of the original row, such as the sign
        of a zero or digits beyond a float's precision.
        """
        labels = self.written_labels(parsed.table.header, keep_sensitive=keep_sensitive)
        result = parsed.table.frame[labels].copy()
        if after is None:
            return result
        for j, (column, reading) in enumerate(zip(self.columns, parsed.readings, strict=True)):
            if reading is None or column.name in (*self.roles.fixed, *self.left_out):
                continue
            series = reading.written(after[:, j], rewrite_all & ~column.outside(after[:, j]))
            if series is not parsed.table.cells(column.name).series:
                dtype = result[series.name].dtype
                if isinstance(dtype, pd.SparseDtype):
                    series = series.astype(pd.SparseDtype(series.dtype, dtype.fill_value))
                result[series.name] = series
        return result

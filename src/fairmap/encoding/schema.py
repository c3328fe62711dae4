"""A fitted table's shape: which columns are read, how, and what becomes of each."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.categories import Levels
from fairmap.encoding.constraints import find_ties, restore
from fairmap.encoding.constraints.base import Evidence, Tie
from fairmap.encoding.discretiser import Ladder
from fairmap.encoding.rare_values import learn_mingling
from fairmap.encoding.variables import Sample, Variable
from fairmap.encoding.within_bin import learn_detail
from fairmap.messages import FairmapError, listed, notice, quoted
from fairmap.randomness import Draws
from fairmap.stored import stored
from fairmap.table.columns import CategoryColumn, Column, RangedColumn, Reading
from fairmap.table.groups import Groups, rows_equal_to
from fairmap.table.kinds import is_free_text, is_row_counter, learn_column
from fairmap.table.roles import Header, Roles
from fairmap.table.table import Table

_OPTIONS = "Carry one with --id or --keep, or map it with --categorical or --numeric."


@dataclass(frozen=True)
class Parsed:
    """A table's cells as floats: one column for each of the schema's."""

    table: Table
    readings: list[Reading | None]  # None for a mapped label that the table lacks
    values: Floats


@stored
class Schema:
    names: list[str]  # every column of the training table
    roles: Roles
    groups: Groups
    columns: list[Column]  # the fixed and the mapped ones
    left_out: dict[str, str]  # with the reason
    ties: list[Tie]
    variables: list[Variable]

    @classmethod
    def learn(cls, table: Table, roles: Roles) -> tuple["Schema", Sample]:
        groups = learn_groups(table, roles)
        members = groups.assign(table)
        columns, values, left_out = learn_columns(table, roles)
        fixed = {j for j, column in enumerate(columns) if column.name in roles.fixed}
        if len(fixed) == len(columns):
            raise FairmapError(
                "No column is left to map: each has a role or was left out. "
                "Free one, or name a left-out one with --categorical or --numeric."
            )
        ladders = {
            j: Ladder.learn(values[:, j], column.places, continuous=column.name in roles.numeric)
            for j, column in enumerate(columns)
            if isinstance(column, RangedColumn) and not np.isnan(values[:, j]).all()
        }
        free = [j for j, column in enumerate(columns) if column.name != roles.label]
        evidence = Evidence(values, columns, ladders, dict(ladders), fixed, free)
        ties = find_ties(evidence)
        variables = _variables(evidence, _folded(ties, values), members, roles.label)
        schema = cls(list(table.header.labels), roles, groups, columns, left_out, ties, variables)
        return schema, Sample(variables, schema.fold(values), members, groups.shares, groups.names)

    def parse(self, table: Table) -> Parsed:
        readings = [
            None
            if column.name == self.roles.label and table.header.find(column.name) is None
            else column.read(table.cells(column.name), table.conventions)
            for column in self.columns
        ]
        values = [np.full(len(table), np.nan) if r is None else r.values for r in readings]
        return Parsed(table, readings, np.column_stack(values))

    def fold(self, values: Floats) -> Floats:
        """Columns to variables."""
        return _folded(self.ties, values)[:, [variable.column for variable in self.variables]]

    def unfold(self, before: Floats, moved: Floats, draws: Draws) -> Floats:
        """Moved variables to columns, given the columns as they were."""
        after = before.copy()
        after[:, [variable.column for variable in self.variables]] = moved
        restore(self.ties, before, after, draws.fork("ties"))
        return after

    def output_names(self, *, keep_sensitive: bool) -> list[str]:
        written = {*self.roles.carried, *(column.name for column in self.columns)}
        written |= set(self.roles.sensitive if keep_sensitive else ())
        return [name for name in self.names if name in written]

    def written_labels(self, header: Header, *, keep_sensitive: bool) -> list[Hashable]:
        """A table's columns that reach the output, in its own order."""
        written = {header.find(name) for name in self.output_names(keep_sensitive=keep_sensitive)}
        known = {header.find(name) for name in self.names}
        if unknown := [name for name in header.labels if name not in known]:
            notice(f"Left out {listed(unknown)}, unknown to the map. To keep one, fit again. {_OPTIONS}")
        return [label for name, label in header.labels.items() if name in written]

    def write(self, parsed: Parsed, after: Floats | None, *, keep_sensitive: bool) -> pd.DataFrame:
        """The table with `after` in its mapped columns. With None, every cell's text is copied."""
        result = parsed.table.frame[
            self.written_labels(parsed.table.header, keep_sensitive=keep_sensitive)
        ].copy()
        for j, (column, reading) in enumerate(zip(self.columns, parsed.readings, strict=True)):
            if after is not None and reading is not None and column.name not in self.roles.fixed:
                cells = reading.written(after[:, j])
                if cells is not reading.cells.series:
                    result[cells.name] = cells
        return result


def favourable_rows(table: Table, roles: Roles) -> Mask | None:
    if roles.label is None or roles.favourable is None:
        return None
    return rows_equal_to(roles.favourable, table.cells(roles.label), "--favourable")


def learn_groups(table: Table, roles: Roles) -> Groups:
    if not roles.sensitive:
        raise FairmapError(
            f"Name the column that holds the groups with --sensitive: one of {listed(table.header.labels)}."
        )
    if len(table) < 2:
        raise FairmapError(f"The table has {len(table)} data row(s), and rows of two groups are needed.")
    cells = [table.cells(name) for name in roles.sensitive]
    return Groups.learn(cells, roles, table.conventions, favourable_rows(table, roles))


def learn_columns(table: Table, roles: Roles) -> tuple[list[Column], Floats, dict[str, str]]:
    """The columns that a map reads, their values, and those that it leaves out, with the reason."""
    columns, values, left_out = [], [], {}
    unread = {*roles.sensitive, *roles.carried, *roles.drop}
    for name in (name for name in table.header.labels if name not in unread):
        if table.cells(name).is_nested:
            raise FairmapError(
                f"Column {quoted(name)} holds lists or records, which cannot be mapped. "
                "Flatten it, carry it with --keep or leave it out with --drop."
            )
        column = learn_column(name, table.cells(name), table.conventions, roles.declared(name))
        cells = column.read(table.cells(name), table.conventions).values
        asked_for = roles.declared(name) or name in roles.fixed or name == roles.label
        if not asked_for and (is_free_text(column) or is_row_counter(column, cells)):
            left_out[name] = "mostly rare text" if is_free_text(column) else "a row counter"
        else:
            columns.append(column)
            values.append(cells)
    if left_out:
        notice(
            f"Left out {', '.join(f'{quoted(name)} ({why})' for name, why in left_out.items())}. {_OPTIONS}"
        )
    return columns, np.array(values).reshape(len(values), len(table)).T, left_out


def _folded(ties: Sequence[Tie], values: Floats) -> Floats:
    folded = values.copy()
    for tie in ties:
        tie.fold(values, folded)
    return folded


def _variables(evidence: Evidence, folded: Floats, groups: Ints, label: str | None) -> list[Variable]:
    places = [j for j in range(len(evidence.columns)) if j not in evidence.derived]
    coders = [_coder(evidence, j, folded[:, j]) for j in places]
    partners = {
        k: (coder.code(folded[:, j]), coder.size)
        for k, (j, coder) in enumerate(zip(places, coders, strict=True))
        if evidence.columns[j].name != label
    }
    variables = []
    for k, (j, coder) in enumerate(zip(places, coders, strict=True)):
        name, fixed = evidence.columns[j].name, j in evidence.fixed
        others = {i: partner for i, partner in partners.items() if i != k}
        mingling = (
            learn_mingling(coder, folded[:, j], groups) if isinstance(coder, Ladder) and not fixed else None
        )
        detail = None if fixed or mingling else learn_detail(coder, folded[:, j], groups, others)
        variables.append(
            Variable(
                name, j, coder, detail, mingling, bool(np.isnan(folded[:, j]).any()), fixed, name == label
            )
        )
    return variables


def _coder(evidence: Evidence, j: int, values: Floats) -> Ladder | Levels:
    if j in evidence.unordered:
        return Levels.learn(values)
    if j in evidence.ladders:
        return evidence.ladders[j]
    column = evidence.columns[j]
    return Levels.learn(values, column.rare if isinstance(column, CategoryColumn) else None)

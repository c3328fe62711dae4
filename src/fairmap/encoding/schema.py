"""A fitted table's shape: which columns are read, how, and what becomes of each."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints
from fairmap.encoding.categories import Levels
from fairmap.encoding.constraints import find_ties, restore
from fairmap.encoding.constraints.base import Evidence, Tie
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.discretiser import Ladder
from fairmap.encoding.rare_values import learn_mingling
from fairmap.encoding.telling_values import telling_values
from fairmap.encoding.variables import Variable
from fairmap.encoding.within_bin import learn_detail
from fairmap.messages import FairmapError, listed, notice
from fairmap.randomness import Draws, Keys, value_keys
from fairmap.stored import stored
from fairmap.table.columns import CategoryColumn, Column, RangedColumn, Reading
from fairmap.table.groups import Groups, people_of
from fairmap.table.learning import WAYS_TO_KEEP, learn_columns, learn_groups, outcome_of
from fairmap.table.people import once_per_person
from fairmap.table.roles import Header, Roles
from fairmap.table.table import Table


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
    def learn(cls, table: Table, roles: Roles) -> tuple["Schema", Dataset]:
        groups = learn_groups(table, roles)
        members, people = groups.assign(table), people_of(table, roles)
        columns, values, left_out = learn_columns(table, roles)
        fixed = {j for j, column in enumerate(columns) if column.name in roles.fixed}
        if len(fixed) == len(columns):
            raise FairmapError(
                "No column is left to map: each has a role or was left out. "
                "Free one, or name a left-out one with --categorical or --numeric."
            )
        ladders = {
            j: Ladder.learn(
                values[:, j], column.places, continuous=column.name in roles.numeric, people=people
            )
            for j, column in enumerate(columns)
            if isinstance(column, RangedColumn) and not np.isnan(values[:, j]).all()
        }
        free = [j for j, column in enumerate(columns) if column.name != roles.label]
        evidence = Evidence(values, people, columns, ladders, dict(ladders), fixed, free)
        ties = find_ties(evidence)
        variables = _variables(evidence, _folded(ties, values), members, roles.label)
        schema = cls(list(table.header.labels), roles, groups, columns, left_out, ties, variables)
        keys, weights = schema.row_keys(table, values), np.ones(len(table))
        rows = schema.fold(values), members, people, keys, weights, outcome_of(table, roles)
        return schema, Dataset(variables, groups.names, groups.shares, *rows)

    def row_keys(self, table: Table, values: Floats) -> Keys:
        """What seeds a row's random numbers, apart from its index label: its id, or else its values."""
        if self.roles.id is not None:
            return table.id_keys(self.roles.id)
        return value_keys(values[:, [column.name != self.roles.label for column in self.columns]])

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
            notice(f"Left out {listed(unknown)}, unknown to the map. To keep one, fit again. {WAYS_TO_KEEP}")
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


def _folded(ties: Sequence[Tie], values: Floats) -> Floats:
    folded = values.copy()
    for tie in ties:
        tie.fold(values, folded)
    return folded


def _variables(evidence: Evidence, folded: Floats, groups: Ints, label: str | None) -> list[Variable]:
    places = [j for j in range(len(evidence.columns)) if j not in evidence.derived]
    coders = [_coder(evidence, j, folded[:, j]) for j in places]
    codes = [coder.code(folded[:, j]) for j, coder in zip(places, coders, strict=True)]
    for k, (j, coder) in enumerate(zip(places, coders, strict=True)):
        if isinstance(coder, Ladder):
            rows = once_per_person(evidence.people, folded[:, j])
            others = [own[rows] for own in (*codes[:k], *codes[k + 1 :], groups)]
            coders[k] = coder.isolating(telling_values(coder, folded[rows, j], others))
    partners = {
        k: (coder.code(folded[:, j]), coder.size)
        for k, (j, coder) in enumerate(zip(places, coders, strict=True))
        if evidence.columns[j].name != label
    }
    variables = []
    for k, (j, coder) in enumerate(zip(places, coders, strict=True)):
        name, fixed = evidence.columns[j].name, j in evidence.fixed
        # Counted by rows, one person's value would seem to recur, and be stored with their group.
        rows = once_per_person(evidence.people, folded[:, j])
        values, members = folded[rows, j], groups[rows]
        others = {i: (codes[rows], size) for i, (codes, size) in partners.items() if i != k}
        mingling = learn_mingling(coder, values, members) if isinstance(coder, Ladder) and not fixed else None
        detail = None if fixed or mingling else learn_detail(coder, values, members, others)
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

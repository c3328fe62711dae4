"""A fitted table's shape: which columns are read, how, and what becomes of each."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Mask
from fairmap.encoding.binning import FEW_VALUES, hides_rare_numbers, learn_discretiser
from fairmap.encoding.constraints import find_constraints, fold, restore, with_parts
from fairmap.encoding.constraints.base import Constraint, ConstraintSearch
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.known_pairs import KnownPairs, find_known_pairs
from fairmap.encoding.variable_learning import learn_variables
from fairmap.encoding.variables import Variable
from fairmap.files.missing_codes import is_companion
from fairmap.messages import FairmapError, listed, notice, quoted
from fairmap.randomness import Keys, RowGenerator, value_keys
from fairmap.stored import stored
from fairmap.table.columns import Column, RangedColumn
from fairmap.table.groups import Groups, people_of
from fairmap.table.kinds import with_impersonal_range
from fairmap.table.learning import (
    WAYS_TO_KEEP,
    label_as_number,
    learn_columns,
    learn_groups,
    require_a_mapped_column,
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


@stored("schema", added={"known_pairs": []})
class Schema:
    names: list[str]  # every column of the training table
    roles: Roles
    groups: Groups
    columns: list[Column]  # the fixed and the mapped ones
    left_out: dict[str, str]  # with the reason
    constraints: list[Constraint]
    variables: list[Variable]
    known_pairs: list[KnownPairs]

    @classmethod
    def learn(
        cls, table: Table, roles: Roles, *, constrained: bool = True, store_rows: bool = False
    ) -> tuple["Schema", Dataset]:
        """With `store_rows`, the schema may hold numbers that only a few people have."""
        groups = learn_groups(table, roles)
        members, people = groups.assign(table), people_of(table, roles)
        columns, values, left_out = learn_columns(table, roles)
        fixed = {j for j, column in enumerate(columns) if column.name in roles.fixed}
        require_a_mapped_column(columns, roles)
        hides_rare = hides_rare_numbers(people, store_rows=store_rows)
        if hides_rare:
            columns = [
                with_impersonal_range(column, values[:, j], people) for j, column in enumerate(columns)
            ]
        discretisers = {
            j: learn_discretiser(
                values[:, j],
                column.places,
                continuous=column.name in roles.numeric,
                people=people,
                hides_rare=hides_rare,
            )
            for j, column in enumerate(columns)
            if isinstance(column, RangedColumn) and not np.isnan(values[:, j]).all()
        }
        for j, discretiser in discretisers.items():
            # Round amounts take only their own values too, which surprises nobody.
            if (
                len(discretiser.support) > FEW_VALUES
                and discretiser.empty_gaps.all()
                and discretiser.grain == 1
            ):
                notice(
                    f"Column {quoted(columns[j].name)} looks like codes or a scale, so it takes only values that it "
                    "has. `numeric` allows others, and `categorical` ignores their order."
                )
        free = [j for j, column in enumerate(columns) if column.name != roles.label]
        search = ConstraintSearch(
            values,
            people,
            members,
            list(columns),
            discretisers,
            dict(discretisers),
            fixed,
            list(free),
            hides_rare,
        )
        constraints = find_constraints(search) if constrained else []
        variables = learn_variables(search, fold(constraints, search.values), roles.label)
        # Derived columns follow their sources, and a timestamp is paired with nothing.
        read = [j for j in free if j not in search.derived | search.computed] * constrained
        pairs = find_known_pairs(columns, values, people, read)
        schema = cls(
            list(table.header.labels), roles, groups, columns, left_out, constraints, variables, pairs
        )
        copies, weights = np.zeros(len(table), int), np.ones(len(table))
        rows = schema.fold(values), members, people, copies, weights, label_as_number(table, roles)
        return schema, Dataset(variables, groups.names, groups.shares, *rows)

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
        """Columns to variables."""
        folded = fold(self.constraints, with_parts(self.constraints, values))
        return folded[:, [variable.column for variable in self.variables]]

    def unfold(self, before: Floats, moved: Floats, row_rng: RowGenerator) -> tuple[Floats, Mask]:
        """Moved variables to columns, given the columns as they were; and the rows that are best drawn again."""
        before = with_parts(self.constraints, before)
        after = before.copy()
        after[:, [variable.column for variable in self.variables]] = moved
        failed = restore(self.constraints, before, after, row_rng.fork("ties"))
        for pairs in self.known_pairs:
            failed |= pairs.broken(before, after)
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

"""The original table, prepared once for every attempt, attacker and metric that compares something with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.table.cells import holds_numbers
from fairmap.table.columns import Column
from fairmap.table.groups import Groups, people_of
from fairmap.table.learning import label_as_number, outcome_of
from fairmap.table.roles import Roles
from fairmap.table.table import Table
from fairmap.table.weights import numbers_in, weights_of


@dataclass(frozen=True, eq=False)
class PreparedTable:
    """An original table with its roles and groups. Each array has one entry for each row, and is computed once.

    The `Table` remembers its parsed columns, its people, and what the attacker has learned from its rows. So those are
    shared even between attempts whose methods found different groups or columns in it.
    """

    table: Table
    roles: Roles
    groups: Groups
    columns: Sequence[Column] | None = None  # the columns that the map reads, if the map is known
    sampling_weights: Floats | None = (
        None  # if the table is a sample, how many rows each of its rows stands for
    )
    known_people: Ints | None = None  # each row's person, if the table lacks some of the columns that show it

    @cached_property
    def members(self) -> Ints:
        """Each row's group. Group 0 is the privileged one."""
        return self.groups.assign(self.table)

    @cached_property
    def people(self) -> Ints:
        return people_of(self.table, self.roles) if self.known_people is None else self.known_people

    @cached_property
    def weights(self) -> Floats:
        """Each row's sampling weight times its survey weight."""
        return weights_of(self.table, self.roles) * (
            1 if self.sampling_weights is None else self.sampling_weights
        )

    @cached_property
    def outcome(self) -> Floats | None:
        """1 for the favourable label, 0 for another, and NaN for a blank. None unless a favourable label is named."""
        return outcome_of(self.table, self.roles)

    @cached_property
    def amounts(self) -> Floats | None:
        """The label, with NaN for a blank, if it is a number with over two values and none of them is favourable."""
        if (name := self.roles.label) is None or self.roles.favourable is not None:
            return None
        # Learning a column's type is slow on a million rows, and is not needed if the frame already holds numbers.
        is_plain = holds_numbers(self.table.cells(name).series) and not self.roles.declared(name)
        values = (
            numbers_in(self.table, name, "the `label`")
            if is_plain
            else label_as_number(self.table, self.roles)
        )
        if values is None or np.isnan(values).all():
            return None
        return values if ((values > np.nanmin(values)) & (values < np.nanmax(values))).any() else None

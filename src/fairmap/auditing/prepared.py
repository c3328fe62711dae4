"""The original table, prepared once for every attempt, attacker and metric that compares something with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from fairmap.arrays import Floats, Ints
from fairmap.table.columns import Column
from fairmap.table.groups import Groups, people_of
from fairmap.table.learning import outcome_of
from fairmap.table.roles import Roles
from fairmap.table.table import Table
from fairmap.table.weights import weights_of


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

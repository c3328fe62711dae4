"""An original and a written table side by side: which of their rows and columns correspond."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.order import order_reveals
from fairmap.auditing.prepared import PreparedTable
from fairmap.auditing.views import Columns, ParsedColumn
from fairmap.messages import FairmapError, notice, quietly, quoted
from fairmap.table.columns import Column
from fairmap.table.learning import learn_columns
from fairmap.table.people import links_rows
from fairmap.table.roles import Roles
from fairmap.table.table import Table
from fairmap.table.weights import GIVEN_WEIGHT, weights_of


@dataclass(frozen=True)
class SideBySide:
    """The columns that both tables have, apart from identifiers and weights. Row i is the same record throughout.

    The matrices have shape (n_rows, n_columns), with NaN for a blank. The other arrays have shape (n_rows,).
    """

    columns: list[Column]
    before: Floats
    after: Floats  # the same as `before` if there is no mapped table
    # The same two matrices, with a number of its own even for each rare category.
    exact_before: Floats
    exact_after: Floats
    is_mapped: Mask  # shape (n_columns,): False for a column that a method does not change
    groups: Ints
    people: Ints
    weights_before: Floats
    weights_after: Floats
    outcome: Floats | None  # 1 for the original's favourable label, 0 for another, and NaN for a blank
    link: str | None  # a written column from which a reader can tell whose row it is, such as an id

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]


@dataclass(frozen=True, eq=False)
class PairedTables:
    """The tables to audit, with what is known about how the mapped one was made. Columns are parsed on first use."""

    original: PreparedTable
    mapped: Table | None = None  # None to audit the original alone
    positions: Ints | None = None  # each written row's position in its file; None if the rows are shuffled
    # Whether the written rows are known not to be made from their holders' own: they are copies of real rows, which may
    # be from outside the sample, or new rows.
    are_copies: bool = False
    is_dealt: bool = False  # whether the written rows were assigned to the groups at random

    @property
    def written(self) -> Table:
        return self.original.table if self.mapped is None else self.mapped

    @cached_property
    def pairs(self) -> tuple[Ints, Ints]:
        """The indices of the rows that are in both tables: in the original, and in the written table."""
        return pair_rows(
            self.original.table, self.written, None if self.mapped is None else self.original.roles.id
        )

    @cached_property
    def order_reveals(self) -> bool:
        """Whether the order of the written rows reveals the group."""
        rows, partners = self.pairs
        return self.positions is not None and order_reveals(
            self.positions[partners], self.original.members[rows]
        )

    @property
    def _roles(self) -> Roles:
        """The audit treats the label and the fixed columns as carried, whether or not the map read them."""
        roles = self.original.roles
        return replace(roles, map_label=False, keep=roles.keep + roles.fixed)

    @cached_property
    def before(self) -> Columns:
        """The original's columns that a map may change."""
        table, roles = self.original.table, self._roles
        columns = self.original.columns or learn_columns(table, roles, copies=self.written.header.labels)[0]
        return {c.name: ParsedColumn.read(table, c) for c in columns if c.name not in roles.carried}

    @cached_property
    def after(self) -> Columns:
        """The mapped table's columns that have no role, or `before` if there is no mapped table.

        They are parsed like the original's if the mapped table has every column of `before`, with the same kind of
        values, and has no new column. Otherwise each column's kind is inferred from the mapped table alone.
        """
        mapped, before, roles = self.mapped, self.before, self._roles
        if mapped is None:
            return before
        has_role = {mapped.header.find(name) for name in (*roles.sensitive, *roles.carried)}
        names = [name for name in mapped.header.labels if name not in has_role]
        read = {mapped.header.find(name) for name in before}
        has_new = any(name not in read and not self.original.table.header.find(name) for name in names)
        with quietly():
            if before and None not in read and not has_new:
                with suppress(FairmapError):  # a column of the same name may hold another kind of value
                    return {name: ParsedColumn.read(mapped, parsed.column) for name, parsed in before.items()}
            return {name: ParsedColumn.learn(mapped, name, roles) for name in names}

    @cached_property
    def same_columns(self) -> bool:
        """Whether `after` has the columns of `before`, parsed in the same way, so that values can be compared."""
        pairs = zip(self.before.values(), self.after.values(), strict=False)
        return self.mapped is None or any(before.column is after.column for before, after in pairs)

    @cached_property
    def carried(self) -> dict[str, tuple[str, ParsedColumn]]:
        """The role and the values of each column of the written file that is not mapped, by the column's name.

        A column that was given no role, such as a person's name, counts as "kept". If the original is audited alone,
        its sensitive and dropped columns are left out, since they would not be published.
        """
        roles, header, is_raw = self.original.roles, self.written.header, self.mapped is None
        named: dict[str, Sequence[str | None]] = {
            "sensitive": [] if is_raw else roles.sensitive,
            "label": [roles.label],
            "id": [roles.id],
            "weight": [roles.weight],
            "kept": roles.keep,
            "fixed": roles.fixed,
        }
        role_of = {
            name: role for role, names in named.items() for name in names if name and header.find(name)
        }
        known = set(
            map(header.find, [*self.after, *role_of, *roles.sensitive, *(roles.drop if is_raw else [])])
        )
        role_of.pop(GIVEN_WEIGHT, None)
        role_of |= {name: "kept" for name in header.labels if name not in known}
        with quietly():
            carried = {
                name: (role, ParsedColumn.learn(self.written, name, roles)) for name, role in role_of.items()
            }
            return carried | {
                name: (role, part)
                for role, column in carried.values()
                if role in ("id", "kept")
                for name, part in column.parts().items()
            }

    @cached_property
    def counterparts(self) -> Columns:
        """The original's version of each carried column that it has, if that can be parsed in the same way."""
        originals = {}
        for name, (_, written) in self.carried.items():
            with suppress(FairmapError):
                originals[name] = ParsedColumn.read(self.original.table, written.column)
        return originals

    def links(self, partners: Ints, people: Ints) -> list[str]:
        """Return the carried columns by which a reader can tell which of these written rows are one person's."""
        codes = {name: column.cells.index[partners] for name, (_, column) in self.carried.items()}
        return [
            name
            for name in codes
            if np.array_equal(pd.factorize(codes[name])[0], pd.factorize(people)[0])
            or links_rows(codes[name], people)
        ]

    @cached_property
    def side_by_side(self) -> SideBySide | None:
        """Every paired row of the columns that both tables have, or None if the mapped columns differ."""
        if not self.same_columns:
            return None
        original, (rows, partners) = self.original, self.pairs
        pairs = [(column, self.after[name]) for name, column in self.before.items()]
        is_mapped, links = [True] * len(pairs), []
        for name, (role, written) in self.carried.items():
            if role == "id" or (role == "kept" and written.identifies_rows):
                links.append(name)
            elif role in ("label", "fixed", "kept") and name in self.counterparts:
                pairs.append((self.counterparts[name], written))
                is_mapped.append(role == "label" and original.roles.map_label)

        def both(read: Callable[[ParsedColumn], Floats]) -> tuple[Floats, Floats]:
            before, after = (
                np.reshape([read(pair[side])[indices] for pair in pairs], (len(pairs), len(indices))).T
                for side, indices in enumerate(self.pairs)
            )
            return before, before if self.mapped is None else after

        weights = original.weights[rows]
        if original.roles.weight and self.written.header.find(
            original.roles.weight
        ):  # a method may move the weights
            sampling = 1 if original.sampling_weights is None else original.sampling_weights[rows]
            weights = weights_of(self.written, original.roles)[partners] * sampling
        return SideBySide(
            [parsed.column for parsed, _ in pairs],
            *both(lambda column: column.values),
            *both(lambda column: column.meanings),
            np.array(is_mapped, bool),
            original.members[rows],
            original.people[rows],
            original.weights[rows],
            weights,
            None if original.outcome is None else original.outcome[rows],
            links[0] if links else None,
        )


def pair_rows(original: Table, mapped: Table, key: str | None) -> tuple[Ints, Ints]:
    """Return the indices of the corresponding rows, in the original and in the mapped table.

    Rows are paired by the id column `key`, and rows that share an id are paired in their order. A row with no partner
    is left out. Without `key`, rows are paired by position.
    """
    if key is None:
        check_lengths(len(original), len(mapped))
        return np.arange(len(original)), np.arange(len(mapped))
    ids = [pd.Series(table.id_keys(key)) for table in (original, mapped)]
    first, second = (pd.MultiIndex.from_arrays([keys, keys.groupby(keys).cumcount()]) for keys in ids)
    partner = second.get_indexer(first)
    if not (paired := np.flatnonzero(partner >= 0)).size:
        raise FairmapError(
            f"No value of the `id` column {quoted(key)} occurs in both tables, so their rows cannot be paired. Check "
            "that the mapped table has the original's ids, or leave out `id` to pair the rows by position."
        )
    if len(paired) < max(len(original), len(mapped)):
        notice(
            f"Some rows have no partner with the same {quoted(key)} in the other table. Only the {len(paired):,} rows "
            "that are in both tables are audited."
        )
    return paired, partner[paired]


def check_lengths(original: int, mapped: int) -> None:
    if original != mapped:
        raise FairmapError(
            f"The original has {original:,} rows and the mapped table {mapped:,}, so they cannot be paired "
            "by position. Use `id` to name a column that identifies the rows in both tables."
        )

"""Find which rows and columns of a mapped table correspond to which rows and columns of the original."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from fairmap.arrays import Ints
from fairmap.auditing.views import ParsedColumn
from fairmap.messages import FairmapError, notice, quoted
from fairmap.table.roles import Roles
from fairmap.table.table import Table
from fairmap.table.weights import GIVEN_WEIGHT

Columns = dict[str, ParsedColumn]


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


def mapped_columns(original: Table, mapped: Table, before: Columns, roles: Roles) -> tuple[Columns, bool]:
    """Parse the mapped table's columns, and return them with whether they correspond to the columns `before`.

    They correspond if the mapped table has every column of `before`, with the same kind of values, and has no new
    column that lacks a role. Otherwise each column's kind is inferred from the mapped table alone.
    """
    has_role = {mapped.header.find(name) for name in (*roles.sensitive, *roles.carried)}
    names = [name for name in mapped.header.labels if name not in has_role]
    read = {mapped.header.find(name) for name in before}
    if before and None not in read and all(name in read or original.header.find(name) for name in names):
        with suppress(FairmapError):  # a column of the same name may hold another kind of value
            return {name: ParsedColumn.read(mapped, parsed.column) for name, parsed in before.items()}, True
    return {name: ParsedColumn.learn(mapped, name, roles) for name in names}, False


def carried_roles(
    written: Table, mapped_names: Sequence[str], roles: Roles, *, is_raw: bool
) -> dict[str, str]:
    """Return the role of each column of the written file that is not mapped, by the column's name.

    A column that was given no role, such as a person's name, counts as "kept". `is_raw` says that the original table is
    audited alone. Its sensitive and dropped columns are then left out, since they would not be published.
    """
    named: dict[str, Sequence[str | None]] = {
        "sensitive": [] if is_raw else roles.sensitive,
        "label": [roles.label],
        "id": [roles.id],
        "weight": [roles.weight],
        "kept": roles.keep,
        "fixed": roles.fixed,
    }
    carried = {
        name: role for role, names in named.items() for name in names if name and written.header.find(name)
    }
    dropped = roles.drop if is_raw else []
    known = {written.header.find(name) for name in (*mapped_names, *carried, *roles.sensitive, *dropped)}
    carried.pop(GIVEN_WEIGHT, None)
    return carried | {name: "kept" for name in written.header.labels if name not in known}


def counterpart(original: Table, written: ParsedColumn) -> ParsedColumn | None:
    """Return the original's column of the same name, or None if it is missing or cannot be parsed in the same way."""
    try:
        return ParsedColumn.read(original, written.column)
    except FairmapError:
        return None

"""Find which rows and columns of a mapped table stand for which of the original."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from fairmap.arrays import Ints
from fairmap.auditing.views import ParsedColumn
from fairmap.messages import FairmapError, notice
from fairmap.table.roles import Roles
from fairmap.table.table import Table
from fairmap.table.weights import GIVEN_WEIGHT

Columns = dict[str, ParsedColumn]


def pair_rows(original: Table, mapped: Table, key: str | None) -> tuple[Ints, Ints]:
    """The rows of each that correspond: by id and then by order within it, or else by position."""
    if key is None:
        check_lengths(len(original), len(mapped))
        return np.arange(len(original)), np.arange(len(mapped))
    ids = [pd.Series(table.id_keys(key)) for table in (original, mapped)]
    first, second = (pd.MultiIndex.from_arrays([keys, keys.groupby(keys).cumcount()]) for keys in ids)
    partner = second.get_indexer(first)
    if not (found := np.flatnonzero(partner >= 0)).size:
        raise FairmapError("The two tables have no `id` in common, so their rows cannot be paired.")
    if len(found) < max(len(original), len(mapped)):
        notice(f"Only the {len(found):,} rows whose `id` is in both tables are audited.")
    return found, partner[found]


def check_lengths(original: int, mapped: int) -> None:
    if original != mapped:
        raise FairmapError(
            f"The original has {original:,} rows and the mapped table {mapped:,}, so they cannot be paired "
            "by position. Name a column that both have with `id`."
        )


def mapped_columns(original: Table, mapped: Table, before: Columns, roles: Roles) -> tuple[Columns, bool]:
    """The mapped table's columns, and whether they are those of `before`."""
    has_role = {mapped.header.find(name) for name in (*roles.sensitive, *roles.carried)}
    names = [name for name in mapped.header.labels if name not in has_role]
    read = {mapped.header.find(name) for name in before}
    if before and None not in read and all(name in read or original.header.find(name) for name in names):
        with suppress(FairmapError):  # the same name holds another kind of value
            return {name: ParsedColumn.read(mapped, parsed.column) for name, parsed in before.items()}, True
    return {name: ParsedColumn.learn(mapped, name, roles) for name in names}, False


def carried_roles(
    written: Table, mapped_names: Sequence[str], roles: Roles, *, is_raw: bool
) -> dict[str, str]:
    """The written file's other columns, with their roles. One that has none, such as a name, counts as kept."""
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
    known = {
        written.header.find(name)
        for name in (*mapped_names, *carried, *roles.sensitive, *roles.drop * is_raw)
    }
    carried.pop(GIVEN_WEIGHT, None)
    return carried | {name: "kept" for name in written.header.labels if name not in known}


def counterpart(original: Table, written: ParsedColumn) -> ParsedColumn | None:
    """The original's column of the same name, if it can be read in the same way."""
    try:
        return ParsedColumn.read(original, written.column)
    except FairmapError:
        return None

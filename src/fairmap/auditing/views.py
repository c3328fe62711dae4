"""Read the tables of an audit into arrays."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints
from fairmap.auditing.attackers.traces import TRACES, cell_traces
from fairmap.auditing.data import View
from fairmap.messages import FairmapError, notice
from fairmap.randomness import value_keys
from fairmap.table.columns import CategoryColumn, Column
from fairmap.table.kinds import is_free_text, learn_column
from fairmap.table.roles import Roles
from fairmap.table.table import Table

ROW_ORDER = "(row order)"


def view_of(table: Table, columns: Sequence[Column], *, carried: bool = False) -> View:
    values = np.zeros((len(table), len(columns)))
    traces = np.zeros((len(table), len(columns), len(TRACES)), np.float32)
    categorical = np.array([isinstance(column, CategoryColumn) for column in columns], bool)
    for j, column in enumerate(columns):
        cells = table.cells(column.name)
        values[:, j], traces[:, j] = column.read(cells, table.conventions).values, cell_traces(cells)
        if carried and is_free_text(column):
            # Keys and names tell by their place in the alphabet, and so by their prefixes.
            values[:, j], categorical[j] = np.unique(cells.texts, return_inverse=True)[1][cells.index], False
    _, index, counts = np.unique(value_keys(values), return_inverse=True, return_counts=True)
    return View([column.name for column in columns], values, categorical, traces, counts[index])


def own_columns(table: Table, names: Sequence[str], roles: Roles) -> list[Column]:
    """Columns learned from this table alone. One that fits no kind is taken as text."""
    columns = []
    for name in names:
        try:
            columns.append(learn_column(name, table.cells(name), table.conventions, roles.declared(name)))
        except FairmapError:
            columns.append(learn_column(name, table.cells(name), table.conventions, "categorical"))
    return columns


def position_view(positions: Ints) -> View:
    values: Floats = positions[:, None].astype(float)
    return View(
        [ROW_ORDER], values, np.array([False]), np.zeros((len(values), 1, len(TRACES)), np.float32), positions
    )


def pair_rows(original: Table, mapped: Table, key: str | None) -> tuple[Ints, Ints]:
    """The rows of each that correspond: by id and then by order within it, or else by position."""
    if key is None:
        check_lengths(len(original), len(mapped))
        return np.arange(len(original)), np.arange(len(mapped))
    ids = [pd.Series(table.id_keys(key)) for table in (original, mapped)]
    first, second = (pd.MultiIndex.from_arrays([own, own.groupby(own).cumcount()]) for own in ids)
    partner = second.get_indexer(first)
    if not (found := np.flatnonzero(partner >= 0)).size:
        raise FairmapError("The two tables have no --id in common, so their rows cannot be paired.")
    if len(found) < max(len(original), len(mapped)):
        notice(f"Only the {len(found):,} rows whose --id is in both tables are audited.")
    return found, partner[found]


def check_lengths(original: int, mapped: int) -> None:
    if original != mapped:
        raise FairmapError(
            f"The original has {original:,} rows and the mapped table {mapped:,}, so they cannot be paired "
            "by position. Name a column that both have with --id."
        )

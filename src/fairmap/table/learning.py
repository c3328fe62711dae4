"""Learn a table's groups and columns, and which columns must be left out."""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask
from fairmap.messages import FairmapError, listed, notice, quietly, quoted
from fairmap.table.cells import Cells, is_opaque
from fairmap.table.columns import OTHER_TEXT, CategoryColumn, Column
from fairmap.table.groups import Groups, people_of, rows_equal_to
from fairmap.table.kinds import is_free_text, is_row_counter, learn_column
from fairmap.table.people import once_per_person, relative_errors
from fairmap.table.roles import Roles
from fairmap.table.table import Table
from fairmap.table.text.conventions import filled_texts
from fairmap.table.text.words import blank_words, word_key

WAYS_TO_KEEP = "Carry one with `id` or `keep`, or map it with `categorical` or `numeric`."
COPY_OF_SENSITIVE = "a copy of a sensitive column"
_RARE_TEXT = "mostly rare text"
# Between these, a column's values can be squared, and counted in units of their last decimal.
_SMALLEST_NUMBERS, _LARGEST_NUMBERS = 1e-15, 1e100
_COPY_ERRORS = 0.05  # relative to chance: a copy that was typed by hand has a few slips


def favourable_rows(table: Table, roles: Roles) -> Mask | None:
    if roles.label is None or roles.favourable is None:
        return None
    return rows_equal_to(roles.favourable, table.cells(roles.label), "`favourable`")


def outcome_of(table: Table, roles: Roles) -> Floats | None:
    """1 for the favourable label, 0 for another, NaN for a blank."""
    if (good := favourable_rows(table, roles)) is None or roles.label is None:
        return None
    cells = table.cells(roles.label)
    blanks = blank_words(cells.texts)
    return np.where(
        np.array([word_key(text) in blanks for text in cells.texts])[cells.index] & ~good, np.nan, good
    )


def label_as_number(table: Table, roles: Roles) -> Floats | None:
    """What a map ranks people by: the favourable value against the rest, either of two values, or an amount."""
    if roles.label is None or roles.favourable is not None or table.cells(roles.label).is_nested:
        return outcome_of(table, roles)
    cells = table.cells(roles.label)
    with quietly(), suppress(FairmapError):  # a label that is only carried need not be readable
        column = learn_column(roles.label, cells, table.conventions, roles.declared(roles.label))
        values = column.read(cells, table.conventions).values
        distinct = np.unique(values[~np.isnan(values)])
        if len(distinct) == 2:
            return np.where(np.isnan(values), np.nan, values == distinct[1])
        if not isinstance(column, CategoryColumn):
            return values
    return None


def learn_groups(table: Table, roles: Roles) -> Groups:
    if not roles.sensitive:
        raise FairmapError(
            f"Name the column that holds the groups with `sensitive`: one of {listed(table.header.labels)}."
        )
    if len(table) < 2:
        raise FairmapError(f"The table has {len(table)} data row(s), and rows of two groups are needed.")
    cells = [table.cells(name) for name in roles.sensitive]
    return Groups.learn(
        cells, roles, table.conventions, favourable_rows(table, roles), people_of(table, roles)
    )


def learn_columns(
    table: Table, roles: Roles, copies: Container[str] = ()
) -> tuple[list[Column], Floats, dict[str, str]]:
    """The columns that a map reads, their values, and those that it leaves out, with the reason.

    A copy of a sensitive column is read only if it is among `copies`.
    """
    columns, values, left_out = [], [], {}
    unread, people = {*roles.sensitive, *roles.carried, *roles.drop}, people_of(table, roles)
    for name in (name for name in table.header.labels if name not in unread):
        if table.cells(name).is_nested:
            raise FairmapError(
                f"Column {quoted(name)} holds lists or records, which cannot be mapped. "
                "Flatten it, carry it with `keep` or leave it out with `drop`."
            )
        column = learn_column(name, table.cells(name), table.conventions, roles.declared(name), people)
        cells = column.read(table.cells(name), table.conventions).values
        asked_for = roles.declared(name) or name in roles.fixed or name == roles.label
        reason = None if asked_for else _reason_to_leave_out(table, roles, column, cells, people)
        if reason and not (reason == COPY_OF_SENSITIVE and name in copies):
            left_out[name] = reason
        else:
            _refuse_unmappable(table.cells(name), cells)
            columns.append(column)
            values.append(cells)
    notice_left_out(left_out)
    notice_free_text(columns)
    return columns, np.array(values).reshape(len(values), len(table)).T, left_out


def _refuse_unmappable(cells: Cells, values: Floats) -> None:
    name, largest = quoted(cells.series.name), np.nan_to_num(np.abs(values)).max(initial=0)
    if is_opaque(cells.series):
        raise FairmapError(
            f"Column {name} has the type {cells.series.dtype}, which cannot be mapped. "
            "Cast it to text, carry it with `keep` or leave it out with `drop`."
        )
    if largest and not _SMALLEST_NUMBERS <= largest <= _LARGEST_NUMBERS:
        raise FairmapError(
            f"The numbers in column {name} reach {largest:.3g}, which is too {'large' if largest > 1 else 'small'} "
            "to map. Give them in another unit or as logarithms, or leave them out with `drop`."
        )


def notice_free_text(columns: Sequence[Column]) -> None:
    if replaced := [c.name for c in columns if isinstance(c, CategoryColumn) and OTHER_TEXT in c.levels]:
        notice(
            f"Free text in {listed(replaced)} becomes {quoted(OTHER_TEXT)} in every group, since its words "
            "could tell the group. `categorical` keeps it."
        )


def notice_left_out(left_out: Mapping[str, str]) -> None:
    if left_out:
        reasons = ", ".join(f"{quoted(name)} ({why})" for name, why in left_out.items())
        notice(f"Left out {reasons}. {WAYS_TO_KEEP}")


def notice_telling_carried(table: Table, roles: Roles, names: Sequence[str]) -> None:
    """Name the columns that are carried unasked, though they point to a person or a group."""
    people, reasons = people_of(table, roles), []
    for name in (name for name in names if not table.cells(name).is_nested):
        with quietly(), suppress(FairmapError):  # a column that is only carried need not be readable
            column = learn_column(name, table.cells(name), table.conventions, people=people)
            values = column.read(table.cells(name), table.conventions).values
            reason = _reason_to_leave_out(table, roles, column, values, people)
            reasons += [f"{quoted(name)} ({reason})"] * (reason in (COPY_OF_SENSITIVE, _RARE_TEXT))
    if reasons:
        notice(
            f"Carried unchanged, though they may reveal the group: {', '.join(reasons)}. `drop` leaves one out."
        )


def require_a_mapped_column(columns: Sequence[Column], roles: Roles) -> None:
    if all(column.name in roles.fixed for column in columns):
        raise FairmapError(
            "No column is left to map: each has a role or was left out. "
            "Free one, or name a left-out one with `categorical` or `numeric`."
        )


def _reason_to_leave_out(
    table: Table, roles: Roles, column: Column, values: Floats, people: Ints
) -> str | None:
    if is_free_text(column):
        texts = filled_texts(table.cells(column.name))
        return "codes that seldom recur" if all(word_key(text).isdecimal() for text in texts) else _RARE_TEXT
    if is_row_counter(column, values):
        return "a row counter"
    if is_row_counter(column, values[once_per_person(people, values)]):
        return "a number for each person"
    codes = pd.factorize(values, use_na_sentinel=False)[0]
    for name in roles.sensitive:
        cells = table.cells(name)
        spelled = pd.factorize(np.array([word_key(text) for text in cells.texts]))[0][cells.index]
        if relative_errors(spelled, codes) <= _COPY_ERRORS:
            return COPY_OF_SENSITIVE
    return None

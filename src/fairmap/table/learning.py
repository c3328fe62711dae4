"""Learn a table's groups, label and column types, and decide which columns to leave out of the output."""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask
from fairmap.messages import FairmapError, listed, notice, quietly, quoted
from fairmap.table.cells import Cells, is_opaque
from fairmap.table.codes import is_long_identifier
from fairmap.table.columns import OTHER_TEXT, CategoryColumn, Column
from fairmap.table.groups import Groups, people_of, rows_equal_to
from fairmap.table.kinds import is_free_text, is_row_counter, learn_column
from fairmap.table.people import once_per_person, relative_errors
from fairmap.table.roles import Roles
from fairmap.table.table import Table
from fairmap.table.text.conventions import filled_texts
from fairmap.table.text.words import blank_words, word_key

WAYS_TO_KEEP = (
    "To copy such a column unchanged, name it with `id` or `keep`. "
    "To map it, name it with `categorical` or `numeric`."
)
COPY_OF_SENSITIVE = "a copy of a sensitive column"
_RARE_TEXT = "mostly rare text"
# A column's largest magnitude must be at least this, so that its values can be counted in units of their last decimal.
_SMALLEST_NUMBERS = 1e-15
# A column's largest magnitude must be at most this, so that its values can be squared without overflow.
_LARGEST_NUMBERS = 1e100
# A column is a copy of a sensitive column if `relative_errors` between them is at most this. The threshold is above
# zero because a copy that was typed by hand has a few mistakes.
_COPY_ERRORS = 0.05


def favourable_rows(table: Table, roles: Roles) -> Mask | None:
    """Return a mask of the rows with the favourable label, or None unless both `label` and `favourable` are set."""
    if roles.label is None or roles.favourable is None:
        return None
    return rows_equal_to(roles.favourable, table.cells(roles.label), "`favourable`")


def outcome_of(table: Table, roles: Roles) -> Floats | None:
    """Return 1 for each row with the favourable label, 0 for any other label, and NaN for a blank.

    The result has shape (n_rows,). It is None unless both `label` and `favourable` are set.
    """
    if (good := favourable_rows(table, roles)) is None or roles.label is None:
        return None
    cells = table.cells(roles.label)
    blanks = blank_words(cells.texts)
    return np.where(
        np.array([word_key(text) in blanks for text in cells.texts])[cells.index] & ~good, np.nan, good
    )


def label_as_number(table: Table, roles: Roles) -> Floats | None:
    """Return the label as floats of shape (n_rows,), for a map to rank people by. A blank is NaN.

    If `favourable` is set, this is `outcome_of`. Otherwise a label with two values becomes 0 and 1, and a numeric label
    keeps its values. The result is None if there is no label, or if it has no numeric form.
    """
    if roles.label is None or roles.favourable is not None or table.cells(roles.label).is_nested:
        return outcome_of(table, roles)
    # The label may only be copied to the output, so failing to parse it is not an error here.
    with quietly(), suppress(FairmapError):
        column = _learn_once(table, roles.label, roles.declared(roles.label), np.arange(len(table)))
        values = table.read(column).values
        distinct = np.unique(values[~np.isnan(values)])
        if len(distinct) == 2:
            return np.where(np.isnan(values), np.nan, values == distinct[1])
        if not isinstance(column, CategoryColumn):
            return values
    return None


def learn_groups(table: Table, roles: Roles) -> Groups:
    """Learn the table's `Groups`, after checking that a sensitive column is named and that there are enough rows."""
    if roles.group_probabilities:
        return Groups.from_probabilities(table, roles)
    if not roles.sensitive:
        raise FairmapError(
            f"Name the column that holds the groups with `sensitive`: one of {listed(table.header.labels)}."
        )
    if len(table) < 2:
        raise FairmapError(
            f"The table has only {len(table)} data row(s), but it needs rows from at least two groups."
        )
    cells = [table.cells(name) for name in roles.sensitive]
    return Groups.learn(
        cells, roles, table.conventions, favourable_rows(table, roles), people_of(table, roles)
    )


def learn_columns(
    table: Table, roles: Roles, copies: Container[str] = ()
) -> tuple[list[Column], Floats, dict[str, str]]:
    """Learn the type of every column that a map reads, which excludes sensitive, carried and dropped columns.

    Returns (columns, values, left_out). `values` has shape (n_rows, len(columns)), with NaN for a blank. `left_out`
    maps the name of each column that was excluded automatically to the reason.

    A copy of a sensitive column is left out unless it is named in `copies`. The label, a fixed column and a column with
    a declared type are never left out.
    """
    columns, values, left_out = [], [], {}
    unread = {*roles.sensitive, *roles.carried, *roles.drop}
    people = people_of(table, roles)
    for name in (name for name in table.header.labels if name not in unread):
        if table.cells(name).is_nested:
            raise FairmapError(
                f"Column {quoted(name)} holds lists or records, which cannot be mapped. "
                "Flatten it, copy it unchanged with `keep`, or leave it out with `drop`."
            )
        column = _learn_once(table, name, roles.declared(name), people)
        column_values = table.values(column)
        asked_for = roles.declared(name) or name in roles.fixed or name == roles.label
        reason = None if asked_for else _reason_to_leave_out(table, roles, column, column_values, people)
        if reason and not (reason == COPY_OF_SENSITIVE and name in copies):
            left_out[name] = reason
        else:
            _refuse_unmappable(table.cells(name), column_values)
            columns.append(column)
            values.append(column_values)
    notice_left_out(left_out)
    _notice_free_text(columns)
    return columns, np.array(values).reshape(len(values), len(table)).T, left_out


def _learn_once(table: Table, name: str, declared: str | None, people: Ints) -> Column:
    """Return the result of `learn_column`. Several steps of a command need it, so it is cached on the table."""
    return table.remembered(
        (name, declared, hash(people.tobytes())),
        lambda: learn_column(name, table.cells(name), table.conventions, declared, people),
    )


def _refuse_unmappable(cells: Cells, values: Floats) -> None:
    """Raise FairmapError if pandas cannot modify the column's type, or if its numbers are too large or too small."""
    name = quoted(cells.series.name)
    largest = np.nan_to_num(np.abs(values)).max(initial=0)
    if is_opaque(cells.series):
        raise FairmapError(
            f"Column {name} has the type {cells.series.dtype}, which cannot be mapped. "
            "Cast it to text, copy it unchanged with `keep`, or leave it out with `drop`."
        )
    if largest and not _SMALLEST_NUMBERS <= largest <= _LARGEST_NUMBERS:
        raise FairmapError(
            f"The largest magnitude in column {name} is {largest:.3g}, "
            f"which is too {'large' if largest > 1 else 'small'} to map. "
            "Convert the column to another unit or to logarithms, or leave it out with `drop`."
        )


def _notice_free_text(columns: Sequence[Column]) -> None:
    if replaced := [c.name for c in columns if isinstance(c, CategoryColumn) and OTHER_TEXT in c.levels]:
        notice(
            f"Free text in {listed(replaced)} becomes {quoted(OTHER_TEXT)} in every group, because its "
            "wording could reveal a person's group. To keep the text, name the column with `categorical`."
        )


def notice_left_out(left_out: Mapping[str, str]) -> None:
    if left_out:
        reasons = ", ".join(f"{quoted(name)} ({reason})" for name, reason in left_out.items())
        notice(f"Left out {reasons}. {WAYS_TO_KEEP}")


def notice_telling_carried(table: Table, roles: Roles, names: Sequence[str]) -> None:
    """Warn about columns that are copied to the output by default, although they could reveal a person's group.

    Of the columns in `names`, the notice lists those that are mostly rare text or a copy of a sensitive column.
    """
    people = people_of(table, roles)
    reasons = []
    for name in (name for name in names if not table.cells(name).is_nested):
        # The column is only copied to the output, so failing to parse it is not an error.
        with quietly(), suppress(FairmapError):
            column = _learn_once(table, name, None, people)
            reason = _reason_to_leave_out(table, roles, column, table.values(column), people)
            if reason in (COPY_OF_SENSITIVE, _RARE_TEXT):
                reasons.append(f"{quoted(name)} ({reason})")
    if reasons:
        notice(
            "These columns are copied unchanged, although they may reveal a person's group: "
            f"{', '.join(reasons)}. To leave one out, name it with `drop`."
        )


def require_a_mapped_column(columns: Sequence[Column], roles: Roles) -> None:
    if all(column.name in roles.fixed for column in columns):
        raise FairmapError(
            "No column is left to map: every column has a role, such as `keep` or `fixed`, or was left out. "
            "Remove a column from its role, or name a left-out column with `categorical` or `numeric`."
        )


def _seldom_shared(values: Floats, people: Ints) -> bool:
    """Return whether nine in ten people have a value of their own. Blanks are ignored."""
    filled = values[once_per_person(people, values) & ~np.isnan(values)]
    return len(pd.unique(filled)) >= 0.9 * len(filled) > 0


def _reason_to_leave_out(
    table: Table, roles: Roles, column: Column, values: Floats, people: Ints
) -> str | None:
    """Return the reason to exclude a column from the output, as a phrase for the user, or None to keep it.

    A column is excluded if it identifies rows or people, or if it duplicates a sensitive column. `values` holds the
    parsed column and `people` numbers each row's person. Both have shape (n_rows,).
    """
    if is_free_text(column):
        texts = filled_texts(table.cells(column.name))
        return "codes that seldom recur" if all(word_key(text).isdecimal() for text in texts) else _RARE_TEXT
    if is_row_counter(column, values):
        return "a row counter"
    if is_row_counter(column, values[once_per_person(people, values)]):
        return "a number for each person"
    if (
        column.kind == "integer"
        and _seldom_shared(values, people)
        and is_long_identifier(np.unique(values[~np.isnan(values)]))
    ):
        return "long numbers that look like identifiers"
    codes = pd.factorize(values, use_na_sentinel=False)[0]
    for name in roles.sensitive:
        cells = table.cells(name)
        sensitive_codes = pd.factorize(np.array([word_key(text) for text in cells.texts]))[0][cells.index]
        if relative_errors(sensitive_codes, codes) <= _COPY_ERRORS:
            return COPY_OF_SENSITIVE
    return None

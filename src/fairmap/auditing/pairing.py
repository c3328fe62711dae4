"""Turn an original table, and perhaps a mapped one, into the subject of an audit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.auditing.attackers.guessing import FOLDS, deal_folds
from fairmap.auditing.attackers.traces import order_reveals
from fairmap.auditing.data import Subject, View
from fairmap.auditing.views import own_columns, pair_rows, position_view, view_of
from fairmap.encoding.schema import favourable_rows, learn_columns
from fairmap.messages import FairmapError, quietly
from fairmap.randomness import Draws
from fairmap.table.columns import Column
from fairmap.table.groups import Groups
from fairmap.table.roles import Roles
from fairmap.table.sampling import chosen
from fairmap.table.table import Table
from fairmap.table.text.words import blank_words, word_key

_MOST_ROWS, _MOST_CELLS = 24_000, 600_000


@dataclass(frozen=True)
class Pairing:
    subject: Subject
    columns: list[Column]  # of `subject.before`
    rows: Ints  # the audited rows' places in the original
    partners: Ints  # and in the mapped table
    labels_changed: float | None
    order_reveals: bool


def pair(
    original: Table,
    mapped: Table | None,
    roles: Roles,
    groups: Groups,
    positions: Ints | None,
    read: list[Column] | None,
) -> Pairing:
    """`positions` gives each written row's place in its file, or is None if the rows are to be shuffled.

    `read` is the columns that the map reads, where it is at hand.
    """
    written = original if mapped is None else mapped
    rows, partners = pair_rows(original, written, roles.id if mapped is not None else None)
    members = groups.assign(original)
    if len(rows) < 2 * FOLDS or len(np.unique(members[rows] > 0)) < 2:
        raise FairmapError(
            f"An audit needs {2 * FOLDS} rows or more, both privileged and not. It has {len(rows)}."
        )
    reveals = positions is not None and order_reveals(positions[partners], members[rows])

    unmapped = replace(roles, map_label=False, keep=roles.keep + roles.fixed)
    columns = [c for c in read or learn_columns(original, unmapped)[0] if c.name not in unmapped.carried]
    with quietly():
        before = view_of(original, columns)
        after, paired = (None, False) if mapped is None else _after(original, mapped, columns, unmapped)
        carried = _carried(written, roles, is_raw=mapped is None)
        if paired:  # a key or a note that no map reads, and that a tool copied
            read_or_carried = {written.header.find(name) for name in (*before.names, *carried)}
            carried |= {name: "kept" for name in written.header.labels if name not in read_or_carried}
        extras = view_of(written, own_columns(written, list(carried), roles), carried=True)
    if positions is not None:
        extras = extras.beside(position_view(positions))

    people = original.id_keys(roles.id) if roles.id else np.arange(len(original), dtype=np.uint64)
    most = int(np.clip(_MOST_CELLS // max(len(columns), 1), 3000, _MOST_ROWS))
    kept = chosen(Draws.keyed(1, people[rows]).uniform(), members[rows], most)
    rows, partners = rows[kept], partners[kept]
    folds = deal_folds(members[rows], np.random.default_rng(0), people[rows])
    if not np.ptp(folds):
        raise FairmapError("The rows have too few different values of --id to hold some out. Is it an id?")
    outcome = _outcome(original, roles)
    subject = Subject(
        groups.names,
        members[rows],
        folds,
        before[rows],
        None if after is None else after[partners],
        paired,
        extras[partners],
        [*carried.values(), *["order"] * (positions is not None)],
        None if outcome is None else outcome[rows],
    )
    changed = None
    if mapped is not None and roles.label and mapped.header.find(roles.label):
        was, now = (
            np.array(list(map(word_key, c.texts)))[c.index]
            for c in (t.cells(roles.label) for t in (original, mapped))
        )
        changed = float(np.mean(was[rows] != now[partners]))
    return Pairing(subject, columns, rows, partners, changed, reveals)


def _after(original: Table, mapped: Table, columns: list[Column], roles: Roles) -> tuple[View, bool]:
    """The mapped columns, and whether they are the original's."""
    has_role = {mapped.header.find(name) for name in (*roles.sensitive, *roles.carried)}
    names = [name for name in mapped.header.labels if name not in has_role]
    read = {mapped.header.find(column.name) for column in columns}
    if columns and None not in read and all(name in read or original.header.find(name) for name in names):
        try:
            return view_of(mapped, columns), True
        except FairmapError:  # the same name holds another kind of value
            pass
    return view_of(mapped, own_columns(mapped, names, roles)), False


def _carried(written: Table, roles: Roles, *, is_raw: bool) -> dict[str, str]:
    """The written file's columns that have a role, with that role."""
    named: dict[str, Sequence[str | None]] = {
        "sensitive": [] if is_raw else roles.sensitive,
        "label": [roles.label],
        "id": [roles.id],
        "kept": roles.keep,
        "fixed": roles.fixed,
    }
    return {
        name: role for role, names in named.items() for name in names if name and written.header.find(name)
    }


def _outcome(table: Table, roles: Roles) -> Floats | None:
    if (good := favourable_rows(table, roles)) is None or roles.label is None:
        return None
    cells = table.cells(roles.label)
    blanks = blank_words(cells.texts)
    return np.where(
        np.array([word_key(text) in blanks for text in cells.texts])[cells.index] & ~good, np.nan, good
    )

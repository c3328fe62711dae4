"""Turn an original table, and perhaps a mapped one, into the arrays that are audited."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask, Objects, differs
from fairmap.auditing.copies import Copies
from fairmap.auditing.data import AuditData, View
from fairmap.auditing.features.facts import Facts, person_facts
from fairmap.auditing.features.familiarity import Comparison
from fairmap.auditing.features.feature import ROW_ORDER
from fairmap.auditing.features.reader import FeatureReader, RealRows
from fairmap.auditing.order import order_reveals
from fairmap.auditing.pairing import Columns, carried_roles, counterpart, mapped_columns, pair_rows
from fairmap.auditing.views import ParsedColumn, view_of
from fairmap.encoding.binning import learn_discretiser
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.variables import Variable
from fairmap.messages import FairmapError, quietly
from fairmap.randomness import Keys, RowGenerator, value_keys
from fairmap.table.columns import Column
from fairmap.table.folds import FOLDS, stratified_group_folds
from fairmap.table.groups import Groups, people_of
from fairmap.table.learning import label_as_number, learn_columns, outcome_of
from fairmap.table.people import has_repeats
from fairmap.table.roles import Roles
from fairmap.table.sampling import chosen, stratum_weights
from fairmap.table.table import Table
from fairmap.table.text.words import word_key
from fairmap.table.weights import weights_of

# Attackers' time grows with the audited cells. The rows that those are compared with cost less.
_MOST_ROWS, _MOST_CELLS, _FEWEST_ROWS = 24_000, 600_000, 3000
_COMPARED_FOR_EACH = 2.5  # real rows for each audited one
#: With fewer, the share of a group that is guessed right is not known to within 0.18.
FEWEST_JUDGED_ROWS = 30
_LEAST_JUDGED_SHARE = 0.05  # in a short table every group is small, and is judged all the same


@dataclass(frozen=True)
class Tables:
    original: Table
    mapped: Table | None
    roles: Roles
    groups: Groups
    columns: Sequence[Column] | None = None  # those that the map reads, where it is at hand
    positions: Ints | None = None  # of the written rows in their file; None if they are shuffled
    # For each of the original's rows, which of several maps held it out; -1 for a row that is not to be audited.
    held_out_by: Ints | None = None
    weights: Floats | None = None  # the rows that each stands for, where the original is a sample
    are_copies: bool = (
        False  # every written row is known to be a real one, if perhaps from outside the sample
    )

    @property
    def written(self) -> Table:
        return self.original if self.mapped is None else self.mapped

    @cached_property
    def row_weights(self) -> Floats:
        """Those times the survey's own."""
        return weights_of(self.original, self.roles) * (1 if self.weights is None else self.weights)


@dataclass(frozen=True)
class Prepared:
    data: AuditData
    before: Columns
    rows: Ints  # the audited rows' places in the original
    partners: Ints  # and in the mapped table
    real_privileged: Keys  # of all the original's privileged rows
    labels_changed: float | None
    order_reveals: bool


def prepare(tables: Tables) -> Prepared:
    original, mapped, roles, positions = tables.original, tables.mapped, tables.roles, tables.positions
    written = tables.written
    rows, partners = pair_rows(original, written, roles.id if mapped is not None else None)
    members, people = tables.groups.assign(original), people_of(original, roles)
    maps = np.zeros(len(original), int) if tables.held_out_by is None else tables.held_out_by
    offered = (maps[rows] >= 0) & (tables.row_weights[rows] > 0)
    if offered.sum() < 2 * FOLDS or len(np.unique(members[rows[offered]] > 0)) < 2:
        raise FairmapError(
            f"An audit needs {2 * FOLDS} rows or more, both privileged and not. It has {offered.sum()}."
        )
    reveals = positions is not None and order_reveals(positions[partners], members[rows])

    unmapped = replace(roles, map_label=False, keep=roles.keep + roles.fixed)
    columns = tables.columns or learn_columns(original, unmapped, copies=written.header.labels)[0]
    before = {c.name: ParsedColumn.read(original, c) for c in columns if c.name not in unmapped.carried}
    with quietly():
        after, paired = (
            (before, True) if mapped is None else mapped_columns(original, mapped, before, unmapped)
        )
        carried_as = carried_roles(written, list(after), roles, is_raw=mapped is None)
        carried = {name: ParsedColumn.learn(written, name, roles) for name in carried_as}

    every_row, copies = _matrix(before, len(original)), None
    if mapped is not None and paired:
        copies = Copies.find(
            every_row[rows], _matrix(after, len(mapped))[partners], is_known=tables.are_copies
        )
    compared, audited, weights = _sample(people[rows], members[rows], offered, len(before))
    rows, partners, compared_places = rows[compared], partners[compared], np.flatnonzero(compared)
    compared_people = pd.factorize(people[rows])[0]
    others = Comparison(compared_people, audited, owners=compared_people)
    is_linked = any(_same_partition(written.cells(name).index[partners], others.people) for name in carried)

    def facts(columns: Columns, places: Ints, real: Columns) -> Facts:
        found: Facts = {}
        for name, parsed in columns.items():
            found |= parsed.facts(places, real[name].words)
        return found | (
            person_facts(found, others.people) if is_linked and has_repeats(others.people) else {}
        )

    # Where a written column has no original, it is all that an attacker can know of real rows.
    originals = {name: found for name in carried if (found := counterpart(original, carried[name]))} | before
    news = {name: parsed for name, parsed in carried.items() if name not in originals}
    real = RealRows(
        lambda: facts(originals, rows, originals) | facts(news, partners, news),
        others,
        [*before, *roles.fixed],
    )
    places, written_columns = None if positions is None else positions[partners], after | carried
    if mapped is None:
        reader = FeatureReader(real, None, places)
    elif paired:
        owners = copies.owners(compared_people, compared_places) if copies else None
        reader = FeatureReader(
            real, lambda: facts(written_columns, partners, originals | news), places, owners
        )
    else:
        unpaired = RealRows(lambda: facts(written_columns, partners, written_columns), others, list(after))
        reader = FeatureReader(unpaired, None, places)

    own_rows, own_partners, groups = rows[audited], partners[audited], members[rows[audited]]
    was = view_of(before, own_rows, reader if mapped is None else FeatureReader(real, None, None))
    now = None if mapped is None else view_of(after, own_partners, reader)
    extras = view_of(carried, own_partners, reader, carried=True)
    if places is not None:
        extras = extras.beside(View([ROW_ORDER], 1.0 * places[audited, None], np.array([False]), reader))
        carried_as[ROW_ORDER] = "order"
    now_og = None
    if now and paired:
        values = np.where(groups[:, None] > 0, now.values, was.values)
        now_og = replace(now, values=values, reader=reader.only_at(members[rows] > 0))

    folds = stratified_group_folds(groups, np.random.default_rng(0), people[own_rows])
    if not np.ptp(folds):
        raise FairmapError("The rows have too few different values of `id` to hold some out. Is it an id?")
    strata = groups * FOLDS + maps[own_rows]
    mapped_folds = FOLDS * maps[own_rows] + stratified_group_folds(
        strata, np.random.default_rng(0), people[own_rows]
    )
    weights = weights * tables.row_weights[own_rows]
    outcome, written_label, changed = outcome_of(original, roles), None, None
    if mapped is not None and roles.label in carried:
        old, new = (_label_keys(table, roles) for table in (original, mapped))
        changed = float(np.average(old[own_rows] != new[own_partners], weights=weights))
        if outcome is not None:
            # A written label means what the same word means in the original.
            meanings = pd.Series(outcome, old).groupby(level=0).first()
            written_label = meanings.reindex(new[own_partners]).to_numpy()
    amounts = None
    if (
        roles.favourable is None
        and (amount := label_as_number(original, roles)) is not None
        and len(np.unique(amount[~np.isnan(amount)])) > 2
    ):
        written_amount = label_as_number(written, roles) if roles.label in carried else None
        amounts = (
            amount[own_rows],
            amount[own_rows] if written_amount is None else written_amount[own_partners],
        )
    dataset = Dataset(
        _variables(was),
        tables.groups.names,
        tables.groups.shares,
        was.values,
        groups,
        people[own_rows],
        np.zeros(len(groups), int),
        weights,
        None if outcome is None else outcome[own_rows],
    )
    data = AuditData(
        dataset,
        folds,
        mapped_folds,
        copies.donor_folds(folds, people[own_rows], compared_places[audited]) if copies else folds,
        was,
        now,
        now_og,
        extras,
        carried_as,
        written_label,
        amounts,
        _judged(tables.groups, groups),
        _respelled(before, own_rows, after, own_partners) if paired and before else False,
    )
    return Prepared(
        data, before, own_rows, own_partners, value_keys(every_row[members == 0]), changed, reveals
    )


def _respelled(before: Columns, rows: Ints, after: Columns, partners: Ints) -> Mask:
    return np.column_stack(
        [differs(before[name].spellings[rows], after[name].spellings[partners]) for name in before]
    )


def _matrix(columns: Columns, rows: int) -> Floats:
    return np.reshape([parsed.values for parsed in columns.values()], (len(columns), rows)).T


def _sample(people: Ints, groups: Ints, offered: Mask, columns: int) -> tuple[Mask, Ints, Floats]:
    """The rows to compare with, the audited ones' places among those, and how many offered rows each stands for."""
    most = int(np.clip(_MOST_CELLS // max(columns, 1), _FEWEST_ROWS, _MOST_ROWS))
    lots, audited = RowGenerator.keyed(1, people.astype(np.uint64)).uniform(), offered.copy()
    audited[offered] = chosen(lots[offered], groups[offered], most)
    compared = audited | chosen(lots, groups, int(_COMPARED_FOR_EACH * most))
    return (
        compared,
        np.flatnonzero(audited[compared]),
        stratum_weights(groups[audited], pd.Series(groups[offered]).value_counts()),
    )


def _judged(table_groups: Groups, groups: Ints) -> Mask:
    """By the groups' sizes in the whole table, so that its held-out part is judged on the same groups."""
    is_large = (np.array(table_groups.counts) >= FEWEST_JUDGED_ROWS) | (
        table_groups.shares >= _LEAST_JUDGED_SHARE
    )
    judged = is_large[groups] | (groups == 0)
    return judged | ~(groups[judged] > 0).any()


def _same_partition(first: Ints, second: Ints) -> bool:
    return np.array_equal(pd.factorize(first)[0], pd.factorize(second)[0])


def _label_keys(table: Table, roles: Roles) -> Objects:
    cells = table.cells(str(roles.label))
    return np.array(list(map(word_key, cells.texts)), object)[cells.index]


def _variables(view: View) -> list[Variable]:
    """The columns as they are, with no constraint folded away: change is measured cell by cell."""
    variables = []
    for j, (name, column) in enumerate(zip(view.names, view.values.T, strict=True)):
        places = next((k for k in range(12) if np.array_equal(column.round(k), column, equal_nan=True)), 15)
        unordered = view.categorical[j] or np.isnan(column).all()
        encoder = CategoryEncoder.learn(column) if unordered else learn_discretiser(column, places)
        variables.append(Variable(name, j, encoder, None, None, blank_share=1.0, fixed=False, is_label=False))
    return variables

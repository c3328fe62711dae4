"""Publish by a fitted map: fit it, and audit the file that it would write."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.base import clone

from fairmap.arrays import Ints, Mask, differs
from fairmap.auditing.audit import Audit
from fairmap.auditing.data import AuditData
from fairmap.auditing.order import follows_a_sequence, order_reveals
from fairmap.auditing.pairing import PairedTables
from fairmap.auditing.prepared import PreparedTable
from fairmap.messages import FairmapError, notice, quietly, tracked
from fairmap.methods.base import BaseMap
from fairmap.methods.certified import CertifiedMap
from fairmap.methods.map_estimator import MapEstimator
from fairmap.methods.registry import method_name
from fairmap.methods.sequential import SequentialMap
from fairmap.models.matching_space import ParsedRows
from fairmap.report.context import Context, Publication
from fairmap.table.columns import CategoryColumn
from fairmap.table.folds import FOLDS, rows_to_fit_on, stratified_group_folds
from fairmap.table.groups import people_of
from fairmap.table.roles import Roles
from fairmap.table.table import Table
from fairmap.transport.schema import Schema
from fairmap.transport.table_mapper import TableMapper
from fairmap.workflows.audit import begin_audit
from fairmap.workflows.cluster import in_parallel
from fairmap.workflows.piles import shuffled
from fairmap.workflows.publishing.attempt import SHUFFLE_NOTICE, Attempt, Job
from fairmap.workflows.publishing.rare_values import RareValueGuard

# Under this many rows, one held-out third is too small to distinguish a leak of 0.05 from chance. Each third is then
# held out in turn, so that every row is audited.
_CROSS_FITTED_ROWS = 3000


def promises_to_hide(unfitted: BaseMap) -> bool:
    """Whether this is the default map at the full amount, which must pass the gate.

    Any other method or amount is the user's choice, so its leaks are reported but do not withhold the table.
    """
    return type(unfitted) is SequentialMap and unfitted.amount == 1


@dataclass(frozen=True)
class _Writer:
    """Maps any chunk of the file and removes rare values. It can be pickled and sent to other processes."""

    mapper: TableMapper
    guard: RareValueGuard | None = None

    def write(self, frame: pd.DataFrame) -> pd.DataFrame:
        # The drift counts are discarded, because the map was fitted on this same table.
        return self.guarded(frame, self.mapper.map_chunk(frame)[0])

    def guarded(self, frame: pd.DataFrame, mapped: pd.DataFrame) -> pd.DataFrame:
        return self.guard.apply(frame, mapped) if self.guard else mapped


def mapped_attempt(job: Job, unfitted: BaseMap) -> Attempt:
    """Fit the map on two thirds of the people, and return the attempt that maps the whole file with it.

    The gate judges all the sampled rows, as they will be written. The report's main figures come from held-out rows.
    A certified map is fitted on everyone instead, because its certificate is about this file and not about new rows.
    """
    original, frame, fitted = job.table, job.sample.frame, clone(unfitted)
    is_certified = isinstance(fitted, CertifiedMap)
    people = people_of(original, Roles.resolve(original.header, fitted.get_params()))
    folds = stratified_group_folds(job.sample.strata, np.random.default_rng(0), people)
    # Each group's people are assigned to the folds in turn, from fold 0 up. Holding out the last fold therefore leaves
    # even the smallest group with rows to fit on.
    schema = fitted.fit(frame if is_certified else frame[folds < FOLDS - 1]).schema_
    with quietly():
        writer = _Writer(fitted.mapper())
        mapped = writer.write(frame)
        if promises_to_hide(fitted):
            writer = replace(writer, guard=RareValueGuard.learn(schema, original, mapped))
            mapped = writer.guarded(frame, mapped)
        written = original.like(job.as_written(mapped))
        can_certify = is_certified and not schema.roles.carried and not schema.roles.fixed
        shuffle = not job.keep_order and (can_certify or _order_would_reveal_group(schema, original, written))
        proof = fitted.certify_chunks(job.chunks(), is_shuffled=shuffle) if is_certified else None
    if shuffle:
        notice(SHUFFLE_NOTICE)
    prepared = PreparedTable(original, schema.roles, schema.groups, schema.columns, job.sample.weights)
    file = AuditData(
        PairedTables(prepared, written, None if shuffle else frame.index.to_numpy(), is_certified)
    )
    needs_gate = proof.gap is None and fitted.amount == 1 if proof else promises_to_hide(fitted)
    gate = job.gate(file) if needs_gate else None

    def begin() -> tuple[Audit, Context]:
        """Audit the map on the third of the people that it was not fitted on.

        A short table is cross-fitted instead: each third is mapped by a map that was fitted on the other two.
        """
        data, tables, held = file, file.tables, folds == FOLDS - 1
        context = job.context(schema.roles, shuffled=shuffle, publication=_publication(job, fitted, tables))
        if not is_certified:
            if len(frame) < _CROSS_FITTED_ROWS:
                with quietly():
                    unseen, held = _cross_fitted(job, fitted, mapped, folds)
                    tables = replace(
                        tables, mapped=original.like(job.as_written(writer.guarded(frame, unseen)))
                    )
            data = AuditData(tables, np.where(held, folds, -1))
            context = replace(context, offered_rows=context.table_rows - int((~held).sum()), held_out=True)
        return job.options.audit_of(data, fitted, file=file, gate=gate, proof=proof), context

    def frames() -> Iterator[pd.DataFrame]:
        if len(frame) == job.sample.table_rows and not job.workers:  # the sample is the whole file
            chunks: Iterator[pd.DataFrame] = iter([mapped])
        else:
            chunks = in_parallel("Mapping", _Writer.write, writer, job.chunks(), job.workers)
        return shuffled(chunks, fitted.seed_, job.pile_count, job.folder) if shuffle else chunks

    return Attempt(fitted, gate, frames, begin)


def decided_attempt(job: Job, unfitted: MapEstimator) -> Attempt:
    """Fit a decision repair on all the sampled rows. None are held out, because its `fit` cross-validates itself.

    The table keeps its other columns, its labels and its order. It is not meant to hide the group, so no gate applies.
    """
    fitted = clone(unfitted).set_params(map_label=False).fit(job.sample.frame)

    def begin() -> tuple[Audit, Context]:
        reading = {"decimal": fitted.decimal, "date_order": fitted.date_order}
        audit, context = begin_audit(job.source.chunks(), None, reading, job.options, fitted)
        return audit, replace(context, misses_criterion=fitted.unmet_ is not None)

    return Attempt(fitted, None, lambda: fitted.transform_chunks(job.source.chunks()), begin)


def _publication(job: Job, fitted: BaseMap, tables: PairedTables) -> Publication:
    """Count the rows that the map changed, and the distinct rows."""
    original = tables.original
    mapped = [column for column in fitted.schema_.columns if column.name not in original.roles.fixed]
    before, after = (
        ParsedRows.read(table, mapped, exact_case=True).keys() for table in (original.table, tables.written)
    )
    is_privileged = original.members == 0
    return Publication(
        method_name(fitted),
        counted_rows=len(before),
        rows_changed=int((before != after).sum()),
        privileged_rows=int(is_privileged.sum()),
        privileged_rows_changed=int((before != after)[is_privileged].sum()),
        distinct_rows_before=len(np.unique(before)),
        distinct_rows=len(np.unique(after)),
        is_estimated=len(before) < job.sample.table_rows,
    )


def _cross_fitted(job: Job, fitted: BaseMap, mapped: pd.DataFrame, folds: Ints) -> tuple[pd.DataFrame, Mask]:
    """Map each third of the sample with a map that was fitted on the other two thirds.

    `mapped` is the output of `fitted`, which already held out the last fold. Returns a frame like `mapped`, and a
    mask of the rows that count as held out. If a fold's map cannot be fitted, its rows keep their values from
    `mapped` and are not in the mask.
    """
    frame, schema, strata = job.sample.frame, fitted.schema_, job.sample.strata
    drop = [*schema.roles.drop, *schema.left_out]
    unfitted = clone(fitted).set_params(
        privileged=fitted.groups_[0], drop=drop, random_state=fitted.seed_, allow_drift=True
    )
    pieces = []
    held = folds == FOLDS - 1
    for fold in tracked("Cross-fitting", range(FOLDS - 1)):
        rows = folds == fold
        with suppress(FairmapError):  # the other two thirds may lack a value that the roles name
            other = clone(unfitted).fit(frame[rows_to_fit_on(rows, strata)])
            piece = other.transform(frame[rows])
            # This fold's map may leave out a column that the main map writes. Take such a column from `mapped`.
            pieces.append(piece.join(mapped[rows].drop(columns=piece.columns)))
            held |= rows
    rest = mapped[~held | (folds == FOLDS - 1)]
    return pd.concat([*pieces, rest]).loc[frame.index, mapped.columns], held


def _order_would_reveal_group(schema: Schema, original: Table, mapped: Table) -> bool:
    """Whether keeping the order of the rows could reveal the group.

    That is so if a row's position is related to its group. It is also so if a changed column follows a sequence, as
    in a sorted file, because a mapped value would then stand out from its neighbours.
    """
    if order_reveals(original.frame.index.to_numpy(), schema.groups.assign(original)):
        return True
    before, after = (schema.parse(table).values.T for table in (original, mapped))
    return any(
        differs(old, new).any() and follows_a_sequence(old, ordered=not isinstance(column, CategoryColumn))
        for column, old, new in zip(schema.columns, before, after, strict=True)
    )

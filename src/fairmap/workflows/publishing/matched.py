"""Publish by exact matching: match a file of any length in bounded memory, and audit the result."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from fairmap.arrays import Floats
from fairmap.auditing.audit import Audit
from fairmap.auditing.certificate import Certificate, certify_matching
from fairmap.auditing.data import AuditData
from fairmap.auditing.pairing import PairedTables
from fairmap.auditing.prepared import PreparedTable
from fairmap.messages import notice, quietly
from fairmap.methods.base import BaseMap
from fairmap.methods.matching import Matched, Matcher
from fairmap.methods.population import PopulationMatcher, PopulationMatching, batch_count
from fairmap.methods.registry import POPULATION
from fairmap.methods.settings import seed_from
from fairmap.randomness import Keys
from fairmap.report.context import MATCHING, Context, Publication
from fairmap.report.requirements import names_in
from fairmap.table.roles import as_list
from fairmap.table.table import Table
from fairmap.workflows.cluster import in_parallel
from fairmap.workflows.piles import Piles, sorted_by
from fairmap.workflows.publishing.attempt import SHUFFLE_NOTICE, Attempt, Job


@dataclass(frozen=True)
class _MatchedFile:
    """A whole file after exact matching, with the facts that its certificate and its report need."""

    piles: Piles  # all the matched rows, on disk
    audited: pd.DataFrame  # the matched version of the rows to audit
    publication: Publication
    people_differ: bool  # people have different numbers of rows, or some person has rows in two groups
    kept_ranks: bool  # within-group ranks were part of the matching cost in at least one pile


def matched_attempt(job: Job, unfitted: BaseMap, fallback_reason: str | None = None) -> Attempt:
    """Match the whole file onto its privileged rows, and return that attempt.

    `unfitted` only supplies the roles, settings and seed, and is never fitted. `fallback_reason` tells the report
    why a map was not used.
    """
    matcher, seed = Matcher.learn(job.table, unfitted.get_params()), seed_from(unfitted.random_state)
    with closing(_dealt(job, matcher, seed, job.pile_count)) as piles:
        work = ((matcher, pile, number) for number, pile in enumerate(piles))
        file = _match_file(job, work, seed, job.table.frame.index)
    if not job.keep_order:
        notice(SHUFFLE_NOTICE)
    publication = replace(file.publication, fallback_reason=fallback_reason)
    return _attempt(job, matcher, replace(file, publication=publication), job.table, job.sample.weights)


def population_attempt(job: Job, unfitted: PopulationMatching) -> Attempt:
    """Match the whole file onto new rows, batch by batch, and return that attempt.

    Statistics are kept within a batch, and not within a sample of it. So the audit is given one whole batch, which is a
    random part of the file.
    """
    matcher = PopulationMatcher.learn(job.table, unfitted.get_params())
    seed = seed_from(unfitted.random_state)
    count = batch_count(job.sample.table_rows, job.table.frame.shape[1])
    is_visible = job.keep_order or not {column.name for column in matcher.columns}.issuperset(matcher.written)
    # The audited batch is one that has the smallest group.
    with quietly():
        groups = matcher.groups.assign(job.table)
    row = job.table.frame.index[(groups == np.argmin(matcher.groups.counts)).argmax()]
    with closing(_dealt(job, matcher, seed, count)) as piles:
        audited = next(pile for pile in piles if row in pile.index)
        work = (
            (replace(matcher, assigns=is_visible or row in pile.index), pile, number)
            for number, pile in enumerate(piles)
        )
        file = _match_file(job, work, seed, audited.index, counts_all=False)
    # Arrow would otherwise hold on to the batches' memory throughout the audit.
    pa.default_memory_pool().release_unused()
    original = job.table if audited.index.equals(job.table.frame.index) else job.table.like(audited)
    return _attempt(
        job, matcher, replace(file, publication=replace(file.publication, way=POPULATION)), original
    )


def _attempt(
    job: Job, matcher: Matcher, file: _MatchedFile, original: Table, weights: Floats | None = None
) -> Attempt:
    """Certify and gate a matched file. `original` has the rows to audit, and `weights` their sampling weights."""
    proof, positions = (
        _certificate(job, matcher, file),
        original.frame.index.to_numpy() if job.keep_order else None,
    )
    prepared = PreparedTable(original, matcher.roles, matcher.groups, matcher.columns, weights)
    written = original.like(job.as_written(file.audited))
    data = AuditData(PairedTables(prepared, written, positions, are_copies=True, is_dealt=True))
    gate = job.gate(data, is_proved=proof.gap is not None)

    def frames() -> Iterator[pd.DataFrame]:
        if not job.keep_order:
            return iter(file.piles)
        return sorted_by(
            lambda frame: frame.index.to_numpy() / job.sample.table_rows,
            file.piles,
            job.pile_count,
            job.folder,
        )

    def begin() -> tuple[Audit, Context]:
        are_new = file.publication.way == POPULATION
        context = job.context(
            matcher.roles,
            shuffled=not job.keep_order,
            method={"method": POPULATION if are_new else "certified", "keep_rank": file.kept_ranks},
            publication=replace(file.publication, is_estimated=len(original) < job.sample.table_rows),
        )
        # New rows are not meant to pass for privileged ones, so that is measured only if a requirement asks for it.
        required = names_in(as_list(job.options.require))
        onto_privileged = not are_new or any(
            name.endswith("_og") or name.startswith("pc_") for name in required
        )
        audit = job.options.audit_of(
            data, None, file=data, gate=gate, proof=proof, as_onto_privileged=onto_privileged
        )
        return audit, context

    return Attempt(None, gate, frames, begin)


def _dealt(job: Job, matcher: Matcher, seed: int, count: int) -> Piles:
    """Deal the file's people into this many random piles."""
    piles = job.new_piles()
    for chunk in job.chunks():
        piles.deal(chunk, (matcher.draws(chunk, seed) * count).astype(int))
    return piles


def _match_pile(seed: int, work: tuple[Matcher, pd.DataFrame, int]) -> Matched:
    matcher, pile, number = work
    return matcher.match_pile(pile, seed, number)


def _match_file(
    job: Job,
    work: Iterable[tuple[Matcher, pd.DataFrame, int]],
    seed: int,
    audited: pd.Index,
    *,
    counts_all: bool = True,
) -> _MatchedFile:
    """Match each (matcher, pile, number) of `work`, and count the rows that changed.

    `audited` has the positions in the file of the rows to audit. Without `counts_all`, only their piles are counted.
    """
    written, keys_before, keys_after = (job.new_piles() for _ in range(3))
    sample = []
    counts = Counter[str]()
    person_sizes = set[int]()
    for number, matched in enumerate(in_parallel("Matching the file", _match_pile, seed, work, job.workers)):
        written.add(matched.written, number)
        sample.append(matched.written[matched.written.index.isin(audited)])
        if counts_all or len(sample[-1]):
            _deal_keys(keys_before, matched.keys_before, job.pile_count)
            _deal_keys(keys_after, matched.keys_after, job.pile_count)
            changed, is_privileged = matched.keys_before != matched.keys_after, matched.groups == 0
            counts.update(rows=len(changed), changed=int(changed.sum()), privileged=int(is_privileged.sum()))
            counts.update(privileged_changed=int(changed[is_privileged].sum()))
        counts.update(ranked=matched.kept_ranks, spanning=matched.spans_groups)
        person_sizes |= matched.person_sizes
    publication = Publication(
        MATCHING,
        counted_rows=counts["rows"],
        rows_changed=counts["changed"],
        privileged_rows=counts["privileged"],
        privileged_rows_changed=counts["privileged_changed"],
        distinct_rows_before=_count_distinct(keys_before),
        distinct_rows=_count_distinct(keys_after),
    )
    people_differ = len(person_sizes) > 1 or counts["spanning"] > 0
    return _MatchedFile(
        written, pd.concat(sample).loc[audited], publication, people_differ, counts["ranked"] > 0
    )


def _deal_keys(piles: Piles, keys: Keys, count: int) -> None:
    """Deal row keys into `count` piles. Equal keys share a pile, so distinct keys can be counted pile by pile."""
    piles.deal(pd.DataFrame({"key": keys}), (keys % np.uint64(count)).astype(int))


def _count_distinct(piles: Iterable[pd.DataFrame]) -> int:
    return sum(pile["key"].nunique() for pile in piles)


def _certificate(job: Job, matcher: Matcher, file: _MatchedFile) -> Certificate:
    mapped = {column.name for column in matcher.mapped}
    return certify_matching(
        job.sample.table_rows,
        unmapped=[name for name in matcher.written if name not in mapped],
        fixed=matcher.roles.fixed,
        uneven_key=matcher.person_key if file.people_differ else None,
        is_shuffled=not job.keep_order,
        are_new=file.publication.way == POPULATION,
    )

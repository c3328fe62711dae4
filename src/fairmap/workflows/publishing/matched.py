"""Publish by exact matching: match a file of any length in bounded memory, and audit the result."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairmap.arrays import Floats
from fairmap.auditing.certificate import Certificate, certify_matching
from fairmap.auditing.metrics.distortions import measure_distortions
from fairmap.auditing.preparation import Tables, prepare
from fairmap.messages import notice, quietly
from fairmap.methods.base import BaseMap
from fairmap.methods.matching import Matched, Matcher
from fairmap.methods.settings import seed_from
from fairmap.randomness import Keys, RowGenerator
from fairmap.report.record import MATCHING, Publication
from fairmap.report.result import FullReport
from fairmap.table.table import Table
from fairmap.workflows.cluster import in_parallel
from fairmap.workflows.piles import Piles, sorted_by
from fairmap.workflows.publishing.attempt import SHUFFLE_NOTICE, Attempt, Job
from fairmap.workflows.reporting import report_on


@dataclass(frozen=True)
class _Lottery:
    """Assigns the people of a file to random piles, and matches each pile separately.

    Every random draw depends only on the seed and on the person or the pile, so the result is the same for any
    number of workers.
    """

    matcher: Matcher
    seed: int

    def draws(self, frame: pd.DataFrame) -> Floats:
        """Return a random number in [0, 1) for each row, with shape (n_rows,). One person's rows share their number."""
        return RowGenerator.keyed(self.seed, self.matcher.person_keys(frame)).uniform("pile")

    def match(self, numbered_pile: tuple[int, pd.DataFrame]) -> Matched:
        """Match one (number, pile). People come out in random order, and each person's rows keep the file's order."""
        number, pile = numbered_pile
        with quietly():
            shuffled = pile.iloc[np.argsort(self.draws(pile), kind="stable")]
            return self.matcher.match(shuffled, np.random.default_rng([self.seed, number]))


@dataclass(frozen=True)
class _MatchedFile:
    """A whole file after exact matching, with the facts that its certificate and its report need."""

    piles: Piles  # all the matched rows, on disk
    sample: pd.DataFrame  # the matched version of the job's sample, in the same order
    publication: Publication
    people_differ: bool  # people have different numbers of rows, or some person has rows in two groups
    kept_ranks: bool  # within-group ranks were part of the matching cost in at least one pile


def matched_attempt(job: Job, unfitted: BaseMap, fallback_reason: str | None = None) -> Attempt:
    """Match the whole file exactly, and return that attempt.

    `unfitted` only supplies the roles, settings and seed, and is never fitted. `fallback_reason` tells the report
    why a map was not used.
    """
    original = Table(job.sample.frame, unfitted.decimal, unfitted.date_order)
    matcher = Matcher.learn(original, unfitted.get_params())
    roles = matcher.roles
    file = _match_file(job, _Lottery(matcher, seed_from(unfitted.random_state)))
    certificate = _certificate(job, matcher, file)
    if not job.keep_order:
        notice(SHUFFLE_NOTICE)
    tables = Tables(
        original,
        original.like(job.as_written(file.sample)),
        roles,
        matcher.groups,
        matcher.columns,
        original.frame.index.to_numpy() if job.keep_order else None,
        weights=job.sample.weights,
        are_copies=True,
    )
    with quietly():
        gate = job.gate(prepare(tables).data, roles, is_proved=certificate.gap is not None)

    def frames() -> Iterator[pd.DataFrame]:
        if not job.keep_order:
            return iter(file.piles)
        return sorted_by(
            lambda frame: frame.index.to_numpy() / job.sample.table_rows,
            file.piles,
            job.pile_count,
            job.folder,
        )

    def make_report() -> FullReport:
        context = replace(
            job.context(roles, shuffled=not job.keep_order),
            method={"method": "certified", "keep_rank": file.kept_ranks},
            publication=replace(file.publication, fallback_reason=fallback_reason),
        )
        distortions = measure_distortions(tables)
        return report_on(
            tables, job.options, context, gate=gate, certificate=certificate, distortions=distortions
        )

    return Attempt(None, gate, frames, make_report)


def _match_file(job: Job, lottery: _Lottery) -> _MatchedFile:
    """Deal the file's people into random piles, match each pile, and count the rows that changed."""
    originals, written, keys_before, keys_after = (job.new_piles() for _ in range(4))
    for chunk in job.source.chunks():
        originals.deal(chunk, (lottery.draws(chunk) * job.pile_count).astype(int))
    sample = []
    counts = Counter[str]()
    person_sizes = set[int]()
    piles = in_parallel("Matching the file", _Lottery.match, lottery, enumerate(originals), job.workers)
    for number, matched in enumerate(piles):
        written.add(matched.written, number)
        sample.append(matched.written[matched.written.index.isin(job.sample.frame.index)])
        _deal_keys(keys_before, matched.keys_before, job.pile_count)
        _deal_keys(keys_after, matched.keys_after, job.pile_count)
        changed = (matched.keys_before != matched.keys_after)[matched.groups == 0]
        counts.update(privileged=len(changed), changed=int(changed.sum()), ranked=matched.kept_ranks)
        counts.update(spanning=matched.spans_groups)
        person_sizes |= matched.person_sizes
    originals.close()
    publication = Publication(
        MATCHING,
        counted_rows=job.sample.table_rows,
        privileged_rows=counts["privileged"],
        privileged_rows_changed=counts["changed"],
        distinct_rows_before=_count_distinct(keys_before),
        distinct_rows=_count_distinct(keys_after),
    )
    in_order = pd.concat(sample).loc[job.sample.frame.index]
    people_differ = len(person_sizes) > 1 or counts["spanning"] > 0
    return _MatchedFile(written, in_order, publication, people_differ, counts["ranked"] > 0)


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
    )

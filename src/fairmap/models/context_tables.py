"""Tables of counts, for what a small network learns badly: sparse ties and pure interactions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fairmap.arrays import Floats, Ints, crosstab
from fairmap.encoding.bases import middles
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.shrinkage import STRENGTHS, evidence_by_strength, lifts, shares_of
from fairmap.encoding.variables import NO_COLUMN
from fairmap.models.coded_rows import CodedRows
from fairmap.models.network import log_likelihoods
from fairmap.table.people import RARE_BELOW
from fairmap.transport.context_table import ContextTable
from fairmap.transport.network import softmax

_SPARSE_BELOW = (
    1.0  # rows a code; under this strength most of a table is empty, which a network is slow to learn
)
_LEAST_NATS, _LEAST_NATS_A_ROW = 15.0, 0.03
_MOST_TIES, _MOST_INTERACTIONS = 3, 2
_SCREENED_ROWS, _PENALISED_ROWS = 4000, 15_000
_PENALTIES = (0, 0.3, 0.6, 1, 1.5, 2.5)  # in logits
_MOST_FACTORS, _MOST_IN_THREES = 200, 24
_LEVELS = 4  # of a variable in an interaction, beside a blank or the rest


class Tabled(NamedTuple):
    table: ContextTable
    left_out: Floats  # what it adds to each row's logits, as counted without that row
    nats: float  # its gain; for a sparse tie by group, over the same tie in all groups


def sparse_ties(rows: CodedRows, j: int, parents: Sequence[int], logits: Floats) -> list[Tabled]:
    """For the parents that leave variable j few of its codes, as a department does its divisions."""
    found: list[Tabled] = []
    tables = [
        ContextTable({i: np.arange(len(rows.bases[i]))}, by_group, np.zeros(0))
        for i in parents
        for by_group in (False, True)
    ]
    codes = len(np.unique(rows.codes[:, j]))
    while tables and len(found) < _MOST_TIES:
        chances = softmax(logits)
        counted = [_counted(table, rows, j, chances) for table in tables]
        sparse = [k for k, (_, _, strength, _) in enumerate(counted) if strength < _SPARSE_BELOW * codes]
        if not sparse:
            break
        best = max(sparse, key=lambda k: counted[k][3])
        if not (tabled := _fitted(tables[best], rows, j, logits)):
            break
        if tabled.table.by_group:
            pooled = _counted(replace(tabled.table, by_group=False), rows, j, chances)[3]
            tabled = tabled._replace(nats=max(counted[best][3] - pooled, 0))
        found.append(tabled)
        logits, tables = logits + tabled.left_out, [tables[k] for k in sparse if k != best]
    return found


def interactions(rows: CodedRows, j: int, earlier: Sequence[int], logits: Floats) -> list[Tabled]:
    """For the sets of two or three variables that together explain what `logits` miss."""
    found: list[Tabled] = []
    levels = {i: _levels(rows, i) for i in [*earlier, j]}
    for _ in range(_MOST_INTERACTIONS):
        suspects = _suspects(rows, j, levels, logits)
        tables = (
            ContextTable({i: levels[i] for i in members}, by_group, np.zeros(0))
            for members in suspects
            for by_group in (False, True)
        )
        tried = filter(None, (_fitted(table, rows, j, logits) for table in tables))
        if not (
            best := max(tried, key=lambda each: each.nats - _LEAST_NATS * each.table.by_group, default=None)
        ):
            break
        found.append(best)
        logits = logits + best.left_out
    return found


def _counted(
    table: ContextTable, rows: CodedRows, j: int, chances: Floats
) -> tuple[Floats, Floats, float, float]:
    """The rows seen in each cell, the shares expected, the prior's strength, and the evidence for it."""
    contexts = table.contexts(rows.codes, rows.groups)
    size = (rows.group_count if table.by_group else 1) * int(
        np.prod([v.max() + 1 for v in table.levels.values()])
    )
    seen = crosstab(contexts, rows.codes[:, j], (size, chances.shape[1]))
    members = csr_array(
        (np.ones(len(contexts), chances.dtype), (contexts, np.arange(len(contexts)))), (size, len(contexts))
    )
    shares = shares_of((members @ chances).astype(float))
    evidence = evidence_by_strength(seen, shares)
    return seen, shares, STRENGTHS[evidence.argmax()], evidence.max()


def _fitted(table: ContextTable, rows: CodedRows, j: int, logits: Floats) -> Tabled | None:
    """None unless rows that are left out of the counts gain by it."""
    chances, codes, contexts = softmax(logits), rows.codes[:, j], table.contexts(rows.codes, rows.groups)
    seen, shares, strength, _ = _counted(table, rows, j, chances)
    hits = seen[contexts]
    hits[np.arange(len(codes)), codes] -= 1
    left_out = np.log(lifts(hits, shares[contexts], strength)).astype(np.float32)
    nats = float((log_likelihoods(logits + left_out, codes) - log_likelihoods(logits, codes)).sum())
    if nats < max(_LEAST_NATS, _LEAST_NATS_A_ROW * len(codes)):
        return None
    return Tabled(
        replace(table, logits=np.log(lifts(seen, shares, strength)).astype(np.float32)),
        left_out,
        nats,
    )


def _levels(rows: CodedRows, i: int) -> Ints:
    """A number's quarters, or a category's commonest values."""
    encoder = rows.variables[i].encoder
    if isinstance(encoder, Discretiser) and encoder.bins > _LEVELS:
        return np.r_[(middles(encoder) * _LEVELS).astype(int), _LEVELS]
    counts = np.bincount(rows.codes[:, i], minlength=encoder.size)
    return np.minimum(np.argsort(np.argsort(-counts, kind="stable")), min(_LEVELS, (counts > 0).sum() - 1))


def _suspects(rows: CodedRows, j: int, levels: dict[int, Ints], logits: Floats) -> set[tuple[int, ...]]:
    """The few sets of variables whose products go most with the errors, in all rows or by group."""
    sample = slice(None, None, len(logits) // _SCREENED_ROWS + 1)
    codes, sides = rows.codes[sample], np.where(rows.groups[sample] > 0, 1, -1)[:, None]
    blocks = {i: _contrasts(rows, i, each) for i, each in levels.items()}
    errors = blocks[j][codes[:, j]] - softmax(logits[sample]) @ blocks[j]
    owners = np.array([i for i in blocks if i != j for _ in blocks[i].T][:_MOST_FACTORS])
    if len(set(owners.tolist())) < 2:
        return set()
    factors = np.hstack([blocks[i][codes[:, i]] for i in dict.fromkeys(owners)])[:, : len(owners)]
    factors, found = (factors - factors.mean(axis=0)).astype(np.float32), dict[tuple[int, ...], float]()
    thirds = [(), *((k,) for k in range(len(owners) if len(owners) <= _MOST_IN_THREES else 0))]
    bar = np.sqrt(2 * np.log(len(owners) ** 2 * len(thirds) * errors.shape[1])) + 1.5
    for error in np.hstack([errors, errors * sides]).T.astype(np.float32):
        for third in thirds:
            weighted = factors * (error * factors[:, third].prod(axis=1))[:, None]
            z = np.abs(weighted.T @ factors) / np.sqrt((weighted**2).T @ factors**2 + 1)
            z *= owners[:, None] != owners
            if z.max() > bar:
                members = tuple(
                    sorted({int(owners[k]) for k in (*np.unravel_index(z.argmax(), z.shape), *third)})
                )
                found[members] = max(found.get(members, 0), z.max())
    return set(sorted(found, key=lambda members: -found[members])[:3])


def _contrasts(rows: CodedRows, i: int, levels: Ints) -> Floats:
    """Codes x indicators: of a number's upper half, or of a category's two commonest values."""
    encoder = rows.variables[i].encoder
    if isinstance(encoder, Discretiser) and encoder.bins > _LEVELS:
        return 1.0 * (levels >= _LEVELS // 2)[:, None]
    return 1.0 * (levels[:, None] == np.arange(np.clip(levels.max(), 1, 2)))


def absent_pairs(rows: CodedRows, j: int, earlier: Sequence[int], logits: Floats) -> list[ContextTable]:
    """One penalty for every pair of codes that no row has, under which new pairs are as rare as in real rows.

    A network is too smooth to rule out so many, and each pair is too thin to be judged by itself.
    """
    codes, size = rows.codes[:, j], logits.shape[1]
    sample = np.arange(0, len(codes), len(codes) // _PENALISED_ROWS + 1)
    absent, novelties = {}, np.zeros((len(sample), size), np.float32)
    for i in earlier:
        counts = crosstab(rows.codes[:, i], codes, (len(rows.bases[i]), size))
        familiar = (counts.sum(axis=1, keepdims=True) >= RARE_BELOW) & (counts.sum(axis=0) >= RARE_BELOW)
        if rows.variables[i].column != NO_COLUMN and (familiar & (counts == 0)).any():
            absent[i], given = familiar & (counts == 0), rows.codes[sample, i]
            novelties += absent[i][given]
            # Without the row itself, a pair that only it has is absent too.
            novelties[np.arange(len(sample)), codes[sample]] += (familiar & (counts == 1))[
                given, codes[sample]
            ]
    gains = [log_likelihoods(logits[sample] - each * novelties, codes[sample]).sum() for each in _PENALTIES]
    penalty = np.float32(_PENALTIES[np.argmax(gains)])
    return [
        ContextTable({i: np.arange(len(pairs))}, False, -penalty * pairs)
        for i, pairs in absent.items()
        if penalty
    ]

"""Tables of counts, for what a small network learns badly: sparse associations and pure interactions.

A table has one row for each *context*, which is a combination of some earlier variables' levels, and perhaps the group.
Each row holds the log of the ratio between the codes seen in that context and the codes that the logits so far expect.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fairmap.arrays import Floats, Ints, crosstab, softmax
from fairmap.encoding.bases import middles
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.shrinkage import STRENGTHS, evidence_by_strength, lifts, shares_of
from fairmap.models.conditional.network import log_likelihoods
from fairmap.models.conditional.rows import CodedRows
from fairmap.models.settings import CountTableSettings
from fairmap.transport.conditional import ContextTable

# The least gain in log likelihood, in nats, for keeping a table of counts. Each table is the best of some thousands of
# candidates, so the gain must correspond to odds of millions to one.
_LEAST_NATS = 15.0
# The number of coarse levels to which a variable is reduced in an interaction. Three variables then have about a
# hundred combinations.
_LEVELS = 4
# The most rows and the most features that are screened for interactions. These limits bound the search time.
_SCREENED_ROWS, _SCREENED_FACTORS = 4000, 100


class FittedTable(NamedTuple):
    table: ContextTable
    left_out: Floats  # What the table adds to each row's logits when it is counted without that row.
    group_evidence: float  # The evidence, in nats, that the table gains by counting each group separately.


class _Counts(NamedTuple):
    table: ContextTable
    seen: Floats  # Shape (n_contexts, n_codes).
    expected_shares: Floats
    # The strength, in pseudo-rows, of the best-fitting Dirichlet prior centred on the expected shares.
    strength: float
    evidence: float


def sparse_associations(
    rows: CodedRows, j: int, parents: Sequence[int], logits: Floats, settings: CountTableSettings
) -> list[FittedTable]:
    """Fit tables for the predictors that allow variable j only a few values, as a department restricts the division."""
    fitted, seen_codes = list[FittedTable](), len(np.unique(rows.codes[:, j]))
    candidates: list[dict[int, Ints]] = [
        {i: np.arange(len(rows.bases[i]))} for i in parents if settings.enabled
    ]
    while len(fitted) < settings.most_tables:
        # A table counts as sparse if its best prior is worth less than one row per code, which means that most of it is
        # empty. Denser associations are left to the network.
        sparse = [
            pair for pair in _count(rows, j, candidates, logits) if min(c.strength for c in pair) < seen_codes
        ]
        if not (table := _best_table(rows, j, sparse, logits, settings)):
            break
        fitted.append(table)
        logits = logits + table.left_out
        candidates = [
            pair[0].table.levels for pair in sparse if pair[0].table.levels is not table.table.levels
        ]
    return fitted


def interactions(
    rows: CodedRows, j: int, earlier: Sequence[int], logits: Floats, settings: CountTableSettings
) -> list[FittedTable]:
    """Fit tables for interactions: sets of two or three variables that jointly predict what `logits` miss."""
    fitted, levels = list[FittedTable](), {i: _levels(rows, i) for i in [*earlier[:_SCREENED_FACTORS], j]}
    while settings.enabled and len(fitted) < settings.most_tables:
        candidates = [{i: levels[i] for i in members} for members in _suspects(rows, j, levels, logits)]
        if not (table := _best_table(rows, j, _count(rows, j, candidates, logits), logits, settings)):
            break
        fitted.append(table)
        logits = logits + table.left_out
    return fitted


def _count(
    rows: CodedRows, j: int, candidates: Iterable[dict[int, Ints]], logits: Floats
) -> list[tuple[_Counts, _Counts]]:
    """Count variable j's codes in the contexts of each candidate table, for all groups pooled and for each group.

    A candidate is given as `ContextTable.levels`. Returns a pair (pooled, by group) for each candidate.
    """
    probabilities, pairs = softmax(logits), []
    for levels in candidates:
        table = ContextTable(levels, True, np.zeros(0))
        contexts = table.contexts(rows.codes, rows.groups)
        size = rows.group_count * int(np.prod([values.max() + 1 for values in levels.values()]))
        ones = np.ones(len(contexts), np.float32)
        expected = (
            csr_array((ones, (contexts, np.arange(len(contexts)))), (size, len(contexts))) @ probabilities
        )
        by_group = np.array([crosstab(contexts, rows.codes[:, j], expected.shape), expected])
        pooled = by_group.reshape(2, rows.group_count, -1, expected.shape[1]).sum(axis=1)
        pairs.append((_weighed(replace(table, by_group=False), *pooled), _weighed(table, *by_group)))
    return pairs


def _weighed(table: ContextTable, seen: Floats, expected: Floats) -> _Counts:
    evidence = evidence_by_strength(seen, shares := shares_of(expected))
    return _Counts(table, seen, shares, STRENGTHS[evidence.argmax()], evidence.max())


def _best_table(
    rows: CodedRows,
    j: int,
    pairs: Sequence[tuple[_Counts, _Counts]],
    logits: Floats,
    settings: CountTableSettings,
) -> FittedTable | None:
    """Return the table with the most evidence, or None if it adds too little to the leave-one-out log likelihood."""
    if not pairs:
        return None
    pooled, by_group = max(pairs, key=lambda pair: max(pair[0].evidence, pair[1].evidence))
    group_evidence = by_group.evidence - pooled.evidence
    table, seen, shares, strength, _ = by_group if group_evidence > _LEAST_NATS else pooled
    codes, contexts = rows.codes[:, j], table.contexts(rows.codes, rows.groups)
    others = seen[contexts]
    others[np.arange(len(codes)), codes] -= 1
    left_out = np.log(lifts(others, shares[contexts], strength)).astype(np.float32)
    gain = (log_likelihoods(logits + left_out, codes) - log_likelihoods(logits, codes)).sum()
    if gain < max(_LEAST_NATS, settings.least_gain * len(codes)):
        return None
    table = replace(table, logits=np.log(lifts(seen, shares, strength)).astype(np.float32))
    return FittedTable(table, left_out, group_evidence * table.by_group)


def _levels(rows: CodedRows, i: int) -> Ints:
    """Return a coarse level for each code of variable i, with shape (n_codes,).

    A number's levels are its quartiles and the blank. For a category, or a number with few bins, the commonest codes
    get a level each, and the others share the last level.
    """
    encoder = rows.variables[i].encoder
    if isinstance(encoder, Discretiser) and encoder.bins > _LEVELS:
        return np.r_[(middles(encoder) * _LEVELS).astype(int), _LEVELS]
    counts = np.bincount(rows.codes[:, i], minlength=encoder.size)
    return np.minimum(np.argsort(np.argsort(-counts, kind="stable")), min(_LEVELS, (counts > 0).sum() - 1))


def _suspects(rows: CodedRows, j: int, levels: dict[int, Ints], logits: Floats) -> list[tuple[int, ...]]:
    """Return up to three sets of variables whose product correlates most with the residuals, overall or by group."""
    sample = slice(None, None, len(logits) // _SCREENED_ROWS + 1)
    codes, sides = rows.codes[sample], np.where(rows.groups[sample] > 0, 1, -1)[:, None]
    contrasts = {i: _contrasts(rows, i, levels[i]) for i in levels}
    errors = contrasts[j][codes[:, j]] - softmax(logits[sample]) @ contrasts[j]
    owners = np.array([i for i in contrasts if i != j for _ in contrasts[i].T][:_SCREENED_FACTORS])
    if len(set(owners.tolist())) < 2:
        return []
    factors = np.hstack([contrasts[i][codes[:, i]] for i in dict.fromkeys(owners)])[:, : len(owners)]
    factors, z_scores = (factors - factors.mean(axis=0)).astype(np.float32), dict[tuple[int, ...], float]()
    # A third factor multiplies the time by the number of factors, so it is tried only where they are few.
    thirds = [(), *((k,) for k in range(len(owners)) if len(owners) ** 2 <= 6 * _SCREENED_FACTORS)]
    # The largest of m standard normals is about sqrt(2 log m).
    least_z = np.sqrt(2 * np.log(len(owners) ** 2 * len(thirds) * errors.shape[1])) + 1.5
    for error in np.hstack([errors, errors * sides]).T.astype(np.float32):
        for third in thirds:
            weighted = factors * (error * factors[:, third].prod(axis=1))[:, None]
            z = (
                np.abs(weighted.T @ factors)
                / np.sqrt((weighted**2).T @ factors**2 + 1)
                * (owners[:, None] != owners)
            )
            if z.max() > least_z:
                members = tuple(
                    sorted({int(owners[k]) for k in (*np.unravel_index(z.argmax(), z.shape), *third)})
                )
                z_scores[members] = max(z_scores.get(members, 0), z.max())
    return sorted(z_scores, key=lambda members: -z_scores[members])[:3]


def _contrasts(rows: CodedRows, i: int, levels: Ints) -> Floats:
    """Shape (n_codes, 1 or 2): the indicator of a number's upper half, or those of the two commonest categories."""
    encoder = rows.variables[i].encoder
    if isinstance(encoder, Discretiser) and encoder.bins > _LEVELS:
        return 1.0 * (levels >= _LEVELS // 2)[:, None]
    return 1.0 * (levels[:, None] == np.arange(np.clip(levels.max(), 1, 2)))

"""Learn what the exact values within a variable's codes go with."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fairmap.arrays import Floats, Ints, crosstab
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.shrinkage import STRENGTHS, evidence_by_strength, lifts, shares_of
from fairmap.encoding.value_sampler import ValueSampler

_LEAST_NATS = 10.0  # in all, for exact values to count as telling: odds of 20,000 to 1
# A row, for another variable to count. A weaker tie is not worth the cells that it moves.
_PARTNER_NATS, _NESTED_NATS = 0.04, 0.3
_MOST_PARTNERS = 3
_FEWEST_PEOPLE, _MOST_RECURRING = 3, 2000  # numbers that are items by themselves
_MOST_STRETCHES, _ROWS_A_STRETCH = 8, 12  # of a bin
_MOST_CELLS = 2_000_000  # of a stored table, and of the rows on which one is tried
_OWN_STRENGTH_NATS = 3.0
_GROUP = -1


def learn_sampler(
    encoder: Discretiser | CategoryEncoder,
    values: Floats,
    groups: Ints,
    partners: Mapping[int, tuple[Ints, int]],
) -> ValueSampler | None:
    """`partners` gives other variables' codes and their number of codes. None if the exact values tell nothing."""
    sampler = (
        _of_numbers(encoder, values) if isinstance(encoder, Discretiser) else _of_categories(encoder, values)
    )
    items, codes = sampler.items(encoder, values), sampler.codes
    contexts = {i: given for i, given in partners.items() if given[1] * len(codes) <= _MOST_CELLS}
    if isinstance(encoder, CategoryEncoder) and (encoder.code(values) == encoder.rare).any():
        sampler = replace(sampler, stand_ins=_stand_ins(items, sampler.weights, contexts))
    # A code with one item, such as a spike at zero, leaves nothing to tell.
    rows = np.flatnonzero(np.r_[np.bincount(codes)[codes] > 1, False][items])
    contexts[_GROUP] = groups, int(groups.max()) + 1
    factors = {}
    if len(rows) >= 2 * _LEAST_NATS:
        counts = _Counts(
            sampler, items[rows], {i: (given[rows], size) for i, (given, size) in contexts.items()}
        )
        factors = _telling_factors(counts)
    if not factors and not sampler.stand_ins:
        return None
    by_group = factors.pop(_GROUP, np.ones((groups.max() + 1, len(codes)), np.float32))
    return replace(sampler, partners=factors, by_group=by_group)


def _telling_factors(counts: "_Counts") -> dict[int, Floats]:
    """The most telling partner first, then each that adds to those before it, and last the group."""
    factors: dict[int, Floats] = {}
    waiting, least = (
        [i for i in counts.contexts if i != _GROUP],
        max(_PARTNER_NATS * len(counts.items), _LEAST_NATS),
    )
    while len(factors) < _MOST_PARTNERS and (
        fits := {i: fit for i in waiting if (fit := counts.factors(i))[0] > least}
    ):
        best, *waiting = sorted(fits, key=lambda i: -fits[i][0])
        factors[best] = counts.add(best, fits[best][1])
    nats, by_group = counts.factors(_GROUP)
    return factors | ({_GROUP: counts.add(_GROUP, by_group)} if nats > _LEAST_NATS else {})


def _stand_ins(items: Ints, counts: Floats, contexts: Mapping[int, tuple[Ints, int]]) -> dict[int, Floats]:
    """By the partner that the categories are nested in, if there is one."""
    known, best, found = items >= 0, _NESTED_NATS * len(items), {}
    for i, (given, size) in contexts.items() if known.any() else ():
        seen = crosstab(given[known], items[known], (size, len(counts)))
        nats = evidence_by_strength(seen, np.broadcast_to(counts / counts.sum(), seen.shape)).max()
        if nats > best:
            best, found = nats, {i: ((seen / counts + 1e-9) / counts**2).astype(np.float32)}
    return found


def _of_categories(encoder: CategoryEncoder, values: Floats) -> ValueSampler:
    counts = np.unique(values[np.isin(values, encoder.values)], return_counts=True)[1].astype(float)
    return ValueSampler(encoder.codes, counts, np.zeros(0), np.zeros(0, int), {}, np.zeros(0), {})


def _of_numbers(discretiser: Discretiser, values: Floats) -> ValueSampler:
    distinct, counts = np.unique(values[np.isin(values, discretiser.support)], return_counts=True)
    most = np.argsort(-counts, kind="stable")[:_MOST_RECURRING]
    own = np.searchsorted(discretiser.support, distinct[np.sort(most[counts[most] >= _FEWEST_PEOPLE])])
    starts, ends = discretiser.rank_below[own], discretiser.rank_above[own]
    bins = zip(discretiser.edges[:-1], discretiser.edges[1:], strict=True)
    stretches = np.concatenate(
        [
            np.linspace(
                low,
                high,
                int(np.clip((high - low) * len(values) / _ROWS_A_STRETCH, 1, _MOST_STRETCHES)),
                False,
            )
            for low, high in bins
        ]
    )
    # No value's ranks are shared between two stretches.
    inside = np.minimum(
        np.searchsorted(discretiser.rank_above, stretches + 1e-12), len(discretiser.support) - 1
    )
    stretches = np.minimum(stretches, discretiser.rank_below[inside])
    edges = np.unique(np.r_[stretches, starts, ends, discretiser.edges])
    edges = edges[np.r_[True, np.diff(edges) > 1e-12]]
    middles = (edges[:-1] + edges[1:]) / 2
    is_own = np.searchsorted(starts, middles) > np.searchsorted(ends, middles)
    # Each item is known by the rank at which it starts, which keeps them in order.
    keys = np.where(
        is_own,
        np.r_[0, starts + 1e-13][np.searchsorted(starts, middles)],
        stretches[np.searchsorted(stretches, middles) - 1],
    )
    _, first, pieces = np.unique(keys, return_index=True, return_inverse=True)
    codes, none = np.searchsorted(discretiser.edges[1:-1], middles[first]), np.zeros(0)
    return ValueSampler(codes, np.bincount(pieces, np.diff(edges)).astype(float), edges, pieces, {}, none, {})


def _rivals(codes: Ints) -> Ints:
    """Codes x their items, padded with -1."""
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    table = np.full((len(sizes), sizes.max()), -1)
    table[np.arange(sizes.max()) < sizes[:, None]] = order
    return table


class _Counts:
    """Each item's rows in each context, beside those that the factors so far lead one to expect."""

    def __init__(self, sampler: ValueSampler, items: Ints, contexts: Mapping[int, tuple[Ints, int]]) -> None:
        self.items, self.contexts, self.size = items, contexts, len(sampler.codes)
        rivals = _rivals(sampler.codes)
        self.members = [row[row >= 0] for row in rivals if (row >= 0).sum() > 1]
        self.step = len(items) * rivals.shape[1] // _MOST_CELLS + 1
        self.rivals = rivals[sampler.codes[items[:: self.step]]]
        self.weights = sampler.weights / sampler.weights.sum()
        self.odds = np.where(self.rivals >= 0, self.weights[self.rivals], 0)

    def factors(self, i: int) -> tuple[float, Floats]:
        """The evidence in nats that the context matters, and its codes x items."""
        given, size = self.contexts[i]
        cells, chances = given[:: self.step, None] * self.size + self.rivals.clip(0), shares_of(self.odds)
        expected = (
            np.bincount(cells.ravel(), chances.ravel(), size * self.size).reshape(size, -1)
            + self.weights / 100
        )
        seen, found = crosstab(given, self.items, (size, self.size)), np.ones((size, self.size))
        blocks = [(seen[:, members], shares_of(expected[:, members])) for members in self.members]
        evidence = np.array([evidence_by_strength(*block) for block in blocks])
        # A code may have a strength of its own: the groups can part in one bin alone, where one of them ends.
        evidence = evidence[:, None] - _OWN_STRENGTH_NATS * (1 - np.eye(len(STRENGTHS)))
        evidence = evidence[:, evidence.max(axis=2).sum(axis=0).argmax()]
        for members, block, best in zip(self.members, blocks, evidence.argmax(axis=1), strict=True):
            found[:, members] = lifts(*block, STRENGTHS[best])
        return float(evidence.max(axis=1).sum()), found

    def add(self, i: int, factors: Floats) -> Floats:
        self.odds = self.odds * factors[self.contexts[i][0][:: self.step, None], self.rivals]
        return factors.astype(np.float32)

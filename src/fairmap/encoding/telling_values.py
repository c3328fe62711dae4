"""Values whose rows are unlike the others of their bin, such as an amount that only couples can claim."""

from collections.abc import Iterable

import numpy as np
from scipy.special import xlogy

from fairmap.arrays import Floats, Ints, crosstab
from fairmap.encoding.discretiser import Discretiser

_FEWEST_ROWS = 10  # of a value, for a model to learn anything of it
_MOST_VALUES = 32  # of a column; each adds up to two codes, and fitting takes longer with each
_LEAST_NATS = 8.0  # past Akaike's penalty, since some thousand pairs of a value and a column are tested


def telling_values(discretiser: Discretiser, values: Floats, others: Iterable[Ints]) -> Floats:
    """By the G-test of each recurring value against the rest of its bin, on the codes of each other column."""
    known, bins = discretiser.items()[:2]
    rows, codes = np.isin(values, known), discretiser.code(values)
    items = np.searchsorted(known, values[rows])
    sizes = np.bincount(items, minlength=len(known))
    tested = np.flatnonzero((sizes >= _FEWEST_ROWS) & ~discretiser.spikes[bins])
    # Where most values are rare, the few others are not worth the time that more codes take.
    if sizes[tested].sum() <= (~np.r_[discretiser.spikes, True][codes]).sum() / 2:
        return known[:0]
    evidence = np.zeros(len(tested))
    for other in others:
        with_value = crosstab(items, other[rows], (len(known), other.max() + 1))[tested]
        in_bin = crosstab(codes, other, (discretiser.size, other.max() + 1))[bins[tested]]
        nats = _log_likelihood(with_value) + _log_likelihood(in_bin - with_value) - _log_likelihood(in_bin)
        evidence = np.maximum(evidence, nats - ((in_bin > 0).sum(axis=1) - 1))
    best = np.argsort(-evidence, kind="stable")[:_MOST_VALUES]
    return known[tested[best[evidence[best] > _LEAST_NATS]]]


def _log_likelihood(counts: Floats) -> Floats:
    return xlogy(counts, counts / counts.sum(axis=1, keepdims=True).clip(1)).sum(axis=1)

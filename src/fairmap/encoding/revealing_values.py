"""Find exact values that say more about a row than their bin does, such as an amount only couples can claim."""

from collections.abc import Iterable

import numpy as np
from scipy.special import xlogy

from fairmap.arrays import Floats, Ints, crosstab
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.settings import OwnBinSettings


def revealing_values(
    discretiser: Discretiser, values: Floats, others: Iterable[Ints], settings: OwnBinSettings
) -> Floats:
    """Return the recurring values that should have a bin of their own, in descending order of evidence.

    `others` yields the codes of each other column, with the same shape (n_rows,) as `values`. A G-test compares those
    codes between a value's rows and the rest of its bin. The value's evidence is its best result over the columns.
    """
    recurring, bins = discretiser.items()[:2]
    rows, codes = np.isin(values, recurring), discretiser.code(values)
    items = np.searchsorted(recurring, values[rows])
    sizes = np.bincount(items, minlength=len(recurring))
    tested = np.flatnonzero((sizes >= settings.fewest_rows) & ~discretiser.spikes[bins])
    if sizes[tested].sum() <= settings.least_covered * (~np.r_[discretiser.spikes, True][codes]).sum():
        return recurring[:0]
    evidence = np.zeros(len(tested))
    for other in others:
        with_value = crosstab(items, other[rows], (len(recurring), other.max() + 1))[tested]
        in_bin = crosstab(codes, other, (discretiser.size, other.max() + 1))[bins[tested]]
        gain = _log_likelihood(with_value) + _log_likelihood(in_bin - with_value) - _log_likelihood(in_bin)
        # Akaike's penalty is one nat for each degree of freedom.
        evidence = np.maximum(evidence, gain - ((in_bin > 0).sum(axis=1) - 1))
    best = np.argsort(-evidence, kind="stable")[: settings.most_values]
    return recurring[tested[best[evidence[best] > settings.least_evidence]]]


def _log_likelihood(counts: Floats) -> Floats:
    """Return the multinomial log likelihood of each row of counts, under that row's own shares."""
    return xlogy(counts, counts / counts.sum(axis=1, keepdims=True).clip(1)).sum(axis=1)

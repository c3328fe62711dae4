"""Find dependence between coded columns: between whole columns, and between one exact value and the other columns."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import xlogy

from fairmap.arrays import Floats, Ints, crosstab
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.settings import OwnBinSettings

_MOST_ROWS = 20_000  # longer columns are subsampled; this many rows are ample for ranking the pairs
# The number of features of each column: the code itself, which suits ordered columns, and three random functions of the
# code, which can pick up a relation between unordered categories.
_FUNCTIONS = 4


def associations(columns: Sequence[Ints]) -> Floats:
    """Return the strength of association between each pair of columns, with shape (n_columns, n_columns).

    Each column is an array of codes with shape (n_rows,), and is expanded into a few features. The strength for two
    columns is the sum of corr(f, g)^2 over all features f of the first and g of the second.
    """
    rng, features = np.random.default_rng(0), []
    for codes in columns:
        table = np.column_stack(
            [np.arange(codes.max() + 1), rng.normal(size=(codes.max() + 1, _FUNCTIONS - 1))]
        )
        values = table[codes[:: len(codes) // _MOST_ROWS + 1]]
        values -= values.mean(axis=0)
        features.append(values / (np.linalg.norm(values, axis=0) + 1e-6))
    stacked = np.hstack(features)
    return (
        ((stacked.T @ stacked) ** 2)
        .reshape(len(columns), _FUNCTIONS, len(columns), _FUNCTIONS)
        .sum(axis=(1, 3))
    )


def revealing_values(
    discretiser: Discretiser, values: Floats, others: Iterable[Ints], settings: OwnBinSettings
) -> Floats:
    """Return the recurring values that should have a bin of their own, in descending order of evidence.

    Such a value says more about a row than its bin does, as an amount that only couples can claim.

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

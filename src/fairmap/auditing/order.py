"""What the order of the rows gives away."""

import numpy as np
from scipy.stats import binom, chi2_contingency

from fairmap.arrays import Floats, Ints
from fairmap.auditing.features.feature import quantile_bins

_CHANCE = 1e-4  # for each of a few tests
_PERIODS = (5, 7, 8, 9, 11, 12, 13)  # every shorter cycle divides one of these, or shares a factor with it
_BINS = 6  # few enough for a short table to fill their pairs


def order_reveals(positions: Ints, groups: Ints) -> bool:
    """Whether groups come in stretches, in turns, or next to their own."""
    order = np.argsort(positions)
    positions, groups = positions[order], groups[order]
    place, adjacent = np.arange(len(groups)), np.flatnonzero(np.diff(positions) == 1)
    pairs = [(groups[adjacent], groups[adjacent + 1]), *((positions % period, groups) for period in _PERIODS)]
    pairs += [(place * bins // len(groups), groups) for bins in (2, 10, 100) if len(groups) >= 5 * bins]
    return any(_related(*pair) for pair in pairs)


def follows_a_sequence(values: Floats, *, ordered: bool) -> bool:
    """Whether a cell tells something of the next one, as in a sorted file, a time series or a panel."""
    codes = np.unique(values, return_inverse=True)[1]
    runs = np.count_nonzero(np.diff(codes) == 0)
    by_chance = ((np.bincount(codes) / len(codes)) ** 2).sum()
    bins = quantile_bins(values, values, np.arange(1, _BINS) / _BINS) if ordered else codes % _BINS
    return bool(binom.sf(runs - 1, len(codes) - 1, by_chance) < _CHANCE) or _related(bins[:-1], bins[1:])


def _related(first: Ints, second: Ints) -> bool:
    rows, columns = (np.unique(codes, return_inverse=True)[1] for codes in (first, second))
    if not len(rows):
        return False
    counts = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(counts, (rows, columns), 1)
    return are_related(counts)


def are_related(counts: Floats) -> bool:
    """Whether a table's rows surely have different mixes of its columns."""
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    # A few rows of a rare kind that happen to meet would pass for a pattern, so kinds are left out, the rarest
    # first, until every cell expects a row (Cochran's rule).
    while min(counts.shape) > 1 and counts.sum(axis=1).min() * counts.sum(axis=0).min() < counts.sum():
        axis = int(counts.sum(axis=1).min() > counts.sum(axis=0).min())
        counts = np.delete(counts, counts.sum(axis=1 - axis).argmin(), axis)
    return min(counts.shape) > 1 and bool(chi2_contingency(counts, correction=False).pvalue < _CHANCE)

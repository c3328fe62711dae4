"""What the order of the rows gives away."""

import numpy as np
from scipy.stats import binom, chi2_contingency

from fairmap.arrays import Floats, Ints
from fairmap.auditing.signs.sign import quantile_bins

_CHANCE = 1e-4  # for each of a few tests
_BINS = 6  # few enough for a short table to fill their pairs


def order_reveals(positions: Ints, groups: Ints) -> bool:
    """Whether groups come in stretches, in turns, or next to their own."""
    order = np.argsort(positions)
    positions, groups = positions[order], groups[order]
    place, adjacent = np.arange(len(groups)), np.flatnonzero(np.diff(positions) == 1)
    pairs = [(positions % 12, groups), (groups[adjacent], groups[adjacent + 1])]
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
    return bool(chi2_contingency(counts, correction=False).pvalue < _CHANCE)

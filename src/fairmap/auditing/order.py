"""Test whether the order of the rows reveals the group, or follows the values of a column."""

import numpy as np
from scipy.stats import binom, chi2_contingency

from fairmap.arrays import Floats, Ints
from fairmap.auditing.features.feature import quantile_bins

# The significance level of each test. It is low because several tests are made.
_SIGNIFICANCE = 1e-4
# The periods that are tested for a cycle of groups. Every cycle of up to 13 rows shares a factor with one of these.
_PERIODS = (5, 7, 8, 9, 11, 12, 13)
# The bins into which a column is cut. They are few enough for a short table to have rows in each pair of bins.
_BINS = 6


def order_reveals(positions: Ints, groups: Ints) -> bool:
    """Return whether the rows' `positions` in the file are associated with their `groups`.

    Three patterns are tested: adjacent rows whose groups are related, groups that recur in a cycle, and groups that are
    concentrated in some part of the file.
    """
    order = np.argsort(positions)
    positions, groups = positions[order], groups[order]
    place = np.arange(len(groups))
    adjacent = np.flatnonzero(np.diff(positions) == 1)
    pairs = [(groups[adjacent], groups[adjacent + 1]), *((positions % period, groups) for period in _PERIODS)]
    pairs += [(place * bins // len(groups), groups) for bins in (2, 10, 100) if len(groups) >= 5 * bins]
    return any(_related(*pair) for pair in pairs)


def follows_a_sequence(values: Floats, *, ordered: bool) -> bool:
    """Return whether each value helps to predict the next one, as in a sorted file, a time series or a panel."""
    codes = np.unique(values, return_inverse=True)[1]
    equal_neighbours = np.count_nonzero(np.diff(codes) == 0)
    by_chance = ((np.bincount(codes) / len(codes)) ** 2).sum()
    bins = quantile_bins(values, values, np.arange(1, _BINS) / _BINS) if ordered else codes % _BINS
    return bool(binom.sf(equal_neighbours - 1, len(codes) - 1, by_chance) < _SIGNIFICANCE) or _related(
        bins[:-1], bins[1:]
    )


def _related(first: Ints, second: Ints) -> bool:
    """Return whether two arrays of codes are significantly associated."""
    rows, columns = (np.unique(codes, return_inverse=True)[1] for codes in (first, second))
    if not len(rows):
        return False
    counts = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(counts, (rows, columns), 1)
    return are_related(counts)


def are_related(counts: Floats) -> bool:
    """Return whether a chi-squared test rejects the independence of a contingency table's rows and columns."""
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    # The test is unreliable for tiny expected counts, where one coincidence looks like a pattern. So the rarest rows
    # and columns are removed until every expected count is at least 1 (Cochran's rule).
    while min(counts.shape) > 1 and counts.sum(axis=1).min() * counts.sum(axis=0).min() < counts.sum():
        axis = int(counts.sum(axis=1).min() > counts.sum(axis=0).min())
        counts = np.delete(counts, counts.sum(axis=1 - axis).argmin(), axis)
    return min(counts.shape) > 1 and bool(chi2_contingency(counts, correction=False).pvalue < _SIGNIFICANCE)

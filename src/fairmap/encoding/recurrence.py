"""Estimate how often a column's known values will recur in new rows, and how often unseen values will appear.

Values that were drawn only from the training column would recur more often than real ones, and interpolated values
less often. Either would reveal which rows had been mapped. So the counts are smoothed by the Good-Turing estimate: if
N(c) values were seen c times each, those values together expect (c + 1) N(c + 1) rows in a new sample of the same size.
Unseen values expect N(1) rows.
"""

import numpy as np

from fairmap.arrays import Floats, Ints

# Values recur more where the column is dense, so it is smoothed in blocks of about this many neighbouring values.
_BLOCK_VALUES = 96
# A very long column gets larger blocks, so that there are at most this many. Each takes a pass of a Python loop.
_MOST_BLOCKS = 1000
# The density of unseen values is assumed constant over this many consecutive gaps between known values.
_NEIGHBOURS = 9
# A value seen more than this many times keeps its observed count, which is precise enough without smoothing.
_MOST_SMOOTHED_COUNT = 12
# A block of neighbouring values is smoothed only if at least this many of them have low counts, since a line fitted
# through fewer would be unreliable.
_FEWEST_VALUES = 12
# If a block's values are expected in fewer new rows each than this, their repeats are attributed to rounding, and their
# expected counts are set to zero.
_LEAST_RECURRENCE = 0.05


def expected_counts(counts: Ints, room: Floats) -> tuple[Floats, Floats]:
    """Return the rows that a new sample of the same size would have at each known value, and in each gap between two.

    `counts` holds the rows of each known value in ascending order of value, with shape (n_values,). `room` holds the
    number of unseen values that each gap could hold, with shape (n_values - 1,). The results have the same two shapes.
    """
    from scipy.ndimage import uniform_filter1d  # It is slow to import, and only fitting needs it.

    at_values, in_gaps = counts.astype(float), np.zeros(len(counts))
    # Each gap's number of unused values, relative to the neighbouring gaps. The rows expected to have unseen values are
    # divided among a block's gaps in this proportion.
    widths = np.r_[room / np.maximum(uniform_filter1d(room, _NEIGHBOURS), 1e-9), 0] if len(room) else in_gaps
    for block in np.array_split(
        np.arange(len(counts)), np.clip(len(counts) // _BLOCK_VALUES, 1, _MOST_BLOCKS)
    ):
        local = counts[block]
        if widths[block].any():
            in_gaps[block] = (local == 1).sum() * widths[block] / widths[block].sum()
        # A count over four Poisson deviations above the median belongs to a truly popular value, so it is kept.
        median = np.median(local)
        most = min(int(median + 4 * median**0.5), _MOST_SMOOTHED_COUNT)
        if (local <= most).sum() >= _FEWEST_VALUES:
            at_values[block[local <= most]] = _smoothed(local, most)
    return at_values, in_gaps[:-1]


def _smoothed(counts: Ints, most: int) -> Floats:
    """Return the expected rows of each value whose count is at most `most`, as a linear function of that count.

    The line is the least-squares fit to the Good-Turing estimates, so it keeps their total. Its slope is limited to
    between 0 and 1, and so that no result is negative.
    """
    low, next_up = counts[counts <= most], counts[(counts > 1) & (counts <= most + 1)]
    mean = next_up.sum() / len(low)
    if mean < _LEAST_RECURRENCE:
        return np.zeros(len(low))
    slope = ((next_up * (next_up - 1)).sum() / len(low) - mean * low.mean()) / max(low.var(), 1e-9)
    steepest = min(1, mean / max(low.mean() - low.min(), 1e-9))
    return np.maximum(mean + np.clip(slope, 0, steepest) * (low - low.mean()), 0)

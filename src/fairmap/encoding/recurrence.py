"""How often a column's values will recur, and how often new ones will appear.

Values drawn from the training column alone would recur more often than real ones, and interpolated values
less often. Either would mark the moved rows. So each stretch of the column is smoothed after Good and
Turing: the values seen c times are together as likely as those seen c + 1 times were frequent.
"""

import numpy as np

from fairmap.arrays import Floats, Ints

_STRETCH = 96  # distinct values that are smoothed together
_NEIGHBOURS = 9  # gaps over which the density is taken to be even
_SURE_COUNT = 12  # higher counts are precise enough as they are
_FEWEST_VALUES = 12  # to fit a line through
_LEAST_RECURRENCE = 0.05  # rows a value; rarer repeats come from rounding alone


def expected_counts(counts: Ints, room: Floats) -> tuple[Floats, Floats]:
    """The rows that a like sample would have at each known value, and in each gap between two.

    `room` is the number of unseen values that each gap could hold.
    """
    from scipy.ndimage import uniform_filter1d  # slow to import, and only fitting needs it

    steps, slopes = counts.astype(float), np.zeros(len(counts))
    openness = np.r_[room / np.maximum(uniform_filter1d(room, _NEIGHBOURS), 1e-9), 0] if len(room) else slopes
    for part in np.array_split(np.arange(len(counts)), max(len(counts) // _STRETCH, 1)):
        local = counts[part]
        if openness[part].any():
            slopes[part] = (local == 1).sum() * openness[part] / openness[part].sum()
        middle = np.median(local)
        most = min(int(middle + 4 * middle**0.5), _SURE_COUNT)
        if (local <= most).sum() >= _FEWEST_VALUES:
            steps[part[local <= most]] = _smoothed(local, most)
    return steps, slopes[:-1]


def _smoothed(counts: Ints, most: int) -> Floats:
    """The line through the counts up to `most` that keeps their expected mass and rate of coincidence."""
    low, next_up = counts[counts <= most], counts[(counts > 1) & (counts <= most + 1)]
    mean = next_up.sum() / len(low)
    if mean < _LEAST_RECURRENCE:
        return np.zeros(len(low))
    slope = ((next_up * (next_up - 1)).sum() / len(low) - mean * low.mean()) / max(low.var(), 1e-9)
    steepest = min(1, mean / max(low.mean() - low.min(), 1e-9))
    return np.maximum(mean + np.clip(slope, 0, steepest) * (low - low.mean()), 0)

"""Turn a score into the probability of the favourable label."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression

from fairmap.arrays import Floats, Ints

# The prior precision of a group's offset in log odds. A small group therefore keeps close to the common curve.
_OFFSET_PRECISION = 4.0
# The share of the calibrated value that is the score's rank. It keeps the curve strictly rising where labels are flat.
_RANK_SHARE = 1e-3


@dataclass(frozen=True)
class Calibration:
    """A rising, piecewise linear curve from the score to the expected label."""

    knots: Floats
    heights: Floats
    error: float  # About the largest standard error of a height.

    @classmethod
    def fit(cls, scores: Floats, labels: Floats, weights: Floats) -> "Calibration":
        """Fit centred isotonic regression to bins of the descending `scores`.

        Without labels, the score itself is the only measure of merit, and is merely scaled to run from 0 to 1.
        """
        ends, is_known = scores[[-1, 0]], ~np.isnan(labels)
        if not is_known.any():
            return cls(ends, np.array([0.0, 1.0]), 0.0)
        scores, labels, weights = (array[is_known][::-1] for array in (scores, labels, weights))
        # The error of a piecewise linear fit is least if the bins grow as n ** (1/5). Equal scores share a bin.
        step = int(np.ceil(len(scores) ** 0.8 / 3))
        starts = np.unique(np.searchsorted(scores, scores[::step]))
        totals, hits, sums = (np.add.reduceat(weights * column, starts) for column in (1, labels, scores))
        fit = isotonic_regression(hits / totals, weights=totals)
        centres = np.add.reduceat(sums, fit.blocks[:-1]) / fit.weights
        knots = np.unique(np.r_[ends, centres, sums / totals])
        heights = np.interp(knots, centres, fit.x[fit.blocks[:-1]])
        return cls(
            knots, heights + _RANK_SHARE * (np.linspace(0.01, 0.99, len(knots)) - heights), 0.5 / step**0.5
        )

    def __call__(self, scores: Floats) -> Floats:
        return np.interp(scores, self.knots, self.heights)


def by_group(expected: Floats, labels: Floats, weights: Floats, groups: Ints) -> Floats:
    """Shift each group's expected labels in log odds, by one Newton step, so that they match its labels on average."""
    weights = weights * ~np.isnan(labels) / weights.mean()
    errors = np.bincount(groups, weights * np.nan_to_num(labels - expected))
    information = np.bincount(groups, weights * expected * (1 - expected))
    raised = expected * np.exp(errors / (information + _OFFSET_PRECISION))[groups]
    return raised / (raised + 1 - expected)

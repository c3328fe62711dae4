"""A first distribution for an ordered variable: a linear trend in normal scores, with heavy-tailed residuals."""

from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from fairmap.arrays import Floats, Ints
from fairmap.stored import stored


@stored("normal_mixture")
class NormalMixture:
    """Normals with one centre and several spreads, cut into the variable's bins."""

    edges: Floats  # of the bins, as ranks
    centres: Floats  # the grid on which it is tabulated
    spreads: Floats
    weights: Floats  # of each spread
    floor: float  # added to each bin's probability, so that none is ruled out

    def bin_probabilities(self) -> Floats:
        """Spreads x centres x bins."""
        return np.diff(
            ndtr((ndtri(self.edges) - self.centres[:, None]) / self.spreads[:, None, None]), axis=2
        )

    def grid_points(self, centres: Floats) -> Ints:
        return np.rint(np.interp(centres, self.centres, np.arange(len(self.centres)))).astype(int)

    def log_lift(self, centres: Floats) -> Floats:
        """Rows x codes: the log of each bin's probability over its overall share; 0 for the blank."""
        return self._log_lifts[self.grid_points(centres)]

    @cached_property
    def _log_lifts(self) -> Floats:
        logs = np.log(np.tensordot(self.weights, self.bin_probabilities(), 1) + self.floor)
        return np.pad(logs - np.log(np.diff(self.edges) + self.floor), ((0, 0), (0, 1)))


@stored("trend")
class Trend:
    residuals: NormalMixture
    slopes: dict[int, Floats]  # for each earlier variable, what each of its codes adds to the centre
    intercepts: Floats  # by group

    def centres(self, codes: Ints, groups: Ints) -> Floats:
        return self.intercepts[groups] + sum(slope[codes[:, j]] for j, slope in self.slopes.items())

"""The linear part of an ordered variable's conditional model: a regression on normal scores, with heavy tails.

A row's *centre* is the regression's prediction of the variable's normal score.
"""

from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from fairmap.arrays import Floats, Ints
from fairmap.stored import stored


@stored("normal_mixture")
class NormalMixture:
    """The distribution of a variable's bins given the centre: a mixture of normals that all have that mean."""

    edges: Floats  # The bins' bounds as ranks, with shape (n_bins + 1,).
    centres: Floats  # The grid of centres at which the distribution is tabulated.
    spreads: Floats  # The standard deviation of each component.
    weights: Floats  # The weight of each component.
    floor: float  # Added to each bin's probability, so that no bin is impossible.

    def bin_probabilities(self) -> Floats:
        """Return each component's probability of each bin, with shape (n_components, n_centres, n_bins)."""
        return np.diff(
            ndtr((ndtri(self.edges) - self.centres[:, None]) / self.spreads[:, None, None]), axis=2
        )

    def grid_points(self, centres: Floats) -> Ints:
        """Return the index of the grid point that is nearest to each centre."""
        return np.rint(np.interp(centres, self.centres, np.arange(len(self.centres)))).astype(int)

    def log_lift(self, centres: Floats) -> Floats:
        """Return log(P(bin | centre) / P(bin)), with shape (n_rows, n_codes). The last code, the blank, gets 0."""
        return self._log_lifts[self.grid_points(centres)]

    @cached_property
    def _log_lifts(self) -> Floats:
        logs = np.log(np.tensordot(self.weights, self.bin_probabilities(), 1) + self.floor)
        return np.pad(logs - np.log(np.diff(self.edges) + self.floor), ((0, 0), (0, 1)))


@stored("trend")
class Trend:
    """A regression of one variable's normal score on the earlier variables and the group."""

    residuals: NormalMixture
    slopes: dict[int, Floats]  # Earlier variable -> what each of its codes adds to the centre.
    intercepts: Floats  # One for each group.

    def centres(self, codes: Ints, groups: Ints) -> Floats:
        """Return each row's centre, given codes of shape (n_rows, n_variables)."""
        return self.intercepts[groups] + sum(slope[codes[:, j]] for j, slope in self.slopes.items())

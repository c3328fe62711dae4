"""A first law for an ordered variable: a linear trend in normal scores, with heavy-tailed noise around it.

It is fitted in closed form, and captures the many weak links of a wide table and the very tight ones
between amounts, both of which a network finds slowly.
"""

from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from fairmap.arrays import Floats, Ints
from fairmap.stored import stored

_CENTRES = np.linspace(-4, 4, 641)
_SPREADS = np.geomspace(0.03, 1.5, 9)
_FLOOR = 1e-6


def _bin_laws(edges: Floats) -> Floats:
    """Spreads x centres x bins."""
    return np.diff(ndtr((ndtri(edges) - _CENTRES[:, None]) / _SPREADS[:, None, None]), axis=2)


def _nearest(centres: Floats) -> Ints:
    return np.rint(np.interp(centres, _CENTRES, np.arange(len(_CENTRES)))).astype(int)


@stored
class Noise:
    """A mixture of normals, cut into the variable's bins."""

    edges: Floats
    weights: Floats  # of each spread

    @classmethod
    def learn(cls, edges: Floats, centres: Floats, bins: Ints) -> "Noise":
        step = len(bins) // 5000 + 1
        likelihoods = _bin_laws(edges)[:, _nearest(centres[::step]), bins[::step]] + _FLOOR
        weights = np.full(len(_SPREADS), 1 / len(_SPREADS))
        for _ in range(150):
            weights *= (likelihoods / (weights @ likelihoods)).mean(axis=1)
        return cls(edges, weights)

    @cached_property
    def _table(self) -> Floats:
        logs = np.log(np.tensordot(self.weights, _bin_laws(self.edges), 1) + _FLOOR)
        return np.pad(logs - np.log(np.diff(self.edges) + _FLOOR), ((0, 0), (0, 1)))

    def lift(self, centres: Floats) -> Floats:
        """Rows x codes: the log of each bin's probability over its overall share; 0 for the blank."""
        return self._table[_nearest(centres)]


def ridge(features: Floats, free: Floats, scores: Floats) -> tuple[Floats, Floats, Floats]:
    """Weights for `features`, unpenalised weights for `free`, and each row's leave-one-out prediction."""
    solve = np.linalg.pinv(free)
    left, target = features - free @ (solve @ features), scores - free @ (solve @ scores)
    sizes, axes = np.linalg.eigh(left.T @ left)
    parts = left @ axes
    gains = 1 / (np.maximum(sizes, 0)[:, None] + np.geomspace(0.1, 100 * len(scores), 20))
    weights = gains * (target @ parts)[:, None]
    leverage = parts**2 @ gains + np.einsum("rf,fr->r", free, solve)[:, None]
    errors = (target[:, None] - parts @ weights) / np.maximum(1 - leverage, 0.05)
    best = int((errors**2).sum(axis=0).argmin())
    found = axes @ weights[:, best]
    return found, solve @ (scores - features @ found), scores - errors[:, best]

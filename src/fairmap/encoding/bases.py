"""Features of a variable's codes. Neighbouring bins share smooth ones, so they are learned together."""

import numpy as np
from scipy.special import ndtri

from fairmap.arrays import Floats
from fairmap.encoding.categories import Levels
from fairmap.encoding.discretiser import Ladder


def middles(ladder: Ladder) -> Floats:
    return (ladder.edges[:-1] + ladder.edges[1:]) / 2


def normal_scores(ladder: Ladder) -> Floats:
    """The mean of a standard normal over each bin's ranks; 0 for the blank."""
    density = np.exp(-(ndtri(ladder.edges) ** 2) / 2) / np.sqrt(2 * np.pi)
    return np.r_[-np.diff(density) / np.diff(ladder.edges), 0]


def _smooth(ladder: Ladder, waves: int) -> Floats:
    # Half by rank and half by count of bins, so that a large spike does not squeeze the rest together.
    place = (middles(ladder) + (np.arange(ladder.bins) + 0.5) / ladder.bins) / 2
    k = np.arange(1, min(waves, ladder.bins - 1) + 1)
    cosines = np.vstack([np.cos(np.pi * np.outer(place, k)) / np.sqrt(k), np.zeros(len(k))])
    return np.column_stack([normal_scores(ladder), cosines])


def input_basis(coder: Ladder | Levels, shares: Floats) -> Floats:
    """Codes x features, for a variable that others depend on. A code unseen in training reads as typical."""
    if isinstance(coder, Ladder):
        marked = np.r_[coder.spikes & (coder.bins > 2), True] & (shares > 0)
        basis = np.column_stack([_smooth(coder, 6), np.eye(coder.size)[:, marked]])
    else:
        basis = np.eye(coder.size)[:, shares > 0]
    return (basis - shares @ basis) * (shares > 0)[:, None]


def output_basis(coder: Ladder | Levels) -> Floats:
    """Codes x features, for the variable whose law is being learned."""
    if isinstance(coder, Levels):
        return np.eye(coder.size)
    return np.column_stack([_smooth(coder, 16), np.diag(np.where(np.r_[coder.spikes, True], 1, 0.25))])


def shift_bases(coder: Ladder | Levels) -> list[Floats]:
    """The shapes that a difference between groups may have, the simplest first."""
    if isinstance(coder, Levels) or coder.bins < 3:
        return [np.eye(coder.size)]
    damped = _smooth(coder, 16)[:, 1:] / np.sqrt(np.arange(1, min(16, coder.bins - 1) + 1))
    marked = np.eye(coder.size)[:, np.r_[coder.spikes, True]]
    scores = normal_scores(coder)[:, None]
    return [scores, np.column_stack([scores, damped, marked / 2]), output_basis(coder)]

"""Features of a variable's codes. Neighbouring bins share smooth ones, so they are learned together."""

import numpy as np
from scipy.special import ndtri

from fairmap.arrays import Floats
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.discretiser import Discretiser


def middles(discretiser: Discretiser) -> Floats:
    return (discretiser.edges[:-1] + discretiser.edges[1:]) / 2


def normal_scores(discretiser: Discretiser) -> Floats:
    """The mean of a standard normal over each bin's ranks; 0 for the blank."""
    density = np.exp(-(ndtri(discretiser.edges) ** 2) / 2) / np.sqrt(2 * np.pi)
    return np.r_[-np.diff(density) / np.diff(discretiser.edges), 0]


def _smooth(discretiser: Discretiser, waves: int) -> Floats:
    # Half by rank and half by count of bins, so that a large spike does not squeeze the rest together.
    place = (middles(discretiser) + (np.arange(discretiser.bins) + 0.5) / discretiser.bins) / 2
    k = np.arange(1, min(waves, discretiser.bins - 1) + 1)
    cosines = np.vstack([np.cos(np.pi * np.outer(place, k)) / np.sqrt(k), np.zeros(len(k))])
    return np.column_stack([normal_scores(discretiser), cosines])


def input_basis(encoder: Discretiser | CategoryEncoder, shares: Floats) -> Floats:
    """Codes x features, for a variable that others depend on. A code unseen in training reads as typical."""
    if isinstance(encoder, Discretiser):
        marked = np.r_[encoder.spikes & (encoder.bins > 2), True] & (shares > 0)
        basis = np.column_stack([_smooth(encoder, 6), np.eye(encoder.size)[:, marked]])
    else:
        basis = np.eye(encoder.size)[:, shares > 0]
    return (basis - shares @ basis) * (shares > 0)[:, None]


def output_basis(encoder: Discretiser | CategoryEncoder) -> Floats:
    """Codes x features, for the variable whose distribution is being learned."""
    if isinstance(encoder, CategoryEncoder):
        return np.eye(encoder.size)
    return np.column_stack([_smooth(encoder, 16), np.diag(np.where(np.r_[encoder.spikes, True], 1, 0.25))])


def shift_bases(encoder: Discretiser | CategoryEncoder) -> list[Floats]:
    """The shapes that a difference between groups may have, the simplest first."""
    if isinstance(encoder, CategoryEncoder) or encoder.bins < 3:
        return [np.eye(encoder.size)]
    damped = _smooth(encoder, 16)[:, 1:] / np.sqrt(np.arange(1, min(16, encoder.bins - 1) + 1))
    marked = np.eye(encoder.size)[:, np.r_[encoder.spikes, True]]
    scores = normal_scores(encoder)[:, None]
    return [scores, np.column_stack([scores, damped, marked / 2]), output_basis(encoder)]

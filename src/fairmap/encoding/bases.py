"""Basis functions that turn a variable's codes into numeric features.

A basis has shape (n_codes, n_features). Neighbouring bins have similar features, so a model shares evidence among them.
"""

import numpy as np
from scipy.special import ndtri

from fairmap.arrays import Floats
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.discretiser import Discretiser


def middles(discretiser: Discretiser) -> Floats:
    """Return the rank at the middle of each bin, with shape (n_bins,)."""
    return (discretiser.edges[:-1] + discretiser.edges[1:]) / 2


def normal_scores(discretiser: Discretiser) -> Floats:
    """Return the mean of a standard normal over each bin's ranks, and then 0 for the blank. The shape is (n_codes,)."""
    density = np.exp(-(ndtri(discretiser.edges) ** 2) / 2) / np.sqrt(2 * np.pi)
    return np.r_[-np.diff(density) / np.diff(discretiser.edges), 0]


def _smooth_basis(discretiser: Discretiser, most_cosines: int) -> Floats:
    """Return the normal score, and then cos(pi k x) / sqrt(k) for k = 1, 2, ..., where x is the bin's position."""
    # A bin's position averages its middle rank and its index scaled to [0, 1]. With ranks alone, one value that most
    # rows have would squeeze all the other bins together.
    position = (middles(discretiser) + (np.arange(discretiser.bins) + 0.5) / discretiser.bins) / 2
    k = np.arange(1, min(most_cosines, discretiser.bins - 1) + 1)
    cosines = np.vstack([np.cos(np.pi * np.outer(position, k)) / np.sqrt(k), np.zeros(len(k))])
    return np.column_stack([normal_scores(discretiser), cosines])


def input_basis(encoder: Discretiser | CategoryEncoder, shares: Floats) -> Floats:
    """Return the basis for a variable that is a model's input. `shares` holds each code's share of the training rows.

    The features are centred. A code that never occurred in training gets zeros, so it is read as an average row.
    """
    if isinstance(encoder, Discretiser):
        has_indicator = np.r_[encoder.spikes & (encoder.bins > 2), True] & (shares > 0)
        basis = np.column_stack([_smooth_basis(encoder, 6), np.eye(encoder.size)[:, has_indicator]])
    else:
        basis = np.eye(encoder.size)[:, shares > 0]
    return (basis - shares @ basis) * (shares > 0)[:, None]


def output_basis(encoder: Discretiser | CategoryEncoder) -> Floats:
    """Return the basis for the logits of the variable that a model predicts.

    Every code has an indicator. Those of ordinary bins are scaled down, so that a penalty favours smooth shapes.
    """
    if isinstance(encoder, CategoryEncoder):
        return np.eye(encoder.size)
    return np.column_stack(
        [_smooth_basis(encoder, 16), np.diag(np.where(np.r_[encoder.spikes, True], 1, 0.25))]
    )


def shift_bases(encoder: Discretiser | CategoryEncoder) -> list[Floats]:
    """Return alternative bases for the difference between two groups' logits, the simplest first.

    For an ordered variable these are a plain shift, a smooth change of shape, and any change at all.
    """
    if isinstance(encoder, CategoryEncoder) or encoder.bins < 3:
        return [np.eye(encoder.size)]
    cosines = _smooth_basis(encoder, 16)[:, 1:] / np.sqrt(np.arange(1, min(16, encoder.bins - 1) + 1))
    indicators = np.eye(encoder.size)[:, np.r_[encoder.spikes, True]]
    scores = normal_scores(encoder)[:, None]
    return [scores, np.column_stack([scores, cosines, indicators / 2]), output_basis(encoder)]

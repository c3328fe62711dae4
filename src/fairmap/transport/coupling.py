"""Minimal-change couplings of discrete distributions.

A coupling turns a code that was drawn from p into a code that is distributed as q, and changes it as little as
possible. p and q have shape (n_rows, n_codes): one distribution for each row. `codes` has shape (n_rows,).
"""

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.randomness import RowGenerator


def pick(weights: Floats, uniform: Floats) -> Ints:
    """Draw one column index for each row of `weights`, by inverse-CDF sampling.

    `weights` has shape (n_rows, n_choices) and need not be normalised. `uniform` holds one number in (0, 1) per row.
    """
    total = _running_totals(weights)
    return (total[:, :-1] < (uniform * total[:, -1])[:, None]).sum(axis=1)


def _running_totals(weights: Floats) -> Floats:
    """Return the cumulative sums along each row. For many short rows, this is several times as fast as `np.cumsum`."""
    if len(weights) < 20 * weights.shape[1]:
        return np.cumsum(weights, axis=1)
    totals = np.array(weights, order="F")
    for code in range(1, totals.shape[1]):
        totals[:, code] += totals[:, code - 1]
    return totals


def couple_categories(codes: Ints, p: Floats, q: Floats, row_rng: RowGenerator) -> Ints:
    """Return new codes by the maximal coupling.

    A code x is kept with probability min(1, q(x) / p(x)). Otherwise the new code is drawn in proportion to max(q - p,
    0).
    """
    rows = np.arange(len(codes))
    changes = row_rng.uniform("stay") * p[rows, codes] > q[rows, codes] * (1 + 1e-9)
    moved = codes.copy()
    moved[changes] = pick(np.maximum(q[changes] - p[changes], 0), row_rng[changes].uniform("land"))
    return moved


def couple_ordered(codes: Ints, p: Floats, q: Floats, row_rng: RowGenerator) -> Ints:
    """Return new codes by the monotone coupling: a code at quantile u of p goes to quantile u of q.

    u is drawn uniformly from the quantiles that the old bin covers. The last code is the blank, which has no place in
    the order. Whether a value is blank is therefore coupled first, as a category, and a blank that becomes a number
    gets a random quantile.
    """
    blank = p.shape[1] - 1
    was_blank = codes == blank
    filled_or_blank = [
        np.column_stack([distribution[:, :-1].sum(axis=1), distribution[:, -1]]) for distribution in (p, q)
    ]
    is_blank = couple_categories(was_blank.astype(int), filled_or_blank[0], filled_or_blank[1], row_rng) == 1
    rows, uniform = np.arange(len(codes)), row_rng.uniform("within")
    mass_below = _running_totals(p)[rows, codes] - uniform * p[rows, codes]
    quantile = np.where(was_blank, uniform, mass_below / np.maximum(filled_or_blank[0][:, 0], 1e-300))
    return np.where(is_blank, blank, pick(q[:, :-1], np.clip(quantile, 1e-12, 1 - 1e-12)))


def barycenter_distribution(distributions: Floats, weights: Floats, ranks: Floats) -> Floats:
    """Return, for each row, the distribution whose quantile function is the weighted mean of the groups' functions.

    `distributions` has shape (n_groups, n_rows, n_bins + 1), where the last code is the blank. `weights` has shape
    (n_groups, n_rows). `ranks` has shape (n_bins,), and holds the middle rank of each bin, which is the scale on which
    the quantiles are averaged. The result has shape (n_rows, n_bins + 1).

    An average that falls between two bins is divided linearly between them. The probability of a blank is the weighted
    mean of the groups' probabilities.
    """
    groups, rows = distributions.shape[:2]
    bins = len(ranks)
    mixed = np.einsum("gr,grc->rc", weights, distributions)
    if bins < 2:
        return mixed
    filled = np.maximum(distributions[:, :, :-1].sum(axis=2, keepdims=True), 1e-300)
    # Each group's quantile function is a step function that jumps at the group's cumulative probabilities. Their
    # weighted mean jumps at all of those points: `steps` holds the points, and `rises` the heights of the jumps.
    steps = (np.cumsum(distributions[:, :, :-2], axis=2) / filled).transpose(1, 0, 2).reshape(rows, -1)
    rises = (weights.T[:, :, None] * np.diff(ranks)).reshape(rows, groups * (bins - 1))
    order = np.argsort(steps, axis=1)
    mass = np.diff(np.take_along_axis(steps, order, axis=1), axis=1, prepend=0, append=1).clip(0)
    mean_rank = ranks[0] + np.cumsum(
        np.pad(np.take_along_axis(rises, order, axis=1), ((0, 0), (1, 0))), axis=1
    )
    position = np.interp(mean_rank, ranks, np.arange(bins))
    low = np.minimum(position.astype(int), bins - 2)
    flat_bins = (low + bins * np.arange(rows)[:, None]).ravel()
    distribution = np.bincount(flat_bins, (mass * (low + 1 - position)).ravel(), rows * bins)
    distribution += np.bincount(flat_bins + 1, (mass * (position - low)).ravel(), rows * bins)
    return np.column_stack([distribution.reshape(rows, bins) * (1 - mixed[:, -1:]), mixed[:, -1]])

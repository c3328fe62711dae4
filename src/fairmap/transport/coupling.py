"""Send a code drawn from the distribution p to one drawn from q, moving as little as possible. Laws are rows."""

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.randomness import RowGenerator


def pick(weights: Floats, uniform: Floats) -> Ints:
    """The quantile of each row's weights."""
    total = np.cumsum(weights, axis=1)
    return (total[:, :-1] < (uniform * total[:, -1])[:, None]).sum(axis=1)


def couple_categories(codes: Ints, p: Floats, q: Floats, row_rng: RowGenerator) -> Ints:
    """The maximal coupling: keep x with probability min(1, q(x) / p(x)), else draw from (q - p)+."""
    rows = np.arange(len(codes))
    leaves = row_rng.uniform("stay") * p[rows, codes] > q[rows, codes] * (1 + 1e-9)
    moved = codes.copy()
    moved[leaves] = pick(np.maximum(q[leaves] - p[leaves], 0), row_rng[leaves].uniform("land"))
    return moved


def couple_ordered(codes: Ints, p: Floats, q: Floats, row_rng: RowGenerator) -> Ints:
    """The monotone coupling, at random within a bin. The last code is the blank, which has no order."""
    blank = p.shape[1] - 1
    was_blank = codes == blank
    split = [
        np.column_stack([distribution[:, :-1].sum(axis=1), distribution[:, -1]]) for distribution in (p, q)
    ]
    is_blank = couple_categories(was_blank.astype(int), split[0], split[1], row_rng) == 1
    rows, uniform = np.arange(len(codes)), row_rng.uniform("within")
    reached = np.cumsum(p, axis=1)[rows, codes] - uniform * p[rows, codes]
    quantile = np.where(was_blank, uniform, reached / np.maximum(split[0][:, 0], 1e-300))
    return np.where(is_blank, blank, pick(q[:, :-1], np.clip(quantile, 1e-12, 1 - 1e-12)))


def barycenter_distribution(distributions: Floats, weights: Floats, ranks: Floats) -> Floats:
    """The distribution whose quantile function averages those of `distributions` (groups x rows x codes) by `weights`.

    Quantiles are averaged as `ranks`, the bins' middles. An average between two bins is shared between them.
    """
    groups, rows, bins = distributions.shape[0], distributions.shape[1], len(ranks)
    mixed = np.einsum("gr,grc->rc", weights, distributions)
    if bins < 2:
        return mixed
    filled = np.maximum(distributions[:, :, :-1].sum(axis=2, keepdims=True), 1e-300)
    # Each group's quantile function steps up at its cumulative shares, and so does their average.
    steps = (np.cumsum(distributions[:, :, :-2], axis=2) / filled).transpose(1, 0, 2).reshape(rows, -1)
    rises = (weights.T[:, :, None] * np.diff(ranks)).reshape(rows, groups * (bins - 1))
    order = np.argsort(steps, axis=1)
    mass = np.diff(np.take_along_axis(steps, order, axis=1), axis=1, prepend=0, append=1).clip(0)
    level = ranks[0] + np.cumsum(np.pad(np.take_along_axis(rises, order, axis=1), ((0, 0), (1, 0))), axis=1)
    place = np.interp(level, ranks, np.arange(bins))
    low = np.minimum(place.astype(int), bins - 2)
    cells = (low + bins * np.arange(rows)[:, None]).ravel()
    distribution = np.bincount(cells, (mass * (low + 1 - place)).ravel(), rows * bins)
    distribution += np.bincount(cells + 1, (mass * (place - low)).ravel(), rows * bins)
    return np.column_stack([distribution.reshape(rows, bins) * (1 - mixed[:, -1:]), mixed[:, -1]])

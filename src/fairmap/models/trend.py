"""Fit an ordered variable's linear trend.

It has a closed form, and captures the many weak dependences of a wide table and the very tight ones between
amounts, both of which a network finds slowly.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.bases import normal_scores
from fairmap.encoding.discretiser import Discretiser
from fairmap.models.coded_rows import CodedRows
from fairmap.transport.trend import NormalMixture, Trend

# In normal scores. The grid's step is under half of the narrowest spread; the widest allows for outliers.
_CENTRES, _SPREADS = np.linspace(-4, 4, 641), np.geomspace(0.03, 1.5, 9)
_FLOOR = 1e-6  # on a bin's probability, so that one outlier costs at most 14 nats
_MIXTURE_ROWS, _EM_STEPS = 5000, 150  # ample for nine weights
_FEWEST_BINS, _FEWEST_ROWS = 5, 30  # with fewer bins, the offsets and the network can give any shape
_MOST_SLOPES = 150  # the regression's time grows with their square
_LEAST_EXPLAINED = 0.02  # of the variance within groups, out of sample; a weaker trend would mostly add noise


def fit_trend(
    rows: CodedRows, j: int, discretiser: Discretiser, earlier: Sequence[int], parents: Sequence[int]
) -> tuple[Trend, Floats] | None:
    """The trend and its leave-one-out centres, if it says anything of variable j."""
    filled = np.flatnonzero(rows.codes[:, j] < discretiser.bins)
    if discretiser.bins < _FEWEST_BINS or len(filled) < _FEWEST_ROWS:
        return None
    codes, groups = rows.codes[filled], rows.groups[filled]
    scores = normal_scores(discretiser)[codes[:, j]]
    is_ordered = [isinstance(variable.encoder, Discretiser) for variable in rows.variables]
    blocks = {i: rows.bases[i][:, :1] for i in earlier if is_ordered[i]}
    if len(blocks) > _MOST_SLOPES:
        strength = {i: abs(block[codes[:, i], 0] @ scores) for i, block in blocks.items()}
        blocks = {i: blocks[i] for i in sorted(strength, key=lambda i: -strength[i])[:_MOST_SLOPES]}
    blocks |= {i: rows.bases[i] for i in parents if not is_ordered[i]}
    if not blocks:
        return None

    # Each group has its own intercept, unpenalised, so the regression is on deviations from the groups' means.
    table = np.column_stack([scores, *(block[codes[:, i]] for i, block in blocks.items())])
    counts = np.bincount(groups, minlength=rows.group_count)
    means = np.eye(rows.group_count)[groups].T @ table / counts.clip(1)[:, None]
    deviations = table - means[groups]
    weights, errors = _ridge(deviations[:, 1:], deviations[:, 0])
    errors /= 1 - 1 / counts[groups].clip(2)  # the row is left out of its group's mean too
    if errors @ errors > (1 - _LEAST_EXPLAINED) * (deviations[:, 0] ** 2).sum():
        return None
    parts = np.split(weights, np.cumsum([block.shape[1] for block in blocks.values()])[:-1])
    slopes: dict[int, Floats] = {
        i: block @ part for (i, block), part in zip(blocks.items(), parts, strict=True)
    }
    residuals = _fit_mixture(discretiser.edges, scores - errors, codes[:, j])
    trend = Trend(residuals, slopes, means[:, 0] - means[:, 1:] @ weights)
    centres = trend.centres(rows.codes, rows.groups)
    centres[filled] = scores - errors
    return trend, centres


def _ridge(features: Floats, target: Floats) -> tuple[Floats, Floats]:
    """The weights under the penalty with the least leave-one-out error, and each row's such error."""
    penalties = np.geomspace(0.1, 100 * len(target), 10)
    # One decomposition serves every penalty. RidgeCV gives the same, far more slowly on a wide table.
    sizes, axes = np.linalg.eigh(features.T @ features)
    turned, inverses = features @ axes, 1 / (sizes[:, None] + penalties)
    weights = (target @ turned)[:, None] * inverses
    errors = (target[:, None] - turned @ weights) / (1 - turned**2 @ inverses)
    best = (errors**2).sum(axis=0).argmin()
    return axes @ weights[:, best], errors[:, best]


def _fit_mixture(edges: Floats, centres: Floats, bins: Ints) -> NormalMixture:
    """The weights by expectation-maximisation."""
    mixture = NormalMixture(edges, _CENTRES, _SPREADS, np.full(len(_SPREADS), 1 / len(_SPREADS)), _FLOOR)
    rows, weights = slice(None, None, len(bins) // _MIXTURE_ROWS + 1), mixture.weights
    likelihoods = mixture.bin_probabilities()[:, mixture.grid_points(centres[rows]), bins[rows]] + _FLOOR
    for _ in range(_EM_STEPS):
        weights = weights * (likelihoods / (weights @ likelihoods)).mean(axis=1)
    return replace(mixture, weights=weights)

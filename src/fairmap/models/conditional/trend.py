"""Fit an ordered variable's linear trend, by ridge regression on normal scores.

The regression has a closed form. It captures the many weak dependences of a wide table and the very tight ones between
amounts, both of which a network finds only slowly.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.bases import normal_scores
from fairmap.encoding.discretiser import Discretiser
from fairmap.models.conditional.rows import CodedRows
from fairmap.models.settings import TrendSettings
from fairmap.transport.conditional import NormalMixture, Trend

# The residuals are a mixture of normals with these deviations, in normal scores. The widest allows for outliers.
_SPREADS = np.geomspace(0.03, 1.5, 9)
# The predicted normal scores at which the residual mixture is tabulated. Their spacing is under half of the smallest
# standard deviation in `_SPREADS`.
_CENTRES = np.linspace(-4, 4, 641)


def fit_trend(
    rows: CodedRows,
    j: int,
    discretiser: Discretiser,
    earlier: Sequence[int],
    parents: Sequence[int],
    settings: TrendSettings,
) -> tuple[Trend, Floats] | None:
    """The trend of variable j, and its prediction for each row with that row left out. None if it predicts nothing."""
    filled = np.flatnonzero(rows.codes[:, j] < discretiser.bins)
    # A variable with under five bins needs no trend, because the model's other terms can fit any distribution over
    # them.
    if not settings.enabled or discretiser.bins < 5 or len(filled) < 30:
        return None
    codes, groups = rows.codes[filled], rows.groups[filled]
    scores = normal_scores(discretiser)[codes[:, j]]
    # The trend reads the normal score of each earlier number, and the indicators of each categorical parent.
    numbers = [i for i in earlier if isinstance(rows.variables[i].encoder, Discretiser)]
    bases = {i: rows.bases[i][:, :1] for i in rows.closest(j, numbers, settings.most_slopes)}
    bases |= {i: rows.bases[i] for i in parents if not isinstance(rows.variables[i].encoder, Discretiser)}
    if not bases:
        return None

    table = np.column_stack([scores, *(basis[codes[:, i]] for i, basis in bases.items())])
    weights, intercepts, errors, spread = _regress(table, groups, rows.group_count)
    counts = np.bincount(groups, minlength=rows.group_count)
    standard_errors = errors.std() * np.sqrt(1 / counts.clip(1) + 1 / counts.clip(1)[0])
    if (
        np.abs(intercepts - intercepts[0]) * (counts > 0) <= settings.least_z * standard_errors
    ).all() or not counts[0]:
        weights, intercepts, errors, spread = _regress(table, 0 * groups, 1)
    if errors @ errors > (1 - settings.least_explained) * spread:
        return None
    parts = np.split(weights, np.cumsum([basis.shape[1] for basis in bases.values()])[:-1])
    slopes: dict[int, Floats] = {
        i: basis @ part for (i, basis), part in zip(bases.items(), parts, strict=True)
    }
    residuals = _fit_mixture(discretiser.edges, scores - errors, codes[:, j])
    trend = Trend(residuals, slopes, np.resize(intercepts, rows.group_count))
    centres = trend.centres(rows.codes, rows.groups)
    centres[filled] = scores - errors
    return trend, centres


def _regress(table: Floats, groups: Ints, group_count: int) -> tuple[Floats, Floats, Floats, float]:
    """Regress the table's first column on the others, with an unpenalised intercept for each group.

    Returns the weights, the intercepts, the leave-one-out errors, and the target's sum of squares within groups.
    """
    counts = np.bincount(groups, minlength=group_count)
    means = np.eye(group_count)[groups].T @ table / counts.clip(1)[:, None]
    deviations = table - means[groups]
    weights, errors = ridge(deviations[:, 1:], deviations[:, 0])
    errors /= 1 - 1 / counts[groups].clip(2)  # The row is left out of its group's mean too.
    return weights, means[:, 0] - means[:, 1:] @ weights, errors, float((deviations[:, 0] ** 2).sum())


def ridge(features: Floats, target: Floats) -> tuple[Floats, Floats]:
    """The weights under the penalty with the least leave-one-out error, and each row's leave-one-out error."""
    penalties = np.geomspace(0.1, 100 * len(target), 10)
    # One decomposition serves every penalty. scikit-learn's RidgeCV gives the same, far more slowly on a wide table.
    sizes, axes = np.linalg.eigh(features.T @ features)
    rotated, inverses = features @ axes, 1 / (sizes[:, None] + penalties)
    weights = (target @ rotated)[:, None] * inverses
    errors = (target[:, None] - rotated @ weights) / (1 - rotated**2 @ inverses)
    best = (errors**2).sum(axis=0).argmin()
    return axes @ weights[:, best], errors[:, best]


def _fit_mixture(edges: Floats, centres: Floats, bins: Ints) -> NormalMixture:
    """Fit the mixture's weights by expectation-maximisation, given each row's predicted centre and true bin."""
    # With this floor on a bin's probability, one outlier costs at most 14 nats.
    mixture = NormalMixture(edges, _CENTRES, _SPREADS, np.full(len(_SPREADS), 1 / len(_SPREADS)), floor=1e-6)
    rows, weights = slice(None, None, len(bins) // 3000 + 1), mixture.weights
    likelihoods = (
        mixture.bin_probabilities()[:, mixture.grid_points(centres[rows]), bins[rows]] + mixture.floor
    )
    for _ in range(100):
        weights = weights * (likelihoods @ (1 / (weights @ likelihoods))) / likelihoods.shape[1]
    return replace(mixture, weights=weights)

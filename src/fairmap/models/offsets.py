"""Each group's own shift of a variable's logits, shrunk to what the rows support.

Shifts have a normal prior whose scale maximises the marginal likelihood, in Laplace's approximation.
This uses every row, so it finds differences that are too faint for a held-out sample to confirm.
"""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.transport.network import softmax

# The priors' standard deviations, in logits.
_SCALES = np.geomspace(0.01, 10, 22)
_COMMON_SCALE = 0.5  # of the shift that all groups share, which only mends what the model missed
_USUAL_SCALE = 0.3  # an odds ratio of about 1.35
_RULED_OUT = 1.5  # nats by which the best scale must beat the usual one; a 90% likelihood interval spans 1.35
_LEAST_EVIDENCE = 0.5  # nats for any shift; less is what one standard error gives
_MOST_NEWTON_STEPS, _LONGEST_STEP, _TOLERANCE = 30, 1.5, 0.05  # the last two in logits


def fit_offsets(
    logits: Floats, codes: Ints, groups: Ints, common: Floats, shapes: Sequence[Floats]
) -> tuple[Floats, Floats]:
    """Offsets (groups x codes), and the evidence in nats that each group differs from group 0."""
    members = [groups == g for g in range(groups.max() + 1)]
    parts = [(logits[rows], np.bincount(codes[rows], minlength=logits.shape[1])) for rows in members]
    none = np.zeros((logits.shape[1], 0))
    offsets = _most_likely(parts, _COMMON_SCALE * common, [none] * len(parts))
    slopes = [_slope(*part, offset) for part, offset in zip(parts, offsets, strict=True)]
    priors = [(0.0, none), *(_best_prior(slopes[0], slope, shapes) for slope in slopes[1:])]
    bases = [basis for _, basis in priors]
    if any(basis.size for basis in bases):
        offsets = _most_likely(parts, _COMMON_SCALE * common, bases)
    return offsets, np.array([evidence for evidence, _ in priors])


def _slope(logits: Floats, counts: Ints, offset: Floats) -> tuple[Floats, Floats]:
    """The log-likelihood's gradient in the offset, and its Fisher information."""
    distributions = softmax(logits + offset.astype(logits.dtype))
    expected = distributions.sum(axis=0, dtype=float)
    products = (distributions.T @ distributions).astype(float)
    return counts - expected, np.diag(products.sum(axis=1)) - products


def _best_prior(
    target: tuple[Floats, Floats], group: tuple[Floats, Floats], shapes: Sequence[Floats]
) -> tuple[float, Floats]:
    # The score for a difference between the two groups, with their common offset left free.
    share = group[1] @ np.linalg.inv(group[1] + target[1] + 1e-3 * np.eye(len(group[1])))
    score, information = group[0] - share @ (group[0] + target[0]), group[1] - share @ group[1]
    options = []
    for shape in shapes:
        sizes, axes = np.linalg.eigh(shape.T @ information @ shape)
        spread = 1 + np.outer(_SCALES**2, np.maximum(sizes, 0))
        evidence = (np.outer(_SCALES**2, (score @ shape @ axes) ** 2) / spread - np.log(spread)).sum(
            axis=1
        ) / 2
        options.append((float(evidence.max()), evidence, shape))
    best, evidence, shape = max(options, key=lambda option: option[0])
    # A small group can neither show nor rule out a difference of the usual size. Then it is allowed for.
    usual = int(np.searchsorted(_SCALES, _USUAL_SCALE))
    if evidence[usual] > best - _RULED_OUT:
        return best, _SCALES[max(usual, int(evidence.argmax()))] * shape
    return best, _SCALES[evidence.argmax()] * shape if best > _LEAST_EVIDENCE else shape[:, :0]


def _most_likely(parts: Sequence[tuple[Floats, Ints]], common: Floats, bases: Sequence[Floats]) -> Floats:
    """Newton's method for standard normal weights on a common basis and on each group's own."""
    shared, particular = np.zeros(common.shape[1]), [np.zeros(basis.shape[1]) for basis in bases]
    offsets = np.zeros((len(parts), len(common)))
    for _ in range(_MOST_NEWTON_STEPS):
        curvature, gradient, solved = np.eye(len(shared)), -shared, []
        for part, basis, weights, offset in zip(parts, bases, particular, offsets, strict=True):
            score, information = _slope(*part, offset)
            inverse = np.linalg.inv(basis.T @ information @ basis + np.eye(len(weights)))
            cross, pull = basis.T @ information @ common, basis.T @ score - weights
            curvature += common.T @ information @ common - cross.T @ inverse @ cross
            gradient = gradient + common.T @ score - cross.T @ inverse @ pull
            solved.append((inverse @ pull, inverse @ cross))
        step = np.linalg.solve(curvature, gradient)
        steps = [alone - linked @ step for alone, linked in solved]
        change = np.array(
            [common @ step + basis @ own_step for basis, own_step in zip(bases, steps, strict=True)]
        )
        length = min(1, _LONGEST_STEP / max(np.abs(change).max(), 1e-12))
        shared, offsets = shared + length * step, offsets + length * change
        particular = [
            weights + length * own_step for weights, own_step in zip(particular, steps, strict=True)
        ]
        if np.abs(change).max() < _TOLERANCE:
            break
    return offsets

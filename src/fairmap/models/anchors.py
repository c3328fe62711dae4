"""Weigh a group's training rows, so that new rows which draw nearby ones use them all equally.

The weights are Sinkhorn's scalings for a plan in which each training row in turn is held out as a new one.
"""

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.embedding import squared_distances
from fairmap.randomness import value_keys
from fairmap.transport.anchors import Anchors, kernel

_BUCKET_ROWS = 5500  # anchors that one row looks at, which keeps the cost linear
_TRIAL_ROWS = 200  # on which the sharpness is set
# A typical new row picks among this over the root of the anchors, within the bounds. Fewer choices move it less
# far, and more even out the noise of the weights, which is larger where anchors are few.
_CHOICES, _CHOICE_BOUNDS = 150, (2.3, 6)
_SHARPNESSES = np.geomspace(0.2, 60, 32)
_SINKHORN_STEPS = 30


def fit_anchors(points: Floats, rows: Ints, relaxation: float) -> tuple[Anchors, Ints]:
    """Also gives each of `rows` its anchor's row. A `relaxation` under 1 makes the plan an unbalanced one."""
    keys, first, index, counts = np.unique(value_keys(points[rows]), True, True, True)
    buckets = (keys % np.uint64(-(-len(keys) // _BUCKET_ROWS))).astype(int)
    weights, sharpness = np.ones(len(keys)), 0.0
    for bucket in np.unique(buckets):
        members = buckets == bucket
        if members.sum() > 1:
            squares = squared_distances(*[points[rows[first[members]]]] * 2).astype(np.float32)
            np.fill_diagonal(squares, np.inf)
            sharpness = sharpness or _sharpness(squares[:_TRIAL_ROWS])
            weights[members] = _scalings(kernel(squares, sharpness), counts[members], relaxation)
    return Anchors(rows[first], buckets, weights, sharpness or 1.0), rows[first][index]


def _sharpness(squares: Floats) -> float:
    wanted = np.clip(_CHOICES / squares.shape[1] ** 0.5, *_CHOICE_BOUNDS)

    def effective_choices(sharpness: float) -> float:
        odds = kernel(squares, sharpness).astype(float)
        return float(np.median(odds.sum(axis=1) ** 2 / (odds**2).sum(axis=1)))

    return float(
        next((value for value in _SHARPNESSES if effective_choices(value) <= wanted), _SHARPNESSES[-1])
    )


def _scalings(odds: Floats, counts: Ints, relaxation: float) -> Floats:
    """A row with an equal would pick that one. So only the lone rows count as new, and only they need mass."""
    wanted, weights = (counts == 1).astype(np.float32) + 0.01, np.ones(len(counts), np.float32)
    for _ in range(_SINKHORN_STEPS):
        offered = (wanted / (odds @ weights)) @ odds
        weights = np.clip((wanted / np.maximum(offered, 1e-12)) ** relaxation, 1e-5, 1e5)
    return weights.astype(float)

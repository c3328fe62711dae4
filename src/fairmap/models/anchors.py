"""Fit weights for a group's anchors, so that new rows use all the training rows about equally.

`fairmap.transport.anchors` explains how a row draws an anchor. The weights are the Sinkhorn scalings of a leave-one-out
transport plan, in which each training row acts as a new row that picks among the other training rows.
"""

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.embedding import squared_distances
from fairmap.randomness import value_keys
from fairmap.transport.anchors import Anchors, kernel

# A group's training rows (anchors) are split into buckets of at most about this size, which keeps the cost linear.
_BUCKET_ROWS = 5500
_TRIAL_ROWS = 200  # the number of rows that are used to choose the sharpness
# A new row is mapped like one of the training rows near it (its anchor), drawn at random. The kernel's sharpness is set
# so that it has about _CHOICES / sqrt(n_anchors) likely anchors, clipped to _CHOICE_BOUNDS. With fewer, the row moves
# less far. With more, the errors in the anchors' fitted weights average out, which matters most in a small group.
_CHOICES, _CHOICE_BOUNDS = 150, (2.3, 6)
_SHARPNESSES = np.geomspace(0.2, 60, 32)  # the candidate values, in increasing order
_SINKHORN_STEPS = 30


def fit_anchors(points: Floats, rows: Ints, relaxation: float) -> tuple[Anchors, Ints]:
    """Fit the anchors for the training rows `rows`, which are indices into `points`: (n_points, n_coordinates).

    A `relaxation` of 1 gives a balanced plan. A lower value gives an unbalanced plan, which uses the anchors less
    evenly. Returns the anchors, and for each of `rows` the index of the training row that is its anchor.
    """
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
    """Choose the kernel's sharpness, which sets how strongly a row prefers its nearest anchors (training rows).

    `squares` holds squared distances, with shape (n_rows, n_anchors). A row with odds o effectively chooses among
    sum(o)^2 / sum(o^2) anchors. The result is the lowest of `_SHARPNESSES` at which the median of that number is at
    most the target that `_CHOICES` sets. If no candidate is sharp enough, the highest is returned.
    """
    wanted = np.clip(_CHOICES / squares.shape[1] ** 0.5, *_CHOICE_BOUNDS)

    def effective_choices(sharpness: float) -> float:
        odds = kernel(squares, sharpness).astype(float)
        return float(np.median(odds.sum(axis=1) ** 2 / (odds**2).sum(axis=1)))

    return float(
        next((value for value in _SHARPNESSES if effective_choices(value) <= wanted), _SHARPNESSES[-1])
    )


def _scalings(odds: Floats, counts: Ints, relaxation: float) -> Floats:
    """Return a weight for each anchor by Sinkhorn iterations on `odds`, with shape (n_anchors, n_anchors).

    `counts` holds the number of identical training rows behind each anchor. A held-out row that has a duplicate would
    simply pick that duplicate. So only the unique rows act as new rows, and only they need to receive mass.
    """
    wanted, weights = (counts == 1).astype(np.float32) + 0.01, np.ones(len(counts), np.float32)
    for _ in range(_SINKHORN_STEPS):
        offered = (wanted / (odds @ weights)) @ odds
        weights = np.clip((wanted / np.maximum(offered, 1e-12)) ** relaxation, 1e-5, 1e5)
    return weights.astype(float)

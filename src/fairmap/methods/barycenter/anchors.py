"""Send any row to a training row of its group, in such a way that every training row is used equally.

A row picks anchor j with odds w_j exp(-c d_j^2 / d^2), where d is its distance from the nearest anchor. So
the closer it is to a training row, the surer it is to pick that one, and a training row picks itself.
Taking the nearest would favour each group's central rows, and so tell the groups apart. The weights w undo
that: they are Sinkhorn's scalings for a plan in which each training row in turn is held out as a new one.
"""

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.embedding import squared_distances
from fairmap.randomness import Draws, value_keys
from fairmap.stored import stored
from fairmap.transport.coupling import pick

_BUCKET = 5500  # anchors that one row looks at, which keeps the cost linear
_SAME = 1e-11  # a squared distance that is only rounding
_BLOCK = 512


@stored
class Anchors:
    """Equal training rows make one anchor. Anchors are dealt to buckets by their values, as new rows are."""

    rows: Ints
    buckets: Ints
    weights: Floats
    sharpness: float

    @classmethod
    def learn(cls, points: Floats, rows: Ints, firmness: float) -> tuple["Anchors", Ints]:
        """Also gives each of `rows` its anchor's row. Below 1, `firmness` lets the balance give a little."""
        keys, first, index, counts = np.unique(value_keys(points[rows]), True, True, True)
        buckets = (keys % np.uint64(-(-len(keys) // _BUCKET))).astype(int)
        weights, sharpness = np.ones(len(keys)), 0.0
        for bucket in np.unique(buckets):
            own = buckets == bucket
            if own.sum() > 1:
                squares = squared_distances(*[points[rows[first[own]]]] * 2).astype(np.float32)
                np.fill_diagonal(squares, np.inf)
                sharpness = sharpness or _sharpness(squares[:200])
                weights[own] = _balanced(_kernel(squares, sharpness), counts[own], firmness)
        return cls(rows[first], buckets, weights, sharpness or 1.0), rows[first][index]

    def draw(self, anchor_points: Floats, points: Floats, draws: Draws) -> tuple[Ints, Floats]:
        """Each point's anchor, as a place in `rows`, and its distance from it."""
        buckets = (value_keys(points) % np.uint64(self.buckets.max() + 1)).astype(int)
        uniform, picked, away = draws.uniform("anchor"), np.zeros(len(points), int), np.zeros(len(points))
        for bucket in np.unique(buckets):
            own, waiting = np.flatnonzero(self.buckets == bucket), np.flatnonzero(buckets == bucket)
            for rows in np.array_split(waiting, -(-len(waiting) // _BLOCK)):
                squares = squared_distances(points[rows], anchor_points[own])
                odds = _kernel(squares, self.sharpness) * self.weights[own]
                choice = np.where(
                    squares.min(axis=1) < _SAME, squares.argmin(axis=1), pick(odds, uniform[rows])
                )
                picked[rows] = own[choice]
                away[rows] = np.linalg.norm(points[rows] - anchor_points[own[choice]], axis=1)
        return picked, away


def _kernel(squares: Floats, sharpness: float) -> Floats:
    logs = squares * (-sharpness / (squares.min(axis=1, keepdims=True) + _SAME))
    return np.exp(np.maximum(logs + sharpness, -40))


def _sharpness(squares: Floats) -> float:
    # A typical new row picks among this many: more where anchors are few, since their weights are noisier.
    wanted = np.clip(150 / squares.shape[1] ** 0.5, 2.3, 6)

    def choices(sharpness: float) -> float:
        odds = _kernel(squares, sharpness).astype(float)
        return float(np.median(odds.sum(axis=1) ** 2 / (odds**2).sum(axis=1)))

    return float(next((value for value in np.geomspace(0.2, 60, 32) if choices(value) <= wanted), 60))


def _balanced(kernel: Floats, counts: Ints, firmness: float) -> Floats:
    """A row with an equal would find that one. So only the lone rows are new, and only they need filling."""
    lone, weights = (counts == 1).astype(np.float32), np.ones(len(counts), np.float32)
    wanted = lone + 0.01
    for _ in range(30):
        offered = (wanted / (kernel @ weights)) @ kernel
        weights = np.clip((wanted / np.maximum(offered, 1e-12)) ** firmness, 1e-5, 1e5)
    return weights.astype(float)

"""Send any row to a training row of its group, in such a way that every training row is used equally.

A row picks anchor j with odds w_j exp(-c d_j^2 / d^2), where d is its distance from the nearest anchor. So
the closer it is to a training row, the surer it is to pick that one, and a training row picks itself.
Taking the nearest would favour each group's central rows, and so tell the groups apart. The weights w undo that.
"""

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.embedding import squared_distances
from fairmap.randomness import RowGenerator, value_keys
from fairmap.stored import stored
from fairmap.transport.coupling import pick

_BLOCK_ROWS = 512  # bounds the memory of the distances


@stored("anchors")
class Anchors:
    """Equal training rows make one anchor. Anchors are dealt to buckets by their values, as new rows are."""

    rows: Ints
    buckets: Ints
    weights: Floats
    sharpness: float

    def draw(self, anchor_points: Floats, points: Floats, row_rng: RowGenerator) -> tuple[Ints, Floats]:
        """Each point's anchor, as a place in `rows`, and its distance from it."""
        buckets = (value_keys(points) % np.uint64(self.buckets.max() + 1)).astype(int)
        uniform, picked, away = row_rng.uniform("anchor"), np.zeros(len(points), int), np.zeros(len(points))
        for bucket in np.unique(buckets):
            members, waiting = np.flatnonzero(self.buckets == bucket), np.flatnonzero(buckets == bucket)
            for rows in np.array_split(waiting, -(-len(waiting) // _BLOCK_ROWS)):
                squares = squared_distances(points[rows], anchor_points[members])
                odds = kernel(squares, self.sharpness) * self.weights[members]
                # At a distance that is only rounding, the row is the anchor itself.
                choice = np.where(
                    squares.min(axis=1) < 1e-11, squares.argmin(axis=1), pick(odds, uniform[rows])
                )
                picked[rows] = members[choice]
                away[rows] = np.linalg.norm(points[rows] - anchor_points[members[choice]], axis=1)
        return picked, away


def kernel(squares: Floats, sharpness: float) -> Floats:
    logs = squares * (-sharpness / (squares.min(axis=1, keepdims=True) + 1e-11))
    return np.exp(np.maximum(logs + sharpness, -40))

"""Assign any row to a nearby training row of its group, its *anchor*, so that all anchors are used about equally.

A row picks anchor j with probability proportional to w_j exp(-c d_j^2 / d^2). Here d_j is its distance from anchor j, d
is its distance from the nearest anchor, and c is the sharpness. The closer a row is to a training row, the more likely
it is to pick that one, and a training row always picks itself.

Always picking the nearest anchor would favour the central rows of each group, which would reveal the group. The weights
w correct that bias.
"""

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.embedding import squared_distances
from fairmap.randomness import RowGenerator, value_keys
from fairmap.stored import stored
from fairmap.transport.coupling import pick

_BLOCK_ROWS = 512  # rows handled at a time, which bounds the size of the distance matrix


@stored("anchors")
class Anchors:
    """The anchors of one group in one stratum. Identical training rows form a single anchor.

    To bound the work for each row, anchors and new rows are hashed into buckets by their values, and a row considers
    only the anchors in its bucket.
    """

    rows: Ints  # shape (n_anchors,): the index of each anchor among the training rows
    buckets: Ints  # shape (n_anchors,)
    weights: Floats  # shape (n_anchors,): each anchor's weight in the draw
    sharpness: float  # how fast an anchor's probability falls with its distance from the row

    def draw(self, anchor_points: Floats, points: Floats, row_rng: RowGenerator) -> tuple[Ints, Floats]:
        """Draw an anchor for each point.

        `anchor_points` has shape (n_anchors, n_coordinates), and `points` has shape (n_rows, n_coordinates). Returns
        each point's anchor, as an index into `rows`, and its distance from that anchor. Both have shape (n_rows,).
        """
        buckets = (value_keys(points) % np.uint64(self.buckets.max() + 1)).astype(int)
        uniform = row_rng.uniform("anchor")
        picked, distances = np.zeros(len(points), int), np.zeros(len(points))
        for bucket in np.unique(buckets):
            bucket_anchors = np.flatnonzero(self.buckets == bucket)
            bucket_rows = np.flatnonzero(buckets == bucket)
            for rows in np.array_split(bucket_rows, -(-len(bucket_rows) // _BLOCK_ROWS)):
                squares = squared_distances(points[rows], anchor_points[bucket_anchors])
                odds = kernel(squares, self.sharpness) * self.weights[bucket_anchors]
                # If the smallest distance is only rounding error, the row is that anchor and must pick it.
                choice = np.where(
                    squares.min(axis=1) < 1e-11, squares.argmin(axis=1), pick(odds, uniform[rows])
                )
                picked[rows] = bucket_anchors[choice]
                distances[rows] = np.linalg.norm(points[rows] - anchor_points[bucket_anchors[choice]], axis=1)
        return picked, distances


def kernel(squares: Floats, sharpness: float) -> Floats:
    """Return exp(c - c d_j^2 / d^2) for squared distances d_j^2 with shape (n_rows, n_anchors).

    c is the sharpness and d^2 is the minimum of the row, so the nearest anchor gets 1. The exponent is floored at -40.
    """
    logs = squares * (-sharpness / (squares.min(axis=1, keepdims=True) + 1e-11))
    return np.exp(np.maximum(logs + sharpness, -40))

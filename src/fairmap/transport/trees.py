"""Gradient-boosted trees over codes, stored as lookup tables so that predicting needs only NumPy."""

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.stored import stored

MOST_LEAVES = 16  # in one tree, so that a set of its leaves fits in a 16-bit mask
# The masks (rows x trees) that are worked on at a time, so that they fit in the CPU cache.
_BLOCK_MASKS = 100_000


@stored("boosted_trees")
class BoostedTrees:
    """A sum of trees, plus an optional additive term for each column.

    For every tree, each code of a column has a bit mask of the leaves that a row with this code can reach. The AND of
    the masks of all of a row's codes has exactly one bit set, which is the row's leaf.
    """

    allowed: dict[int, Ints]  # column -> the masks, with shape (n_codes, n_trees); only the columns in use
    leaves: Floats  # shape (n_trees, MOST_LEAVES): the value of each leaf
    intercept: float  # added to every prediction
    by_code: dict[int, Floats]  # column -> the additive term of each code; a column may be absent

    def predict(self, codes: Ints) -> Floats:
        """Return a prediction for each row of `codes`, which has shape (n_rows, n_columns)."""
        result = np.full(len(codes), self.intercept)
        for j, table in self.by_code.items():
            result += table[codes[:, j]]
        if not self.allowed:
            return result
        first_leaves = np.arange(0, self.leaves.size, self.leaves.shape[1])
        size = _BLOCK_MASKS // len(self.leaves) + 1
        for start in range(0, len(codes), size):
            block = codes[start : start + size]
            reached = np.full((len(block), len(self.leaves)), np.iinfo(np.uint16).max, np.uint16)
            for j, allowed in self.allowed.items():
                reached &= allowed.take(block[:, j], axis=0)
            # One bit is left. Its position, which is the index of the leaf, is the number of ones in (mask - 1).
            leaves = np.bitwise_count(reached - np.uint16(1))
            result[start : start + size] += self.leaves.take(first_leaves + leaves).sum(axis=1)
        return result

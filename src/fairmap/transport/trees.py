"""Gradient-boosted trees over codes, stored as lookup tables so that predicting needs only NumPy."""

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.stored import stored

MOST_LEAVES = 16  # in one tree, so that a set of its leaves fits in a 16-bit mask
_BLOCK_ROWS = 2048  # rows predicted at a time, so that their masks fit in the CPU cache


@stored("boosted_trees")
class BoostedTrees:
    """A sum of trees, plus an optional additive term for each column.

    For every tree, each code of a column has a bit mask of the leaves that a row with this code can reach. The AND of
    the masks of all of a row's codes has exactly one bit set, which is the row's leaf.
    """

    allowed: dict[int, Ints]  # column -> the masks, with shape (n_codes, n_trees); only the columns in use
    leaves: Floats  # shape (n_trees, MOST_LEAVES): the value of each leaf
    intercept: float
    by_code: dict[int, Floats]  # column -> the additive term of each code; a column may be absent

    def predict(self, codes: Ints) -> Floats:
        """Return a prediction for each row of `codes`, which has shape (n_rows, n_columns)."""
        result, trees = np.full(len(codes), self.intercept), np.arange(len(self.leaves))
        for j, table in self.by_code.items():
            result += table[codes[:, j]]
        if not self.allowed:
            return result
        for start in range(0, len(codes), _BLOCK_ROWS):
            block = codes[start : start + _BLOCK_ROWS]
            reached = np.full((len(block), len(trees)), -1).astype(np.uint16)
            for j, allowed in self.allowed.items():
                reached &= allowed[block[:, j]]
            # One bit is left. Its position, which is the index of the leaf, is the number of ones in (mask - 1).
            leaves = np.bitwise_count(reached - np.uint16(1))
            result[start : start + _BLOCK_ROWS] += self.leaves[trees, leaves].sum(axis=1)
        return result

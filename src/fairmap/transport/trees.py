"""An additive model and boosted trees over codes, as tables."""

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.stored import stored

MOST_LEAVES = 16  # a set of them fits two bytes
_BLOCK_ROWS = 2048  # their sets fit the processor's cache


@stored("boosted_trees")
class BoostedTrees:
    """Each code allows a set of each tree's leaves, and a row's codes together allow exactly one."""

    allowed: dict[int, Ints]  # for each column that some tree reads: its codes x trees, as bits
    leaves: Floats  # trees x leaves
    intercept: float
    by_code: dict[int, Floats]  # for some columns, what each code adds beside the trees

    def predict(self, codes: Ints) -> Floats:
        result, trees = np.full(len(codes), self.intercept), np.arange(len(self.leaves))
        for j, table in self.by_code.items():
            result += table[codes[:, j]]
        for start in range(0, len(codes) * bool(self.allowed), _BLOCK_ROWS):
            block = codes[start : start + _BLOCK_ROWS]
            reached = np.full((len(block), len(trees)), -1).astype(np.uint16)
            for j, allowed in self.allowed.items():
                reached &= allowed[block[:, j]]
            # The number of bits under the one that is left.
            leaves = np.bitwise_count(reached - np.uint16(1))
            result[start : start + _BLOCK_ROWS] += self.leaves[trees, leaves].sum(axis=1)
        return result

"""Partition the rows by their fixed columns, for the methods that repair each stratum separately."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Ints, crosstab
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.variables import Variable
from fairmap.stored import stored

#: Every group must have this many rows in each stratum.
FEWEST_ROWS = 25
_MOST_STRATA = 64  # limits the size of a map, which stores distributions or a plan for each stratum


@stored("strata")
class Strata:
    """A partition of the rows into the leaves of a binary tree over the fixed variables.

    Every row starts in stratum 0. Split k looks at the rows of one stratum, and moves those that have certain codes of
    one variable to the new stratum k + 1.
    """

    splits: list[tuple[int, int, Ints]]  # (stratum, variable index, the codes that move)

    @classmethod
    def learn(cls, data: Dataset) -> "Strata":
        """Split the dataset, breadth first, for as long as every group keeps enough rows on both sides.

        Each stratum takes its most even split: the one that maximises the smallest count of any group on either side. A
        numeric variable is cut in the order of its values, and a categorical one in order of frequency.
        """
        codes = {j: v.encoder.code(data.values[:, j]) for j, v in enumerate(data.variables) if v.fixed}
        strata, open_strata = np.zeros(len(data.groups), int), [0]
        splits: list[tuple[int, int, Ints]] = []
        while open_strata and len(splits) < _MOST_STRATA - 1:
            stratum = open_strata.pop(0)
            # `best` is (the smallest count, the variable, the codes that move). Variable -1 means no split.
            rows, best = np.flatnonzero(strata == stratum), (FEWEST_ROWS - 1, -1, np.zeros(0, int))
            for j, column in codes.items():
                encoder = data.variables[j].encoder
                counts = crosstab(column[rows], data.groups[rows], (encoder.size, len(data.shares)))
                is_ordered = isinstance(encoder, Discretiser)
                order = (
                    np.arange(len(counts)) if is_ordered else np.argsort(-counts.sum(axis=1), kind="stable")
                )
                moved_counts = np.cumsum(counts[order], axis=0)
                smallest_counts = np.minimum(moved_counts, counts.sum(axis=0) - moved_counts).min(axis=1)
                if smallest_counts.max() > best[0]:
                    best = (smallest_counts.max(), j, order[: smallest_counts.argmax() + 1])
            if best[1] >= 0:
                splits.append((stratum, best[1], best[2]))
                strata[rows[np.isin(codes[best[1]][rows], best[2])]] = len(splits)
                open_strata += [stratum, len(splits)]
        return cls(splits)

    def __len__(self) -> int:
        return len(self.splits) + 1

    def assign(self, variables: Sequence[Variable], values: Floats) -> Ints:
        """Return the stratum of each row of `values`, which has shape (n_rows, n_variables)."""
        strata = np.zeros(len(values), int)
        for new, (stratum, j, codes) in enumerate(self.splits, 1):
            strata[(strata == stratum) & np.isin(variables[j].encoder.code(values[:, j]), codes)] = new
        return strata

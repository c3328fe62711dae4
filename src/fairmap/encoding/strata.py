"""Rows alike in their fixed columns, for methods that repair each such stratum by itself."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.variables import Variable
from fairmap.stored import stored

_FEWEST_ROWS = 25  # of every group, in a stratum
_MOST_STRATA = 64  # each stores its own distributions or plan


@stored("strata")
class Strata:
    """The leaves of a tree. Split k sends some codes of one variable from its stratum to the new one, k + 1."""

    splits: list[tuple[int, int, Ints]]  # stratum, variable, codes

    @classmethod
    def learn(cls, data: Dataset) -> "Strata":
        """Split for as long as every group keeps enough rows on both sides, the evenest splits first."""
        codes = {j: v.encoder.code(data.values[:, j]) for j, v in enumerate(data.variables) if v.fixed}
        strata, open_strata = np.zeros(len(data.groups), int), [0]
        splits: list[tuple[int, int, Ints]] = []
        while open_strata and len(splits) < _MOST_STRATA - 1:
            stratum = open_strata.pop(0)
            rows, best = np.flatnonzero(strata == stratum), (_FEWEST_ROWS - 1, -1, np.zeros(0, int))
            for j, column in codes.items():
                counts = np.zeros((data.variables[j].encoder.size, len(data.shares)), int)
                np.add.at(counts, (column[rows], data.groups[rows]), 1)
                is_ordered = isinstance(data.variables[j].encoder, Discretiser)
                order = (
                    np.arange(len(counts)) if is_ordered else np.argsort(-counts.sum(axis=1), kind="stable")
                )
                sent = np.cumsum(counts[order], axis=0)
                fewest = np.minimum(sent, counts.sum(axis=0) - sent).min(axis=1)
                if fewest.max() > best[0]:
                    best = (fewest.max(), j, order[: fewest.argmax() + 1])
            if best[1] >= 0:
                splits.append((stratum, best[1], best[2]))
                strata[rows[np.isin(codes[best[1]][rows], best[2])]] = len(splits)
                open_strata += [stratum, len(splits)]
        return cls(splits)

    def __len__(self) -> int:
        return len(self.splits) + 1

    def assign(self, variables: Sequence[Variable], values: Floats) -> Ints:
        strata = np.zeros(len(values), int)
        for new, (stratum, j, codes) in enumerate(self.splits, 1):
            strata[(strata == stratum) & np.isin(variables[j].encoder.code(values[:, j]), codes)] = new
        return strata

"""The step that treats a value outside the fitted range alike in every group."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.variables import Variable
from fairmap.stored import stored
from fairmap.transport.step import Batch, Step

_MARGIN = 0.25  # of the fitted range; a new extreme within it is an ordinary member of the last bin


def widened(ends: Floats) -> Floats:
    """The lowest and the highest value that count as ordinary, given the ends of a known range."""
    return ends + _MARGIN * np.ptp(ends) * np.array([-1, 1])


@stored("keep_outliers", version=1)
class KeepOutliers(Step):
    """No model knows such a value. Pulled in for one group and left for another, it would tell them apart."""

    bounds: dict[int, list[float]]  # by variable: the lowest and highest values that are mapped

    @classmethod
    def around(cls, variables: Sequence[Variable]) -> "KeepOutliers":
        ends = {
            j: v.encoder.support[[0, -1]]
            for j, v in enumerate(variables)
            if isinstance(v.encoder, Discretiser)
        }
        return cls({j: widened(end).tolist() for j, end in ends.items()})

    @property
    def needs_groups(self) -> bool:
        return False

    def apply(self, batch: Batch) -> Floats:
        mapped = batch.values.copy()
        for j, (low, high) in self.bounds.items():
            rows = (batch.original[:, j] < low) | (batch.original[:, j] > high)
            mapped[rows, j] = batch.original[rows, j]
        return mapped

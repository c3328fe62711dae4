"""The step that leaves values far outside the fitted range unchanged, in every group."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.variables import Variable
from fairmap.stored import stored
from fairmap.transport.step import Batch, Step

# A value is an outlier if it lies beyond the fitted range by more than this fraction of the range's width. A value
# within that margin is mapped like any other value of the first or last bin.
_MARGIN = 0.25


def widened(ends: Floats) -> Floats:
    """Given the two ends of a fitted range, return the lowest and the highest value that are not outliers."""
    return ends + _MARGIN * np.ptp(ends) * np.array([-1, 1])


@stored("keep_outliers", version=1)
class KeepOutliers(Step):
    """Restore the original value of every outlier.

    A map pulls an outlier into the fitted range in the groups that it moves, but not in a group that it leaves
    untouched. The remaining outliers would then reveal that group.
    """

    bounds: dict[int, list[float]]  # variable index -> [lowest, highest] value that is mapped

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

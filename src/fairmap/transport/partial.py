"""Partial repair (Gordaliza et al., 2019), the last step of every method."""

import numpy as np

from fairmap.arrays import Floats, differs
from fairmap.encoding.discretiser import Discretiser
from fairmap.stored import stored
from fairmap.transport.step import Batch, Step

PARTIALS = ("random", "geometric")


@stored("partial_repair", version=1)
class PartialRepair(Step):
    """Random repair gives T(x) with probability `amount`, else x. Geometric repair goes that part of the way.

    What has no halfway point (a category, a blank, a sentinel) switches as in random repair, on one coin
    for the row, so that its categories stay consistent with each other.
    """

    amount: float
    kind: str

    @property
    def needs_groups(self) -> bool:
        return False

    def apply(self, batch: Batch) -> Floats:
        if self.amount == 1:
            return batch.values
        is_repaired = batch.row_rng.uniform("amount") < self.amount
        result = np.where(is_repaired[:, None], batch.values, batch.original)
        if self.kind == "geometric":
            for j, variable in enumerate(batch.variables):
                if isinstance(discretiser := variable.encoder, Discretiser):
                    old, new = batch.original[:, j], batch.values[:, j]
                    rows = differs(old, new) & discretiser.is_amount(old) & discretiser.is_amount(new)
                    result[rows, j] = discretiser.snap(
                        (1 - self.amount) * old[rows] + self.amount * new[rows]
                    )
        return result

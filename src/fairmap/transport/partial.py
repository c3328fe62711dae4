"""Partial repair (Gordaliza et al., 2019), which is the last step of every method."""

import numpy as np

from fairmap.arrays import Floats, differs
from fairmap.encoding.discretiser import Discretiser
from fairmap.stored import stored
from fairmap.transport.step import Batch, Step

PARTIALS = ("random", "geometric")


@stored("partial_repair", version=1)
class PartialRepair(Step):
    """Combine each original row x with its fully repaired row T(x).

    Random repair returns T(x) with probability `amount`, and x otherwise. Geometric repair returns (1 - amount) x +
    amount T(x).

    Categories, blanks and sentinels cannot be interpolated, so geometric repair switches them as random repair does.
    One random draw decides for the whole row, which keeps the row's categories consistent with each other.
    """

    amount: float
    kind: str  # "random" or "geometric"

    @property
    def needs_groups(self) -> bool:
        return False

    def apply(self, batch: Batch) -> Floats:
        """Return the partly repaired values. `batch.original` holds x, and `batch.values` holds T(x)."""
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

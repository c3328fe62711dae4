"""A map is a list of steps, each of which turns rows of variables into others."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.variables import Variable
from fairmap.randomness import RowGenerator


@dataclass(frozen=True)
class Batch:
    """Rows on their way through a map."""

    variables: Sequence[Variable]
    original: Floats  # rows x variables, NaN for a blank
    values: Floats  # as the earlier steps left them
    groups: Ints  # 0 for the privileged group, and for every row if no step needs the groups
    row_rng: RowGenerator

    def __getitem__(self, rows: Ints | Mask) -> "Batch":
        return Batch(
            self.variables, self.original[rows], self.values[rows], self.groups[rows], self.row_rng[rows]
        )


class Step(ABC):
    """Decorate a step with ``@stored("its_name", version=1)``. To change its output, add another version."""

    @property
    def needs_groups(self) -> bool:
        return True

    @property
    def replaces_rows(self) -> bool:
        """Whether nothing of a row's own cells may be written, even where their values stay."""
        return False

    @abstractmethod
    def apply(self, batch: Batch) -> Floats:
        """New values for the batch, in a new array.

        A row's result must not depend on the other rows, so all random numbers come from `batch.row_rng`.
        Fixed variables stay, and a number must be one that its column can hold: see `Discretiser.snap`.
        """

    def score(self, batch: Batch, mapped: Floats) -> Floats:
        """The log of the chance that each row's `mapped` values are accepted. A refused row is mapped again."""
        return np.zeros(len(mapped))


def apply_steps(steps: Sequence[Step], batch: Batch) -> Floats:
    for step in steps:
        # A step that wrote into its input would also change what partial repair takes for the original.
        values = batch.values.view()
        values.flags.writeable = False
        batch = replace(batch, values=step.apply(replace(batch, values=values)))
    return batch.values

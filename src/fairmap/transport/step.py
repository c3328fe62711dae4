"""The interface of a step. A map is a list of steps, each of which turns rows of variables into new rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.variables import Variable
from fairmap.randomness import RowGenerator


@dataclass(frozen=True)
class Batch:
    """The rows that a step is given. Indexing a batch selects some of its rows."""

    variables: Sequence[Variable]
    original: Floats  # The values before any step, with shape (n_rows, n_variables). A blank is NaN.
    values: Floats  # The values as the earlier steps left them, with the same shape.
    groups: Ints  # Each row's group, where 0 is the privileged one. All are 0 if no step needs the groups.
    row_rng: RowGenerator

    def __getitem__(self, rows: Ints | Mask) -> "Batch":
        return Batch(
            self.variables, self.original[rows], self.values[rows], self.groups[rows], self.row_rng[rows]
        )


class Step(ABC):
    """One stage of a map.

    Decorate a subclass with ``@stored("its_name", version=1)`` so that it can be saved. A saved map must always give
    the same rows, so to change a step's output, add a class with a new version.
    """

    @property
    def needs_groups(self) -> bool:
        """Whether the step reads `batch.groups`, so that applying the map needs the sensitive columns."""
        return True

    @property
    def replaces_rows(self) -> bool:
        """Whether the step replaces whole rows, so that even an unchanged value must not keep its original text."""
        return False

    @abstractmethod
    def apply(self, batch: Batch) -> Floats:
        """Return the batch's new values, in a new array of shape (n_rows, n_variables).

        A row's result must not depend on the other rows, so all random numbers must come from `batch.row_rng`. Fixed
        variables must not change. Every number must be one that its column can hold, which `Discretiser.snap` ensures.
        """

    def score(self, batch: Batch, mapped: Floats) -> Floats:
        """Return the log probability of accepting each row's `mapped` values. A rejected row gets another candidate."""
        return np.zeros(len(mapped))


def apply_steps(steps: Sequence[Step], batch: Batch) -> Floats:
    """Pass the batch through the steps in order, and return the final values."""
    for step in steps:
        # The input is made read-only. It may share memory with `batch.original`, which partial repair needs intact.
        values = batch.values.view()
        values.flags.writeable = False
        batch = replace(batch, values=step.apply(replace(batch, values=values)))
    return batch.values

"""What methods move: a column, or something that stands for several tied ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.schema.ladder import Ladder
from fairmap.schema.levels import Levels
from fairmap.stored import stored


@stored
class Variable:
    name: str
    column: int
    coder: Ladder | Levels
    fixed: bool
    is_label: bool  # a mapped label may be absent when applying, so nothing else may depend on it


@dataclass(frozen=True)
class Sample:
    """Training rows as a method sees them."""

    variables: Sequence[Variable]
    values: Floats  # rows x variables, NaN for a blank
    groups: Ints
    shares: Floats  # of each group in the whole table

    def at_most(self, rows: int, rng: np.random.Generator) -> "Sample":
        """A random sample that thins the large groups and spares the small ones."""
        if len(self.groups) <= rows:
            return self
        counts = np.bincount(self.groups)
        cap = max(c for c in np.linspace(1, rows, 200).astype(int) if np.minimum(counts, c).sum() <= rows)
        members = (rng.permutation(np.flatnonzero(self.groups == g))[:cap] for g in range(len(counts)))
        kept = np.sort(np.concatenate(list(members)))
        return Sample(self.variables, self.values[kept], self.groups[kept], self.shares)


def encode(variables: Sequence[Variable], values: Floats) -> Ints:
    return np.column_stack([variable.coder.code(values[:, j]) for j, variable in enumerate(variables)])

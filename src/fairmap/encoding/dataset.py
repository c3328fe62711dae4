"""A table as arrays. It is parsed once, and both the methods and the audit read it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.variables import Variable
from fairmap.randomness import Keys


@dataclass(frozen=True)
class Dataset:
    variables: Sequence[Variable]
    group_names: Sequence[str]  # the privileged group first
    shares: Floats  # of each group in the whole table, of which these rows may be a sample
    values: Floats  # rows x variables, NaN for a blank
    groups: Ints
    people: Ints  # equal for the rows of one person
    row_keys: Keys  # seed each row's random numbers
    weights: Floats  # the rows of the whole table that each row stands for
    label: Floats | None  # the outcome as a number: 1 for the favourable value, or an amount; NaN for a blank

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, rows: Ints | Mask) -> Self:
        return replace(
            self,
            values=self.values[rows],
            groups=self.groups[rows],
            people=self.people[rows],
            row_keys=self.row_keys[rows],
            weights=self.weights[rows],
            label=None if self.label is None else self.label[rows],
        )

    @property
    def is_panel(self) -> bool:
        """Whether some people have rows that differ. Records that were entered twice make no panel."""
        return any(variable.drawn_apart for variable in self.variables)

    def at_most(self, rows: int, rng: np.random.Generator) -> Self:
        """A random sample that thins the large groups and spares the small ones."""
        if len(self) <= rows:
            return self
        counts = np.bincount(self.groups)
        cap = max(c for c in np.linspace(1, rows, 200).astype(int) if np.minimum(counts, c).sum() <= rows)
        members = (rng.permutation(np.flatnonzero(self.groups == g))[:cap] for g in range(len(counts)))
        kept = self[np.sort(np.concatenate(list(members)))]
        return replace(kept, weights=kept.weights * np.maximum(counts / cap, 1)[kept.groups])

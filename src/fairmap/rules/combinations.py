"""Columns that take few combinations of values, and so are moved together as one category."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from fairmap.arrays import Floats
from fairmap.messages import listed
from fairmap.randomness import RowGenerator, value_keys
from fairmap.rules.rule import Rule
from fairmap.stored import stored

UNKNOWN_COMBINATION = -1


@stored("combination")
class Combination(Rule):
    """One-hot columns, or columns that describe the same place or school.

    Methods map the index of the row's combination, which is stored in the first of the `members` columns. A row whose
    combination is too rare to be stored keeps its values, unless a method moves it to a known combination.
    """

    members: list[int]  # The columns that move together.
    combinations: Floats  # Shape (n_combinations, n_members).

    @property
    def columns(self) -> list[int]:
        return self.members

    @property
    def targets(self) -> list[int]:
        return self.members

    def describe(self, names: Sequence[str]) -> str:
        return f"{listed(names[j] for j in self.members)} are one category"

    def fold(self, values: Floats, folded: Floats) -> None:
        folded[:, self.members[0]] = self._keys.get_indexer(pd.Index(value_keys(values[:, self.members])))

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        numbers = np.nan_to_num(after[:, self.members[0]], nan=UNKNOWN_COMBINATION).astype(int)
        is_known = (numbers != UNKNOWN_COMBINATION)[:, None]
        after[:, self.members] = np.where(is_known, self.combinations[numbers], before[:, self.members])

    @cached_property
    def _keys(self) -> pd.Index:
        return pd.Index(value_keys(self.combinations))

"""An unordered variable's codes: bounded in number, however many categories the column has."""

from functools import cached_property

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.randomness import RowGenerator
from fairmap.stored import stored

MOST_OWN_CODES = 64  # each is an output of a network; rarer values share a code


@stored("category_encoder")
class CategoryEncoder:
    """Codes: one for each frequent value, one for the tail of less frequent ones, then rare, then blank."""

    values: Floats
    codes: Ints  # of each value
    tail_counts: Floats
    stand_ins: Floats  # for cells that move into the rare code, whose own values are never stored

    @classmethod
    def learn(cls, values: Floats, rare: float | None = None) -> "CategoryEncoder":
        known = ~np.isnan(values) & (values != rare)
        distinct, counts = np.unique(values[known], return_counts=True)
        is_frequent = np.full(len(distinct), False)
        is_frequent[np.argsort(-counts, kind="stable")[:MOST_OWN_CODES]] = True
        least = np.sort(counts)[len(counts) // 4] if len(counts) else 0
        codes = np.where(is_frequent, np.cumsum(is_frequent) - 1, is_frequent.sum())
        return cls(distinct, codes, counts[~is_frequent].astype(float), distinct[counts <= least])

    @cached_property
    def tail(self) -> int:
        return len(self.values) - len(self.tail_counts)

    @property
    def rare(self) -> int:
        return self.tail + 1

    @property
    def size(self) -> int:
        return self.tail + 3

    def code(self, values: Floats) -> Ints:
        place = np.searchsorted(self.values, values)
        known = np.r_[self.values, np.nan][place] == values
        return np.where(
            known, np.r_[self.codes, 0][place], np.where(np.isnan(values), self.size - 1, self.rare)
        )

    def recode(self, values: Floats, codes: Ints, row_rng: RowGenerator) -> Floats:
        """Move values to other codes."""
        moved = np.r_[self.values[self.codes < self.tail], np.nan, np.nan, np.nan][codes]
        stays, pick = codes == self.code(values), row_rng.uniform("pick")
        if (rows := ~stays & (codes == self.tail)).any():
            total = np.cumsum(self.tail_counts)
            moved[rows] = self.values[self.codes == self.tail][np.searchsorted(total, pick[rows] * total[-1])]
        if (rows := ~stays & (codes == self.rare)).any():
            choice = (pick[rows] * len(self.stand_ins)).astype(int)
            moved[rows] = self.stand_ins[choice] if len(self.stand_ins) else values[rows]
        return np.where(stays, values, moved)

    def items(self) -> tuple[Floats, Ints, Floats, Floats]:
        """The tail's values, their code and their weights. No weight is left for new values."""
        in_tail = self.codes == self.tail
        return self.values[in_tail], self.codes[in_tail], self.tail_counts, np.zeros(in_tail.sum())

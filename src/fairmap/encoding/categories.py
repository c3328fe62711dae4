"""Encode an unordered variable with a bounded number of codes, however many categories it has."""

from functools import cached_property

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.column_bins import commonest
from fairmap.randomness import RowGenerator
from fairmap.stored import stored

# The most categories that get a code to themselves. Each code is an output of a network.
_MOST_OWN_CODES = 64


@stored("category_encoder")
class CategoryEncoder:
    """Converts between categories, which are given as floats, and codes.

    The most frequent categories have one code each. Three more codes follow: the *tail*, which all other known
    categories share; *rare*, for categories that are unseen or too rare to store; and the blank.
    """

    values: Floats  # The known categories, sorted.
    codes: Ints  # The code of each known category.
    tail_counts: Floats  # The training rows of each category in the tail.
    # The least common known categories. A value that moves to the rare code becomes one of these, because the truly
    # rare categories are not stored.
    stand_ins: Floats

    @classmethod
    def learn(cls, values: Floats, rare: float | None = None) -> "CategoryEncoder":
        """Learn from a column of shape (n_rows,). `rare` is the value, if any, that stands for all rare categories."""
        known = ~np.isnan(values) & (values != rare)
        distinct, counts = np.unique(values[known], return_counts=True)
        is_frequent = np.isin(distinct, commonest(values[known], _MOST_OWN_CODES))
        lower_quartile = np.sort(counts)[len(counts) // 4] if len(counts) else 0
        codes = np.where(is_frequent, np.cumsum(is_frequent) - 1, is_frequent.sum())
        return cls(distinct, codes, counts[~is_frequent].astype(float), distinct[counts <= lower_quartile])

    @cached_property
    def tail(self) -> int:
        """The code that the less frequent known categories share."""
        return len(self.values) - len(self.tail_counts)

    @property
    def rare(self) -> int:
        """The code of any category that is not in `values`."""
        return self.tail + 1

    @property
    def size(self) -> int:
        """The number of codes. The last one is the blank."""
        return self.tail + 3

    def code(self, values: Floats) -> Ints:
        """Return the code of each value."""
        index = np.searchsorted(self.values, values)
        known = np.r_[self.values, np.nan][index] == values
        return np.where(
            known, np.r_[self.codes, 0][index], np.where(np.isnan(values), self.size - 1, self.rare)
        )

    def recode(self, values: Floats, codes: Ints, row_rng: RowGenerator) -> Floats:
        """Return a value for each of the new `codes`. Both arrays have shape (n_rows,).

        A value that already has its code is kept. One that moves to the tail is drawn in proportion to `tail_counts`,
        and one that moves to the rare code is drawn uniformly from `stand_ins`.
        """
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
        """Return the tail's categories, their codes, their counts and zeros, in the form of `Discretiser.items`."""
        in_tail = self.codes == self.tail
        return self.values[in_tail], self.codes[in_tail], self.tail_counts, np.zeros(in_tail.sum())

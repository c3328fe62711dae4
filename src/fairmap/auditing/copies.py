"""Whose real row each written row is, in a table that was made by copying rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints
from fairmap.randomness import Keys, value_keys


@dataclass(frozen=True)
class Copies:
    """An attacker knows other people's real rows, and not the original of the row that it judges.

    For a copied row that original is the donor's, so it is the donor who must be left out of the comparison.
    """

    real: Keys  # one key for each real row
    written: Keys  # and for the row that was written in its place

    @classmethod
    def find(cls, real: Floats, written: Floats, *, is_known: bool) -> "Copies | None":
        """None unless the table `is_known` to hold copies, or every row that changed is a real one.

        A row that a model made up may equal a real one by chance, and that real row is then no donor.
        """
        copies = cls(value_keys(real), value_keys(written))
        changed = copies.written[copies.written != copies.real]
        return copies if is_known or (len(changed) and np.isin(changed, copies.real).all()) else None

    def owners(self, people: Ints, rows: Ints) -> Ints:
        """For each of these rows, the first of their people whose real row equals it, or else its own person.

        The choice depends on what was written alone, so it treats a kept row and a copy of it alike.
        """
        return self._looked_up(pd.Series(people, self.real[rows]), people, rows)

    def donor_folds(self, folds: Ints, people: Ints, rows: Ints) -> Ints:
        """For each of these rows, the fold of the one person whose real row equals it, or else its own fold."""
        keys = self.real[rows]
        is_one_persons = pd.Series(people).groupby(keys).transform("nunique").to_numpy() == 1
        return self._looked_up(pd.Series(folds, keys)[is_one_persons], folds, rows)

    def _looked_up(self, by_key: pd.Series, defaults: Ints, rows: Ints) -> Ints:
        firsts = by_key[~by_key.index.duplicated()]
        places = firsts.index.get_indexer(pd.Index(self.written[rows]))
        return np.where(places >= 0, np.r_[firsts.to_numpy(), 0][places], defaults)

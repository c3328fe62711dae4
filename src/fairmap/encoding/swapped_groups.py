"""Notice when a table's groups have each other's codes. A map would then double their differences."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.profile import Profile

_LEAST_Z = 5  # a table is refused on this, so a false alarm must be very rare
_LEAST_FITTED_Z = 3  # for two fitted groups to count as different at all


@dataclass(frozen=True)
class Likeness:
    """How much each group's rows resemble each fitted group. The sums of a table's pieces add up.

    A row's likeness to a fitted group is the sum, over the columns, of that group's share in the row's bin.
    """

    rows: Floats  # shape (n_groups,)
    sums: Floats  # shape (n_groups, n_fitted_groups)
    products: Floats  # shape (n_groups, n_fitted_groups, n_fitted_groups)

    @classmethod
    def of(cls, profile: Profile, columns: list[int], values: Floats, groups: Ints) -> "Likeness":
        """`values` has shape (n_rows, n_columns), and only the listed `columns` count."""
        size = len(profile.sizes)
        likeness = np.zeros((len(groups), size))
        for j in columns:
            likeness += profile.columns[j].shares.T[profile.columns[j].bins(values[:, j])]
        by_group = [likeness[groups == group] for group in range(size)]
        sums, products = [rows.sum(axis=0) for rows in by_group], [rows.T @ rows for rows in by_group]
        return cls(1.0 * np.bincount(groups, minlength=size), np.array(sums), np.array(products))

    def __add__(self, other: "Likeness") -> "Likeness":
        return Likeness(self.rows + other.rows, self.sums + other.sums, self.products + other.products)

    def swapped(self, profile: Profile, columns: list[int]) -> tuple[int, int] | None:
        """Two groups whose difference is surely the reverse of the fitted one, and at least half as large."""
        for g, h in combinations(
            np.flatnonzero((profile.sizes > 0) & (self.rows >= _LEAST_Z**2)).tolist(), 2
        ):
            if not (fitted := _fitted_difference(profile, columns, g, h)):
                continue
            contrast = np.eye(len(self.rows))[g] - np.eye(len(self.rows))[h]
            means = self.sums[[g, h]] @ contrast / self.rows[[g, h]]
            variances = self.products[[g, h]] @ contrast @ contrast / self.rows[[g, h]] - means**2
            error = np.sqrt((variances.clip(0) / self.rows[[g, h]]).sum())
            if means[0] - means[1] < -max(fitted / 2, _LEAST_Z * error):
                return g, h
        return None


def _fitted_difference(profile: Profile, columns: list[int], g: int, h: int) -> float:
    """The squared distance between two groups' shares, less what sampling adds. It is 0 if that could be all."""
    first, second = (np.concatenate([profile.columns[j].shares[group] for j in columns]) for group in (g, h))
    variances = (
        (first + second) / 2 * (1 - (first + second) / 2) * (1 / profile.sizes[g] + 1 / profile.sizes[h])
    )
    distance = float(((first - second) ** 2 - variances).sum())
    return distance if distance > _LEAST_FITTED_Z * np.sqrt(2 * (variances**2).sum()) else 0.0

"""Detect a table in which the codes of two groups have been swapped since the map was fitted.

On such a table a map would move the wrong rows, and so widen the difference between the groups instead of removing it.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.profile import Profile

# The number of standard errors by which a reversal must be significant. It is high because a table is refused on this
# evidence, so false alarms must be very rare.
_LEAST_Z = 5
# Two fitted groups are tested for a swap only if they differ by this many standard errors.
_LEAST_FITTED_Z = 3


@dataclass(frozen=True)
class Likeness:
    """Running sums that measure how much the rows of each group resemble each fitted group.

    The likeness of a row x to a fitted group g is the sum over the columns j of P_g(bin of x_j), where P_g is the
    histogram in the profile. The sums for separate chunks of a table can be added with `+`.
    """

    rows: Floats  # shape (n_groups,): the number of rows
    sums: Floats  # shape (n_groups, n_fitted_groups): the sum of the rows' likenesses
    products: Floats  # shape (n_groups, n_fitted_groups, n_fitted_groups): sums of products, for variances

    @classmethod
    def of(cls, profile: Profile, columns: list[int], values: Floats, groups: Ints) -> "Likeness":
        """Compute the sums from `values`, with shape (n_rows, n_columns). Only the listed `columns` are used."""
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
        """Return the indices of two groups that appear to be swapped, or None if there is no such pair.

        For groups g and h, let s(x) = (likeness of x to g) - (likeness of x to h). On data like the fitted table,
        mean(s | g) - mean(s | h) is about the squared distance between the two groups' histograms, which is positive.
        The groups count as swapped if that difference is significantly negative, and at least half the fitted size.
        """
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
    """Return the squared distance between the histograms of groups g and h, corrected for sampling noise.

    The result is 0 if sampling noise alone could explain the distance.
    """
    first, second = (np.concatenate([profile.columns[j].shares[group] for j in columns]) for group in (g, h))
    variances = (
        (first + second) / 2 * (1 - (first + second) / 2) * (1 / profile.sizes[g] + 1 / profile.sizes[h])
    )
    distance = float(((first - second) ** 2 - variances).sum())
    return distance if distance > _LEAST_FITTED_Z * np.sqrt(2 * (variances**2).sum()) else 0.0

"""Each group's distribution of each column when a map was fitted, coarse enough to hold nobody's values."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.stored import stored
from fairmap.table.columns import CategoryColumn, Column
from fairmap.table.people import count_people, once_per_person
from fairmap.table.weights import effective_rows

FEWEST_PEOPLE = 30  # of a group, for it to be profiled
_LEVELS, _MOST_CATEGORIES = np.arange(1, 20) / 20, 30


@stored("column_profile")
class ColumnProfile:
    points: Floats  # the commonest categories, or the cuts between a number's bins
    ordered: bool
    shares: Floats  # groups x bins, then the other categories or the top bin, then blanks
    medians: Floats  # by group, for a number

    def bins(self, values: Floats) -> Ints:
        places = np.searchsorted(self.points, values)
        found = places if self.ordered else np.where(np.isin(values, self.points), places, len(self.points))
        return np.where(np.isnan(values), len(self.points) + 1, found)

    def shares_of(self, values: Floats, weights: Floats) -> Floats:
        return np.bincount(self.bins(values), weights, len(self.points) + 2) / weights.sum()


@stored("profile")
class Profile:
    columns: list[ColumnProfile]  # of each of the schema's
    sizes: Floats  # each group's effective number of people; 0 where it has too few

    @classmethod
    def of(
        cls, columns: Sequence[Column], values: Floats, groups: Ints, people: Ints, weights: Floats
    ) -> "Profile":
        members = [groups == g for g in range(groups.max() + 1)]
        is_large, profiles = count_people(groups, people) >= FEWEST_PEOPLE, []
        for column, cells in zip(columns, values.T, strict=True):
            ordered = not isinstance(column, CategoryColumn)
            step = 0 if isinstance(column, CategoryColumn) else _step(cells[once_per_person(people, cells)])
            empty = ColumnProfile(
                _cuts(cells, step) if ordered else _commonest(cells), ordered, np.zeros(0), np.zeros(0)
            )
            shares = np.array([empty.shares_of(cells[rows], weights[rows]) for rows in members]).round(3)
            medians = np.array([median(cells[rows], weights[rows]) for rows in members])
            medians = (
                np.where(is_large, np.rint(medians / step) * step, np.nan) if ordered else medians * np.nan
            )
            profiles.append(ColumnProfile(empty.points, ordered, shares * is_large[:, None], medians))
        return cls(
            profiles, np.array([effective_people(people[rows], weights[rows]) for rows in members]) * is_large
        )


def effective_people(people: Ints, weights: Floats) -> float:
    return effective_rows(np.bincount(people, weights).astype(float))


def median(values: Floats, weights: Floats) -> float:
    """NaN where few are filled."""
    filled = ~np.isnan(values)
    if filled.sum() < FEWEST_PEOPLE / 2 or not weights[filled].any():
        return np.nan
    return float(np.quantile(values[filled], 0.5, weights=weights[filled], method="inverted_cdf"))


def _step(values: Floats) -> float:
    """A power of ten near a fiftieth of the spread, to which stored numbers are rounded."""
    filled = values[~np.isnan(values)]
    spread = (np.ptp(np.quantile(filled, [0.05, 0.95])) or np.ptp(filled)) if len(filled) else 0
    return float(10 ** np.floor(np.log10(spread / 20))) if 0 < spread < np.inf else 1.0


def _cuts(values: Floats, step: float) -> Floats:
    """Halfway between multiples of the step, so that no round value lies on one."""
    filled = values[~np.isnan(values)]
    return (
        np.unique((np.floor(np.quantile(filled, _LEVELS) / step) + 0.5) * step)
        if len(filled)
        else np.zeros(0)
    )


def _commonest(values: Floats) -> Floats:
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return np.sort(distinct[np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]])

"""A coarse summary of every column's distribution in every group, recorded when a map is fitted.

Later tables are compared with it to detect drift. The summary is rounded so that it does not hold any person's values.
"""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.column_bins import bins_of, commonest
from fairmap.stored import stored
from fairmap.table.columns import CategoryColumn, Column
from fairmap.table.people import count_people, once_per_person
from fairmap.table.weights import effective_rows

FEWEST_PEOPLE = 30  # a group with fewer people is not profiled
# _LEVELS are the quantile levels at which a numeric column is cut into bins.
# _MOST_CATEGORIES is how many categories of a column get a separate bin. All the others share one bin.
_LEVELS, _MOST_CATEGORIES = np.arange(1, 20) / 20, 30


@stored("column_profile")
class ColumnProfile:
    """The histogram of one column in each group."""

    points: Floats  # the most common categories, or the boundaries between a numeric column's bins
    ordered: bool
    # Shape (n_groups, len(points) + 2). The second-last bin holds all other categories, or the numbers above the last
    # boundary. The last bin holds the blanks.
    shares: Floats
    medians: Floats  # shape (n_groups,); NaN for a categorical column, or for a group that is too small

    def bins(self, values: Floats) -> Ints:
        """Return the bin of each value, as a column index into `shares`."""
        return bins_of(values, self.points, ordered=self.ordered)

    def shares_of(self, values: Floats, weights: Floats) -> Floats:
        """Return the weighted share of these values that falls in each bin."""
        return np.bincount(self.bins(values), weights, len(self.points) + 2) / (weights.sum() or 1)


@stored("profile")
class Profile:
    """The histograms of all the columns of a fitted table."""

    columns: list[ColumnProfile]  # one for each column of the schema
    sizes: Floats  # each group's effective number of people, or 0 if the group is too small to profile

    @classmethod
    def of(
        cls, columns: Sequence[Column], values: Floats, groups: Ints, people: Ints, weights: Floats
    ) -> "Profile":
        """Profile `values`, which has shape (n_rows, n_columns). The other arrays have shape (n_rows,).

        A group with fewer than `FEWEST_PEOPLE` people gets shares of 0, medians of NaN and a size of 0.
        """
        members = [groups == g for g in range(groups.max() + 1)]
        is_large, profiles = count_people(groups, people) >= FEWEST_PEOPLE, []
        for column, column_values in zip(columns, values.T, strict=True):
            ordered = not isinstance(column, CategoryColumn)
            step = (
                0
                if isinstance(column, CategoryColumn)
                else _step(column_values[once_per_person(people, column_values)])
            )
            binning = ColumnProfile(
                _cuts(column_values, step) if ordered else commonest(column_values, _MOST_CATEGORIES),
                ordered,
                np.zeros(0),
                np.zeros(0),
            )
            shares = np.array(
                [binning.shares_of(column_values[rows], weights[rows]) for rows in members]
            ).round(3)
            medians = np.array([median(column_values[rows], weights[rows]) for rows in members])
            medians = (
                np.where(is_large, np.rint(medians / step) * step, np.nan) if ordered else medians * np.nan
            )
            profiles.append(ColumnProfile(binning.points, ordered, shares * is_large[:, None], medians))
        return cls(
            profiles, np.array([effective_people(people[rows], weights[rows]) for rows in members]) * is_large
        )


def effective_people(people: Ints, weights: Floats) -> float:
    """Return the effective sample size (Kish), counting all the rows of one person as one observation."""
    return effective_rows(np.bincount(people, weights).astype(float))


def median(values: Floats, weights: Floats) -> float:
    """Return the weighted median of the non-blank values, or NaN if there are too few of them."""
    filled = ~np.isnan(values)
    if filled.sum() < FEWEST_PEOPLE / 2 or not weights[filled].any():
        return np.nan
    return float(np.quantile(values[filled], 0.5, weights=weights[filled], method="inverted_cdf"))


def _step(values: Floats) -> float:
    """Return the unit to which a column's stored numbers are rounded: the largest power of ten <= spread / 20.

    The spread is the distance from the 5th to the 95th percentile, or the full range if that distance is 0.
    """
    filled = values[~np.isnan(values)]
    spread = (np.ptp(np.quantile(filled, [0.05, 0.95])) or np.ptp(filled)) if len(filled) else 0
    return float(10 ** np.floor(np.log10(spread / 20))) if 0 < spread < np.inf else 1.0


def _cuts(values: Floats, step: float) -> Floats:
    """Return the bin boundaries. They lie halfway between multiples of `step`, so no round value falls on one."""
    filled = values[~np.isnan(values)]
    return (
        np.unique((np.floor(np.quantile(filled, _LEVELS) / step) + 0.5) * step)
        if len(filled)
        else np.zeros(0)
    )

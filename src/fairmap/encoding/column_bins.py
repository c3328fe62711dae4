"""Cut a column into a few bins whose edges are round numbers, which a person can read and SQL can test."""

from math import ceil

import numpy as np

from fairmap.arrays import Floats, Ints, roundest_between
from fairmap.stored import stored
from fairmap.table.people import RARE_BELOW


def bins_of(values: Floats, points: Floats, *, ordered: bool) -> Ints:
    """Return each value's bin, from 0 to len(points) + 1. The last bin holds the blanks.

    If `ordered`, bin k holds the numbers above points[k - 1], up to and including points[k]. Otherwise it holds the
    category points[k]. Bin len(points) holds all other values.
    """
    positions = np.searchsorted(points, values)
    filled_bins = positions if ordered else np.where(np.isin(values, points), positions, len(points))
    return np.where(np.isnan(values), len(points) + 1, filled_bins)


def commonest(values: Floats, most: int) -> Floats:
    """Return the `most` commonest values that are not blank, in ascending order."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return np.sort(distinct[np.argsort(-counts, kind="stable")[:most]])


@stored("column_bins")
class ColumnBins:
    """The bins of one of a schema's columns. `bins_of` defines them."""

    column: int  # The index of one of the schema's columns.
    ordered: bool  # Whether the column holds numbers.
    points: Floats  # The bins' inclusive upper edges if it does, and otherwise their categories.

    @classmethod
    def of_numbers(cls, column: int, values: Floats, levels: Floats) -> "ColumnBins":
        """Put an edge near each of the quantile `levels`, at the roundest number among the values around it."""
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        # A value that most rows have, such as zero, would otherwise use up nearly all the levels.
        known = np.repeat(distinct, np.minimum(counts, max(counts.sum() // len(levels), 4 * RARE_BELOW)))
        reach = max(RARE_BELOW, ceil(len(known) / (8 * len(levels))))
        middles = (levels * len(known)).astype(int)
        middles = middles[(middles >= reach) & (middles + reach < len(known))]
        edges = np.unique([roundest_between(known[k - reach], known[k + reach]) for k in middles])
        return cls(column, True, edges[edges < known.max(initial=-np.inf)])

    @property
    def size(self) -> int:
        return len(self.points) + 2

    def codes(self, values: Floats) -> Ints:
        """Return each row's bin, given all the schema's columns with shape (n_rows, n_columns)."""
        return bins_of(values[:, self.column], self.points, ordered=self.ordered)

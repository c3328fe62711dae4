"""Encode a table's values in the forms that different models need.

scikit-learn's `QuantileTransformer` is not used for normal scores. It sends a frequent value at either end of the
range, such as zero, to an extreme score of about 5.2 in size, and not to the score of its middle rank.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from fairmap.arrays import Floats, Mask

# The most categories of one column that are distinguished. The rarer ones are pooled.
_MOST_LEVELS = 100
# The most bins of a number. It must stay under the 255 that scikit-learn's histogram trees accept.
_MOST_BINS = 250
# The budget of one-hot columns for all categorical columns together, which bounds the memory.
_MOST_DUMMIES = 2000


@dataclass(frozen=True)
class FeatureScales:
    """Encodings that are learned from one table, so that another table can be put on the same scales.

    Every method takes parsed values with shape (n_rows, n_columns), and NaN for a blank.
    """

    categorical: Mask
    known: list[Floats]  # for each column, sorted: its commonest categories, or all its numbers

    @classmethod
    def learn(cls, values: Floats, categorical: Mask) -> "FeatureScales":
        """Record each column's categories or numbers. `categorical` has shape (n_columns,)."""
        most = min(_MOST_LEVELS, max(_MOST_DUMMIES // max(categorical.sum(), 1), 4))
        known = []
        for column, is_category in zip(values.T, categorical, strict=True):
            filled = np.sort(column[~np.isnan(column)])
            distinct, counts = np.unique(filled, return_counts=True)
            kept = np.sort(distinct[np.argsort(-counts, kind="stable")[:most]]) if is_category else filled
            known.append(kept if len(kept) else np.zeros(1))
        return cls(categorical, known)

    def coded(self, values: Floats) -> Floats:
        """Encode for trees: numbers as bins, and categories as codes from 0. The shape stays the same.

        Binning the numbers here spares the trees their own weighted binning, which is slow.
        """
        coded = np.empty_like(values)
        for j, (column, known) in enumerate(zip(values.T, self.known, strict=True)):
            if self.categorical[j]:
                codes = np.where(np.isin(column, known), np.searchsorted(known, column), len(known))
                coded[:, j] = np.where(np.isnan(column), len(known) + 1, codes)
            else:
                coded[:, j] = np.where(np.isnan(column), np.nan, np.searchsorted(self._edges[j], column))
        return coded

    @cached_property
    def _edges(self) -> list[Floats]:
        """For each column, the inclusive upper edges of its bins."""
        edges = []
        for known in self.known:
            distinct = np.unique(known)
            if len(distinct) > _MOST_BINS:
                places = np.linspace(0, len(known) - 1, _MOST_BINS // 2).astype(int)
                # Cut both at each quantile and at the value before it, so that a frequent value has its own bin.
                starts = np.searchsorted(distinct, known[places])
                distinct = distinct[np.unique(np.r_[starts, np.maximum(starts - 1, 0)])]
            edges.append(distinct)
        return edges

    def boxed(self, values: Floats) -> Floats:
        """Encode as the Fair Mapping paper does: numbers scaled to [0, 1], categories one-hot, a blank number as -1."""
        blocks = [np.zeros((len(values), 0))]
        for column, known, is_category in zip(values.T, self.known, self.categorical, strict=True):
            if is_category:
                blocks.append(column[:, None] == known)
            else:
                blocks.append(np.nan_to_num((column - known[0]) / (np.ptp(known) or 1), nan=-1))
        return np.column_stack(blocks).astype(np.float32)

    def smooth(self, values: Floats) -> Floats:
        """Encode for linear models and distances: numbers as normal scores with a blank flag, categories one-hot."""
        blocks = [np.zeros((len(values), 0))]
        for column, known, is_category in zip(values.T, self.known, self.categorical, strict=True):
            if is_category:
                blocks.append(column[:, None] == known)
            else:
                # Searching for the distinct values in order is several times faster than searching for each row's.
                distinct, index = np.unique(column, return_inverse=True)
                ranks = np.searchsorted(known, distinct) + np.searchsorted(known, distinct, "right") + 1
                blank = np.isnan(column)
                blocks += [np.where(blank, 0, ndtri(ranks / (2 * len(known) + 2))[index]), blank]
        return np.column_stack(blocks).astype(np.float32)

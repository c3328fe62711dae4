"""A table's values in the forms that different models need.

scikit-learn's `QuantileTransformer` sends a spike at a bound, such as zero, to -5.2 and not to its middle rank.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from fairmap.arrays import Floats, Mask

_MOST_LEVELS = 100  # of a category; the rest count as one
_MOST_BINS = 250  # under the 255 that scikit-learn's histogram trees take
_MOST_DUMMIES = 2000  # of all categories, which bounds the memory


@dataclass(frozen=True)
class FeatureScales:
    """Learned from one table, so that another can be put on the same scales."""

    categorical: Mask
    known: list[Floats]  # a category's commonest values; a number's values, sorted

    @classmethod
    def learn(cls, values: Floats, categorical: Mask) -> "FeatureScales":
        most = min(_MOST_LEVELS, max(_MOST_DUMMIES // max(categorical.sum(), 1), 4))
        known = []
        for column, is_category in zip(values.T, categorical, strict=True):
            filled = np.sort(column[~np.isnan(column)])
            distinct, counts = np.unique(filled, return_counts=True)
            kept = np.sort(distinct[np.argsort(-counts, kind="stable")[:most]]) if is_category else filled
            known.append(kept if len(kept) else np.zeros(1))
        return cls(categorical, known)

    def coded(self, values: Floats) -> Floats:
        """For trees: numbers in bins, which spares the trees a slow weighted binning, and categories from 0."""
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
        edges = []
        for known in self.known:
            distinct = np.unique(known)
            if len(distinct) > _MOST_BINS:
                places = np.linspace(0, len(known) - 1, _MOST_BINS // 2).astype(int)
                # Each with the value before it, so that a spike has a bin of its own.
                starts = np.searchsorted(distinct, known[places])
                distinct = distinct[np.unique(np.r_[starts, np.maximum(starts - 1, 0)])]
            edges.append(distinct)
        return edges

    def boxed(self, values: Floats) -> Floats:
        """The paper's space: numbers from 0 to 1, categories one-hot. A blank number is -1."""
        blocks = [np.zeros((len(values), 0))]
        for column, known, is_category in zip(values.T, self.known, self.categorical, strict=True):
            if is_category:
                blocks.append(column[:, None] == known)
            else:
                blocks.append(np.nan_to_num((column - known[0]) / (np.ptp(known) or 1), nan=-1))
        return np.column_stack(blocks).astype(np.float32)

    def smooth(self, values: Floats) -> Floats:
        """For linear models and networks: numbers as normal scores with a mark for blanks, categories one-hot."""
        blocks = [np.zeros((len(values), 0))]
        for column, known, is_category in zip(values.T, self.known, self.categorical, strict=True):
            if is_category:
                blocks.append(column[:, None] == known)
            else:
                ranks = np.searchsorted(known, column) + np.searchsorted(known, column, "right") + 1
                blank = np.isnan(column)
                blocks += [np.where(blank, 0, ndtri(ranks / (2 * len(known) + 2))), blank]
        return np.column_stack(blocks).astype(np.float32)

"""The inputs of exact matching: each row's coordinates, its within-group rank and its stratum."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask
from fairmap.models.trees import Input, fit_trees
from fairmap.randomness import Keys, value_keys
from fairmap.table.columns import CategoryColumn, Column, exact_values
from fairmap.table.folds import FOLDS, stratified_group_folds
from fairmap.table.table import Table
from fairmap.transport.exact_matching import Points

# The weight of the within-group rank in the matching cost, as a fraction of the total weight of the other columns. On
# Adult, weights of 0.15, 0.3 and 0.5 give a retrained AUC of 0.872, 0.879 and 0.881, and change a value of a protected
# row by 0.204, 0.210 and 0.217.
RANK_WEIGHT = 0.3
_CODES = 64  # the number of codes for each column, in the trees that predict the label
_MOST_FITTED_ROWS = 30_000  # the trees train on at most this many rows; more barely change the ranks
_FEWEST_LABELS = 30  # with fewer labelled training rows in a fold, the trees learn nothing
# Ranks are kept only if their correlation with the true label is this many standard errors above 0.
_LEAST_Z = 3
_MOST_EXACT_VALUES = 32  # a fixed numeric column with more distinct values is cut into bands
_ROWS_A_STRATUM = 100  # the size that bands aim for; smaller strata offer too few donors to choose among


@dataclass(frozen=True)
class ParsedRows:
    """Selected columns of a table, parsed into numbers."""

    values: Floats  # shape (n_rows, n_columns), with NaN for a blank
    is_category: Mask  # shape (n_columns,)

    @classmethod
    def read(cls, table: Table, columns: Sequence[Column], *, exact_case: bool = False) -> "ParsedRows":
        """Parse these columns. A category becomes a hash of its text, so it has one value in all parts of a file."""
        values = np.zeros((len(table), len(columns)))
        for j, column in enumerate(columns):
            values[:, j] = exact_values(
                column, table.cells(column.name), table.values(column), exact_case=exact_case
            )
        return cls(values, np.array([isinstance(column, CategoryColumn) for column in columns], bool))

    def keys(self) -> Keys:
        """Return a hash of each row, which is equal for rows with equal values."""
        return value_keys(self.values)

    def quantiles(self) -> Floats:
        """Return each value's mid-rank in its column, from 0 to 1, or NaN for a blank."""
        frame = pd.DataFrame(self.values)
        return ((frame.rank() - 0.5) / frame.count()).to_numpy()

    def points(
        self, ranks: Floats | None = None, blank_cost: float = 1, rank_weight: float = RANK_WEIGHT
    ) -> Points:
        """Return the coordinates for the matching cost, optionally with each row's within-group rank from `ranks`.

        Changing a number costs the difference between its old and new quantile. Changing a category costs 1. A
        blank number stands at the median, and changing to or from it costs `blank_cost` more.
        """
        amounts = self.quantiles()[:, ~self.is_category]
        blanks = np.isnan(amounts)
        categories = np.nan_to_num(self.values[:, self.is_category], nan=-1)
        amounts = np.nan_to_num(amounts, nan=0.5)
        if ranks is not None:
            amounts = np.column_stack([amounts, rank_weight * self.values.shape[1] * ranks])
        return Points(np.column_stack([amounts, blank_cost * blanks[:, blanks.any(axis=0)]]), categories)

    def strata(self, is_fixed: Mask) -> Ints:
        """Return a stratum number for each row, which is equal for rows that agree in the columns `is_fixed`.

        A numeric column with many distinct values is cut into quantile bands, and rows only need to share its band.
        """
        fixed = ParsedRows(self.values[:, is_fixed], self.is_category[is_fixed])
        is_banded = ~fixed.is_category & (
            pd.DataFrame(fixed.values).nunique().to_numpy() > _MOST_EXACT_VALUES
        )
        keys = fixed.values.copy()
        if is_banded.any():
            exact_strata = len(np.unique(value_keys(keys[:, ~is_banded])))
            bands = (len(keys) / exact_strata / _ROWS_A_STRATUM) ** (1 / is_banded.sum())
            keys[:, is_banded] = np.floor(fixed.quantiles()[:, is_banded] * max(round(bands), 2))
        return pd.factorize(value_keys(keys))[0]

    def codes(self) -> Ints:
        """Return codes below `_CODES` for the trees, with shape (n_rows, n_columns).

        A number becomes its quantile bin, with 0 for a blank. Categories, including the blank, are numbered by
        frequency, and the least common ones share the last code.
        """
        codes = np.nan_to_num(1 + self.quantiles() * (_CODES - 1)).astype(int)
        for j in np.flatnonzero(self.is_category):
            index = pd.factorize(self.values[:, j], use_na_sentinel=False)[0]
            by_frequency = np.argsort(np.argsort(-np.bincount(index), kind="stable"))
            codes[:, j] = np.minimum(by_frequency[index], _CODES - 1)
        return codes


def cross_fitted_ranks(
    rows: ParsedRows, label: Floats, groups: Ints, people: Ints, strata: Ints, weights: Floats
) -> Floats | None:
    """Return each row's rank by expected label, from 0 to 1, among the rows of the same group and stratum.

    All the arrays, and the result, have shape (n_rows,). `label` is NaN where it is unknown.

    A row's expected label comes from trees that were trained on none of that person's rows. Otherwise a person's true
    label would influence the choice of their donor, and a model could recover it from the published row.

    Returns None if there are too few labels, or if the trees predict no better than chance. Preserving such a rank
    would only change more values.
    """
    rng, known = np.random.default_rng(0), ~np.isnan(label)
    folds, expected = stratified_group_folds(groups, rng, people), np.zeros(len(label))
    codes = np.column_stack([rows.codes(), groups])
    inputs = [Input(j, _CODES, not is_category) for j, is_category in enumerate(rows.is_category)]
    inputs.append(Input(len(inputs), groups.max() + 1, ordered=False))
    for fold in range(FOLDS):
        training = rng.permutation(np.flatnonzero(known & (folds != fold)))[:_MOST_FITTED_ROWS]
        if len(training) < _FEWEST_LABELS or not np.ptp(label[training]):
            return None
        expected[folds == fold] = fit_trees(codes[training], inputs, label[training]).predict(
            codes[folds == fold]
        )
    ranks = _weighted_ranks(expected, strata * (groups.max() + 1) + groups, weights)
    if not np.ptp(ranks[known]):
        return None
    correlation = np.corrcoef(ranks[known], pd.Series(label[known]).rank())[0, 1]
    return ranks if correlation * np.sqrt(known.sum()) > _LEAST_Z else None


def _weighted_ranks(scores: Floats, classes: Ints, weights: Floats) -> Floats:
    """Return, for each score, the share of its class's weight that has a lower score. Equal scores count half."""
    masses = pd.Series(weights).groupby([classes, scores]).sum()
    by_class = masses.groupby(level=0)
    shares = ((by_class.cumsum() - masses / 2) / by_class.transform("sum")).fillna(0.5)
    return shares.reindex(pd.MultiIndex.from_arrays([classes, scores])).to_numpy()

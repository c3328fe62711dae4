"""What exact matching compares: each row as a point, its cross-fitted rank, and its stratum."""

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

# The rank's weight in the cost, as a share of all the other columns' together. On Adult, 0.15, 0.3 and 0.5 give a
# retrained AUC of 0.872, 0.879 and 0.881, and move a protected cell by 0.204, 0.210 and 0.217.
RANK_WEIGHT = 0.3
_CODES = 64  # of one column, as the trees that predict the label see it
_MOST_FITTED_ROWS = 30_000  # more barely change the ranks
_FEWEST_LABELS = 30  # three folds of fewer rows teach the trees nothing
_LEAST_Z = 3  # standard errors of the correlation between the predicted and the true label
_MOST_EXACT_VALUES = 32  # a fixed column with more distinct amounts is cut into bands
_ROWS_A_STRATUM = 100  # narrower bands leave each person too few donors to choose among


@dataclass(frozen=True)
class ParsedRows:
    """Some columns of a table, as numbers."""

    values: Floats  # shape (n_rows, n_columns), with NaN for a blank
    is_category: Mask  # of each column

    @classmethod
    def read(cls, table: Table, columns: Sequence[Column], *, exact_case: bool = False) -> "ParsedRows":
        """A category becomes a hash of its text, which is the same in any part of a file."""
        values = np.zeros((len(table), len(columns)))
        for j, column in enumerate(columns):
            cells = table.cells(column.name)
            values[:, j] = exact_values(
                column, cells, column.read(cells, table.conventions).values, exact_case=exact_case
            )
        return cls(values, np.array([isinstance(column, CategoryColumn) for column in columns], bool))

    def keys(self) -> Keys:
        """Equal for rows with equal values."""
        return value_keys(self.values)

    def quantiles(self) -> Floats:
        """Each value's mid-rank in its column, from 0 to 1."""
        frame = pd.DataFrame(self.values)
        return ((frame.rank() - 0.5) / frame.count()).to_numpy()

    def points(self, ranks: Floats | None = None) -> Points:
        """An amount costs the share of rows that it passes. Another category, or a blank, costs about 1."""
        amounts = self.quantiles()[:, ~self.is_category]
        blanks = np.isnan(amounts)
        categories = np.nan_to_num(self.values[:, self.is_category], nan=-1)
        amounts = np.nan_to_num(amounts, nan=0.5)
        if ranks is not None:
            amounts = np.column_stack([amounts, RANK_WEIGHT * self.values.shape[1] * ranks])
        return Points(amounts, np.column_stack([categories, blanks[:, blanks.any(axis=0)]]))

    def strata(self, is_fixed: Mask) -> Ints:
        """Equal for rows whose fixed columns agree. Amounts with many values need only share a band."""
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
        """Quantile bins of amounts, and the commonest categories. A blank has a code of its own."""
        codes = np.nan_to_num(1 + self.quantiles() * (_CODES - 1)).astype(int)
        for j in np.flatnonzero(self.is_category):
            index = pd.factorize(self.values[:, j], use_na_sentinel=False)[0]
            by_frequency = np.argsort(np.argsort(-np.bincount(index), kind="stable"))
            codes[:, j] = np.minimum(by_frequency[index], _CODES - 1)
        return codes


def cross_fitted_ranks(
    rows: ParsedRows, label: Floats, groups: Ints, people: Ints, strata: Ints, weights: Floats
) -> Floats | None:
    """Each row's rank from 0 to 1 by its expected label, among the rows of its group and stratum.

    A row's expected label comes from trees that saw none of that person's rows. Otherwise the person's own
    label would choose their donor, and a model could read it back from the published row. Returns None where
    the trees predict no better than chance, since keeping such a rank would only change more cells.
    """
    rng, known = np.random.default_rng(0), ~np.isnan(label)
    folds, expected = stratified_group_folds(groups, rng, people), np.zeros(len(label))
    codes = np.column_stack([rows.codes(), groups])
    inputs = [Input(j, _CODES, not is_category) for j, is_category in enumerate(rows.is_category)]
    inputs.append(Input(len(inputs), groups.max() + 1, ordered=False))
    for fold in range(FOLDS):
        fitted = rng.permutation(np.flatnonzero(known & (folds != fold)))[:_MOST_FITTED_ROWS]
        if len(fitted) < _FEWEST_LABELS or not np.ptp(label[fitted]):
            return None
        expected[folds == fold] = fit_trees(codes[fitted], inputs, label[fitted]).predict(
            codes[folds == fold]
        )
    ranks = _weighted_ranks(expected, strata * (groups.max() + 1) + groups, weights)
    if not np.ptp(ranks[known]):
        return None
    correlation = np.corrcoef(ranks[known], pd.Series(label[known]).rank())[0, 1]
    return ranks if correlation * np.sqrt(known.sum()) > _LEAST_Z else None


def _weighted_ranks(scores: Floats, classes: Ints, weights: Floats) -> Floats:
    """The share of its class's weight that lies under each score, with equal scores counted by half."""
    masses = pd.Series(weights).groupby([classes, scores]).sum()
    by_class = masses.groupby(level=0)
    shares = ((by_class.cumsum() - masses / 2) / by_class.transform("sum")).fillna(0.5)
    return shares.reindex(pd.MultiIndex.from_arrays([classes, scores])).to_numpy()

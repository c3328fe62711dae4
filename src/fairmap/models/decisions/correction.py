"""Fit the correction of a score by the method that suits the user's settings, and try it on held-out rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import floor, log10

import numpy as np

from fairmap.arrays import Floats, Ints, Mask, crosstab, rounded
from fairmap.encoding.column_bins import ColumnBins, commonest
from fairmap.models.decisions.additive import Steps, best_heights
from fairmap.models.decisions.mixtures import best_mixtures
from fairmap.models.decisions.problem import Problem
from fairmap.models.decisions.thresholds import best_thresholds
from fairmap.randomness import RowGenerator
from fairmap.table.columns import CategoryColumn, Column
from fairmap.transport.decisions import CorrectedScore, GroupShifts

# The quantiles near which a step function of a number may step. They are closer together in the tails.
_STEP_LEVELS = np.r_[0.02, 0.05, np.arange(1, 10) / 10, 0.95, 0.98]
# At most this many of a column's categories get their own correction. The rarer ones share one.
_MOST_CATEGORIES = 24
# The most columns that a blind correction reads. A longer sum could not be reviewed.
_MOST_COLUMNS = 30
# A blind correction counts as meeting the constraint if it misses it by no more than this on the training rows. It is
# fitted to smoothed decisions, so it does not meet it exactly.
_BLIND_SLACK = 0.03
# Cross-validation stops once this many rows have been held out, since they estimate a gap in rates to about 0.01.
_ENOUGH_HELD_OUT = 20_000


@dataclass(frozen=True)
class Fitted:
    """A correction for the problem's scores, in which higher is better, and the cut-off that goes with it."""

    correction: CorrectedScore
    cutoff: float
    is_met: bool  # Whether the constraint could be met on the training rows.


@dataclass(frozen=True)
class Correcting:
    """A problem, with the rows' other columns and the choice of method. The score is column 0 of `values`."""

    problem: Problem
    values: Floats  # Shape (n_rows, n_columns), in the problem's order.
    folds: Ints
    columns: Sequence[Column]
    is_additive: bool  # Whether the correction is made of the other columns, and not of the group.
    randomise: bool
    # Column -> 1 if the correction may only rise with it, or -1 if it may only fall.
    monotone: Mapping[int, int]

    def __getitem__(self, rows: Mask) -> "Correcting":
        kept = np.flatnonzero(rows)
        return replace(
            self, problem=self.problem[kept], values=self.values.take(kept, 0), folds=self.folds[kept]
        )

    def fit(self) -> Fitted:
        """Return the best correction. It is zero if one cut-off for all already meets the constraint."""
        problem = self.problem
        # The corrected score keeps twelve significant digits, which leaves out the errors of binary arithmetic.
        places = 11 - floor(log10(np.abs(problem.scores[[0, -1]]).max() or 1))
        plain = CorrectedScore(0, 0.0, None, [], places)
        is_met = not problem.shortfall(problem.scores >= problem.cutoff)
        if self.is_additive:
            correction = plain if is_met else self._additive(plain)
            is_met = problem.shortfall(self._approved(correction, problem.cutoff)) <= _BLIND_SLACK
            return Fitted(correction, problem.cutoff, is_met)
        shares: Floats = np.ones((problem.group_count, 1))
        thresholds: Floats = problem.cutoff * shares
        if self.randomise and not is_met:
            (thresholds, shares), is_met = best_mixtures(problem), True
        elif not is_met:
            thresholds[:, 0], is_met = best_thresholds(problem)
        shifts = GroupShifts(rounded(problem.cutoff - thresholds, places), shares)
        return Fitted(replace(plain, shifts=shifts), problem.cutoff, is_met)

    def held_out_decisions(self) -> tuple[Ints, Mask, Mask]:
        """Decide each fold by a correction that is fitted on the others.

        Returns the indices of the rows that were held out, and their decisions without and with the correction.
        """
        is_held, before, after = np.zeros((3, len(self.folds)), bool)
        for fold in np.flatnonzero(np.bincount(self.folds)):
            if is_held.sum() < _ENOUGH_HELD_OUT and not (rows := self.folds == fold).all():
                fitted, held = self[~rows].fit(), self[rows]
                before[rows] = held.problem.scores >= fitted.cutoff
                after[rows] = held._approved(fitted.correction, fitted.cutoff)
                is_held |= rows
        return np.flatnonzero(is_held), before[is_held], after[is_held]

    def _approved(self, correction: CorrectedScore, cutoff: float) -> Mask:
        row_rng = RowGenerator.numbered(0, len(self.values))
        return correction.scores(self.values, self.problem.groups, row_rng) >= cutoff

    def _additive(self, plain: CorrectedScore) -> CorrectedScore:
        """Fit the blind correction, with heights that are rounded to about a thousandth of the scores' deviation."""
        bins = self._telling_bins()
        codes = np.array([column_bins.codes(self.values) for column_bins in bins], int)
        codes = codes.reshape(len(bins), len(self.values)).T
        steps = Steps.of(bins, codes, self.monotone)
        if not steps.loadings:
            return plain
        heights, constant = best_heights(self.problem, steps.features(codes), steps.signs)
        places = 3 - floor(log10(self.problem.scores.std() or 1))
        functions, means = steps.functions(heights, codes, places)
        return replace(plain, constant=round(float(constant + means), places), functions=functions)

    def _telling_bins(self) -> list[ColumnBins]:
        """Return the bins of the columns that say most about the group, by chi-squared, in the table's order."""
        groups, all_bins, excesses = self.problem.groups, [], []
        for j, column in enumerate(self.columns[1:], 1):
            if isinstance(column, CategoryColumn):
                known = np.where(column.outside(self.values[:, j]), np.nan, self.values[:, j])
                bins = ColumnBins(j, False, commonest(known, _MOST_CATEGORIES))
            else:
                bins = ColumnBins.of_numbers(j, self.values[:, j], _STEP_LEVELS)
            counts = crosstab(bins.codes(self.values), groups, (bins.size, self.problem.group_count))
            expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(groups)
            all_bins.append(bins)
            excesses.append(((counts - expected) ** 2 / expected.clip(1)).sum() - np.count_nonzero(expected))
        return [all_bins[k] for k in np.sort(np.argsort(excesses, kind="stable")[-_MOST_COLUMNS:])]

"""Fit the correction of a score by the method that suits the user's settings, and try it on held-out rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import floor, log10

import numpy as np

from fairmap.arrays import Floats, Ints, Mask, crosstab, rounded
from fairmap.encoding.column_bins import ColumnBins, commonest
from fairmap.models.decisions.additive import Steps, best_heights
from fairmap.models.decisions.mixtures import best_mixtures
from fairmap.models.decisions.problem import Problem, cutoff_for
from fairmap.models.decisions.thresholds import best_thresholds
from fairmap.randomness import RowGenerator
from fairmap.table.columns import CategoryColumn, Column
from fairmap.transport.decisions import CorrectedScore, GroupShifts, StepFunction, sides_of

# The quantiles near which a step function of a number may step. They are closer together in the tails.
_STEP_LEVELS = np.r_[0.02, 0.05, np.arange(1, 10) / 10, 0.95, 0.98]
# At most this many of a column's categories get their own correction. The rarer ones share one.
_MOST_CATEGORIES = 24
# The most columns that a blind correction reads. A longer sum could not be reviewed.
_MOST_COLUMNS = 30
# A blind correction counts as meeting the constraint if it misses it by no more than this on the training rows. It is
# fitted to smoothed decisions, so it does not meet it exactly. The second limit is a part of the share approved.
BLIND_SLACK, _BLIND_RELATIVE_SLACK = 0.03, 0.2
# Cross-validation stops once this many rows have been held out, since they estimate a gap in rates to about 0.01.
_ENOUGH_HELD_OUT = 20_000
# A bin's rate of the favourable label is drawn towards the overall rate by this many rows, so that a small bin's rate
# is neither a fluke nor a few people's own outcome.
_PRIOR_ROWS = 20
# This number of decimal places means no rounding, because `rounded` returns its input for any number over 22.
_ALL_PLACES = 99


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

    def __getitem__(self, rows: Mask | Ints) -> "Correcting":
        kept = np.arange(len(self.folds))[rows]
        return replace(
            self, problem=self.problem[kept], values=self.values.take(kept, 0), folds=self.folds[kept]
        )

    def fit(self) -> Fitted:
        """Return the best correction. It is zero if one cut-off for all meets the constraint or is no less fair."""
        problem = self.problem
        unchanged = CorrectedScore(0, 0.0, None, [], _places(problem.scores))
        if not self.is_additive:
            certain = np.ones((problem.group_count, 1))
            unchanged = replace(unchanged, shifts=GroupShifts(0 * certain, certain))
        before = problem.scores >= problem.cutoff
        misses_share = problem.misses_share(before)
        # If tied scores put the wanted share out of reach of one cut-off, random cut-offs can still reach it.
        may_stay = not (self.randomise and misses_share)
        if may_stay and not problem.shortfall(before):
            return Fitted(unchanged, problem.cutoff, not misses_share)
        if self.is_additive:
            correction, is_met = self._additive(unchanged), None
        else:
            correction, is_met = self._by_group(unchanged)
        approved = self.approved(correction, problem.cutoff)
        if may_stay and problem.is_less_fair(approved, before):
            correction, approved = unchanged, before
        if is_met is None:
            is_met = problem.shortfall(approved) <= min(
                BLIND_SLACK, _BLIND_RELATIVE_SLACK * problem.approved_share
            )
        # Random draws meet a ratio only on average, so one sample of them cannot refute it.
        misses_ratio = not self.randomise and problem.misses_ratio(approved)
        return Fitted(
            correction, problem.cutoff, is_met and not misses_ratio and not problem.misses_share(approved)
        )

    def _by_group(self, unchanged: CorrectedScore) -> tuple[CorrectedScore, bool]:
        """Return the correction that gives each group its best cut-offs, and whether those meet the constraint."""
        problem = self.problem
        # Under parity only the order of the scores matters, so their scale must not.
        solved = problem.by_rank() if problem.goal.criterion == "parity" else problem
        if self.randomise:
            found, shares, is_met = best_mixtures(solved)
        else:
            cutoffs, is_met = best_thresholds(solved)
            found, shares = cutoffs[:, None], np.ones((problem.group_count, 1))
        thresholds = np.full(found.shape, problem.cutoff)
        for group in np.flatnonzero(np.bincount(problem.groups)):
            scores, solved_scores = (side.scores[problem.groups == group] for side in (problem, solved))
            for k, cutoff in enumerate(found[group]):
                # A group whose decisions stay the same keeps the common cut-off.
                if (count := np.count_nonzero(solved_scores >= cutoff)) != np.count_nonzero(
                    scores >= problem.cutoff
                ):
                    thresholds[group, k] = cutoff_for(scores, int(count))
        shifts = GroupShifts(rounded(problem.cutoff - thresholds, unchanged.places), shares)
        correction = replace(unchanged, shifts=shifts, limit=problem.limit)
        # A shift can be so much larger than the gaps between scores that adding it makes them equal.
        exact = replace(correction, thresholds=thresholds, sides=sides_of(problem.cutoff))
        is_enough = np.array_equal(
            self.approved(correction, problem.cutoff), self.approved(exact, problem.cutoff)
        )
        return correction if is_enough else exact, is_met

    def splits(self) -> Iterator[tuple["Correcting", Ints]]:
        """Yield the task on all the folds but one, and the indices of that fold's rows, until enough are held out."""
        count = 0
        for fold in np.flatnonzero(np.bincount(self.folds)):
            if count < _ENOUGH_HELD_OUT and not (is_held := self.folds == fold).all():
                count += is_held.sum()
                yield self[~is_held], np.flatnonzero(is_held)

    def held_out_decisions(self) -> tuple[Ints, Mask, Mask]:
        """Decide each fold by a correction that is fitted on the others.

        Returns the indices of the rows that were held out, and their decisions without and with the correction.
        """
        is_held, before, after = np.zeros((3, len(self.folds)), bool)
        for training, rows in self.splits():
            fitted, held = training.fit(), self[rows]
            before[rows] = held.problem.scores >= fitted.cutoff
            after[rows] = held.approved(fitted.correction, fitted.cutoff)
            is_held[rows] = True
        return np.flatnonzero(is_held), before[is_held], after[is_held]

    def approved(self, correction: CorrectedScore, cutoff: float) -> Mask:
        row_rng = RowGenerator.numbered(0, len(self.values))
        return correction.scores(self.values, self.problem.groups, row_rng) >= cutoff

    def _additive(self, plain: CorrectedScore) -> CorrectedScore:
        """Fit the blind correction of the score."""
        if not self.problem.may_change(self.problem.scores).any():
            return plain
        ((constant, functions),) = self.additive_terms()
        functions = [replace(function, outcomes=self._outcomes(function.bins)) for function in functions]
        return replace(plain, constant=constant, functions=functions, limit=self.problem.limit)

    def additive_terms(self) -> list[tuple[float, list[StepFunction]]]:
        """Return the blind correction of each of the problem's margins, as a constant and step functions.

        Their values are rounded to about a thousandth of the margins' standard deviation.
        """
        bins, margins = self._telling_bins(), self.problem.margins
        codes = np.array([column_bins.codes(self.values) for column_bins in bins], int)
        codes = codes.reshape(len(bins), len(self.values)).T
        steps = Steps.of(bins, codes, self.monotone)
        if not steps.loadings:
            return [(0.0, [])] * margins.shape[1]
        heights, constants = best_heights(self.problem, steps.features(codes), steps.signs)
        places, terms = 3 - floor(log10(self.problem.spread)), []
        for own_heights, constant in zip(heights.T, constants, strict=True):
            functions, means = steps.functions(own_heights, codes, places)
            terms.append((round(float(constant + means), places), functions))
        return terms

    def _outcomes(self, bins: ColumnBins) -> Floats:
        """Return each bin's rate of the favourable label. A row without a label counts by its calibrated score."""
        problem, codes = self.problem, bins.codes(self.values)
        labels = np.where(np.isnan(problem.labels), problem.calibration(problem.scores), problem.labels)
        weights, mean = problem.weights / problem.weights.mean(), np.average(labels, weights=problem.weights)
        excesses, rows = (np.bincount(codes, weights * part, bins.size) for part in (labels - mean, 1))
        return rounded(mean + excesses / (rows + _PRIOR_ROWS), 3)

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


def _places(scores: Floats) -> int:
    """Return the decimals to which a corrected score is rounded, so that 0.7 + 0.1 is written as 0.8.

    Twelve significant digits leave out such errors of binary arithmetic. Scores that have more digits are not rounded.
    """
    places = 11 - floor(log10(np.abs(scores[[0, -1]]).max() or 1))
    return places if np.array_equal(rounded(scores, places), scores) else _ALL_PLACES

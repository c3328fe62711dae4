"""Correct a score without the group, by a sum of step functions of the other columns.

The best blind decision is a threshold on the expected label plus a multiple of P(group | row) for each constrained rate
(Xian, Yin and Zhao, 2023). Here each of those probabilities is a ridge regression on the columns' steps, so their sum
is additive too. Only rows near the cut-off can change their decision, so the regressions weight those rows most.

Which steps a regression keeps depends much on the sample. So the regressions are averaged over half-samples, and the
mean of sums of step functions is again such a sum.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import hadamard
from scipy.special import expit

from fairmap.arrays import Floats, Ints, Mask, rounded
from fairmap.encoding.column_bins import ColumnBins
from fairmap.models.decisions.multipliers import best_multipliers, leads, width_holding
from fairmap.models.decisions.problem import Problem
from fairmap.transport.decisions import StepFunction

# In both rounds, the regressions weight about this share of the rows, those nearest to the cut-off.
_WEIGHTED_SHARE = 0.9
# A half-sample keeps a step only if its height is this many standard errors.
_LEAST_Z = 1.0
# A step is left out unless this share of the half-samples keep it. Fewer steps are easier to read.
_LEAST_KEPT_SHARE = 0.3
# The rows are dealt into blocks, and each row of `_HALVES` marks the blocks of one half-sample. Every two blocks meet
# equally often (balanced repeated replication), so these few half-samples average as well as many random ones.
_BLOCKS = 16
_HALVES = np.vstack([hadamard(_BLOCKS)[1:], -hadamard(_BLOCKS)[1:]]) > 0
# The ridge penalty on each step's height, in rows.
_PENALTY_ROWS = 20.0
# The fewest rows on each side of a step.
_FEWEST_ROWS = 10


@dataclass(frozen=True)
class Steps:
    """The 0/1 features from which the step functions are built: "is above this edge", or "is in this bin"."""

    bins: Sequence[ColumnBins]
    owners: Ints  # For each feature, its index in `bins`.
    loadings: Sequence[Floats]  # For each feature, its value in each of its column's bins.
    signs: Floats  # For each feature, the sign that its height must have, or 0 if it is free.

    @classmethod
    def of(cls, bins: Sequence[ColumnBins], codes: Ints, monotone: Mapping[int, int]) -> "Steps":
        """Build the features from each row's bins, `codes`, which has shape (n_rows, len(bins)).

        `monotone` maps a column to 1 if its step function may only rise, or to -1 if it may only fall.
        """
        owners, loadings, signs = [], [], []
        for j, column_bins in enumerate(bins):
            counts, size = np.bincount(codes[:, j], minlength=column_bins.size), column_bins.size
            if column_bins.ordered:
                above = np.pad(np.triu(np.ones((size - 1, size - 1)))[1:], ((0, 0), (0, 1)))
                features = [(row, monotone.get(column_bins.column, 0)) for row in above] + [
                    (np.eye(size)[-1], 0)
                ]
            else:
                features = [(row, 0) for row in np.delete(np.eye(size), counts.argmax(), axis=0)]
            for loading, sign in features:
                if _FEWEST_ROWS <= counts @ loading <= len(codes) - _FEWEST_ROWS:
                    owners.append(j)
                    loadings.append(loading)
                    signs.append(sign)
        return cls(bins, np.array(owners, int), loadings, np.array(signs, float))

    def features(self, codes: Ints) -> Floats:
        """Return the features of the rows, with shape (n_rows, n_features)."""
        columns = [loading[codes[:, j]] for j, loading in zip(self.owners, self.loadings, strict=True)]
        return np.array(columns, np.float32).reshape(len(columns), len(codes)).T

    def functions(self, heights: Floats, codes: Ints, places: int) -> tuple[list[StepFunction], float]:
        """Return the step functions that these `heights` make, each less its mean, and the sum of the means."""
        functions, constant = [], 0.0
        for j in np.unique(self.owners[heights != 0]).tolist():
            bins, counts = self.bins[j], np.bincount(codes[:, j], minlength=self.bins[j].size)
            by_bin = np.sum(
                [heights[k] * self.loadings[k] for k in np.flatnonzero(self.owners == j).tolist()], axis=0
            )
            mean = counts @ by_bin / counts.sum()
            by_bin, constant = rounded(by_bin - mean, places), constant + mean
            if counts[-1] < _FEWEST_ROWS:
                by_bin[-1] = 0  # Nothing is known about a blank, so it gets the mean.
            # A point is kept only if it separates different heights.
            is_kept = by_bin[:-2] != (by_bin[1:-1] if bins.ordered else by_bin[-2])
            merged = ColumnBins(bins.column, bins.ordered, bins.points[is_kept])
            functions.append(StepFunction(merged, by_bin[np.r_[is_kept, True, True]]))
        return functions, constant


def best_heights(problem: Problem, features: Floats, signs: Floats) -> tuple[Floats, Floats]:
    """Return the features' heights and a constant, which together correct each of the problem's margins.

    `features` has shape (n_rows, n_features), and the heights (n_features, n_margins). `signs` has the sign that each
    feature's height must have, or 0.
    """
    spread, targets = problem.spread, problem.memberships
    margins = corrected = problem.margins / spread
    # The features are centred, so that the predictions of different half-samples have the same mean.
    means = features.mean(axis=0)
    features = features - means
    inputs = np.column_stack([np.ones(len(margins)), margins, features]).astype(np.float32)

    def solved(slopes: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the multipliers, the corrected margins and the constant, given each half-sample's slopes."""
        # A row is predicted by the half-samples that lack it, as a new person would be. A constraint that these
        # predictions meet therefore holds for new people too.
        predictions = np.empty(targets.shape)
        for block, has_block in enumerate(_HALVES.T):
            rows = slice(block, None, _BLOCKS)
            predictions[rows] = features[rows] @ slopes[~has_block].mean(axis=0).astype(np.float32)
        multipliers, constant = best_multipliers(problem, margins, predictions, corrected)
        return multipliers, margins + predictions @ multipliers + constant, constant

    def regressions() -> list[_Regression]:
        is_open = problem.may_change(problem.scores)
        nearness = expit(
            leads(corrected) / width_holding(corrected[is_open], problem.weights[is_open], _WEIGHTED_SHARE)
        )
        weights = problem.weights * is_open * nearness * (1 - nearness)
        return _Regression.of_halves(inputs, margins.shape[1] + 1, targets, weights)

    # The first round uses every step. It finds the rows that end near the cut-off, and the mix of the targets by which
    # the steps are then judged.
    is_used = np.full(features.shape[1], True)
    multipliers, corrected, _ = solved(np.array([half.slopes(is_used) for half in regressions()]))
    halves = regressions()
    while True:
        kept = np.array([half.pruned(is_used, multipliers, signs) for half in halves])
        is_used = kept.mean(axis=0) >= _LEAST_KEPT_SHARE
        slopes = np.array([half.slopes(own & is_used) for half, own in zip(halves, kept, strict=True)])
        multipliers, corrected, constant = solved(slopes)
        heights = slopes.mean(axis=0) @ multipliers
        # New multipliers can give a step the wrong sign. The round is then repeated without that step.
        if not (is_wrong := signs * heights[:, 0] < 0).any():
            return spread * heights, spread * (constant - means @ heights)
        is_used &= ~is_wrong


@dataclass(frozen=True)
class _Regression:
    """A weighted ridge regression of several targets on the features, with a constant and the margins as controls."""

    controls: int  # Their number. They are the first inputs, and are neither penalised nor dropped.
    gram: Floats  # Shape (n_inputs, n_inputs), with the penalty added.
    products: Floats  # Shape (n_inputs, n_targets).
    target_covariance: Floats

    @classmethod
    def of_halves(
        cls, inputs: Floats, controls: int, targets: Floats, weights: Floats
    ) -> list["_Regression"]:
        """Return the regression of each half-sample. Its rows count twice, as in a bootstrap sample of full size."""
        # The weights are scaled to add up to the effective number of rows, which makes the standard errors right.
        weights = weights * weights.sum() / (weights @ weights)
        table = np.hstack([inputs, targets], dtype=np.float32) * np.sqrt(weights, dtype=np.float32)[:, None]
        blocks = (np.ascontiguousarray(table[k::_BLOCKS]) for k in range(_BLOCKS))
        by_block, width = np.array([block.T @ block for block in blocks], float), inputs.shape[1]
        penalties = np.diag(np.where(np.arange(width) < controls, 1e-6, _PENALTY_ROWS))
        covariance = np.atleast_2d(np.cov(targets.T, aweights=weights, ddof=0))
        return [
            cls(controls, sums[:width, :width] + penalties, sums[:width, width:], covariance)
            for sums in np.tensordot(2.0 * _HALVES, by_block, 1)
        ]

    def _system(self, is_used: Mask) -> tuple[Floats, Floats]:
        """The normal equations for the controls and the used features."""
        inputs = np.r_[np.full(self.controls, True), is_used]
        return self.gram[np.ix_(inputs, inputs)], self.products[inputs]

    def slopes(self, is_used: Mask) -> Floats:
        """Return the features' slopes, with shape (n_features, n_targets). An unused feature's are zero."""
        slopes = np.zeros((len(is_used), self.products.shape[1]))
        slopes[is_used] = np.linalg.solve(*self._system(is_used))[self.controls :]
        return slopes

    def pruned(self, is_used: Mask, multipliers: Floats, signs: Floats) -> Mask:
        """Drop one feature at a time, while some height has the wrong sign or a z-score under `_LEAST_Z`.

        With several margins, a feature's z-score is the root mean square of those of its heights.
        """
        gram, products = self._system(is_used)
        inverse, signs = np.linalg.inv(gram), np.r_[np.zeros(self.controls), signs[is_used]]
        variances = np.diag(multipliers.T @ self.target_covariance @ multipliers).clip(1e-100)
        heights, diagonal = inverse @ products @ multipliers / np.sqrt(variances), np.diag(inverse).copy()
        may_drop, updates = np.arange(len(gram)) >= self.controls, np.zeros_like(gram)
        for count in range(len(gram)):
            z = np.sqrt((heights**2).mean(axis=1) / np.maximum(diagonal, 1e-100))
            merits = np.where(may_drop, np.where(signs * heights[:, 0] < 0, -z, z), np.inf)
            if merits[k := merits.argmin()] >= _LEAST_Z:
                break
            # Removing an input changes the inverse by a term of rank one. The current inverse is therefore
            # inverse - updates.T @ updates, and only its row k and its diagonal are needed.
            row = inverse[k] - updates[:count, k] @ updates[:count]
            heights -= np.outer(row, heights[k] / row[k])
            updates[count], may_drop[k] = row / np.sqrt(abs(row[k])), False
            diagonal -= updates[count] ** 2
        is_kept = is_used.copy()
        is_kept[is_used] = may_drop[self.controls :]
        return is_kept

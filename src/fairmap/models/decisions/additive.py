"""Correct a score without the group, by a sum of step functions of the other columns.

The best blind decision is a threshold on the expected label plus a multiple of P(group | row) for each constrained rate
(Xian, Yin and Zhao, 2023). Here each of those probabilities is a ridge regression on the columns' steps, so their sum
is additive too. Only rows near the cut-off can change their decision, so the regressions weight those rows most.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fairmap.arrays import Floats, Ints, Mask, rounded
from fairmap.encoding.column_bins import ColumnBins
from fairmap.models.decisions.multipliers import best_multipliers, width_holding
from fairmap.models.decisions.problem import Problem
from fairmap.transport.decisions import StepFunction

# In each round, the regressions weight about this share of the rows, those nearest to the cut-off.
_WEIGHTED_SHARES = (0.9, 0.6)
# A step is kept only if its height is this many standard errors. Fewer steps are easier to read, and are less noisy.
_LEAST_Z = 1.5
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


def best_heights(problem: Problem, features: Floats, signs: Floats) -> tuple[Floats, float]:
    """Return the height of each feature and a constant, in units of the score. Together they are the correction.

    `features` has shape (n_rows, n_features). `signs` has the sign that each height must have, or 0.
    """
    spread = float(problem.scores.std() or 1)
    margins = corrected = (problem.scores - problem.cutoff) / spread
    inputs = np.column_stack([np.ones(len(margins)), margins, features]).astype(np.float32)
    targets = (
        np.hstack(list(map(problem.rate_terms, problem.rate_weights)))
        / (problem.weights / problem.weights.sum())[:, None]
    )
    is_used, heights, constant = np.full(features.shape[1], True), np.zeros(features.shape[1]), 0.0
    for round_number, share in enumerate(_WEIGHTED_SHARES, 1):
        nearness = expit(corrected / width_holding(corrected, share))
        regression = _Regression.of(inputs, targets, problem.weights * nearness * (1 - nearness))
        is_last = round_number == len(_WEIGHTED_SHARES)
        while True:
            slopes = regression.slopes(is_used)
            predictions = features @ slopes.astype(np.float32) - regression.own_influence(is_used)
            multipliers, constant = best_multipliers(problem, margins, predictions, corrected)
            heights, corrected = slopes @ multipliers, margins + predictions @ multipliers + constant
            # The last round drops only steps of the wrong sign, and is repeated until there are none.
            kept = regression.pruned(is_used, multipliers, signs, 0 if is_last else _LEAST_Z)
            is_final, is_used = (kept == is_used).all(), kept
            if is_final or not is_last:
                break
    return spread * heights, spread * constant


@dataclass(frozen=True)
class _Regression:
    """A weighted ridge regression of several targets on a constant, the score and the features."""

    inputs: Floats  # Shape (n_rows, n_inputs).
    targets: Floats  # Shape (n_rows, n_targets).
    weights: Floats
    gram: Floats  # Shape (n_inputs, n_inputs), with the penalty added.
    products: Floats  # Shape (n_inputs, n_targets).
    target_covariance: Floats

    @classmethod
    def of(cls, inputs: Floats, targets: Floats, weights: Floats) -> "_Regression":
        # The weights are scaled to add up to the effective number of rows, which makes the standard errors right.
        weights = weights * weights.sum() / (weights @ weights)
        table = np.hstack([inputs, targets], dtype=np.float32) * np.sqrt(weights, dtype=np.float32)[:, None]
        sums, width = (table.T @ table).astype(float), inputs.shape[1]
        penalties = np.diag(np.r_[1e-6, 1e-6, np.full(width - 2, _PENALTY_ROWS)])
        covariance = np.atleast_2d(np.cov(targets.T, aweights=weights, ddof=0))
        return cls(
            inputs, targets, weights, sums[:width, :width] + penalties, sums[:width, width:], covariance
        )

    def _system(self, is_used: Mask) -> tuple[Floats, Floats]:
        """The normal equations for the constant, the score and the used features."""
        inputs = np.r_[True, True, is_used]
        return self.gram[np.ix_(inputs, inputs)], self.products[inputs]

    def slopes(self, is_used: Mask) -> Floats:
        """Return the features' slopes, with shape (n_features, n_targets). An unused feature's are zero."""
        slopes = np.zeros((len(is_used), self.products.shape[1]))
        slopes[is_used] = np.linalg.solve(*self._system(is_used))[2:]
        return slopes

    def own_influence(self, is_used: Mask) -> Floats:
        """Return how much each row's predictions owe to its own targets, with shape (n_rows, n_targets).

        Without that part they are leave-one-out predictions. Those behave like the predictions for new people, so a
        constraint that they meet holds for new people too.
        """
        gram, products = self._system(is_used)
        inputs, inverse = self.inputs[:, np.r_[True, True, is_used]], np.linalg.inv(gram)
        leverages = self.weights * np.einsum("ri,ri->r", inputs @ inverse.astype(np.float32), inputs)
        residuals = self.targets - inputs @ (inverse @ products).astype(np.float32)
        return (leverages / (1 - leverages).clip(0.1))[:, None] * residuals

    def pruned(self, is_used: Mask, multipliers: Floats, signs: Floats, least_z: float) -> Mask:
        """Drop one feature at a time, while some height has the wrong sign or a z-score under `least_z`."""
        gram, products = self._system(is_used)
        inverse, places, is_kept = np.linalg.inv(gram), np.flatnonzero(is_used), is_used.copy()
        heights, variance = (
            inverse @ products @ multipliers,
            max(multipliers @ self.target_covariance @ multipliers, 1e-300),
        )
        while is_kept.any():
            z = heights[2:] / np.sqrt(variance * np.diag(inverse)[2:].clip(1e-300))
            merits = np.where(is_kept[places], np.where(signs[places], signs[places] * z, np.abs(z)), np.inf)
            if merits.min() >= least_z:
                break
            k = merits.argmin() + 2
            is_kept[places[k - 2]] = False
            # Removing an input changes the inverse and the solution by a term of rank one.
            heights = heights - inverse[k] * heights[k] / inverse[k, k]
            inverse = inverse - np.outer(inverse[k], inverse[k]) / inverse[k, k]
        return is_kept

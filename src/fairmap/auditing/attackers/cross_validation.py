"""Guess each row's group with a model that never saw the row."""

from collections.abc import Iterator

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.attackers.models import MODELS
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.table.folds import FOLDS


def splits(folds: Ints, donor_folds: Ints | None = None) -> Iterator[tuple[Mask, Mask]]:
    """The rows to fit on, and those held out. Folds 0 to 2 train each other, so do 3 to 5, and so on.

    With `donor_folds`, a row that is a copy of a held-out one is not fitted on, unless no other row is left.
    """
    for fold in np.unique(folds):
        fit = (folds != fold) & (folds // FOLDS == fold // FOLDS)
        without_copies = fit if donor_folds is None else fit & (donor_folds != fold)
        yield without_copies if without_copies.any() else fit, folds == fold


def out_of_fold_probabilities(
    model: str, values: Floats, categorical: Mask, groups: Ints, folds: Ints, weights: Floats
) -> Floats:
    """Rows x groups, by a class-balanced model."""
    scales, found = FeatureScales.learn(values, categorical), np.zeros((len(groups), groups.max() + 1))
    for fit, held in splits(folds):
        fitted = MODELS[model].fit(scales, values[fit], groups[fit], weights[fit], balanced=True)
        found[held] = fitted.probabilities(values[held], found.shape[1])
    return found


def out_of_fold_predictions(
    model: str, values: Floats, categorical: Mask, groups: Ints, folds: Ints, weights: Floats | None = None
) -> Ints:
    weights = np.ones(len(groups)) if weights is None else weights
    return out_of_fold_probabilities(model, values, categorical, groups, folds, weights).argmax(axis=1)


def predictions_by_count(
    column: Floats, groups: Ints, folds: Ints, weights: Floats, *, categorical: bool = False
) -> Ints:
    """From one column alone: the group of which the largest share has the row's category, or bin."""
    filled, bins = column[~np.isnan(column)], int(np.clip(len(column) ** 0.5 / 3, 2, 40))
    if not categorical and len(np.unique(filled)) > bins:
        edges = np.unique(np.quantile(filled, np.linspace(0, 1, bins + 1)[1:-1], method="lower"))
        column = np.where(
            np.isnan(column), -1, np.searchsorted(edges, column) + np.searchsorted(edges, column, "right")
        )
    codes, guessed = np.unique(column, return_inverse=True)[1], np.zeros_like(groups)
    for fit, held in splits(folds):
        counts = np.zeros((codes.max() + 1, groups.max() + 1))
        np.add.at(counts, (codes[fit], groups[fit]), weights[fit])
        guessed[held] = (counts / np.maximum(counts.sum(axis=0), 1e-300)).argmax(axis=1)[codes[held]]
    return guessed


def balanced_error(guessed: Ints, groups: Ints, weights: Floats | None = None) -> float:
    """Equation 3 of the paper, over the groups that have rows."""
    sizes, right = np.bincount(groups, weights), (guessed == groups) * (1 if weights is None else weights)
    return float(1 - (np.bincount(groups, right)[sizes > 0] / sizes[sizes > 0]).mean())

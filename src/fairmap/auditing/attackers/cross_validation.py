"""Guess each row's group with a model that was not trained on that row."""

from collections.abc import Iterator

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.attackers.models import MODELS
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.table.folds import FOLDS


def splits(folds: Ints, donor_folds: Ints | None = None) -> Iterator[tuple[Mask, Mask]]:
    """Yield, for each fold, a mask of the training rows and a mask of the held-out rows.

    Folds come in sets of three, and a fold's training rows are the other folds of its set: 0 to 2, 3 to 5, and so on.
    Fold -1 is alone in its set, so it has no training rows.

    `donor_folds` has the fold of the real row that each row is a copy of. Copies of held-out rows are then left out of
    the training rows, unless that would leave none.
    """
    for fold in np.unique(folds):
        fit = (folds != fold) & (folds // FOLDS == fold // FOLDS)
        without_copies = fit if donor_folds is None else fit & (donor_folds != fold)
        yield without_copies if without_copies.any() else fit, folds == fold


def out_of_fold_probabilities(
    model: str, values: Floats, categorical: Mask, groups: Ints, folds: Ints, weights: Floats
) -> Floats:
    """Return each row's probability of each group, with shape (n_rows, n_groups).

    `model` is a key of `MODELS`, and is trained with equal total weight for every group. `values` has shape
    (n_rows, n_columns), and `categorical` has shape (n_columns,).
    """
    scales = FeatureScales.learn(values, categorical)
    probabilities = np.zeros((len(groups), groups.max() + 1))
    for fit, held in splits(folds):
        fitted = MODELS[model].fit(scales, values[fit], groups[fit], weights[fit], balanced=True)
        probabilities[held] = fitted.probabilities(values[held], probabilities.shape[1])
    return probabilities


def out_of_fold_predictions(
    model: str, values: Floats, categorical: Mask, groups: Ints, folds: Ints, weights: Floats | None = None
) -> Ints:
    """Return each row's most probable group under `out_of_fold_probabilities`."""
    weights = np.ones(len(groups)) if weights is None else weights
    return out_of_fold_probabilities(model, values, categorical, groups, folds, weights).argmax(axis=1)


def predictions_by_count(
    column: Floats, groups: Ints, folds: Ints, weights: Floats, *, categorical: bool = False
) -> Ints:
    """Guess each row's group from one column, out of fold, with a frequency table in place of a model.

    The guess is the group that has the largest share of its own rows in the row's category. A number with many distinct
    values is first cut into quantile bins. All the arrays, and the result, have shape (n_rows,).
    """
    filled = column[~np.isnan(column)]
    bins = int(np.clip(len(column) ** 0.5 / 3, 2, 40))
    if not categorical and len(np.unique(filled)) > bins:
        edges = np.unique(np.quantile(filled, np.linspace(0, 1, bins + 1)[1:-1], method="lower"))
        column = np.where(
            np.isnan(column), -1, np.searchsorted(edges, column) + np.searchsorted(edges, column, "right")
        )
    codes = np.unique(column, return_inverse=True)[1]
    guessed = np.zeros_like(groups)
    for fit, held in splits(folds):
        counts = np.zeros((codes.max() + 1, groups.max() + 1))
        np.add.at(counts, (codes[fit], groups[fit]), weights[fit])
        guessed[held] = (counts / np.maximum(counts.sum(axis=0), 1e-300)).argmax(axis=1)[codes[held]]
    return guessed


def balanced_error(guessed: Ints, groups: Ints, weights: Floats | None = None) -> float:
    """Return the balanced error rate (BER), which is equation 3 of the Fair Mapping paper.

    BER = the mean of P(guess != g | group = g), over the groups g that have rows.
    """
    sizes = np.bincount(groups, weights)
    right = (guessed == groups) * (1 if weights is None else weights)
    return float(1 - (np.bincount(groups, right)[sizes > 0] / sizes[sizes > 0]).mean())

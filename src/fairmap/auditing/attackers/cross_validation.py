"""Predict each row with a model that was not trained on that row."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.attackers.models import MODELS, Learner, small_models
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.auditing.features.feature import Feature
from fairmap.cores import on_all_cores, one_thread
from fairmap.messages import quietly
from fairmap.table.folds import FOLDS

T = TypeVar("T")

# Folds are fitted side by side from this many rows. A smaller fit spends most of its time in Python, where threads only
# wait for each other.
_SIDE_BY_SIDE_ROWS = 8000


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


def for_each_fold(work: Callable[[Mask, Mask], T], folds: Ints, donor_folds: Ints | None = None) -> list[T]:
    """Return `work(training rows, held-out rows)` for each of the `splits`, using all cores if the rows are many."""

    def on_one_thread(split: tuple[Mask, Mask]) -> T:
        with one_thread("openmp"):  # OpenMP's limit belongs to the thread that sets it
            return work(*split)

    with small_models(), quietly(notices=False):
        if len(folds) < _SIDE_BY_SIDE_ROWS:
            return [work(*split) for split in splits(folds, donor_folds)]
        return list(on_all_cores("Fitting folds", on_one_thread, list(splits(folds, donor_folds))))


class CrossValidated:
    """A model for each fold. Every row is predicted by the model that was not trained on its fold."""

    def __init__(
        self,
        learner: Learner,
        values: Floats,
        target: Floats | Ints,
        folds: Ints,
        weights: Floats,
        donor_folds: Ints | None = None,
    ) -> None:
        """Train on `values`, with shape (n_rows, n_columns). Rows whose `target` is NaN are only predicted."""
        self._encode = learner.encode
        inputs, is_known = learner.encode(values), ~np.isnan(target)

        def fitted(fit: Mask, held: Mask) -> tuple[Any, Mask]:
            rows = fit & is_known
            return learner.fit(inputs[rows], 1.0 * target[rows], weights[rows]), held

        self._models = for_each_fold(fitted, folds, donor_folds)
        self.predictions = self._predicted(inputs)  # of the rows in `values`
        self._predicted_versions = [(values, self.predictions)]

    def predict(self, values: Floats) -> Floats:
        """Return the predictions for another version of the same rows, such as the mapped one."""
        if not any(values is version for version, _ in self._predicted_versions):
            self._predicted_versions.append((values, self._predicted(self._encode(values))))
        return next(predictions for version, predictions in self._predicted_versions if values is version)

    def _predicted(self, inputs: Any) -> Floats:
        with small_models():
            by_fold = np.concatenate([predict(inputs[held]) for predict, held in self._models])
        return by_fold[np.argsort(np.concatenate([np.flatnonzero(held) for _, held in self._models]))]


def out_of_fold_probabilities(
    model: str, values: Floats, categorical: Mask, groups: Ints, folds: Ints, weights: Floats
) -> Floats:
    """Return each row's probability of each group, with shape (n_rows, n_groups).

    `model` is a key of `MODELS`, and is trained with equal total weight for every group. `values` has shape
    (n_rows, n_columns), and `categorical` has shape (n_columns,).
    """
    learner = MODELS[model].classifier(
        FeatureScales.learn(values, categorical), groups.max() + 1, balanced=True
    )
    return CrossValidated(learner, values, groups, folds, weights).predictions


def out_of_fold_predictions(
    model: str, values: Floats, categorical: Mask, groups: Ints, folds: Ints, weights: Floats | None = None
) -> Ints:
    """Return each row's most probable group under `out_of_fold_probabilities`."""
    weights = np.ones(len(groups)) if weights is None else weights
    return out_of_fold_probabilities(model, values, categorical, groups, folds, weights).argmax(axis=1)


def predictions_by_count(feature: Feature, groups: Ints, folds: Ints, weights: Floats) -> Ints:
    """Guess each row's group from one feature, out of fold, with a frequency table in place of a model.

    The guess is the group that has the largest share of its own rows in the row's category or bin. All the arrays, and
    the result, have shape (n_rows,).
    """
    codes = feature.codes if feature.ordered else pd.factorize(feature.values, use_na_sentinel=False)[0]
    guessed, shape = np.zeros_like(groups), (int(codes.max()) + 1, groups.max() + 1)
    cells = np.ravel_multi_index((codes, groups), shape)
    for fit, held in splits(folds):
        counts = np.bincount(cells, weights * fit, shape[0] * shape[1]).reshape(shape)
        guessed[held] = (counts / np.maximum(counts.sum(axis=0), 1e-300)).argmax(axis=1)[codes[held]]
    return guessed


def balanced_error(guessed: Ints, groups: Ints, weights: Floats | None = None) -> float:
    """Return the balanced error rate (BER), which is equation 3 of the Fair Mapping paper.

    BER = the mean of P(guess != g | group = g), over the groups g that have rows.
    """
    sizes = np.bincount(groups, weights)
    right = (guessed == groups) * (1 if weights is None else weights)
    return float(1 - (np.bincount(groups, right)[sizes > 0] / sizes[sizes > 0]).mean())

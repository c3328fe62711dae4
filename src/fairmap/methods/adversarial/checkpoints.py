"""Choose a generator's checkpoint by what trees that took no part in training make of its decoded rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from fairmap.arrays import Floats, Mask
from fairmap.auditing.attackers.cross_validation import balanced_error, out_of_fold_predictions
from fairmap.auditing.attackers.models import MODELS
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.variables import distances
from fairmap.table.folds import stratified_group_folds

_VALIDATION_SHARE, _MOST_VALIDATION_ROWS = 0.15, 4000  # those give a balanced error to about 0.01
_FEWEST_TO_JUDGE = 25  # validation rows of each group; fewer would judge by noise, and are better trained on


class Measures(NamedTuple):
    shortfall: float  # chance less the attacker's balanced error
    shortfall_og: float  # the same, with the privileged rows as they were
    pc: float
    moved_privileged: float
    moved_protected: float


def validation_rows(data: Dataset, rng: np.random.Generator) -> Mask:
    """None at all, where a group is too small."""
    held = np.zeros(len(data), bool)
    sizes = np.minimum(np.bincount(data.groups) * _VALIDATION_SHARE, _MOST_VALIDATION_ROWS / len(data.shares))
    for group, size in enumerate(sizes.astype(int) * (sizes.min() >= _FEWEST_TO_JUDGE)):
        held[rng.permutation(np.flatnonzero(data.groups == group))[:size]] = True
    return held


class Validator:
    def __init__(self, training: Dataset, validation: Dataset) -> None:
        self.data = validation
        self.categorical = np.array([isinstance(v.encoder, CategoryEncoder) for v in training.variables])
        self.folds = stratified_group_folds(validation.groups, np.random.default_rng(0))
        with threadpool_limits(1):
            scales = FeatureScales.learn(training.values, self.categorical)
            self.classify = MODELS["trees"].fit(scales, training.values, training.groups, balanced=False)

    def measure(self, mapped: Floats) -> Measures:
        values, groups, protected = self.data.values, self.data.groups, self.data.groups > 0

        def shortfall(view: Floats) -> float:
            guessed = out_of_fold_predictions("trees", view, self.categorical, groups, self.folds)
            return abs(1 - 1 / len(self.data.shares) - balanced_error(guessed, groups))

        moved = distances(self.data.variables, values, mapped)
        with threadpool_limits(1):
            return Measures(
                shortfall(mapped),
                shortfall(np.where(protected[:, None], mapped, values)),
                float(np.mean(self.classify(mapped[protected]) == 0)),
                float(moved[~protected].mean()),
                float(moved[protected].mean()),
            )

    def best(self, losses: Sequence[float]) -> int:
        """An earlier checkpoint must beat the later ones by more than the validation rows' noise."""
        lateness = np.linspace(0, 1, len(losses)) / np.bincount(self.data.groups).min() ** 0.5
        return int(np.argmin(losses - lateness))

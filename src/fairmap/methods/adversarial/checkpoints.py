"""Choose the best checkpoint of a generator, on validation rows.

The decoded rows are judged by boosted trees. The generator was never trained against those, so it cannot have learned
to exploit their weaknesses.
"""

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
from fairmap.randomness import RowGenerator
from fairmap.table.folds import stratified_group_folds
from fairmap.transport.step import Batch, Step

_VALIDATION_SHARE = 0.15  # the share of each group's rows that is held out
_MOST_VALIDATION_ROWS = 4000  # over all groups; enough to estimate a balanced error to about 0.01
# Validation needs this many rows of every group. With fewer, the choice of a checkpoint would be mostly noise, and the
# rows are better used for training.
_FEWEST_TO_JUDGE = 25


class Measures(NamedTuple):
    """How well one checkpoint does on the validation rows."""

    shortfall: float  # how far the attacker's balanced error is from that of random guessing
    shortfall_og: float  # the same, but with the original privileged rows in place of the mapped ones
    pc: float  # the share of mapped protected rows that a classifier of real rows takes for privileged
    moved_privileged: float  # the mean change in a value of a privileged row, from 0 to 1
    moved_protected: float  # the mean change in a value of a protected row, from 0 to 1


def validation_rows(data: Dataset, rng: np.random.Generator) -> Mask:
    """Return a mask of the rows to hold out for validation. No row is held out if any group is too small."""
    held = np.zeros(len(data), bool)
    sizes = np.minimum(np.bincount(data.groups) * _VALIDATION_SHARE, _MOST_VALIDATION_ROWS / len(data.shares))
    counts = sizes.astype(int) if sizes.min() >= _FEWEST_TO_JUDGE else np.zeros(len(sizes), int)
    for group, size in enumerate(counts):
        held[rng.permutation(np.flatnonzero(data.groups == group))[:size]] = True
    return held


class Validator:
    """Measures checkpoints on the validation rows, and picks the best one."""

    def __init__(self, training: Dataset, validation: Dataset) -> None:
        self.data = validation
        self.categorical = np.array([isinstance(v.encoder, CategoryEncoder) for v in training.variables])
        self.folds = stratified_group_folds(validation.groups, np.random.default_rng(0))
        with threadpool_limits(1):
            scales = FeatureScales.learn(training.values, self.categorical)
            self.classify = MODELS["trees"].fit(scales, training.values, training.groups, balanced=False)

    def measure(self, generator: Step, seed: int) -> Measures:
        """Map the validation rows with one checkpoint's `generator` and the random `seed`, and measure the result."""
        values, groups, protected = self.data.values, self.data.groups, self.data.groups > 0
        mapped = generator.apply(
            Batch(self.data.variables, values, values, groups, RowGenerator.numbered(seed, len(values)))
        )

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
        """Return the index of the checkpoint with the lowest loss, with a preference for later checkpoints.

        The first checkpoint must beat the last by 1 / sqrt(n), where n is the number of validation rows in the smallest
        group. That is the scale of the sampling noise. The margin is proportionally smaller for closer checkpoints.
        """
        late_bonus = np.linspace(0, 1, len(losses)) / np.bincount(self.data.groups).min() ** 0.5
        return int(np.argmin(losses - late_bonus))

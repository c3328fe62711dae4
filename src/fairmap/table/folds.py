"""Folds for cross-validation."""

import numpy as np

from fairmap.arrays import Ints

FOLDS = 3  # as in Fair Mapping's experiments


def stratified_group_folds(
    strata: Ints, rng: np.random.Generator, people: Ints | None = None, folds: int = FOLDS
) -> Ints:
    """Each row's fold. Every stratum is dealt evenly, starting with fold 0, and a person's rows stay together.

    scikit-learn's `StratifiedGroupKFold` loops over the people in Python, and is a thousand times slower.
    """
    _, first, person = np.unique(np.arange(len(strata)) if people is None else people, True, True)
    order = np.lexsort([rng.random(len(first)), strata[first]])
    dealt = strata[first][order]
    result = np.empty(len(first), int)
    result[order] = (np.arange(len(first)) - np.searchsorted(dealt, dealt)) % folds
    return result[person]

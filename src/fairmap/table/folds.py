"""Folds for cross-validation."""

import numpy as np

from fairmap.arrays import Ints, Mask

FOLDS = 3  # The number of folds used in the experiments of the Fair Mapping paper.


def stratified_group_folds(
    strata: Ints, rng: np.random.Generator, people: Ints | None = None, folds: int = FOLDS
) -> Ints:
    """Assign each row to a fold, so that the strata are balanced and all the rows of a person stay together.

    `strata`, `people` and the result have shape (n_rows,). By default each row is its own person. Within each stratum,
    the people are shuffled and assigned to folds 0, 1, 2, ... in turn. A person belongs to the stratum of their first
    row.

    scikit-learn's `StratifiedGroupKFold` does a similar job, but it loops over the people in Python and is a thousand
    times slower.
    """
    _, first_rows, person = np.unique(np.arange(len(strata)) if people is None else people, True, True)
    order = np.lexsort([rng.random(len(first_rows)), strata[first_rows]])
    sorted_strata = strata[first_rows][order]
    person_folds = np.empty(len(first_rows), int)
    person_folds[order] = (np.arange(len(first_rows)) - np.searchsorted(sorted_strata, sorted_strata)) % folds
    return person_folds[person]


def rows_to_fit_on(held: Mask, strata: Ints) -> Mask:
    """Return the rows outside the mask `held`, and also the rows of any stratum that occurs only inside it.

    A map cannot transform the rows of a group that it was not fitted on, so such a group must not be held out.
    """
    return ~held | ~np.isin(strata, strata[~held])

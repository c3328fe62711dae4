"""How strongly each pair of coded columns is related, for all pairs at once."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Ints

_MOST_ROWS = 20_000  # ample to rank the pairs
_FUNCTIONS = 4  # of each column: the code itself, which suits ordered ones, and three random ones


def associations(columns: Sequence[Ints]) -> Floats:
    """The sum of squared correlations between a few functions of either column's codes."""
    rng, features = np.random.default_rng(0), []
    for codes in columns:
        table = np.column_stack(
            [np.arange(codes.max() + 1), rng.normal(size=(codes.max() + 1, _FUNCTIONS - 1))]
        )
        values = table[codes[:: len(codes) // _MOST_ROWS + 1]]
        values -= values.mean(axis=0)
        features.append(values / (np.linalg.norm(values, axis=0) + 1e-6))
    stacked = np.hstack(features)
    return (
        ((stacked.T @ stacked) ** 2)
        .reshape(len(columns), _FUNCTIONS, len(columns), _FUNCTIONS)
        .sum(axis=(1, 3))
    )

"""A fast measure of the association between every pair of coded columns."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Ints

_MOST_ROWS = 20_000  # longer columns are subsampled; this many rows are ample for ranking the pairs
# The number of features of each column: the code itself, which suits ordered columns, and three random functions of the
# code, which can pick up a relation between unordered categories.
_FUNCTIONS = 4


def associations(columns: Sequence[Ints]) -> Floats:
    """Return the strength of association between each pair of columns, with shape (n_columns, n_columns).

    Each column is an array of codes with shape (n_rows,), and is expanded into a few features. The strength for two
    columns is the sum of corr(f, g)^2 over all features f of the first and g of the second.
    """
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

"""Aliases for the array types that the layers exchange, and two small array helpers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Objects = NDArray[np.object_]
Array = Any  # a NumPy array or a JAX array


def differs(before: Floats, after: Floats) -> Mask:
    """Return a mask of the values that changed. NaN stands for a blank, and two blanks count as equal."""
    return (before != after) & ~(np.isnan(before) & np.isnan(after))


def crosstab(rows: Ints, columns: Ints, shape: tuple[int, int]) -> Floats:
    """Count each pair of codes. Entry [r, c] is the number of positions where `rows` is r and `columns` is c."""
    return np.bincount(rows * shape[1] + columns, minlength=shape[0] * shape[1]).reshape(shape).astype(float)

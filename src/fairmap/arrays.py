"""Names for the array types that pass between layers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Objects = NDArray[np.object_]
Array = Any  # NumPy's or JAX's


def differs(before: Floats, after: Floats) -> Mask:
    """Which cells changed, where NaN is a blank and equals another blank."""
    return (before != after) & ~(np.isnan(before) & np.isnan(after))


def crosstab(rows: Ints, columns: Ints, shape: tuple[int, int]) -> Floats:
    return np.bincount(rows * shape[1] + columns, minlength=shape[0] * shape[1]).reshape(shape).astype(float)

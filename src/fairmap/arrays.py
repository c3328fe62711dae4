"""Aliases for the array types that the layers exchange, and helpers that compare, count, normalise and round."""

from math import floor, log10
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


def softmax(logits: Floats) -> Floats:
    """Return the softmax over the last axis.

    Unlike SciPy's, it puts a floor under the logits. Without one it would make subnormal numbers, on which arithmetic
    is very slow in single precision.
    """
    floor = -20 if logits.dtype == np.float32 else -300
    weights = logits - logits.max(axis=-1, keepdims=True)
    np.exp(np.maximum(weights, floor, out=weights), out=weights)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


def rounded(values: Floats, places: Ints | int) -> Floats:
    """Round so that each result prints with at most `places` decimals. -1 rounds to tens, -2 to hundreds, and so on."""
    scale = 10.0 ** np.clip(np.abs(places), 0, 22)
    to_decimals = np.rint(values * scale) / scale
    # Scaling is inexact past 2^53 or 10^22, so such values are left alone. Adding 0.0 turns -0.0 into 0.0.
    is_left = (np.abs(values) * scale >= 2.0**53) | (np.asarray(places) > 22)
    return (
        np.where(
            np.asarray(places) >= 0, np.where(is_left, values, to_decimals), np.rint(values / scale) * scale
        )
        + 0.0
    )


def most_decimals(values: Floats) -> int:
    """The fewest decimal places to which all the values can be rounded without a change. None may be NaN."""
    places = 0
    while len(values := values[rounded(values, places) != values]):
        # Only values that need more places are left. Formatting all of them would be slow, so count the decimals of
        # the one nearest to zero, which usually has the most.
        text = np.format_float_positional(values[np.abs(values).argmin()])
        places = max(places + 1, len(text.partition(".")[2]))
    return places


def roundest_between(low: float, high: float) -> float:
    """Return the number with the fewest significant digits from `low` to `high`, both included."""
    if low <= 0 <= high:
        return 0.0
    first = -floor(log10(max(abs(low), abs(high))))
    for places in range(first, first + 16):
        for candidate in (round(float(low + high) / 2, places), round(float(high), places)):
            if low <= candidate <= high:
                return candidate
    return float(high)


def from_single_precision(values: Array) -> Floats:
    """Return the shortest decimals that stand for these values in single precision: 0.1, and not 0.10000000149."""
    return np.asarray(values, np.float32).astype(str).astype(float)

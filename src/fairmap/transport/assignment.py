"""Solve an assignment problem exactly, from a warm start."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from fairmap.arrays import Floats, Ints

# The entropic regularisation of the warm start, as a share of the mean reduced cost, and its number of steps. On 2,000
# rows of Adult, these made the whole solution five times as fast. Half or twice the regularisation did nearly as well.
_REGULARISATION, _SINKHORN_STEPS = 0.03, 30
# The floor on the kernel's exponent, which keeps the scalings within the range of single precision.
_LOWEST_EXPONENT = -25


def cheapest_assignment(costs: Floats) -> Ints:
    """Return the column for each row of a square cost matrix, such that the total cost is least.

    Subtracting a number from a whole row or column does not change the best assignment. SciPy's solver is much faster
    if those numbers are near the optimal dual variables, so they are first estimated by Sinkhorn's algorithm.
    """
    reduced = costs - costs.min(axis=0)
    reduced -= reduced.min(axis=1, keepdims=True)
    if epsilon := _REGULARISATION * reduced.mean():
        kernel = np.exp(np.maximum(reduced.astype(np.float32) / np.float32(-epsilon), _LOWEST_EXPONENT))
        column_scales = np.ones(len(costs), np.float32)
        for _ in range(_SINKHORN_STEPS):
            column_scales = 1 / ((1 / (kernel @ column_scales)) @ kernel)
        reduced -= epsilon * np.log(column_scales)
    return linear_sum_assignment(reduced)[1]

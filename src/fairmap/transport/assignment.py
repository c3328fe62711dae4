"""Solve an assignment problem exactly, from a warm start."""

import numpy as np

from fairmap.arrays import Floats, Ints

# The entropic regularisation at the start, as a share of the mean reduced cost. It is halved after each stage. With
# these settings, real problems of 2,500 to 4,000 rows were solved up to four times as fast as with one plain stage.
_REGULARISATION, _STAGES, _STEPS_A_STAGE = 0.06, 5, 14
# The over-relaxation of a Sinkhorn step. It converges for values under 2, and fastest near 2.
_RELAXATION = 1.8
# The floor on the kernel's entries, which keeps their squares and the scalings within the range of single precision.
_LEAST_KERNEL = 1e-9
# A smaller problem is solved before a warm start would be ready.
_FEWEST_TO_WARM = 150


def cheapest_assignment(costs: Floats) -> Ints:
    """Return the column for each row of a square cost matrix, such that the total cost is least.

    Subtracting a number from a whole column does not change the best assignment. SciPy's solver is much faster if
    those numbers are near the optimal dual variables, so they are estimated first. They are subtracted from `costs`
    in place, because copying a large matrix takes a fifth of the time.
    """
    from scipy.optimize import linear_sum_assignment  # It is slow to import, and no saved map needs it.

    if len(costs) >= _FEWEST_TO_WARM:
        costs -= _column_duals(costs)
    return linear_sum_assignment(costs)[1]


@np.errstate(all="ignore")
def _column_duals(costs: Floats) -> Floats:
    """Estimate the dual variable of each column, with shape (n,), by Sinkhorn's algorithm with epsilon scaling.

    Each stage scales the rows and the columns of the kernel exp(-reduced costs / epsilon) until they sum to about 1.
    Squaring the scaled kernel then halves epsilon.
    """
    kernel = costs.astype(np.float32)
    duals = kernel.min(axis=0).astype(float)
    kernel -= duals.astype(np.float32)
    kernel -= kernel.min(axis=1, keepdims=True)
    if not (epsilon := _REGULARISATION * float(kernel.mean())):
        return duals
    # The first stage squares the kernel too, so it starts at twice the regularisation.
    kernel /= -2 * epsilon
    np.exp(np.maximum(kernel, np.float32(np.log(_LEAST_KERNEL)), out=kernel), out=kernel)
    for _ in range(_STAGES):
        np.square(np.maximum(kernel, _LEAST_KERNEL, out=kernel), out=kernel)
        row_scales, column_scales = np.ones((2, len(costs)), np.float32)
        for step in range(_STEPS_A_STAGE):
            relaxation = _RELAXATION if 0 < step < _STEPS_A_STAGE - 1 else 1
            row_scales *= (row_scales * (kernel @ column_scales)) ** -relaxation
            column_scales *= (column_scales * (row_scales @ kernel)) ** -relaxation
        if not np.isfinite(log_scales := np.log(column_scales)).all():
            break  # The scalings overflowed. Any finite estimate still gives the exact solution.
        duals += epsilon * log_scales
        kernel *= column_scales
        kernel *= row_scales[:, None]
        epsilon /= 2
    return duals

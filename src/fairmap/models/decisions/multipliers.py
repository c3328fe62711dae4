"""Choose how much of each of a few given corrections to add to a score, so that the decisions meet the constraint.

A decision is a step in the corrected score, which has no gradient. It is replaced by a narrow logistic curve, and the
smooth problem is solved by sequential quadratic programming.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from fairmap.arrays import Floats, Ints
from fairmap.models.decisions.problem import Problem

# The share of the rows that the logistic curve spans at each stage. A wide curve finds the region of the optimum, and a
# narrow one makes the smooth rates equal the true ones.
_SMOOTHED_SHARES = (0.3, 0.08, 0.02)
# Far from its start the curve is flat, and the solver would be lost there. So one solve may move each multiplier by
# only this many of the curve's widths. A solve that reaches that limit is repeated, up to this many times.
_REACH, _MOST_SOLVES = 3.0, 6
# The penalty in the objective for each unit by which a gap in rates exceeds the tolerance. If the constraint cannot be
# met, this makes the solver miss it by as little as possible.
_MISS_COST = 20.0
# The largest multiplier of a correction, when both the score and the correction have a standard deviation of 1.
_LARGEST_MULTIPLIER = 10.0
# A tolerance of 0 would make each pair of inequalities degenerate.
_LEAST_TOLERANCE = 5e-4


class _Totals(NamedTuple):
    """The gain, the share approved and each rate in each group, as `settled + decisions @ terms`."""

    terms: Floats  # Shape (n_rows, n_totals), for the rows whose decision may change.
    settled: Floats  # What the other rows add.
    rated: Ints  # The indices of the rates that are constrained.


def width_holding(margins: Floats, share: float) -> float:
    """Return the scale of a logistic curve whose steep part covers the `share` of `margins` that are nearest to 0."""
    return max(float(np.quantile(np.abs(margins[:: len(margins) // 5000 + 1]), share)) / 2, 1e-3)


def best_multipliers(
    problem: Problem, margins: Floats, corrections: Floats, start: Floats
) -> tuple[Floats, float]:
    """Return multipliers and a constant, for approving where margins + corrections @ multipliers + constant >= 0.

    `corrections` has shape (n_rows, n_corrections). The search begins near the corrected margins `start`.
    """
    shares = problem.weights / problem.weights.sum()
    gains = shares * (problem.calibration(problem.scores) - problem.break_even)
    # The decisions times these columns give the gain, the share approved, and each rate in each group.
    terms = np.column_stack(
        [gains / (np.abs(gains).sum() or 1), shares, *map(problem.rate_terms, problem.rate_weights)]
    )
    # The rows whose decision may not change add only a constant to each total, so they are left out from here on.
    is_open = problem.may_change(problem.scores)
    settled, is_rated = np.dot(~is_open & (problem.scores >= problem.cutoff), terms), terms[:, 2:].any(axis=0)
    totals = _Totals(terms[is_open], settled, 2 + np.flatnonzero(is_rated))
    margins, corrections, start = margins[is_open], corrections[is_open], start[is_open]
    # The corrections are whitened, since those of different groups are strongly correlated.
    means = corrections.mean(axis=0)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(corrections.T, ddof=0)))
    is_real = variances > 1e-6 * variances.max()
    whitening = axes[:, is_real] / np.sqrt(variances[is_real])
    directions = np.column_stack([(corrections - means) @ whitening, np.ones(len(margins))])
    point: Floats = (start - margins) @ directions / len(margins)
    # Where few are approved, or few declined, a curve as wide as usual would blur all of those people.
    narrowing = np.clip(5 * min(problem.approved_share, 1 - problem.approved_share), 0.05, 1)
    for share in _SMOOTHED_SHARES:
        point[-1] += _constant_for_share(problem, totals, margins + directions @ point)
        width = width_holding(margins + directions @ point, share * narrowing)
        for _ in range(_MOST_SOLVES):
            step = _solved(
                problem, (margins + directions @ point) / width, directions / width, totals, _REACH * width
            )
            point = np.clip(point + step, -_LARGEST_MULTIPLIER, _LARGEST_MULTIPLIER)
            if np.abs(step).max() < 0.99 * _REACH * width:
                break
    point[-1] += _constant_for_share(problem, totals, margins + directions @ point)
    multipliers = whitening @ point[:-1]
    return multipliers, float(point[-1] - means @ multipliers)


def _constant_for_share(problem: Problem, totals: _Totals, margins: Floats) -> float:
    """Return what must be added to these margins from the cut-off, so that the share approved is within its bounds."""
    settled, shares = totals.settled[1], totals.terms[:, 1]
    approved = settled + shares @ (margins >= 0)
    wanted = problem.goal.approve or np.clip(approved, *problem.share_bounds)
    if wanted == approved:
        return 0.0
    order = np.argsort(-margins)
    count = np.abs(settled + np.cumsum(shares[order]) - wanted).argmin() + 1
    return -float(margins[order[count - 1 : count + 1]].mean())


def _solved(problem: Problem, margins: Floats, directions: Floats, totals: _Totals, reach: float) -> Floats:
    """Maximise the smooth gain over x, where each row is approved with probability expit(margins + directions @ x).

    Each entry of x stays within `reach` of 0.

    The solver's variables are x, the top value of each rate, and the amount by which the tolerance is missed.
    """
    start, size = np.zeros(directions.shape[1]), directions.shape[1]
    rate_count, goal = len(problem.rate_weights), problem.goal
    # The constraints are on_totals @ totals + on_others @ (tops, miss) + offsets >= 0.
    terms, settled, rated = totals
    on_rates, on_tops = (
        np.eye(len(settled))[rated],
        np.eye(rate_count + 1)[(rated - 2) // problem.group_count],
    )
    ratios, on_share = problem.least_ratios[(rated - 2) % problem.group_count], np.eye(len(settled))[1]
    least, most = problem.share_bounds if goal.approve is None else (goal.approve - 1e-4, goal.approve + 1e-4)
    on_totals = np.vstack([-on_rates, on_rates, on_share, -on_share])
    on_miss = np.eye(rate_count + 1)[-1]
    on_others = np.vstack([on_tops, on_miss - ratios[:, None] * on_tops, 0 * on_miss, 0 * on_miss])
    tolerances = np.full(len(rated), max(goal.tolerance, _LEAST_TOLERANCE))
    offsets = np.r_[0 * tolerances, tolerances, -least, most]

    @lru_cache(1)
    def approved(x: bytes) -> Floats:
        return expit(margins + directions @ np.frombuffer(x))

    @lru_cache(1)
    def slopes(x: bytes) -> Floats:
        steepness = approved(x) * (1 - approved(x))
        near = steepness > 1e-4
        return terms[near].T * steepness[near] @ directions[near]

    def values(v: Floats) -> Floats:
        return settled + approved(v[:size].tobytes()) @ terms

    first_rates = values(start)[2:].reshape(rate_count, -1)
    result = minimize(
        lambda v: _MISS_COST * v[-1] - values(v)[0],
        np.r_[start, first_rates.max(axis=1), np.ptp(first_rates, axis=1).max()],
        jac=lambda v: np.r_[-slopes(v[:size].tobytes())[0], _MISS_COST * on_miss],
        bounds=[(-reach, reach)] * size + [(0, 1)] * (rate_count + 1),
        constraints={
            "type": "ineq",
            "fun": lambda v: on_totals @ values(v) + on_others @ v[size:] + offsets,
            "jac": lambda v: np.hstack([on_totals @ slopes(v[:size].tobytes()), on_others]),
        },
        method="SLSQP",
        options={"maxiter": 60, "ftol": 1e-5},
    )
    return result.x[:size]

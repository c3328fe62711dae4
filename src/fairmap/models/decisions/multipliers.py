"""Choose how much of each of a few given corrections to add to the scores, so that the decisions meet the constraint.

A decision is one of two or more classes. *Margins* have shape (n_rows, n_classes - 1), and hold each other class's
score minus that of class 0. With two classes, class 0 is a decline, and the margin is the distance from the cut-off.

The class with the highest score is a step function of the scores, and has no gradient. It is replaced by a narrow
softmax, which for two classes is a logistic curve. The smooth problem is solved by sequential quadratic programming.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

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
    """The sums that the solver follows. The arrays of rows hold only those whose decision may change.

    Total t is settled[t] plus the sum of terms[:, t] over the rows that get the class classes[t]. The totals are the
    share approved, each rate in each group, and then the gain from each class after the first.
    """

    terms: Floats  # Shape (n_rows, n_totals).
    classes: Ints
    settled: Floats  # What the other rows add.
    rated: Ints  # The indices of the rates that are constrained.

    @classmethod
    def of(cls, problem: Problem) -> "_Totals":
        shares, is_open = problem.weights / problem.weights.sum(), problem.may_change(problem.scores)
        gains, rates = shares[:, None] * problem.gains, np.hstack(problem.criterion_terms)
        terms = np.column_stack([shares, rates, gains / (np.abs(gains).max(axis=1).sum() or 1)])
        classes = np.r_[1, np.repeat(problem.rate_classes, problem.group_count), 1 : gains.shape[1] + 1]
        settled = np.dot(~is_open & (problem.margins[:, 0] >= 0), terms)
        return cls(terms[is_open], classes, settled, 1 + np.flatnonzero(rates.any(axis=0)))


def leads(margins: Floats) -> Floats:
    """Return how far each row's best class is ahead of its second best."""
    ordered = np.sort(np.column_stack([np.zeros(len(margins)), margins]))
    return np.asarray(ordered[:, -1] - ordered[:, -2])


def width_holding(margins: Floats, weights: Floats, share: float) -> float:
    """Return the scale of a softmax whose steep part covers the `share` of the rows whose decision is the closest."""
    rows = slice(None, None, len(margins) // 5000 + 1)
    lead = np.quantile(leads(margins[rows]), share, weights=weights[rows], method="inverted_cdf")
    return max(float(lead) / 2, 1e-3)


def best_multipliers(
    problem: Problem, margins: Floats, corrections: Floats, start: Floats
) -> tuple[Floats, Floats]:
    """Return the multipliers and the constants for deciding by margins + corrections @ multipliers + constants.

    `corrections` has shape (n_rows, n_corrections), and the multipliers (n_corrections, n_classes - 1). The search
    begins near the corrected margins `start`.
    """
    totals, is_open = _Totals.of(problem), problem.may_change(problem.scores)
    margins, corrections, start = margins[is_open], corrections[is_open], start[is_open]
    # The corrections are whitened, since those of different groups are strongly correlated.
    weights = problem.weights[is_open] / problem.weights[is_open].sum()
    means = weights @ corrections
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(corrections.T, aweights=weights, ddof=0)))
    is_real = variances > 1e-6 * variances.max()
    whitening = axes[:, is_real] / np.sqrt(variances[is_real])
    directions = np.column_stack([(corrections - means) @ whitening, np.ones(len(margins))])
    point: Floats = directions.T * weights @ (start - margins)
    # Where few are approved, or few declined, a curve as wide as usual would blur all of those people.
    narrowing = np.clip(5 * min(problem.approved_share, 1 - problem.approved_share), 0.05, 1)
    for share in _SMOOTHED_SHARES:
        point[-1] += _constant_for_share(problem, totals, margins + directions @ point)
        width = width_holding(margins + directions @ point, weights, share * narrowing)
        for _ in range(_MOST_SOLVES):
            step = _solved(
                problem, (margins + directions @ point) / width, directions / width, totals, _REACH * width
            )
            point = np.clip(point + step, -_LARGEST_MULTIPLIER, _LARGEST_MULTIPLIER)
            if np.abs(step).max() < 0.99 * _REACH * width:
                break
    point[-1] += _constant_for_share(problem, totals, margins + directions @ point)
    multipliers = whitening @ point[:-1]
    return multipliers, point[-1] - means @ multipliers


def _constant_for_share(problem: Problem, totals: _Totals, margins: Floats) -> float:
    """Return what must be added to these margins from the cut-off, so that the share approved is within its bounds."""
    margins, settled, shares = margins[:, 0], totals.settled[0], totals.terms[:, 0]
    approved = settled + shares @ (margins >= 0)
    wanted = problem.goal.approve or np.clip(approved, *problem.share_bounds)
    if wanted == approved:
        return 0.0
    order = np.argsort(-margins)
    count = np.abs(settled + np.cumsum(shares[order]) - wanted).argmin() + 1
    return -float(margins[order[count - 1 : count + 1]].mean())


def _solved(problem: Problem, margins: Floats, directions: Floats, totals: _Totals, reach: float) -> Floats:
    """Maximise the smooth gain over x, where a row's classes have the probabilities softmax(margins + directions @ x).

    x has shape (n_directions, n_classes - 1), and each entry stays within `reach` of 0.

    The solver's variables are x, the top value of each rate, and the amount by which the tolerance is missed.
    """
    terms, classes, settled, rated = totals
    shape, size = (directions.shape[1], margins.shape[1]), directions.shape[1] * margins.shape[1]
    rate_count, goal = len(problem.rate_classes), problem.goal
    # The constraints are on_totals @ totals + on_others @ (tops, miss) + offsets >= 0.
    rates, groups = np.divmod(rated - 1, problem.group_count)
    on_share, on_rates = np.eye(len(settled))[0], np.eye(len(settled))[rated]
    on_gain = np.eye(len(settled))[-shape[1] :].sum(axis=0)
    on_miss, on_tops = np.eye(rate_count + 1)[-1], np.eye(rate_count + 1)[rates]
    least, most = problem.share_bounds if goal.approve is None else (goal.approve - 1e-4, goal.approve + 1e-4)
    on_totals = np.vstack([-on_rates, on_rates, on_share, -on_share])
    on_others = np.vstack(
        [on_tops, on_miss - problem.least_ratios[groups, None] * on_tops, 0 * on_miss, 0 * on_miss]
    )
    tolerances = np.full(len(rated), max(goal.tolerance, _LEAST_TOLERANCE))
    offsets = np.r_[0 * tolerances, tolerances, -least, most]

    @lru_cache(1)
    def chances(x: bytes) -> Floats:
        """Each class's probability in each row, with shape (n_classes, n_rows)."""
        scores = np.zeros((shape[1] + 1, len(margins)))
        scores[1:] = (margins + directions @ np.frombuffer(x).reshape(shape)).T
        # The floor avoids slow subnormal numbers.
        powers = np.exp(np.maximum(scores - scores.max(axis=0), -100))
        return np.asarray(powers / powers.sum(axis=0))

    @lru_cache(1)
    def slopes(x: bytes) -> Floats:
        """The derivatives of the totals, with shape (n_totals, size)."""
        near = chances(x).max(axis=0) < 1 - 1e-4
        p, near_directions = chances(x)[:, near], directions[near]
        expected = terms[near].T * p[classes]
        by_class = [expected * ((classes == k)[:, None] - p[k]) @ near_directions for k in range(1, len(p))]
        return np.stack(by_class, axis=-1).reshape(len(settled), size)

    def values(v: Floats) -> Floats:
        return settled + (chances(v[:size].tobytes()) @ terms)[classes, np.arange(len(classes))]

    start = np.zeros(size)
    first_rates = values(start)[1 : -shape[1]].reshape(rate_count, -1)
    result = minimize(
        lambda v: _MISS_COST * v[-1] - on_gain @ values(v),
        np.r_[start, first_rates.max(axis=1), np.ptp(first_rates, axis=1).max()],
        jac=lambda v: np.r_[-on_gain @ slopes(v[:size].tobytes()), _MISS_COST * on_miss],
        bounds=[(-reach, reach)] * size + [(0, 1)] * (rate_count + 1),
        constraints={
            "type": "ineq",
            "fun": lambda v: on_totals @ values(v) + on_others @ v[size:] + offsets,
            "jac": lambda v: np.hstack([on_totals @ slopes(v[:size].tobytes()), on_others]),
        },
        method="SLSQP",
        options={"maxiter": 60, "ftol": 1e-5},
    )
    return np.asarray(result.x[:size].reshape(shape))

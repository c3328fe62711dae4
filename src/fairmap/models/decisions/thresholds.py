"""Find the best cut-off for each group.

A *window* is the range of rates that the constraint allows under one top rate. Within a window, each group's gain is
concave in the number that it approves. The group therefore takes the common break-even point, or else the nearer end of
the window. The best of all windows is the exact optimum.
"""

from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.models.decisions.calibration import by_group
from fairmap.models.decisions.problem import Problem, cutoff_for

# The most top rates that are tried. A smaller table tries every rate that a group can have.
_MOST_WINDOWS = 2000
# Under equalised odds, the number of top false-positive rates that are tried with each top true-positive rate. On a
# small table, all of them are tried.
_SECOND_WINDOWS = 7
# How much further from `approve` the share approved may be than it is under one cut-off for all.
_SHARE_SLACK = 0.005
# The additions to the tolerance that are searched, if no cut-offs meet it.
_WIDENINGS = np.geomspace(0.001, 1, 511)


@dataclass(frozen=True)
class Curve:
    """What one group gets at each possible cut-off. Entry k of a total is for approving its k best distinct scores."""

    scores: Floats  # The distinct scores, in descending order.
    expected: Floats  # The expected label at each of them.
    approved: Floats  # The approved weight, as a share of all groups' weight.
    gains: Floats  # The sum of weight * (expected label - break-even) over the approved, on the same scale.
    # Each of the criterion's rates, with None where the group has no rows of the label that the rate is about.
    rates: list[Floats | None]
    # A group's rate moves in steps, and may jump over a narrow window. So for each rate, the window is widened to at
    # least the step that spans it, but no further than this: the rate's standard error. A very small group is allowed
    # its whole step, so that its ties cannot hold up the others.
    widest: list[float]
    # The fewest and the most distinct scores that the limit on the change of rank lets the group approve.
    fewest: int
    most: int


def curves_of(problem: Problem, *, by_labels: bool = False) -> dict[int, Curve]:
    """Return the curve of each group that has rows. With `by_labels`, its gains count the true labels where known."""
    expected = by_group(problem.calibration(problem.scores), problem.labels, problem.weights, problem.groups)
    merits = np.where(by_labels & ~np.isnan(problem.labels), problem.labels, expected)
    shares, curves = problem.weights / problem.weights.sum(), {}
    errors = [0.5 / np.sqrt(problem.effective_sizes(weights).clip(1)) for weights in problem.rate_weights]
    is_large = ~problem.is_small
    for group in np.flatnonzero(np.bincount(problem.groups)).tolist():
        rows = np.flatnonzero(problem.groups == group)
        ends = np.flatnonzero(np.diff(problem.scores[rows], append=-np.inf))
        columns = shares[rows], shares[rows] * (merits[rows] - problem.break_even)
        approved, gains, *hits = (
            np.r_[0, np.cumsum(column)[ends]]
            for column in (*columns, *(weights[rows] for weights in problem.rate_weights))
        )
        rates = [counts / counts[-1] if counts[-1] else None for counts in hits]
        widest = [error[group] if is_large[group] else 1.0 for error in errors]
        scores = problem.scores[rows[ends]]
        is_open = problem.may_change(scores)
        fewest = int(np.count_nonzero(~is_open & (scores >= problem.cutoff)))
        curves[group] = Curve(
            scores, expected[rows[ends]], approved, gains, rates, widest, fewest, fewest + int(is_open.sum())
        )
    return curves


def best_thresholds(problem: Problem) -> tuple[Floats, bool]:
    """Return each group's cut-off, and whether these meet the constraint.

    If no cut-offs do, the result has the least gap that approves as many people as one cut-off for all would.
    """
    curves, goal = curves_of(problem), problem.goal
    counts = _best_counts(problem, curves, goal.tolerance, goal.approve)
    is_met, low, high = counts is not None, 0, len(_WIDENINGS)
    while not is_met and low < high:
        middle = (low + high) // 2
        wider = _best_counts(
            problem, curves, goal.tolerance + _WIDENINGS[middle], goal.approve or problem.approved_share
        )
        if wider is None:
            low = middle + 1
        else:
            counts, high = wider, middle
    thresholds = np.full(problem.group_count, problem.cutoff)
    if counts is not None:
        for (group, curve), count in zip(curves.items(), counts, strict=True):
            thresholds[group] = cutoff_for(curve.scores, count)
    return thresholds, is_met


def _best_counts(
    problem: Problem, curves: dict[int, Curve], tolerance: float, approve: float | None
) -> Ints | None:
    """Return how many distinct scores each group approves at the optimum, or None if no choice is feasible."""
    lowest, highest = _windows(problem, curves, tolerance)

    def total(name: str, counts: Ints) -> Floats:
        return np.sum(
            [getattr(curve, name)[k] for curve, k in zip(curves.values(), counts, strict=True)], axis=0
        )

    bounds = problem.share_bounds
    if approve is not None:
        # People with one score are decided together, so the share can only be met to within half of such a step.
        step = max(np.diff(curve.approved).max() for curve in curves.values())
        slack = abs(problem.approved_share - approve) + max(_SHARE_SLACK, 1 / len(problem.scores), step / 2)
        bounds = approve - slack, approve + slack
    may_fit = (total("approved", lowest) <= bounds[1]) & (total("approved", highest) >= bounds[0])
    lowest, highest = lowest[:, may_fit], highest[:, may_fit]

    def counts_at(break_evens: Floats) -> Ints:
        unbounded = [
            len(c.expected) - np.searchsorted(c.expected[::-1], break_evens) for c in curves.values()
        ]
        return np.clip(unbounded, lowest, highest)

    if approve is None:
        counts = counts_at(np.full(lowest.shape[1], problem.break_even))
    else:
        # In each window, bisect for the break-even point at which the wanted share is approved.
        low, high = np.zeros(lowest.shape[1]), np.ones(lowest.shape[1])
        for _ in range(30):
            middle = (low + high) / 2
            is_over = total("approved", counts_at(middle)) > approve
            low, high = np.where(is_over, middle, low), np.where(is_over, high, middle)
        counts = np.hstack([counts_at(low), counts_at(high)])
    shares, merits = total("approved", counts), total("gains", counts)
    if approve is not None:
        # Reversing one decision changes the gain by less than that person's share of the weight. So this penalty for
        # missing `approve` outweighs any gain from missing it.
        merits -= np.abs(shares - approve)
    is_feasible = (shares >= bounds[0]) & (shares <= bounds[1])
    return counts[:, np.where(is_feasible, merits, -np.inf).argmax()] if is_feasible.any() else None


def _windows(problem: Problem, curves: dict[int, Curve], tolerance: float) -> tuple[Ints, Ints]:
    """Return the fewest and the most distinct scores that each group may approve, with shape (n_groups, n_windows)."""
    highest = np.array([[curve.most] for curve in curves.values()])
    lowest = np.array([[curve.fewest] for curve in curves.values()])
    for m in range(len(problem.rate_weights)):
        rated = [(k, g, rate) for k, (g, c) in enumerate(curves.items()) if (rate := c.rates[m]) is not None]
        if not rated or not lowest.size:
            continue
        step = sum(len(rate) for _, _, rate in rated) // _MOST_WINDOWS + 1
        tops = np.unique(np.concatenate([[1.0], *(rate[::step] for _, _, rate in rated)]))
        if lowest.shape[1] * len(tops) <= _SECOND_WINDOWS * _MOST_WINDOWS:
            tops = np.tile(tops, lowest.shape[1])
        else:
            first = np.max([rate[lowest[k]] for k, _, rate in rated], axis=0)
            last = np.min([rate[highest[k]] for k, _, rate in rated], axis=0) + tolerance
            tops = np.linspace(first, last, _SECOND_WINDOWS, axis=1).ravel()
        lowest, highest = (np.repeat(ends, len(tops) // ends.shape[1], axis=1) for ends in (lowest, highest))
        for k, group, rate in rated:
            bottoms = problem.least_ratios[group] * tops - tolerance
            steps = np.diff(rate)[np.searchsorted(rate, (tops + bottoms) / 2).clip(1, len(rate) - 1) - 1]
            slack = np.maximum(steps.clip(max=curves[group].widest[m]) - (tops - bottoms), 0) / 2 + 1e-12
            lowest[k] = np.maximum(lowest[k], np.searchsorted(rate, bottoms - slack))
            highest[k] = np.minimum(highest[k], np.searchsorted(rate, tops + slack, "right") - 1)
        is_open = (lowest <= highest).all(axis=0)
        lowest, highest = lowest[:, is_open], highest[:, is_open]
    return lowest, highest

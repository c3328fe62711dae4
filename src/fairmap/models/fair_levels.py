"""Fit score levels that are independent of the group, by solving the dual of an optimal transport problem.

`fairmap.transport.fair_levels` gives the rule by which a row takes a level.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.dataset import Dataset
from fairmap.models.trees import Input, fit_trees
from fairmap.randomness import RowGenerator
from fairmap.table.folds import rows_to_fit_on, stratified_group_folds
from fairmap.transport.fair_levels import FairLevels, group_probabilities
from fairmap.transport.trees import BoostedTrees

_MOST_ITERATIONS = 300  # The iteration limit of each L-BFGS run.
_CACHED_ROWS = 1024  # The rows that are evaluated at a time, so that their logits fit in the CPU cache.


def fit_fair_levels(
    data: Dataset,
    codes: Ints,
    inputs: Sequence[Input],
    scores: Floats,
    strata: Ints,
    size: int,
    temperature: float,
    *,
    is_soft: bool = True,
) -> tuple[FairLevels, Floats]:
    """Fit at most `size` levels for the scores, such that all groups take each level equally often in every stratum.

    `scores` and `strata` have shape (n_rows,). `codes` has shape (n_rows, n_variables), and `inputs` lists the columns
    of it from which the group is predicted. The levels lie halfway between evenly spaced quantiles and evenly spaced
    values, so that a long tail gets some levels too.

    `temperature` softens the choice of a level, and is given as a fraction of the scores' variance. If `is_soft` is
    False, it is used only in fitting, and every row then takes its cheapest level.

    Returns the fitted levels, and the value of each row's level under out-of-fold predictions of its group.
    """
    groups, group_count = data.groups, len(data.shares)

    def fit_group_odds(rows: Mask) -> list[BoostedTrees]:
        return [fit_trees(codes[rows], inputs, 1.0 * (groups[rows] == g)) for g in range(1, group_count)]

    # The group models are more confident on their training rows than on new rows. So the potentials are fitted to
    # out-of-fold probabilities, which behave like those of new rows.
    folds, probabilities = (
        stratified_group_folds(groups, np.random.default_rng(0), data.people),
        np.zeros((len(data), group_count)),
    )
    for fold in np.unique(folds):
        held = folds == fold
        probabilities[held] = group_probabilities(fit_group_odds(rows_to_fit_on(held, groups)), codes[held])
    by_rank = np.quantile(scores, (np.arange(size) + 0.5) / size)
    levels = np.unique((by_rank + np.linspace(by_rank[0], by_rank[-1], size)) / 2)
    variance = float(scores.var() or 1)
    priors = np.array([probabilities[strata == s].mean(axis=0) for s in range(strata.max() + 1)])
    costs, ratios = (scores[:, None] - levels) ** 2 / variance, probabilities / priors[strata]
    potentials = [
        _potentials(costs[strata == s], (ratios[:, 1:] - ratios[:, :1])[strata == s], temperature)
        for s in range(len(priors))
    ]
    fitted = FairLevels(
        levels,
        fit_group_odds(folds >= 0),
        priors,
        variance * np.array(potentials),
        variance * temperature * is_soft,
    )
    return fitted, levels[
        fitted.assign_given(scores, probabilities, strata, RowGenerator.numbered(0, len(data)))
    ]


def _potentials(costs: Floats, contrasts: Floats, temperature: float) -> Floats:
    """Return the dual potentials of one stratum, with shape (n_groups - 1, n_levels).

    `costs` has shape (n_rows, n_levels), and `contrasts` has shape (n_rows, n_groups - 1). The potentials maximise the
    mean over the rows of softmin(costs + contrasts @ potentials). The gradient is the gap between each protected group
    and the privileged group in the share of each level, so those gaps vanish at the maximum.
    """
    shape, costs_by_level = (contrasts.shape[1], costs.shape[1]), np.ascontiguousarray(costs.T)

    def negative_dual(flat: Floats, temperature: float) -> tuple[float, Floats]:
        potentials, total, gaps = flat.reshape(shape) / temperature, 0.0, np.zeros(shape)
        for start in range(0, len(costs), _CACHED_ROWS):
            rows = slice(start, start + _CACHED_ROWS)
            # The logits have shape (n_levels, n_rows), so that the sums over the levels run along whole rows.
            logits = costs_by_level[:, rows] / -temperature - np.dot(potentials.T, contrasts[rows].T)
            tops = logits.max(axis=0)
            logits -= tops
            # One exponential serves both the value and the gradient. The floor avoids slow subnormal numbers.
            weights = np.exp(np.maximum(logits, -100, out=logits), out=logits)
            sums = weights.sum(axis=0)
            total += (tops + np.log(sums)).sum()
            gaps += (weights @ (contrasts[rows] / sums[:, None])).T
        return temperature * total / len(costs), -gaps.ravel() / len(costs)

    flat = np.zeros(shape).ravel()
    # A smoother problem, at a higher temperature, is solved first. Its solution is the start for the real problem.
    for stage_temperature in (25 * temperature, temperature):
        options = {"maxiter": _MOST_ITERATIONS, "gtol": 1e-4}
        flat = minimize(negative_dual, flat, (stage_temperature,), "L-BFGS-B", jac=True, options=options).x
    return flat.reshape(shape)

"""Fit levels of a score that are independent of the group, by the dual of their transport problem."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.dataset import Dataset
from fairmap.models.trees import Input, fit_trees
from fairmap.randomness import RowGenerator
from fairmap.table.folds import stratified_group_folds
from fairmap.transport.fair_levels import FairLevels, group_probabilities
from fairmap.transport.trees import BoostedTrees

_MOST_ITERATIONS = 300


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
    """At most `size` levels: halfway between even ranks and even spacing, so that a long tail has some too.

    `temperature` softens the choice of a level, as a share of the scores' variance. Unless `is_soft`, it
    serves the fitting alone, and every row takes its cheapest level. Also returns each row's out-of-fold level.
    """
    groups, count = data.groups, len(data.shares)

    def odds(rows: Mask) -> list[BoostedTrees]:
        return [fit_trees(codes[rows], inputs, 1.0 * (groups[rows] == g)) for g in range(1, count)]

    # New rows get less certain probabilities than training rows do, so the potentials are fitted out of fold.
    folds, probabilities = (
        stratified_group_folds(groups, np.random.default_rng(0), data.people),
        np.zeros((len(data), count)),
    )
    for fold in np.unique(folds):
        is_lone = ~np.isin(groups, groups[folds != fold])
        probabilities[folds == fold] = group_probabilities(
            odds((folds != fold) | is_lone), codes[folds == fold]
        )
    middles = (np.arange(size) + 0.5) / size
    by_rank = np.quantile(scores, middles)
    levels, variance = (
        np.unique((by_rank + np.linspace(by_rank[0], by_rank[-1], size)) / 2),
        float(scores.var() or 1),
    )
    priors = np.array([probabilities[strata == s].mean(axis=0) for s in range(strata.max() + 1)])
    costs, ratios = (scores[:, None] - levels) ** 2 / variance, probabilities / priors[strata]
    potentials = [
        _potentials(costs[strata == s], (ratios[:, 1:] - ratios[:, :1])[strata == s], temperature)
        for s in range(len(priors))
    ]
    fitted = FairLevels(
        levels, odds(folds >= 0), priors, variance * np.array(potentials), variance * temperature * is_soft
    )
    return fitted, levels[
        fitted.assign_given(scores, probabilities, strata, RowGenerator.numbered(0, len(data)))
    ]


def _potentials(costs: Floats, contrasts: Floats, temperature: float) -> Floats:
    """They maximise the mean soft minimum. Its gradient is each group's gap in each level's share."""
    shape = (contrasts.shape[1], costs.shape[1])

    def negative_dual(flat: Floats, temperature: float) -> tuple[float, Floats]:
        logits = -(costs + contrasts @ flat.reshape(shape)) / temperature
        gaps = contrasts.T @ softmax(logits, axis=1) / len(costs)
        return temperature * logsumexp(logits, axis=1).mean(), -gaps.ravel()

    flat = np.zeros(shape).ravel()
    for each in (25 * temperature, temperature):  # the smoother problem gives the other its start
        options = {"maxiter": _MOST_ITERATIONS, "gtol": 1e-4}
        flat = minimize(negative_dual, flat, (each,), "L-BFGS-B", jac=True, options=options).x
    return flat.reshape(shape)

"""Find the best random choice among cut-offs in each group, by a linear programme (Hardt, Price and Srebro, 2016)."""

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import block_diag, csr_array, hstack, vstack

from fairmap.arrays import Floats
from fairmap.models.decisions.problem import Problem, cutoff_for
from fairmap.models.decisions.thresholds import curves_of

# About the most cut-offs that are offered in each group. A mixture of two neighbours stands for any between them.
_MOST_CUTOFFS = 200
# The penalty for each unit by which a gap exceeds the tolerance. No gain is above 1, so it outweighs them all.
_MISS_COST = 1e3


def best_mixtures(problem: Problem) -> tuple[Floats, Floats, bool]:
    """Return each group's cut-offs and their probabilities, both with shape (n_groups, n_choices).

    The third result says whether they meet the constraint. If none can, they miss it by as little as possible.
    """
    # With two rates, the one that is measured on fewer people is likelier to exceed the tolerance among new people. So
    # it aims lower, by the difference of their largest standard errors.
    sizes = (problem.effective_sizes(weights)[~problem.is_small].min() for weights in problem.rate_weights)
    errors = np.array([0.5 / np.sqrt(max(size, 1)) for size in sizes])
    margins = np.minimum(errors - errors.min(), problem.goal.tolerance)
    result = _solved(problem, problem.goal.tolerance - margins)
    return (
        result if result[2] or not margins.any() else _solved(problem, problem.goal.tolerance + 0 * margins)
    )


def _solved(problem: Problem, tolerances: Floats) -> tuple[Floats, Floats, bool]:
    """Return the result of `best_mixtures`, for a tolerance on each rate.

    The programme's variables are the probability of each cut-off in each group, each rate's top value, and the amount
    by which the tolerances are missed.
    """
    rate_count = len(problem.rate_weights)
    # The two error rates determine the true gain. If it were estimated otherwise, the programme would choose the
    # cut-offs at which sampling noise makes the two estimates disagree, and their rates would not hold for new people.
    curves = curves_of(problem, by_labels=rate_count > 1)
    offered = {
        group: np.unique(np.linspace(curve.fewest, curve.most, _MOST_CUTOFFS).round().astype(int))
        for group, curve in curves.items()
    }

    def by_group(rows: list[Floats], tops: Floats) -> object:
        """One row of coefficients for each group: `rows` on its own probabilities, and `tops` on the others."""
        return hstack([block_diag([csr_array(row[None]) for row in rows]), tops])

    limits, bounds = [], []
    *tops, miss = np.eye(rate_count + 1)
    for m, top in enumerate(tops):
        rates = {group: curve.rates[m] for group, curve in curves.items()}
        rows = [
            0.0 * offered[group] if rate is None else rate[offered[group]] for group, rate in rates.items()
        ]
        ratios = problem.least_ratios[list(curves)] * [rate is not None for rate in rates.values()]
        limits += [
            by_group(rows, np.tile(-top, (len(rows), 1))),
            by_group([-r for r in rows], np.outer(ratios, top) - miss),
        ]
        bounds += [0.0] * len(rows) + [tolerances[m]] * len(rows)
    gains, approved = (
        np.concatenate([*(getattr(curves[g], name)[offered[g]] for g in curves), 0 * miss])
        for name in ("gains", "approved")
    )
    gains[-1] = -_MISS_COST
    least, most = np.clip(
        problem.share_bounds if problem.goal.approve is None else (problem.goal.approve,) * 2,
        *np.sum([curve.approved[[curve.fewest, curve.most]] for curve in curves.values()], axis=0),
    )
    sums = by_group([np.ones(len(counts)) for counts in offered.values()], np.zeros((len(curves), len(miss))))
    solution = linprog(
        -gains, vstack([*limits, [approved, -approved]]), [*bounds, most, -least], sums, np.ones(len(curves))
    ).x
    probabilities = np.split(solution, np.cumsum([len(counts) for counts in offered.values()]))
    chosen = {group: (p, np.flatnonzero(p > 1e-9)) for group, p in zip(curves, probabilities, strict=False)}
    shares = np.zeros((problem.group_count, max(len(places) for _, places in chosen.values())))
    thresholds = np.full(shares.shape, problem.cutoff)
    shares[:, 0] = 1
    for group, (p, places) in chosen.items():
        shares[group, : len(places)] = p[places]
        thresholds[group, : len(places)] = [
            cutoff_for(curves[group].scores, k) for k in offered[group][places]
        ]
    return thresholds, shares, bool(solution[-1] < 1e-7)

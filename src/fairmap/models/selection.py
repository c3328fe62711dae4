"""Fit the potential under which the chosen walks keep the privileged distribution."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax

from fairmap.arrays import Floats, Ints
from fairmap.cores import on_all_cores
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.variables import encode
from fairmap.models.trees import Input, fit_trees, inputs_of
from fairmap.randomness import RowGenerator
from fairmap.transport.selection import Selection
from fairmap.transport.standing import RankInGroup
from fairmap.transport.trees import BoostedTrees
from fairmap.transport.walks import WalkToPrivileged

# applying takes as many times longer; a blurred rank needs more to be met
_FEWEST_WALKS, _WALKS_A_BLUR = 10, 33
_TEMPERATURE = 0.02  # in ranks; a colder choice leaves the potential too little room
_FEWEST_CANDIDATES, _MOST_CANDIDATES = 30_000, 100_000  # a group; a short table's rows are used several times
# With fewer privileged rows their noise would be learned, so a third of all the walks stand in for them.
_FEWEST_REAL_ROWS = 1000
_PRIOR_PRECISION = 2.0  # of each code's potential
# Each round of trees tells the chosen rows from the target's. A row can only switch among its own walks, so the
# chosen rows follow about half of a change in potential, and the trees' log odds are doubled.
_ROUNDS, _GAIN = 3, 2.0
_TREES = {
    "max_iter": 40,
    "max_leaf_nodes": 12,
    "max_depth": None,
    "min_samples_leaf": 80,
    "early_stopping": False,
}
_PARTS = 4  # of the rows, walked side by side
_LEAST_CHANCE = 0.02  # of being chosen, for a candidate to be worth the trees' time


def fit_selection(
    walk: WalkToPrivileged, standing: RankInGroup, data: Dataset, rng: np.random.Generator
) -> Selection:
    codes, walks = (
        encode(data.variables, data.values),
        max(_FEWEST_WALKS, round(_WALKS_A_BLUR * standing.blur)),
    )
    real, inputs = codes[data.groups == 0], inputs_of([*data.variables, standing.variable])
    ranks = standing.ranks(real, np.zeros(len(real), int), RowGenerator.numbered(0, len(real)))
    real, potentials = np.column_stack([real, standing.variable.encoder.code(ranks)]), []
    for group in range(1, len(data.shares)):
        members = np.flatnonzero(data.groups == group)
        size = np.clip(2 * len(members), _FEWEST_CANDIDATES // walks, _MOST_CANDIDATES // walks)
        rows, row_rng = (
            np.resize(rng.permutation(members), size),
            RowGenerator.numbered(int(rng.integers(2**62)), size),
        )
        candidates, misses = _candidates(walk, standing, data, codes, rows, row_rng, walks)
        target = real if len(real) >= _FEWEST_REAL_ROWS else candidates[::3]
        potentials.append(_potential(candidates, misses.reshape(-1, walks) / _TEMPERATURE, target, inputs))
    return Selection(walks, _TEMPERATURE, potentials)


def _candidates(
    walk: WalkToPrivileged,
    standing: RankInGroup,
    data: Dataset,
    codes: Ints,
    rows: Ints,
    row_rng: RowGenerator,
    walks: int,
) -> tuple[Ints, Floats]:
    def of(part: Ints) -> tuple[Ints, Floats]:
        return walk.candidates(
            standing, data.variables, codes[rows[part]], data.groups[rows[part]], row_rng[part], walks
        )

    found = list(on_all_cores("Keeping ranks", of, np.array_split(np.arange(len(rows)), _PARTS)))
    return np.vstack([each for each, _ in found]), np.concatenate([each for _, each in found])


def _potential(candidates: Ints, costs: Floats, target: Ints, inputs: list[Input]) -> list[BoostedTrees]:
    parts = [BoostedTrees({}, np.zeros((0, 0)), 0.0, _additive_potential(candidates, costs, target, inputs))]
    logits = -costs
    for _ in range(_ROUNDS):
        logits = logits + parts[-1].predict(candidates).reshape(costs.shape)
        chances = softmax(logits, axis=1).ravel()
        likely = chances > _LEAST_CHANCE
        sides = np.r_[np.zeros(likely.sum()), np.ones(len(target))]
        weights = np.r_[chances[likely] * len(target) / chances[likely].sum(), np.ones(len(target))]
        trees = fit_trees(np.vstack([candidates[likely], target]), inputs, sides, weights, **_TREES)
        parts.append(replace(trees, leaves=_GAIN * trees.leaves))
    return parts


def _additive_potential(
    candidates: Ints, costs: Floats, target: Ints, inputs: list[Input]
) -> dict[int, Floats]:
    """The one under which each code is chosen as often as the target has it: the semi-dual's maximum."""
    columns, starts = [each.column for each in inputs], np.cumsum([0, *(each.size for each in inputs)])
    hot = (candidates[:, columns] + starts[:-1]).ravel()
    features = csr_array(
        (np.ones(len(hot)), hot, np.arange(0, len(hot) + 1, len(columns))), (len(candidates), starts[-1])
    )
    wanted = (
        np.bincount((target[:, columns] + starts[:-1]).ravel(), minlength=starts[-1])
        * len(costs)
        / len(target)
    )
    scales = 1 / np.sqrt(wanted + _PRIOR_PRECISION)  # makes the curvature about even

    def loss(scaled: Floats) -> tuple[float, Floats]:
        potential = scaled * scales
        logits = (features @ potential).reshape(costs.shape) - costs
        value = (
            logsumexp(logits, axis=1).sum()
            - wanted @ potential
            + _PRIOR_PRECISION / 2 * potential @ potential
        )
        return value, (
            features.T @ softmax(logits, axis=1).ravel() - wanted + _PRIOR_PRECISION * potential
        ) * scales

    found = (
        minimize(loss, np.zeros(starts[-1]), jac=True, method="L-BFGS-B", options={"maxiter": 60}).x * scales
    )
    return dict(zip(columns, np.split(found, starts[1:-1]), strict=True))

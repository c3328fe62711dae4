"""Fit acceptance corrections (potentials) that make the accepted candidate rows resemble privileged rows."""

from dataclasses import replace

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.cores import on_all_cores
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.variables import encode
from fairmap.models.settings import SelectionSettings
from fairmap.models.trees import fit_trees, inputs_of
from fairmap.randomness import RowGenerator
from fairmap.transport.candidates import ATTEMPTS
from fairmap.transport.chain_steps import ChainToPrivileged
from fairmap.transport.ranks import RankInGroup, RankSelection
from fairmap.transport.trees import BoostedTrees

_TREES = {
    "max_iter": 20,
    "learning_rate": 0.16,
    "max_leaf_nodes": 12,
    "max_depth": None,
    "min_samples_leaf": 80,
}


def fit_selection(
    step: ChainToPrivileged,
    rank: RankInGroup,
    data: Dataset,
    settings: SelectionSettings,
    rng: np.random.Generator,
) -> RankSelection:
    """Simulate the candidate loop for each protected group, and fit a potential to what it would accept."""
    codes, counts = encode(data.variables, data.values), np.bincount(data.groups)
    inputs = inputs_of([*data.variables, rank.variable])
    real = rank.reached(codes[data.groups == 0], np.zeros(counts[0]), RowGenerator.numbered(0, counts[0]))[0]
    rngs = rng.spawn(len(counts))

    def fit_potential(group: int) -> list[BoostedTrees]:
        size = min(2 * counts[group], settings.simulated_rows * counts[group] // counts[1:].sum() + 1)
        rows = np.tile(
            np.resize(rngs[group].permutation(np.flatnonzero(data.groups == group)), size), ATTEMPTS
        )
        row_rng = RowGenerator.numbered(int(rngs[group].integers(2**62)), len(rows))
        mapped = step.mapped_codes(data.variables, codes[rows], data.groups[rows], row_rng)
        wanted = rank.ranks(codes[rows[:size]], data.groups[rows[:size]], row_rng[:size])
        candidates, distances = rank.reached(mapped, np.tile(wanted, ATTEMPTS), row_rng)
        target = real if len(real) >= settings.fewest_real_rows else candidates[: len(candidates) // 3]
        scores, parts = (settings.tolerance - distances) / settings.temperature, []
        # Each round fits the log odds of the target against the accepted candidates, and adds them to the potential.
        for _ in range(settings.rounds):
            chances = acceptance_chances(scores.reshape(ATTEMPTS, size)).ravel()
            # Candidates that are unlikely to be accepted are left out: they have little weight, and would take most of
            # the time.
            is_likely = chances > 0.02
            sides = np.r_[np.zeros(is_likely.sum()), np.ones(len(target))]
            weights = np.r_[chances[is_likely] * len(target) / chances[is_likely].sum(), np.ones(len(target))]
            table: Ints = np.vstack([candidates[is_likely], target])
            trees = fit_trees(table, inputs, sides, weights, early_stopping=False, **_TREES)
            parts.append(replace(trees, leaves=settings.gain * trees.leaves))
            scores = scores + parts[-1].predict(candidates)
        return parts

    potentials = list(on_all_cores("Keeping ranks", fit_potential, range(1, len(counts))))
    return RankSelection(settings.temperature, settings.tolerance, potentials)


def acceptance_chances(scores: Floats) -> Floats:
    """The chance that the candidate loop ends with each candidate. `scores` has shape (n_candidates, n_rows).

    The order of a row's candidates is arbitrary, so averaging over its rotations lowers the noise.
    """
    accepted, chances = np.exp(scores.clip(max=0)), np.zeros_like(scores)
    for shift in range(len(scores)):
        rotated = np.roll(accepted, shift, axis=0)
        all_refused = np.cumprod(np.vstack([np.ones(scores.shape[1]), 1 - rotated]), axis=0)
        chances += np.roll(rotated * all_refused[:-1], -shift, axis=0) / len(scores)
    chances[scores.argmax(axis=0), np.arange(scores.shape[1])] += all_refused[-1]
    return chances

"""Round a score to levels that every group takes equally often, without knowing any row's group.

This is LinearPost (Xian, Yin and Zhao, 2023). A row x takes the level k that minimises

    (score - v_k)^2 + sum_s psi_sk d_s,   where d_s = P(s | x) / P(s) - P(0 | x) / P(0).

v_k is the value of level k, s runs over the protected groups, group 0 is the privileged group, and psi holds the fitted
dual potentials.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from fairmap.arrays import Floats, Ints, softmax
from fairmap.randomness import RowGenerator
from fairmap.stored import stored
from fairmap.transport.coupling import pick
from fairmap.transport.trees import BoostedTrees


@stored("fair_levels")
class FairLevels:
    """Rounds a score to levels that all groups take equally often."""

    levels: Floats  # shape (n_levels,): the values to which a score can be rounded
    group_odds: list[BoostedTrees]  # for each protected group, a model of its log odds against the rest
    priors: Floats  # shape (n_strata, n_groups): P(s) in each stratum
    potentials: Floats  # shape (n_strata, n_groups - 1, n_levels): the dual potentials psi
    # At 0, a row takes its cheapest level. Above 0, the level is drawn from softmax(-cost / temperature), so that a
    # block of equal rows can be divided between levels.
    temperature: float

    def assign(self, scores: Floats, codes: Ints, strata: Ints, row_rng: RowGenerator) -> Ints:
        """Return the index of each row's level. The group is predicted from `codes`: (n_rows, n_variables)."""
        return self.assign_given(scores, group_probabilities(self.group_odds, codes), strata, row_rng)

    def assign_given(
        self, scores: Floats, probabilities: Floats, strata: Ints, row_rng: RowGenerator
    ) -> Ints:
        """Return the index of each row's level, given P(group | row) as `probabilities`: (n_rows, n_groups)."""
        ratios = probabilities / self.priors[strata]
        prices = ((ratios[:, 1:] - ratios[:, :1])[:, :, None] * self.potentials[strata]).sum(axis=1)
        costs = (scores[:, None] - self.levels) ** 2 + prices
        if not self.temperature:
            return costs.argmin(axis=1)
        return pick(softmax(-costs / self.temperature), row_rng.uniform("level"))


def group_probabilities(group_odds: Sequence[BoostedTrees], codes: Ints) -> Floats:
    """Return P(group | row) for each row of `codes`, with shape (n_rows, n_groups).

    The privileged group gets 1 minus the sum of the other groups' probabilities. That can be slightly negative. It is
    not clipped, because clipping would bias its mean.
    """
    protected = expit(np.column_stack([odds.predict(codes) for odds in group_odds]))
    return np.column_stack([1 - protected.sum(axis=1), protected])

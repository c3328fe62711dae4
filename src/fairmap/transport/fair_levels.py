"""Round a score to levels that every group takes equally often, without being told the group.

This is Xian, Yin and Zhao's LinearPost. A row takes the level k that minimises (score - v_k)^2 + sum of
psi_sk d_s, where d_s = P(s | row) / P(s) - P(0 | row) / P(0).
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from fairmap.arrays import Floats, Ints
from fairmap.randomness import RowGenerator
from fairmap.stored import stored
from fairmap.transport.coupling import pick
from fairmap.transport.network import softmax
from fairmap.transport.trees import BoostedTrees


@stored("fair_levels")
class FairLevels:
    levels: Floats
    group_odds: list[BoostedTrees]  # for each protected group: its log odds against all the others
    priors: Floats  # strata x groups
    potentials: Floats  # strata x protected groups x levels
    temperature: float  # above 0 the minimum is a soft one, so that equal rows can be shared between levels

    def assign(self, scores: Floats, codes: Ints, strata: Ints, row_rng: RowGenerator) -> Ints:
        return self.assign_given(scores, group_probabilities(self.group_odds, codes), strata, row_rng)

    def assign_given(
        self, scores: Floats, probabilities: Floats, strata: Ints, row_rng: RowGenerator
    ) -> Ints:
        """`probabilities` of the groups have shape (n_rows, n_groups)."""
        ratios = probabilities / self.priors[strata]
        prices = ((ratios[:, 1:] - ratios[:, :1])[:, :, None] * self.potentials[strata]).sum(axis=1)
        costs = (scores[:, None] - self.levels) ** 2 + prices
        if not self.temperature:
            return costs.argmin(axis=1)
        return pick(softmax(-costs / self.temperature), row_rng.uniform("level"))


def group_probabilities(group_odds: Sequence[BoostedTrees], codes: Ints) -> Floats:
    """The privileged group has what is left. That may dip below 0, and cutting it off would bias its mean."""
    protected = expit(np.column_stack([odds.predict(codes) for odds in group_odds]))
    return np.column_stack([1 - protected.sum(axis=1), protected])

"""The rank of a person's expected label, as an extra variable that has the same distribution in every group.

The rank comes early in the chain, and the later variables are mapped conditionally on it, so a mapped row keeps about
the same rank. If the groups have the same distribution given the rank, they also have the same one overall.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from scipy.special import expit, ndtr, ndtri

from fairmap.arrays import Floats, Ints
from fairmap.encoding.variables import Variable
from fairmap.randomness import RowGenerator
from fairmap.stored import stored
from fairmap.transport.fair_levels import FairLevels
from fairmap.transport.quantiles import Quantiles
from fairmap.transport.trees import BoostedTrees


class Rank(ABC):
    variable: Variable  # It comes after the schema's variables, and belongs to no column.

    @abstractmethod
    def values(self, codes: Ints, groups: Ints, row_rng: RowGenerator) -> Floats:
        """The variable's value in each row. `codes` has shape (n_rows, n_variables)."""


@stored("rank_in_group")
class RankInGroup(Rank):
    """The rank of the expected label within the row's own group (Chzhen et al., 2020)."""

    variable: Variable  # The extra variable, on which the chain conditions.
    score: BoostedTrees  # Predicts the label from the codes, followed by the group.
    quantiles: list[Quantiles]  # The distribution of the score in each group.
    blur: float  # The standard deviation of the noise in the rank's normal score.

    def values(self, codes: Ints, groups: Ints, row_rng: RowGenerator) -> Floats:
        return self.blurred(self.ranks(codes, groups, row_rng), row_rng)

    def blurred(self, ranks: Floats, row_rng: RowGenerator) -> Floats:
        """The ranks with noise, still uniform from 0 to 1.

        Given the exact rank, the last columns of the chain would be nearly determined, which no model fits well.
        """
        scores = ndtri(ranks.clip(1e-4, 1 - 1e-4)) * np.sqrt(1 - self.blur**2)
        return ndtr(scores + self.blur * ndtri(row_rng.uniform("blur")))

    def ranks(self, codes: Ints, groups: Ints, row_rng: RowGenerator) -> Floats:
        """Each row's rank in the given group. Equal scores are put in a random order."""
        scores, ranks = self.score.predict(np.column_stack([codes, groups])), row_rng.uniform("rank")
        for group in np.unique(groups):
            rows = groups == group
            ranks[rows] = self.quantiles[group].rank(scores[rows], ranks[rows])[0]
        return ranks

    def reached(self, mapped_codes: Ints, wanted: Floats, row_rng: RowGenerator) -> tuple[Ints, Floats]:
        """Rank the mapped rows among the privileged group, and compare those ranks with the `wanted` ones.

        Returns the mapped codes with the new rank's code as a last column, and each row's absolute difference in rank.
        """
        ranks = self.ranks(mapped_codes, np.zeros(len(wanted), int), row_rng)
        return np.column_stack([mapped_codes, self.variable.encoder.code(ranks)]), np.abs(ranks - wanted)


@stored("fair_level")
class FairLevel(Rank):
    """A level of the expected label that is independent of the group, and is found without knowing the group."""

    variable: Variable  # The extra variable, on which the chain conditions.
    score: BoostedTrees  # Predicts the label's mean from the codes, or the log odds of that mean.
    in_log_odds: bool  # Whether to take the sigmoid of the score.
    levels: FairLevels

    def values(self, codes: Ints, groups: Ints, row_rng: RowGenerator) -> Floats:
        scores = self.score.predict(codes)
        means = expit(scores) if self.in_log_odds else scores
        return self.levels.assign(means, codes, 0 * groups, row_rng).astype(float)


def with_rank(
    rank: Rank | None, variables: Sequence[Variable], codes: Ints, groups: Ints, row_rng: RowGenerator
) -> tuple[Sequence[Variable], Ints]:
    """The variables and the codes that the chain reads: those given, followed by the rank if there is one."""
    if rank is None:
        return variables, codes
    rank_codes = rank.variable.encoder.code(rank.values(codes, groups, row_rng))
    return [*variables, rank.variable], np.column_stack([codes, rank_codes])


@stored("rank_selection")
class RankSelection:
    """Scores a candidate mapped row as potential + (tolerance - distance in rank) / temperature.

    The distance is between the candidate's rank among privileged rows and the person's rank in their own group. Taking
    the closest candidate alone would favour some kinds of row. The learned *potential* offsets that, as in entropic
    optimal transport, so that the accepted candidates are still distributed like the privileged rows.
    """

    temperature: float
    tolerance: float
    # For each protected group, boosted models whose predictions sum to the potential. They read a candidate's codes,
    # followed by the code of its rank.
    potentials: list[list[BoostedTrees]]

    def scores(self, codes: Ints, distances: Floats, groups: Ints) -> Floats:
        scores = (self.tolerance - distances) / self.temperature
        for group in np.unique(groups):
            scores[groups == group] += sum(
                part.predict(codes[groups == group]) for part in self.potentials[group - 1]
            )
        return scores

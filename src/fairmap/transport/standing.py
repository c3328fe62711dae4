"""A row's standing: a number that says how likely its good outcome is, and that is alike in every group.

It is put first in the chain and kept, so a mapped row is one of the same standing. Parity given the
standing is then parity overall.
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


class Standing(ABC):
    variable: Variable  # it follows the schema's, and has no column

    @abstractmethod
    def values(self, codes: Ints, groups: Ints, row_rng: RowGenerator) -> Floats: ...


@stored("rank_in_group")
class RankInGroup(Standing):
    """The rank of the expected label within the row's own group (Chzhen et al., 2020)."""

    variable: Variable
    score: BoostedTrees  # of the codes, and then the group
    quantiles: list[Quantiles]  # of the score, by group
    blur: float  # the deviation of the noise in the rank's normal score

    def values(self, codes: Ints, groups: Ints, row_rng: RowGenerator) -> Floats:
        return self.blurred(self.ranks(codes, groups, row_rng), row_rng)

    def blurred(self, ranks: Floats, row_rng: RowGenerator) -> Floats:
        """Still uniform. Given the exact rank, the last columns would be all but determined, which no model fits."""
        scores = ndtri(ranks.clip(1e-4, 1 - 1e-4)) * np.sqrt(1 - self.blur**2)
        return ndtr(scores + self.blur * ndtri(row_rng.uniform("blur")))

    def ranks(self, codes: Ints, groups: Ints, row_rng: RowGenerator) -> Floats:
        scores, ranks = self.score.predict(np.column_stack([codes, groups])), row_rng.uniform("rank")
        for g in np.unique(groups):
            rows = groups == g
            ranks[rows] = self.quantiles[g].rank(scores[rows], ranks[rows])[0]
        return ranks


@stored("fair_level")
class FairLevel(Standing):
    """A level of the expected label that is independent of the group, and is found without it."""

    variable: Variable
    score: BoostedTrees  # of the codes; it gives a mean, or the log odds of one
    in_log_odds: bool
    levels: FairLevels

    def values(self, codes: Ints, groups: Ints, row_rng: RowGenerator) -> Floats:
        scores = self.score.predict(codes)
        means = expit(scores) if self.in_log_odds else scores
        return self.levels.assign(means, codes, 0 * groups, row_rng).astype(float)


def with_standing(
    standing: Standing | None, variables: Sequence[Variable], codes: Ints, groups: Ints, row_rng: RowGenerator
) -> tuple[Sequence[Variable], Ints]:
    """The variables and codes that the chain walks."""
    if standing is None:
        return variables, codes
    coded = standing.variable.encoder.code(standing.values(codes, groups, row_rng))
    return [*variables, standing.variable], np.column_stack([codes, coded])

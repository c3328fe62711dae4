"""The steps that repair one score, and leave every other variable."""

import numpy as np

from fairmap.arrays import Floats
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.strata import Strata
from fairmap.encoding.variables import encode
from fairmap.stored import stored
from fairmap.transport.fair_levels import FairLevels
from fairmap.transport.quantiles import Quantiles
from fairmap.transport.step import Batch, Step


@stored("match_scores", version=1, added={"group_places": []})
class MatchScores(Step):
    """A score goes to the weighted mean of the groups' quantiles at its own rank. A blank stays."""

    variable: int
    strata: Strata
    quantiles: list[
        list[Quantiles]
    ]  # strata x groups, and perhaps a further distribution that only serves as the target
    weights: Floats  # of each; a group that has all of it is left untouched
    # Each group's place among the quantiles, or -1 where the group is unknown and scores stay. Empty: all in order.
    group_places: list[int]

    def apply(self, batch: Batch) -> Floats:
        mapped, scores = batch.values.copy(), batch.values[:, self.variable]
        strata, ties = self.strata.assign(batch.variables, batch.values), batch.row_rng.uniform("tie")
        groups = np.array(self.group_places)[batch.groups] if self.group_places else batch.groups
        moving = ~np.isnan(scores) & (groups >= 0) & (self.weights[groups] < 1)
        for stratum, g in np.unique(np.column_stack([strata, groups])[moving], axis=0):
            rows, by_group = moving & (strata == stratum) & (groups == g), self.quantiles[stratum]
            ranks = _ranks(by_group[g].values, scores[rows], ties[rows])
            at_rank = (
                np.interp(ranks * len(q.values) - 0.5, np.arange(len(q.values)), q.values) for q in by_group
            )
            mean = sum(weight * values for weight, values in zip(self.weights, at_rank, strict=True))
            mapped[rows, self.variable] = _snapped(batch, self.variable, np.asarray(mean))
        return mapped


@stored("level_scores", version=1)
class LevelScores(Step):
    """A score goes to a level that is independent of the group, by the row's other variables."""

    variable: int
    strata: Strata
    levels: FairLevels

    @property
    def needs_groups(self) -> bool:
        return False

    def apply(self, batch: Batch) -> Floats:
        mapped, rows = batch.values.copy(), ~np.isnan(batch.values[:, self.variable])
        batch = batch[rows]
        codes, strata = (
            encode(batch.variables, batch.values),
            self.strata.assign(batch.variables, batch.values),
        )
        taken = self.levels.assign(batch.values[:, self.variable], codes, strata, batch.row_rng)
        mapped[rows, self.variable] = _snapped(batch, self.variable, self.levels.levels[taken])
        return mapped


def _ranks(known: Floats, scores: Floats, ties: Floats) -> Floats:
    """Never lower for a higher score. Repeated values share their ranks by `ties`, and others lie between those."""
    distinct, starts, counts = np.unique(known, return_index=True, return_counts=True)
    lowest, highest = starts + (counts == 1) / 2, starts + counts - (counts == 1) / 2
    left = (np.searchsorted(distinct, scores, "right") - 1).clip(0)
    right = np.minimum(left + 1, len(distinct) - 1)
    past = (scores - distinct[left]) / np.where(right > left, distinct[right] - distinct[left], 1)
    among_equals = lowest[left] + ties * (highest[left] - lowest[left])
    ranks = np.where(past == 0, among_equals, highest[left] + past * (lowest[right] - highest[left]))
    return np.select([scores < distinct[0], scores > distinct[-1]], [0, 1], ranks / len(known))


def _snapped(batch: Batch, j: int, scores: Floats) -> Floats:
    encoder = batch.variables[j].encoder
    return encoder.snap(scores) if isinstance(encoder, Discretiser) else scores

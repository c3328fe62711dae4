"""The step for a short, wide table: its amounts move together, by the linear map between two Gaussian copulas."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from scipy.special import ndtr, ndtri

from fairmap.arrays import Floats, Ints
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.variables import Variable
from fairmap.randomness import RowGenerator
from fairmap.stored import stored
from fairmap.transport.step import Batch, Step


def ranks_of(
    variables: Sequence[Variable], members: Sequence[int], values: Floats, row_rng: RowGenerator
) -> Floats:
    """In the whole table, with ties parted at random. A blank is NaN."""
    ranks = [
        cast(Discretiser, variables[j].encoder).rank(values[:, j], row_rng.uniform("tie", j)) for j in members
    ]
    return np.column_stack(ranks)


@stored("normal_scores")
class NormalScores:
    """Turns the ranks of some rows into standard normals, and back."""

    knots: Floats  # columns x ranks
    levels: Floats  # the share of those rows under each knot

    def of(self, ranks: Floats) -> Floats:
        shares = [
            np.interp(column, knots, self.levels) for column, knots in zip(ranks.T, self.knots, strict=True)
        ]
        return np.nan_to_num(ndtri(np.column_stack(shares).clip(1e-3, 1 - 1e-3)))

    def ranks(self, scores: Floats) -> Floats:
        columns = zip(ndtr(scores).T, self.knots, strict=True)
        return np.column_stack([np.interp(column, self.levels, knots) for column, knots in columns])


@stored("copula_map")
class CopulaMap:
    source: NormalScores
    matrix: Floats
    noise: Floats  # multiplies standard normals. It makes up for what few rows cannot show of the source.
    target: NormalScores

    def ranks(self, ranks: Floats, row_rng: RowGenerator) -> Floats:
        normals = ndtri(np.column_stack([row_rng.uniform("noise", k) for k in range(len(self.noise))]))
        return self.target.ranks(self.source.of(ranks) @ self.matrix + normals @ self.noise)


@stored("clustered_copula")
class ClusteredCopula:
    """One group's rows are shared out among the target's clusters, and each has a map of its own."""

    scores: NormalScores
    directions: Floats  # columns x clusters
    prices: Floats
    maps: list[CopulaMap]

    def clusters(self, ranks: Floats) -> Ints:
        return np.asarray((self.scores.of(ranks) @ self.directions - self.prices).argmax(axis=1))


@stored("match_copulas", version=1)
class MatchCopulas(Step):
    members: list[int]  # the variables that it moves
    by_group: list[ClusteredCopula]  # for each protected group

    def apply(self, batch: Batch) -> Floats:
        mapped = batch.values.copy()
        for group in np.unique(batch.groups[batch.groups > 0]):
            part, copula = batch[batch.groups == group], self.by_group[group - 1]
            ranks, values = (
                ranks_of(batch.variables, self.members, part.values, part.row_rng),
                part.values.copy(),
            )
            clusters = copula.clusters(ranks)
            for cluster in np.unique(clusters):
                rows = clusters == cluster
                ranks[rows] = copula.maps[cluster].ranks(ranks[rows], part.row_rng[rows])
            for j, column in zip(self.members, ranks.clip(1e-9, 1 - 1e-9).T, strict=True):
                found = cast(Discretiser, batch.variables[j].encoder).value_at(
                    column, part.row_rng.fork("value", j)
                )
                values[:, j] = np.where(np.isnan(values[:, j]), np.nan, found)
            mapped[batch.groups == group] = values
        return mapped

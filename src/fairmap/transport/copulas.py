"""The step for a short, wide table. It moves the numbers together, by a linear map between two Gaussian copulas.

Arrays of ranks or normal scores have shape (n_rows, n_columns), with one column for each variable that the step moves.
"""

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
    """Return the `members` variables' ranks among all groups. Equal values are ordered at random. A blank gives NaN."""
    ranks = [
        cast(Discretiser, variables[j].encoder).rank(values[:, j], row_rng.uniform("tie", j)) for j in members
    ]
    return np.column_stack(ranks)


@stored("normal_scores")
class NormalScores:
    """Converts between ranks in the whole table and scores that are standard normal within one group or cluster."""

    knots: Floats  # Ranks in the whole table, with shape (n_columns, n_knots).
    levels: Floats  # The share of the group's or cluster's rows below each knot, with shape (n_knots,).

    def of(self, ranks: Floats) -> Floats:
        """Return the normal scores of these ranks. A blank gets the score 0."""
        shares = [
            np.interp(column, knots, self.levels) for column, knots in zip(ranks.T, self.knots, strict=True)
        ]
        return np.nan_to_num(ndtri(np.column_stack(shares).clip(1e-3, 1 - 1e-3)))

    def ranks(self, scores: Floats) -> Floats:
        """Return the ranks that have these normal scores. This is the inverse of `of`."""
        columns = zip(ndtr(scores).T, self.knots, strict=True)
        return np.column_stack([np.interp(column, self.levels, knots) for column, knots in columns])


@stored("copula_map")
class CopulaMap:
    """Maps normal scores z to ``z @ matrix + e @ noise``, where e is a row of independent standard normals.

    The noise covers up the errors of a `matrix` that was fitted on few rows.
    """

    source: NormalScores
    matrix: Floats  # Shape (n_columns, n_columns).
    noise: Floats  # Shape (n_columns, n_columns).
    target: NormalScores

    def ranks(self, ranks: Floats, row_rng: RowGenerator) -> Floats:
        """Return the mapped ranks of these source ranks."""
        normals = ndtri(np.column_stack([row_rng.uniform("noise", k) for k in range(len(self.noise))]))
        return self.target.ranks(self.source.of(ranks) @ self.matrix + normals @ self.noise)


@stored("clustered_copula")
class ClusteredCopula:
    """Assigns one protected group's rows to clusters of the privileged rows. Each cluster has its own map."""

    scores: NormalScores  # For the whole protected group.
    directions: Floats  # Shape (n_columns, n_clusters).
    prices: Floats  # Shape (n_clusters,). They are set so that each cluster gets its share of the rows.
    maps: list[CopulaMap]

    def clusters(self, ranks: Floats) -> Ints:
        """Return each row's cluster, which is the one with the highest ``scores @ directions - prices``."""
        return np.asarray((self.scores.of(ranks) @ self.directions - self.prices).argmax(axis=1))


@stored("match_copulas", version=1)
class MatchCopulas(Step):
    """Maps some numeric variables of the protected rows onto the privileged group's copulas. Blanks stay blank."""

    members: list[int]  # The variables that the step moves.
    by_group: list[ClusteredCopula]  # One for each protected group, starting with group 1.

    def apply(self, batch: Batch) -> Floats:
        """Return the batch's values, of shape (n_rows, n_variables), with the protected rows' members mapped."""
        mapped = batch.values.copy()
        for group in np.unique(batch.groups[batch.groups > 0]):
            part = batch[batch.groups == group]
            copula = self.by_group[group - 1]
            ranks = ranks_of(batch.variables, self.members, part.values, part.row_rng)
            clusters = copula.clusters(ranks)
            for cluster in np.unique(clusters):
                rows = clusters == cluster
                ranks[rows] = copula.maps[cluster].ranks(ranks[rows], part.row_rng[rows])
            values = part.values.copy()
            for j, new_ranks in zip(self.members, ranks.clip(1e-9, 1 - 1e-9).T, strict=True):
                discretiser = cast(Discretiser, batch.variables[j].encoder)
                new_values = discretiser.value_at(new_ranks, part.row_rng.fork("value", j))
                values[:, j] = np.where(np.isnan(values[:, j]), np.nan, new_values)
            mapped[batch.groups == group] = values
        return mapped

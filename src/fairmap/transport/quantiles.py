"""The step that repairs each column separately, by moving each value to the same quantile of a target distribution."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.strata import Strata
from fairmap.encoding.variables import decode, encode
from fairmap.randomness import RowGenerator
from fairmap.stored import stored
from fairmap.transport.coupling import couple_categories
from fairmap.transport.step import Batch, Step


@stored("quantiles")
class Quantiles:
    """One group's distribution of an ordered variable.

    It is stored as n sorted values, of which the k-th (counting from 0) has the rank (k + 1/2) / n.
    """

    values: Floats  # sorted, with duplicates kept

    def rank(self, values: Floats, tie: Floats) -> tuple[Floats, Mask]:
        """Return the rank of each value, from 0 to 1, and a mask of the values that are stored more than once.

        Such a repeated value covers an interval of ranks. `tie` holds one uniform random number for each value, which
        picks its rank within that interval.
        """
        size = len(self.values)
        low, high = np.searchsorted(self.values, values), np.searchsorted(self.values, values, "right")
        between = np.interp(values, self.values, np.arange(size) + 0.5)
        return np.where(high - low > 1, low + tie * (high - low), between) / size, high - low > 1

    def at(self, ranks: Floats, tied: Mask) -> Floats:
        """Return the value at each rank: the quantile function.

        It interpolates linearly between stored values that occur once. It takes the nearest stored value instead if
        either neighbour is a repeated value, or where the mask `tied` from `rank` is True.
        """
        size, repeats = len(self.values), np.diff(self.values) == 0
        position = np.clip(ranks * size - 0.5, 0, size - 1)
        repeated = np.r_[repeats, False] | np.r_[False, repeats]
        takes_nearest = (
            tied | repeated[np.floor(position).astype(int)] | repeated[np.ceil(position).astype(int)]
        )
        return np.interp(np.where(takes_nearest, np.rint(position), position), np.arange(size), self.values)


@stored("marginals")
class Marginals:
    """One variable's distribution in each group, within one stratum of the fixed columns."""

    # Shape (n_groups, n_codes). An ordered variable has only two columns here: the shares of non-blank and blank
    # values.
    shares: Floats
    quantiles: list[Quantiles]  # one for each group; empty for a categorical variable


@stored("match_quantiles", version=1, added={"spares_privileged": False})
class MatchQuantiles(Step):
    """Move each number to the target's quantile at the same rank, and equalise the shares of categories and blanks."""

    strata: Strata
    marginals: list[list[Marginals]]  # indexed by stratum, then by variable
    onto_privileged: bool  # whether the target is the privileged group, or else the median of all groups
    spares_privileged: bool = False  # leave privileged rows unchanged even if the target is the median

    def apply(self, batch: Batch) -> Floats:
        mapped = batch.values.copy()
        strata = self.strata.assign(batch.variables, batch.values)
        moving = batch.groups >= (1 if self.onto_privileged or self.spares_privileged else 0)
        for stratum in np.unique(strata[moving]):
            rows = moving & (strata == stratum)
            mapped[rows] = self._repaired(self.marginals[stratum], batch[rows])
        return mapped

    def _repaired(self, marginals: Sequence[Marginals], batch: Batch) -> Floats:
        """Repair the rows of one stratum, given that stratum's `marginals`. Returns shape (n_rows, n_variables)."""
        variables, values, groups = batch.variables, batch.values, batch.groups
        targets = slice(1 if self.onto_privileged else None)  # the groups that define the target
        mapped = values.copy()
        codes = encode(variables, values)
        for j, (variable, marginal) in enumerate(zip(variables, marginals, strict=True)):
            if variable.fixed:
                continue
            column, encoder, row_rng = values[:, j], variable.encoder, batch.row_rng.fork("code", j)
            # For a number, the coupling decides only whether the value is blank (1) or not (0).
            old = codes[:, j] if isinstance(encoder, CategoryEncoder) else np.isnan(column).astype(int)
            p = marginal.shares[groups]
            new = couple_categories(
                old, p, np.broadcast_to(marginal.shares[targets].mean(axis=0), p.shape), row_rng
            )
            if isinstance(encoder, Discretiser):
                repaired = _at_same_rank(encoder, column, groups, marginal.quantiles, targets, row_rng)
                mapped[:, j] = np.where(new == 1, np.nan, repaired)
            else:
                codes[:, j] = new
        # Only the categories are decoded from their new codes. The numbers already have their final values.
        unordered = np.array([isinstance(variable.encoder, CategoryEncoder) for variable in variables])
        return np.where(unordered, decode(variables, values, codes, batch.row_rng), mapped)


def _at_same_rank(
    discretiser: Discretiser,
    column: Floats,
    groups: Ints,
    quantiles: Sequence[Quantiles],
    targets: slice,
    row_rng: RowGenerator,
) -> Floats:
    """Return, for each value in `column`, the median of the target groups' quantiles at its within-group rank.

    `column`, `groups` and the result have shape (n_rows,). `quantiles` has one entry for each group, and `targets`
    selects the target groups among them. A blank gets a random rank, because the caller may have to fill it.
    """
    ranks, tied = row_rng.uniform("tie"), np.zeros(len(column), bool)
    for g, group_quantiles in enumerate(quantiles):
        if len(group_quantiles.values) and (rows := (groups == g) & ~np.isnan(column)).any():
            ranks[rows], tied[rows] = group_quantiles.rank(column[rows], ranks[rows])
    at_rank = np.sort(
        [
            group_quantiles.at(ranks, tied)
            for group_quantiles in quantiles[targets]
            if len(group_quantiles.values)
        ]
        or [column],
        axis=0,
    )
    low, high = at_rank[(len(at_rank) - 1) // 2], at_rank[len(at_rank) // 2]
    # With an even number of groups, the median is the mean of the two middle values. A sentinel cannot be averaged, so
    # if either value is a sentinel, one of the two is picked at random.
    either = np.where(row_rng.uniform("side") < 0.5, low, high)
    median = np.where(discretiser.is_amount(low) & discretiser.is_amount(high), (low + high) / 2, either)
    return np.where(median == column, column, discretiser.snap(median))

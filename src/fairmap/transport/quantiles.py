"""The step that repairs each column by itself, at equal quantiles."""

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
    """One group's distribution of an ordered variable. The k-th of n sorted values has the rank (k + 1/2) / n."""

    values: Floats  # sorted, with repeats

    def rank(self, values: Floats, tie: Floats) -> tuple[Floats, Mask]:
        """The ranks, and which values are repeated ones. Those share their ranks at random, by `tie`."""
        size = len(self.values)
        low, high = np.searchsorted(self.values, values), np.searchsorted(self.values, values, "right")
        between = np.interp(values, self.values, np.arange(size) + 0.5)
        return np.where(high - low > 1, low + tie * (high - low), between) / size, high - low > 1

    def at(self, ranks: Floats, tied: Mask) -> Floats:
        """It interpolates between values seen once. It steps beside a repeated one, and for `tied` ranks."""
        size, repeats = len(self.values), np.diff(self.values) == 0
        place = np.clip(ranks * size - 0.5, 0, size - 1)
        repeated = np.r_[repeats, False] | np.r_[False, repeats]
        steps = tied | repeated[np.floor(place).astype(int)] | repeated[np.ceil(place).astype(int)]
        return np.interp(np.where(steps, np.rint(place), place), np.arange(size), self.values)


@stored("marginals")
class Marginals:
    """One variable's distribution in each group, within one stratum of the fixed columns."""

    shares: Floats  # groups x codes; for an ordered variable, filled and blank
    quantiles: list[Quantiles]  # by group, for an ordered variable


@stored("match_quantiles", version=1, added={"spares_privileged": False})
class MatchQuantiles(Step):
    strata: Strata
    marginals: list[list[Marginals]]  # strata x variables
    onto_privileged: bool  # otherwise onto the median of all groups
    spares_privileged: bool = False  # even though the others go to the median

    def apply(self, batch: Batch) -> Floats:
        mapped, strata = batch.values.copy(), self.strata.assign(batch.variables, batch.values)
        moving = batch.groups >= (self.onto_privileged or self.spares_privileged)
        for stratum in np.unique(strata[moving]):
            rows = moving & (strata == stratum)
            mapped[rows] = self._repaired(self.marginals[stratum], batch[rows])
        return mapped

    def _repaired(self, marginals: Sequence[Marginals], batch: Batch) -> Floats:
        variables, values, groups = batch.variables, batch.values, batch.groups
        targets, mapped, codes = (
            slice(1 if self.onto_privileged else None),
            values.copy(),
            encode(variables, values),
        )
        for j, (variable, marginal) in enumerate(zip(variables, marginals, strict=True)):
            if variable.fixed:
                continue
            column, encoder, row_rng = values[:, j], variable.encoder, batch.row_rng.fork("code", j)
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
        # Categories get their values as in any other method.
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
    ranks, tied = row_rng.uniform("tie"), np.zeros(len(column), bool)
    for g, group in enumerate(quantiles):
        if len(group.values) and (rows := (groups == g) & ~np.isnan(column)).any():
            ranks[rows], tied[rows] = group.rank(column[rows], ranks[rows])
    found = np.sort(
        [group.at(ranks, tied) for group in quantiles[targets] if len(group.values)] or [column], axis=0
    )
    low, high = found[(len(found) - 1) // 2], found[len(found) // 2]
    # Nothing lies between a sentinel and an amount, so there the median is one or the other.
    either = np.where(row_rng.uniform("side") < 0.5, low, high)
    middle = np.where(discretiser.is_amount(low) & discretiser.is_amount(high), (low + high) / 2, either)
    return np.where(middle == column, column, discretiser.snap(middle))

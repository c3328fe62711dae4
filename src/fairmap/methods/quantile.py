"""The Disparate Impact Remover (Feldman et al., 2015): each column repaired by itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.categories import Levels
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.discretiser import Ladder
from fairmap.encoding.strata import Strata
from fairmap.encoding.variables import Variable, decode, encode
from fairmap.methods.base import TARGETS, BaseMap
from fairmap.randomness import Draws
from fairmap.stored import stored
from fairmap.table.people import count_people, has_repeats
from fairmap.transport.coupling import couple_categories

_MOST_KNOTS = 1000


@stored
class Quantiles:
    """One group's law of an ordered variable. The k-th of n sorted values has the rank (k + 1/2) / n."""

    values: Floats  # sorted, with repeats; thinned evenly if there are many

    @classmethod
    def learn(cls, values: Floats) -> "Quantiles":
        known = np.sort(values[~np.isnan(values)])
        knots = min(len(known), _MOST_KNOTS)
        return cls(known[((np.arange(knots) + 0.5) * len(known) / max(knots, 1)).astype(int)])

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


@stored
class Margins:
    """One variable's law in each group, within one stratum of the fixed columns."""

    shares: Floats  # groups x codes; for an ordered variable, filled and blank
    quantiles: list[Quantiles]


@stored
class Marginals:
    strata: Strata
    margins: list[list[Margins]]  # strata x variables


@dataclass(kw_only=True, eq=False, repr=False)
class QuantileRepair(BaseMap[Marginals]):
    """Send each value to the same quantile of the groups' median, or of the privileged group.

    Categories and blanks are equalised too. Columns are repaired one at a time, so whatever the groups
    show only through the links between columns remains.

    Parameters
    ----------
    target : ``"barycenter"`` (``--method dirm``) takes the median of the groups' quantiles, and the mean of
        their shares of a category. ``"privileged"`` (``dirm-om``) leaves that group untouched.

    The other keywords are those of `fairmap.methods.base.BaseMap`.
    """

    target: str = "barycenter"

    choices: ClassVar[dict[str, Sequence[str]]] = BaseMap.choices | {"target": TARGETS}

    def _fit(self, sample: Dataset, rng: np.random.Generator) -> Marginals:
        strata = Strata.learn(sample)
        own, size = strata.assign(sample.variables, sample.values), len(sample.shares)
        members = [[(own == s) & (sample.groups == g) for g in range(size)] for s in range(len(strata))]
        values = _impersonal(sample) if has_repeats(sample.people) else sample.values
        return Marginals(
            strata,
            [[_margins(v, values[:, j], rows) for j, v in enumerate(sample.variables)] for rows in members],
        )

    def _move(self, values: Floats, groups: Ints, draws: Draws) -> Floats:
        variables, images = self.schema_.variables, values.copy()
        strata = self.model_.strata.assign(variables, values)
        moving = groups >= (self.target == "privileged")
        for stratum in np.unique(strata[moving]):
            rows = moving & (strata == stratum)
            images[rows] = self._repaired(
                self.model_.margins[stratum], values[rows], groups[rows], draws[rows]
            )
        return images

    def _repaired(self, margins: Sequence[Margins], values: Floats, groups: Ints, draws: Draws) -> Floats:
        variables, aims = self.schema_.variables, slice(1 if self.target == "privileged" else None)
        images, codes = values.copy(), encode(variables, values)
        for j, (variable, own) in enumerate(zip(variables, margins, strict=True)):
            if variable.fixed:
                continue
            column, coder, stream = values[:, j], variable.coder, draws.fork("code", j)
            old = codes[:, j] if isinstance(coder, Levels) else np.isnan(column).astype(int)
            p = own.shares[groups]
            new = couple_categories(old, p, np.broadcast_to(own.shares[aims].mean(axis=0), p.shape), stream)
            if isinstance(coder, Ladder):
                repaired = _at_same_rank(coder, column, groups, own.quantiles, aims, stream)
                images[:, j] = np.where(new == 1, np.nan, repaired)
            else:
                codes[:, j] = new
        # Categories get their values as in any other method.
        decoded = decode(variables, values, codes, draws)
        unordered = np.array([isinstance(variable.coder, Levels) for variable in variables])
        return np.where(unordered, decoded, images)


def _impersonal(sample: Dataset) -> Floats:
    """With each number that is one person's own replaced by the discretiser's next support point."""
    values = sample.values.copy()
    for variable, column in zip(sample.variables, values.T, strict=True):
        if isinstance(variable.coder, Ladder):
            knots, codes = variable.coder.knots, np.unique(column, return_inverse=True)[1]
            rows = (count_people(codes, sample.people)[codes] == 1) & ~np.isnan(column)
            column[rows] = knots[np.searchsorted(knots[:-1], column[rows])]
    return values


def _margins(variable: Variable, column: Floats, members: Sequence[Mask]) -> Margins:
    if isinstance(coder := variable.coder, Levels):
        return Margins(
            np.array([np.bincount(coder.code(column[m]), minlength=coder.size) / m.sum() for m in members]),
            [],
        )
    blanks = np.array([np.isnan(column[m]).mean() for m in members])
    return Margins(np.column_stack([1 - blanks, blanks]), [Quantiles.learn(column[m]) for m in members])


def _at_same_rank(
    ladder: Ladder, column: Floats, groups: Ints, quantiles: Sequence[Quantiles], aims: slice, draws: Draws
) -> Floats:
    ranks, tied = draws.uniform("tie"), np.zeros(len(column), bool)
    for g, own in enumerate(quantiles):
        if len(own.values) and (rows := (groups == g) & ~np.isnan(column)).any():
            ranks[rows], tied[rows] = own.rank(column[rows], ranks[rows])
    found = np.sort([own.at(ranks, tied) for own in quantiles[aims] if len(own.values)] or [column], axis=0)
    low, high = found[(len(found) - 1) // 2], found[len(found) // 2]
    # Nothing lies between a sentinel and an amount, so there the median is one or the other.
    either = np.where(draws.uniform("side") < 0.5, low, high)
    middle = np.where(ladder.is_amount(low) & ladder.is_amount(high), (low + high) / 2, either)
    return np.where(middle == column, column, ladder.snap(middle))

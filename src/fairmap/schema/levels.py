"""An unordered variable's codes: bounded in number, however many categories the column has."""

from functools import cached_property

import numpy as np
from scipy.special import gammaln

from fairmap.arrays import Floats, Ints
from fairmap.schema.draws import Draws
from fairmap.stored import stored

MOST_OWN_CODES = 64
_EVIDENCE = 4.0  # nats by which the groups' own laws over the tail must beat a common one


@stored
class Levels:
    """Codes: one for each frequent value, one for the tail of less frequent ones, then rare, then blank."""

    values: Floats
    codes: Ints  # of each value
    tail_laws: Floats  # groups x tail values
    stand_ins: Floats  # for cells that move into the rare code, whose own values are never stored

    @classmethod
    def learn(cls, values: Floats, groups: Ints, rare: float | None = None) -> "Levels":
        known = ~np.isnan(values) & (values != rare)
        distinct, index, counts = np.unique(values[known], return_inverse=True, return_counts=True)
        own = np.full(len(distinct), False)
        own[np.argsort(-counts, kind="stable")[:MOST_OWN_CODES]] = True
        by_group = np.zeros((groups.max() + 1, len(distinct)))
        np.add.at(by_group, (groups[known], index), 1)
        least = np.sort(counts)[len(counts) // 4] if len(counts) else 0
        codes = np.where(own, np.cumsum(own) - 1, own.sum())
        return cls(distinct, codes, _shrunk_laws(by_group[:, ~own]), distinct[counts <= least])

    @cached_property
    def tail(self) -> int:
        return len(self.values) - self.tail_laws.shape[1]

    @property
    def rare(self) -> int:
        return self.tail + 1

    @property
    def size(self) -> int:
        return self.tail + 3

    def code(self, values: Floats) -> Ints:
        place = np.searchsorted(self.values, values)
        known = np.r_[self.values, np.nan][place] == values
        return np.where(known, np.r_[self.codes, 0][place], np.where(np.isnan(values), self.size - 1, self.rare))

    def recode(self, values: Floats, codes: Ints, draws: Draws, weights: Floats) -> Floats:
        """Move values to other codes. Entering the tail, they follow the groups' laws mixed by `weights`."""
        moved = np.r_[self.values[self.codes < self.tail], np.nan, np.nan, np.nan][codes]
        stays, pick = codes == self.code(values), draws.uniform("pick")
        if (rows := ~stays & (codes == self.tail)).any():
            moved[rows] = self._from_tail(weights @ self.tail_laws, pick[rows])
        if (rows := ~stays & (codes == self.rare)).any():
            choice = (pick[rows] * len(self.stand_ins)).astype(int)
            moved[rows] = self.stand_ins[choice] if len(self.stand_ins) else values[rows]
        return np.where(stays, values, moved)

    def tail_share(self, values: Floats, weights: Floats) -> Floats:
        """Each value's probability within its code, for the groups mixed by `weights`."""
        shares = np.ones(len(self.values) + 1)
        shares[:-1][self.codes == self.tail] = weights @ self.tail_laws
        return np.where(self.code(values) == self.tail, shares[np.searchsorted(self.values, values)], 1)

    def shift_tail(self, values: Floats, source: Floats, target: Floats, draws: Draws) -> Floats:
        """Carry the tail's values from one mix of groups to another, changing as few as possible."""
        lacking = np.maximum((target - source) @ self.tail_laws, 0)
        if lacking.sum() < 1e-9:
            return values
        leaves = draws.uniform("leave") * self.tail_share(values, source) > self.tail_share(values, target)
        return np.where(leaves, self._from_tail(lacking, draws.uniform("land")), values)

    def _from_tail(self, weights: Floats, uniform: Floats) -> Floats:
        total = np.cumsum(weights)
        return self.values[self.codes == self.tail][np.searchsorted(total, uniform * total[-1])]


def _shrunk_laws(counts: Floats) -> Floats:
    """Each group's frequencies, drawn toward the common ones by the likeliest Dirichlet prior."""
    if not counts.size:
        return counts
    common, totals = counts.sum(axis=0) / counts.sum(), counts.sum(axis=1, keepdims=True)

    def likelihood(strength: float) -> float:
        prior = strength * common
        spread = gammaln(strength) - gammaln(strength + totals)
        return float(spread.sum() + (gammaln(counts + prior) - gammaln(prior)).sum())

    strength = max(counts.sum() * np.logspace(-4, 2, 25), key=likelihood)
    if likelihood(strength) < (counts * np.log(common)).sum() + _EVIDENCE:
        return np.tile(common, (len(counts), 1))
    return (counts + strength * common) / (totals + strength)

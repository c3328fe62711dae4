"""Blind transport: equalise the groups without being told any row's group."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit

from fairmap.arrays import Floats, Ints
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.variables import Variable, decode, encode
from fairmap.methods.base import BaseMap
from fairmap.models.fitting import MOST_ROWS, fit_chain
from fairmap.randomness import Draws
from fairmap.stored import stored
from fairmap.transport.chain import Chain

_HELD_OUT = 0.15
_SHORT = 6000  # rows; a shorter table cannot spare the held-out ones, so its chain is fitted again on all


@stored
class Join:
    """Makes one more group equal to those already joined, which its chain calls group 0."""

    chain: Chain
    slope: float  # calibrates the chain's log ratio

    def log_ratio(self, codes: Ints, groups: Ints) -> Floats:
        return self.slope * self.chain.log_ratio(codes, groups)

    def carry(self, variables: Sequence[Variable], codes: Ints, margin: float, draws: Draws) -> Ints:
        images, ones = codes.copy(), np.ones(len(codes), int)
        rows = self.log_ratio(codes, ones) > margin
        images[rows] = self.chain.fill(variables, codes[rows], ones[rows], self.log_ratio, draws[rows])
        return images


@dataclass(kw_only=True, eq=False, repr=False)
class BlindMap(BaseMap[list[Join]]):
    """Hide the group with no sensitive column at apply time.

    Let r be how much likelier a row is among the protected than among the privileged. Rows with r <= 1 stay.
    The others, whoever they belong to, take steps of the sequential map, and stop with probability 1 - r.
    That carries the protected group's surplus onto its deficit, so both groups end with one law. Further
    groups are joined one at a time.

    Parameters
    ----------
    margin : rows with log r up to this stay too. Moving them would buy little protection. It is
        multiplied by half the number of groups, since each join moves rows of them all.

    The other keywords are those of `fairmap.methods.base.BaseMap`.
    """

    margin: float = 0.1

    @property
    def needs_groups(self) -> bool:
        return False

    def _fit(self, sample: Dataset, rng: np.random.Generator) -> list[Join]:
        sample = sample.at_most(MOST_ROWS, rng)
        variables, groups, joins = sample.variables, sample.groups, []
        waiting = (1 + np.argsort(-sample.shares[1:], kind="stable")).tolist()
        margin = self.margin * len(sample.shares) / 2
        while waiting:
            group = waiting.pop(0)
            rows = ~np.isin(groups, waiting)
            sides = (groups[rows] == group).astype(int)
            joins.append(_fit_join(replace(sample[rows], groups=sides, shares=np.full(2, 0.5)), rng))
            if waiting:
                draws = Draws.numbered(int(rng.integers(2**62)), len(groups))
                codes = joins[-1].carry(variables, encode(variables, sample.values), margin, draws)
                sample = replace(sample, values=decode(variables, sample.values, codes, draws))
        return joins

    def _move(self, values: Floats, groups: Ints, draws: Draws) -> Floats:
        variables = self.schema_.variables
        codes = encode(variables, values)
        for k, join in enumerate(self.model_):
            codes = join.carry(variables, codes, self.margin * len(self.groups_) / 2, draws.fork("join", k))
        return decode(variables, values, codes, draws)


def _fit_join(sample: Dataset, rng: np.random.Generator) -> Join:
    held = np.zeros(len(sample.groups), bool)
    for side in (0, 1):
        own = rng.permutation(np.flatnonzero(sample.groups == side))
        held[own[: int(len(own) * _HELD_OUT)]] = True
    chain = fit_chain(sample[~held], rng)
    codes = encode(sample.variables, sample.values[held])
    slope = _calibrating_slope(chain.log_ratio(codes, np.ones(len(codes), int)), sample.groups[held])
    return Join(fit_chain(sample, rng) if len(held) < _SHORT else chain, slope)


def _calibrating_slope(log_ratios: Floats, sides: Ints) -> float:
    """Class-balanced logistic regression through the origin, drawn toward 1 where the rows are few."""
    counts = np.bincount(sides, minlength=2)
    weights, margins = counts.min() / counts[sides], (2 * sides - 1) * log_ratios.clip(-8, 8)

    def loss(slope: Floats) -> float:
        return float(-weights @ log_expit(slope[0] * margins) + (slope[0] - 1) ** 2 / (2 * 0.25**2))

    return float(minimize(loss, [1.0], bounds=[(0.2, 2)]).x[0])

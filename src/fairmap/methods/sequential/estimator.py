"""The default method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.methods.base import TARGETS, BaseMap
from fairmap.methods.sequential.chain import Chain
from fairmap.methods.sequential.fitting import fit_chain
from fairmap.schema.draws import Draws
from fairmap.schema.variables import Sample, decode, distances, encode
from fairmap.stored import stored

_TRIAL_ROWS = 1500
_WORTH_SPARING = 0.88  # of the direct map's cost


@stored
class Transport:
    chain: Chain
    sparing: Mask  # the groups of which only the surplus rows move


@dataclass(kw_only=True, eq=False, repr=False)
class SequentialMap(BaseMap[Transport]):
    """Carry each row, column by column, onto the target's distribution.

    A cell moves from its law given the row's earlier cells and its own group to its law given the image's
    earlier cells and the target. The cost is linear in rows, and no row is stored.

    Parameters
    ----------
    target : ``"privileged"`` leaves that group's rows untouched; ``"barycenter"`` moves all groups to
        a middle ground.
    walk : with the privileged target, ``"direct"`` moves each row once, and keeps people's order in a
        column. ``"sparing"`` moves as few rows as possible, each one further. ``"auto"`` is sparing for
        the groups in which that clearly changes less.

    The other keywords are those of `fairmap.methods.base.BaseMap`.
    """

    target: str = "privileged"
    walk: str = "auto"

    choices: ClassVar[dict[str, Sequence[str]]] = BaseMap.choices | {
        "target": TARGETS,
        "walk": ("auto", "direct", "sparing"),
    }

    def _fit(self, sample: Sample, rng: np.random.Generator) -> Transport:
        chain = fit_chain(sample, rng)
        sparing = np.full(len(sample.shares), self.walk == "sparing")
        if self.walk == "auto" and self.target == "privileged":
            sparing[1:] = [_sparing_pays(chain, sample, group, rng) for group in range(1, len(sparing))]
        return Transport(chain, sparing)

    def _move(self, values: Floats, groups: Ints, draws: Draws) -> Floats:
        variables, shares, chain = self.schema_.variables, self.schema_.groups.shares, self.model_.chain
        if self.target == "barycenter":
            codes = chain.onto_middle(variables, encode(variables, values), groups, shares, draws)
            return decode(variables, values, codes, draws, groups, shares)
        images, target = values.copy(), np.eye(len(shares))[0]
        for sparing, walk in ((False, chain.onto_first), (True, chain.sparingly)):
            if (rows := (groups > 0) & (self.model_.sparing[groups] == sparing)).any():
                codes = walk(variables, encode(variables, values[rows]), groups[rows], draws[rows])
                images[rows] = decode(variables, values[rows], codes, draws[rows], groups[rows], target)
        return images


def _sparing_pays(chain: Chain, sample: Sample, group: int, rng: np.random.Generator) -> bool:
    variables = [replace(variable, detail=None, mingling=None) for variable in sample.variables]
    values = sample.values[rng.choice(np.flatnonzero(sample.groups == group), _TRIAL_ROWS)]
    codes, groups = encode(variables, values), np.full(_TRIAL_ROWS, group)
    draws = Draws.numbered(int(rng.integers(2**62)), _TRIAL_ROWS)
    # Where most rows must move anyway, there is little to spare.
    if np.exp(-chain.log_ratio(codes, groups).clip(0)).mean() < 0.5:
        return False
    direct, sparing = (
        distances(variables, values, decode(variables, values, walk(variables, codes, groups, draws), draws))
        for walk in (chain.onto_first, chain.sparingly)
    )
    return bool(sparing.mean() < _WORTH_SPARING * direct.mean())

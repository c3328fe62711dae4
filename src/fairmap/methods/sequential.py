"""The default method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.variables import decode, distances, encode
from fairmap.methods.base import TARGETS, BaseMap
from fairmap.models.fitting import fit_chain
from fairmap.randomness import Draws
from fairmap.stored import stored
from fairmap.table.people import has_repeats
from fairmap.transport.chain import Chain

_DOUBT, _LEAST_AFRESH, _MOST_AFRESH = 0.6, 0.03, 0.1
_TRIAL_ROWS = 1500
_WORTH_SPARING = 0.88  # of the direct map's cost


@stored
class Transport:
    chain: Chain
    sparing: Mask  # the groups of which only the surplus rows move
    afresh: Floats  # by group: the share of cells that are drawn anew from the target's law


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
    redraw : in a group with under 20 rows for each column, whose law cannot be learned well, draw up to
        a tenth of the cells anew from the privileged law. That buys protection with more change.

    The other keywords are those of `fairmap.methods.base.BaseMap`.
    """

    target: str = "privileged"
    walk: str = "auto"
    redraw: bool = True

    choices: ClassVar[dict[str, Sequence[str]]] = BaseMap.choices | {
        "target": TARGETS,
        "walk": ("auto", "direct", "sparing"),
    }

    def _fit(self, sample: Dataset, rng: np.random.Generator) -> Transport:
        chain = fit_chain(sample, rng)
        counts, sparing = np.bincount(sample.groups), np.full(len(sample.shares), self.walk == "sparing")
        # The error in a group's law grows with the columns and shrinks with its rows. Redrawn cells are free of it.
        doubt = _DOUBT * len(chain.links) / counts
        afresh = np.where(doubt > _LEAST_AFRESH, np.minimum(doubt, _MOST_AFRESH), 0) * self.redraw
        # A sparing walk depends on the whole row, so it would part the rows of one person.
        if self.walk == "auto" and self.target == "privileged" and not has_repeats(sample.people):
            sparing[1:] = [
                not afresh[g] and _sparing_pays(chain, sample, g, rng) for g in range(1, len(counts))
            ]
        return Transport(chain, sparing, afresh)

    def _move(self, values: Floats, groups: Ints, draws: Draws) -> Floats:
        variables, shares, chain = self.schema_.variables, self.schema_.groups.shares, self.model_.chain
        if self.target == "barycenter":
            codes = chain.onto_middle(variables, encode(variables, values), groups, shares, draws)
            return decode(variables, values, codes, draws, groups, shares)
        images, rows = values.copy(), groups > 0
        values, groups, draws = values[rows], groups[rows], draws[rows]
        codes, afresh = encode(variables, values), self.model_.afresh[groups]
        if (own := self.model_.sparing[groups]).any():
            codes[own] = chain.sparingly(variables, codes[own], groups[own], draws[own])
        if (own := ~own).any():
            codes[own] = chain.onto_first(
                variables, codes[own], groups[own], draws[own], afresh[own] if afresh.any() else None
            )
        if rows.any():
            images[rows] = decode(variables, values, codes, draws, groups, np.eye(len(shares))[0])
        return images


def _sparing_pays(chain: Chain, sample: Dataset, group: int, rng: np.random.Generator) -> bool:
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

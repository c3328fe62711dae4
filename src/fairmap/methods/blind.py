"""Blind transport: equalise the groups without being told any row's group."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fairmap.encoding.dataset import Dataset
from fairmap.methods.base import BaseMap
from fairmap.models.chain import MOST_ROWS
from fairmap.models.joins import fit_joins
from fairmap.models.ranks import fit_fair_level, with_rank_column
from fairmap.transport.chain_steps import BlindJoins
from fairmap.transport.step import Step


@dataclass(kw_only=True, eq=False, repr=False)
class BlindMap(BaseMap):
    """Hide the group with no sensitive column at apply time.

    Let r be how much likelier a row is among the protected than among the privileged. Rows with r <= 1 stay.
    The others, whoever they belong to, take steps of the sequential map, and stop with probability 1 - r.
    That carries the protected group's surplus onto its deficit, so both groups end with one distribution.
    Further groups are joined one at a time.

    Parameters
    ----------
    keep_rank : bool, default=True
        Where a `label` is named, keep each person's rank within their group, by how likely their favourable
        outcome is. Applying the map needs no label. False ignores the label, and changes fewer values.
        It has no effect with `fixed` columns, or with several rows a person.
    margin : float, default=0.1
        Rows with log r up to this stay too, since moving them would buy little protection. It is multiplied by
        half the number of groups, since each join moves rows of them all.

    Examples
    --------
    >>> from fairmap import BlindMap
    >>> from fairmap.datasets import make_lipton
    >>> blind = BlindMap(sensitive="gender", privileged="man", label="hired", random_state=0).fit(make_lipton())
    >>> blind.transform({"hair_length": 4.0, "work_experience": 14.0})
    {'hair_length': 4.0, 'work_experience': 14.0}
    >>> blind.transform({"hair_length": 30.0, "work_experience": 2.0})["hair_length"] < 20
    True
    """

    keep_rank: bool = True
    margin: float = 0.1

    takes_weights: ClassVar[bool] = True

    def _fit(self, data: Dataset, rng: np.random.Generator) -> list[Step]:
        data = data.with_known_groups()[0]
        margin = self.margin * len(data.shares) / 2
        data = data.as_effective_sample().at_most(MOST_ROWS, rng)
        rank = fit_fair_level(data, self.fit_settings.ranks) if self.keep_rank else None
        return [
            BlindJoins(fit_joins(with_rank_column(rank, data), margin, self.fit_settings, rng), margin, rank)
        ]

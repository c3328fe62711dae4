"""Blind transport: make the groups' distributions equal without knowing any row's group when the map is applied."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from fairmap.encoding.dataset import Dataset
from fairmap.methods.base import BaseMap
from fairmap.methods.settings import BOOLEAN, NON_NEGATIVE, Constraints
from fairmap.models.chain import MOST_ROWS, fit_label_chain
from fairmap.models.joins import fit_joins
from fairmap.models.ranks import fit_fair_level, with_rank_column
from fairmap.transport.chain_steps import BlindJoins, MapLabel
from fairmap.transport.step import Step


@dataclass(kw_only=True, eq=False, repr=False)
class BlindMap(BaseMap):
    """Hide the group without needing the sensitive column when the map is applied.

    Let r = P(row | protected) / P(row | privileged). Rows with r <= 1 stay unchanged. Every other row, whichever group
    it belongs to, goes through the sequential map repeatedly, and after each pass stops with probability 1 - r at its
    new values. That moves rows from where the protected group has too many to where it has too few, so both groups end
    with the same distribution. With more than two groups, the protected groups are joined to the rest one at a time.

    Parameters
    ----------
    keep_rank : bool, default=True
        If a `label` is named, keep each person's within-group rank: how likely their favourable outcome is, compared
        with others in their group. The label is needed only for fitting. False ignores the label, and changes fewer
        values. Ranks are never kept with `fixed` columns, or with several rows for each person.
    margin : float, default=0.1
        Rows with log r up to this margin stay unchanged too, because moving them would add little protection. The
        margin is multiplied by half the number of groups, since every further join moves rows of all the groups.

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

    parameter_constraints: ClassVar[Constraints] = {"keep_rank": BOOLEAN, "margin": NON_NEGATIVE}
    takes_weights: ClassVar[bool] = True

    def _fit(self, data: Dataset, rng: np.random.Generator) -> list[Step]:
        data = data.with_known_groups()[0]
        margin = self.margin * len(data.shares) / 2
        data = data.as_effective_sample().at_most(MOST_ROWS, rng)
        rank = fit_fair_level(data, self.fit_settings.ranks) if self.keep_rank else None
        # A row is applied with or without its label, so whether it moves must not depend on that.
        is_label = [variable.is_label for variable in data.variables]
        unlabelled = replace(data, values=np.where(is_label, np.nan, data.values))
        joins = BlindJoins(
            fit_joins(with_rank_column(rank, unlabelled), margin, self.fit_settings, rng), margin, rank
        )
        return (
            [joins, MapLabel(fit_label_chain(data, self.fit_settings, rng), True)]
            if any(is_label)
            else [joins]
        )

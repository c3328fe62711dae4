"""Group fairness of a set of yes-or-no decisions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.metrics.estimates import Estimate, disparate_impact, gap, ratio, weighted_share


@dataclass(frozen=True)
class GroupRates:
    group: str
    rows: int
    favoured: int
    rate: float | None
    accuracy: float | None
    true_positive_rate: float | None
    false_positive_rate: float | None
    disparate_impact: Estimate | None  # this group's rate over the privileged group's


@dataclass(frozen=True)
class Rates:
    accuracy: Estimate | None
    parity_gap: Estimate | None
    true_positive_gap: Estimate | None
    false_positive_gap: Estimate | None
    disparate_impact: Estimate | None  # of the protected group that fares worst
    all_alike: bool  # everyone gets the same decision, which is fair and useless
    groups: list[GroupRates]


def rates(
    decisions: Mask, truth: Mask, groups: Ints, names: Sequence[str], weights: Floats | None = None
) -> Rates:
    """True stands for favourable. `weights` differ only between groups, so they matter only to the accuracy."""
    rows, favoured, right, good, found = (
        np.bincount(groups[chosen], minlength=len(names))
        for chosen in (truth | True, decisions, decisions == truth, truth, decisions & truth)
    )
    present = rows > 0
    impacts = [
        None,
        *(disparate_impact(favoured[g], rows[g], favoured[0], rows[0]) for g in range(1, len(names))),
    ]
    return Rates(
        accuracy=weighted_share(decisions == truth, np.ones(len(truth)) if weights is None else weights),
        parity_gap=gap(favoured[present], rows[present]),
        true_positive_gap=gap(found[present], good[present]),
        false_positive_gap=gap((favoured - found)[present], (rows - good)[present]),
        disparate_impact=min(filter(None, impacts), key=lambda impact: impact.value, default=None),
        all_alike=bool(decisions.all() or not decisions.any()),
        groups=[
            GroupRates(
                name,
                int(rows[g]),
                int(favoured[g]),
                ratio(favoured[g], rows[g]),
                ratio(right[g], rows[g]),
                ratio(found[g], good[g]),
                ratio(favoured[g] - found[g], rows[g] - good[g]),
                impacts[g],
            )
            for g, name in enumerate(names)
        ],
    )

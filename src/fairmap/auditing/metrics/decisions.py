"""Group fairness of a set of yes-or-no decisions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.metrics.estimates import (
    Estimate,
    disparate_impact,
    effective_counts,
    gap,
    ratio,
    weighted_share,
)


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
    accuracy_of_commonest: float | None  # of always giving the commonest answer
    parity_gap: Estimate | None
    true_positive_gap: Estimate | None
    false_positive_gap: Estimate | None
    disparate_impact: Estimate | None  # of the protected group that fares worst
    all_alike: bool  # everyone gets the same decision, which is fair and useless
    groups: list[GroupRates]


def rates(
    decisions: Mask,
    truth: Mask | None,
    groups: Ints,
    names: Sequence[str],
    weights: Floats | None = None,
    people: Ints | None = None,
) -> Rates:
    """True stands for favourable. With no `truth`, only the rates themselves are known."""
    weights = np.ones(len(groups)) if weights is None else weights
    good, bad = (decisions & False,) * 2 if truth is None else (truth, ~truth)
    right = (decisions & good) | (~decisions & bad)
    favoured, found, mistaken, agreed = (
        effective_counts(hits, groups, weights * among, len(names), people)
        for hits, among in ((decisions, True), (decisions, good), (decisions, bad), (right, good | bad))
    )
    present, (hits, rows) = favoured[1] > 0, favoured
    impacts = [None, *(disparate_impact(hits[g], rows[g], hits[0], rows[0]) for g in range(1, len(names)))]
    return Rates(
        accuracy=None if truth is None else weighted_share(right, weights),
        accuracy_of_commonest=None
        if truth is None
        else ratio(max(float(weights @ good), float(weights @ bad)), weights.sum()),
        parity_gap=gap(hits[present], rows[present]),
        true_positive_gap=gap(found[0][present], found[1][present]),
        false_positive_gap=gap(mistaken[0][present], mistaken[1][present]),
        disparate_impact=min(filter(None, impacts), key=lambda impact: impact.value, default=None),
        all_alike=bool(decisions.all() or not decisions.any()),
        groups=[
            GroupRates(
                name,
                int((groups == g).sum()),
                int((decisions & (groups == g)).sum()),
                ratio(hits[g], rows[g]),
                ratio(agreed[0][g], agreed[1][g]),
                ratio(found[0][g], found[1][g]),
                ratio(mistaken[0][g], mistaken[1][g]),
                impacts[g],
            )
            for g, name in enumerate(names)
        ],
    )

"""Group fairness of a set of yes-or-no decisions."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.metrics.estimates import (
    Estimate,
    difference,
    disparate_impact,
    effective_counts,
    gap,
    group_sums,
    ratio,
    weighted_share,
)
from fairmap.auditing.metrics.impact import SMALL_SHARE
from fairmap.auditing.metrics.membership import Membership


@dataclass(frozen=True)
class GroupRates:
    """One group's decisions. A rate is None if the group has no rows from which to compute it."""

    group: str
    rows: int
    favoured: int  # the rows with a favourable decision
    rate: float | None  # the weighted share of favourable decisions
    accuracy: float | None
    true_positive_rate: float | None
    false_positive_rate: float | None
    disparate_impact: Estimate | None  # this group's rate divided by the privileged group's
    # This group's true-positive and false-positive rates, minus the privileged group's.
    true_positive_gap: Estimate | None
    false_positive_gap: Estimate | None


@dataclass(frozen=True)
class Rates:
    """The accuracy and fairness of a set of decisions. A gap is the highest group's rate minus the lowest's."""

    accuracy: Estimate | None
    accuracy_of_commonest: float | None  # the accuracy of always predicting the commonest label
    parity_gap: Estimate | None  # the gap in the rate of favourable decisions
    true_positive_gap: Estimate | None
    false_positive_gap: Estimate | None
    disparate_impact: Estimate | None  # the lowest of any protected group
    all_alike: bool  # whether everyone gets the same decision, which is fair but useless
    groups: list[GroupRates]


def bad_rate(outcome: Floats, weights: Floats) -> Estimate | None:
    """Return the share of unfavourable outcomes (0) among those that are known (not NaN), or None if none is."""
    known = ~np.isnan(outcome)
    return weighted_share(outcome[known] == 0, weights[known])


def widest(gaps: Sequence[Estimate | None]) -> Estimate | None:
    """Return the widest of several gaps, or None if one is undefined. Any may truly be the widest, as in `gap`."""
    defined = [astuple(gap) for gap in gaps if gap]
    return Estimate(*np.max(defined, axis=0).tolist()) if defined and all(gaps) else None


def rates(
    decisions: Mask,
    truth: Mask | None,
    groups: Ints | Membership,
    names: Sequence[str],
    weights: Floats | None = None,
    people: Ints | None = None,
) -> Rates:
    """Measure the decisions overall and in each of the groups that `names` lists.

    Every array has shape (n_rows,). In `decisions` and in the true labels `truth`, True is favourable. Without `truth`,
    the accuracy and the error rates are None. With `people`, the intervals of the gaps and ratios allow for correlation
    between one person's rows.
    """
    weights = np.ones(len(decisions)) if weights is None else weights
    good, bad = (decisions & False,) * 2 if truth is None else (truth, ~truth)
    right = (decisions & good) | (~decisions & bad)
    favoured, true_positives, false_positives, correct = (
        effective_counts(hits, groups, weights, len(names), people, among)
        for hits, among in ((decisions, True), (decisions, good), (decisions, bad), (right, good | bad))
    )
    hits, rows = favoured
    present = rows > 0
    sizes, approved = (
        group_sums(groups, counted, len(names)) for counted in (np.ones(len(decisions)), decisions)
    )

    def error_gap(hits: Floats, rows: Floats) -> Estimate | None:
        """Return the gap in true-positive or false-positive rates.

        A group's rate is undefined if none of its rows has the relevant label. Such a group is skipped if it is small,
        and otherwise makes the gap undefined.
        """
        compared = present & ((rows > 0) | (sizes >= SMALL_SHARE * sizes.sum()))
        return gap(hits[compared], rows[compared])

    impacts = [None, *(disparate_impact(hits[g], rows[g], hits[0], rows[0]) for g in range(1, len(names)))]
    return Rates(
        accuracy=None if truth is None else weighted_share(right, weights),
        accuracy_of_commonest=None
        if truth is None
        else ratio(max(float(weights @ good), float(weights @ bad)), weights.sum()),
        parity_gap=gap(hits[present], rows[present]),
        true_positive_gap=error_gap(*true_positives),
        false_positive_gap=error_gap(*false_positives),
        disparate_impact=min(filter(None, impacts), key=lambda impact: impact.value, default=None),
        all_alike=bool(decisions.all() or not decisions.any()),
        groups=[
            GroupRates(
                name,
                round(sizes[g]),
                round(approved[g]),
                ratio(hits[g], rows[g]),
                ratio(correct[0][g], correct[1][g]),
                ratio(true_positives[0][g], true_positives[1][g]),
                ratio(false_positives[0][g], false_positives[1][g]),
                impacts[g],
                difference(*true_positives, g) if g else None,
                difference(*false_positives, g) if g else None,
            )
            for g, name in enumerate(names)
        ],
    )

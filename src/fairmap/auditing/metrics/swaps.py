"""The swap set: the people whose decision a repair changes, and what that does to the bad rate among approvals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats, Mask
from fairmap.auditing.deciding import OwnModel
from fairmap.auditing.metrics.decisions import bad_rate
from fairmap.auditing.metrics.estimates import Estimate, mid_ranks, top_share
from fairmap.auditing.metrics.impact import Breakdown, impact_tables, worst_ratio
from fairmap.table.people import RARE_BELOW

# The multiples of the correction at which the bad rate and the impact ratio are measured.
_SCALES = (0.0, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5)
# Outcomes are selective if the newly approved have one under this many times as often as those who stay approved.
_SELECTIVE_BELOW = 0.5


@dataclass(frozen=True)
class Swapped:
    """Some people who are newly approved, or newly declined. Under five rows get no figures but their count."""

    rows: int
    # Their scores before the repair, as the user's column has them.
    lowest_score: float | None = None
    mean_score: float | None = None
    highest_score: float | None = None
    labelled: int | None = None  # the rows that have an outcome
    bad_rate: Estimate | None = None  # the share of those whose outcome is unfavourable


@dataclass(frozen=True)
class GroupSwaps:
    group: str
    rows: int  # the rows that have a decision both before and after the repair
    newly_approved: Swapped
    newly_declined: Swapped


@dataclass(frozen=True)
class ScaledRepair:
    """The decisions under a multiple of the correction, with the same share approved as under the repair itself."""

    scale: float
    impact_ratio: float
    bad_rate: float


@dataclass(frozen=True)
class SwapSet:
    """What a repair changed in the user's decisions."""

    everyone: GroupSwaps
    groups: list[GroupSwaps]
    # Whether the newly approved seldom have an outcome, as when only approved loans do. The bad rate after the repair
    # is then unknown.
    lacks_outcomes: bool
    # The bad rates among all the people who are approved.
    bad_rate_before: Estimate | None
    bad_rate: Estimate | None
    largest_score_change: float | None
    largest_rank_change: float | None  # a rank runs from 0 for the worst score to 1 for the best
    curve: list[ScaledRepair]  # empty without scores or outcomes


def measure_swaps(
    before: OwnModel,
    after: OwnModel,
    outcome: Floats | None,
    breakdown: Breakdown,
    judged_by: Sequence[Breakdown],
    weights: Floats,
    sign: int,
) -> SwapSet | None:
    """Compare the decisions before and after a repair, or return None if no row has both.

    The swapped people are counted by `breakdown`, and the curve's impact ratio is the worst under `judged_by`. `sign`
    is -1 if a lower score is better. The arrays have shape (n_rows,).
    """
    decided = ~np.isnan(before.decisions + after.decisions) & (weights > 0)
    if not decided.any():
        return None
    outcome = np.full(len(weights), np.nan) if outcome is None else outcome
    gained, lost, kept = (
        decided & (before.decisions == was) & (after.decisions == now)
        for was, now in ((0, 1), (1, 0), (1, 1))
    )
    scores = np.full(len(weights), np.nan) if before.scores is None else sign * before.scores

    def group_swaps(name: str, shares: Floats | Mask) -> GroupSwaps:
        """`shares` says how much each row counts towards the group: 0 or 1, or else its probability."""
        sides = (_swapped(scores[s], outcome[s], weights[s], 1.0 * shares[s]) for s in (gained, lost))
        return GroupSwaps(name, round(float(shares[decided].sum())), *sides)

    membership = breakdown.membership
    groups = [
        group_swaps(
            name, np.nan_to_num(membership.probabilities[:, k]) if membership else breakdown.members == k
        )
        for k, name in enumerate(breakdown.names)
    ]
    is_labelled = ~np.isnan(outcome)
    lacks_outcomes = bool(
        gained.any()
        and kept.any()
        and is_labelled[gained].mean() < _SELECTIVE_BELOW * is_labelled[kept].mean()
    )
    score_change, rank_change, curve = None, None, []
    rows = decided & ~np.isnan(scores + (np.nan if after.scores is None else after.scores))
    if after.scores is not None and rows.any():
        old, new, of_rows = sign * scores[rows], after.scores[rows], weights[rows]
        score_change = float(np.abs(new - old).max())
        rank_change = float(np.abs(mid_ranks(new, of_rows, new) - mid_ranks(old, of_rows, old)).max())
        if is_labelled.any() and not lacks_outcomes:
            approve = float(np.average(after.decisions[rows], weights=of_rows))
            curve = _curve(old, new, approve, outcome[rows], [b[rows] for b in judged_by], of_rows)
    return SwapSet(
        group_swaps("Everyone", decided),
        groups,
        lacks_outcomes,
        bad_rate(outcome[kept | lost], weights[kept | lost]),
        None if lacks_outcomes else bad_rate(outcome[kept | gained], weights[kept | gained]),
        score_change,
        rank_change,
        curve,
    )


def _swapped(scores: Floats, outcome: Floats, weights: Floats, shares: Floats) -> Swapped:
    """Summarise the rows whose decision changed one way. Each counts by its entry in `shares`."""
    if (rows := round(shares.sum())) < RARE_BELOW:
        return Swapped(rows)
    weights = weights * shares
    outcomes = round(shares[~np.isnan(outcome)].sum()), bad_rate(outcome, weights)
    if not (scored := (shares > 0) & ~np.isnan(scores)).any():
        return Swapped(rows, None, None, None, *outcomes)
    mean = float(np.average(scores[scored], weights=weights[scored]))
    return Swapped(rows, float(scores[scored].min()), mean, float(scores[scored].max()), *outcomes)


def _curve(
    old: Floats,
    new: Floats,
    approve: float,
    outcome: Floats,
    breakdowns: Sequence[Breakdown],
    weights: Floats,
) -> list[ScaledRepair]:
    """Approve the best share `approve` by the score old + scale * (new - old), for each scale, and measure that."""
    points = []
    for scale in _SCALES:
        # Written this way, the sum is exactly the old score at a scale of 0, and exactly the new one at 1.
        approved = top_share((1 - scale) * old + scale * new, weights, approve)
        ratio = worst_ratio(impact_tables("", 1.0 * approved, None, breakdowns, weights))
        if ratio and (rate := bad_rate(outcome[approved], weights[approved])):
            points.append(ScaledRepair(scale, ratio.value, rate.value))
    return points

"""Take every measure that the tables at hand allow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairmap.arrays import Floats
from fairmap.auditing.data import Subject
from fairmap.auditing.metrics.cost import Cost, measure_cost
from fairmap.auditing.metrics.decisions import Rates, rates
from fairmap.auditing.metrics.protection import Protection, measure_protection
from fairmap.auditing.metrics.trade_off import Point, measure_trade_off
from fairmap.auditing.metrics.transformation import Transformation, measure_transformation
from fairmap.auditing.metrics.use_cases import Decider, Fairness, Learner, measure_fairness
from fairmap.messages import tracked
from fairmap.randomness import Keys


@dataclass(frozen=True)
class Findings:
    groups: list[str]  # the privileged one first
    rows: list[int]  # audited, of each group
    protection: Protection
    transformation: Transformation | None = None
    cost: Cost | None = None
    labels: Rates | None = None  # the original labels, taken as decisions
    fairness: Fairness | None = None
    trade_off: list[Point] | None = None


def measure(
    subject: Subject,
    attackers: Sequence[str],
    learner: Learner,
    real_privileged: Keys,
    repaired: Floats | None = None,
    redrawn: Floats | None = None,
) -> Findings:
    """Where the map is at hand, `repaired` is its full repair and `redrawn` its output under other draws."""
    outcome, groups = subject.outcome, subject.groups
    steps: dict[str, Callable[[], Any]] = {"protection": lambda: measure_protection(subject, attackers)}
    decider = None
    if outcome is not None:
        known, good = ~np.isnan(outcome), outcome == 1
        decider = original = Decider(subject, outcome, subject.before.values, learner)
        steps["labels"] = lambda: rates(good[known], good[known], groups[known], subject.group_names)
        steps["fairness"] = lambda: measure_fairness(subject, outcome, original, learner, redrawn)
    if subject.after is not None and subject.paired:
        after = subject.after.values
        steps["cost"] = lambda: measure_cost(subject, after, real_privileged)
        steps["transformation"] = lambda: measure_transformation(subject, after)
        steps["trade_off"] = lambda: measure_trade_off(
            subject, after if repaired is None else repaired, decider
        )
    found = {name: steps[name]() for name in tracked("Auditing", list(steps))}
    return Findings(
        subject.group_names, np.bincount(groups, minlength=len(subject.group_names)).tolist(), **found
    )

"""Take every measure that the tables at hand allow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairmap.arrays import Floats
from fairmap.auditing.data import AuditData
from fairmap.auditing.metrics.cost import Cost, measure_cost
from fairmap.auditing.metrics.decisions import Rates
from fairmap.auditing.metrics.exposure import Exposure, Gate
from fairmap.auditing.metrics.impossible import Impossible, count_impossible
from fairmap.auditing.metrics.protection import Protection, measure_protection
from fairmap.auditing.metrics.trade_off import Point, measure_trade_off
from fairmap.auditing.metrics.transformation import Transformation, measure_transformation
from fairmap.auditing.metrics.use_cases import DownstreamModel, Fairness, Learner, measure_fairness, rates_in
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
    impossible: Impossible | None = None
    exposure: Exposure | None = None  # where `run` judges the file


def measure(
    data: AuditData,
    attackers: Sequence[str],
    learner: Learner,
    real_privileged: Keys,
    *,
    repaired: Floats | None = None,
    redrawn: Floats | None = None,
    file: AuditData | None = None,
    gate: Gate | None = None,
) -> Findings:
    """Where the map is at hand, `repaired` is its full repair and `redrawn` its output under other draws.

    `file` holds the rows of the written file, where `data` has only held-out ones.
    """
    outcome, found, downstream = data.original.label, dict[str, Any](), None
    steps: dict[str, Callable[[], Any]] = {"exposure": gate.exposure} if gate else {}
    steps["protection"] = lambda: measure_protection(data, attackers, file or data, found.get("exposure"))
    if outcome is not None:
        downstream = original = DownstreamModel(data, data.before.values, outcome, learner)
        steps["labels"] = lambda: rates_in(data, outcome == 1)
        steps["fairness"] = lambda: measure_fairness(data, outcome, original, learner, redrawn)
    if data.after is not None and data.paired:
        after = data.after.values
        steps["cost"] = lambda: measure_cost(data, after, real_privileged)
        steps["impossible"] = lambda: count_impossible(file or data)
        steps["transformation"] = lambda: measure_transformation(data, after)
        steps["trade_off"] = lambda: measure_trade_off(
            data, after if repaired is None else repaired, downstream
        )
    for name in tracked("Auditing", list(steps)):
        found[name] = steps[name]()
    names = list(data.original.group_names)
    return Findings(names, np.bincount(data.groups, minlength=len(names)).tolist(), **found)

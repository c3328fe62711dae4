"""All that an audit found, as plain values."""

from dataclasses import dataclass

import numpy as np

from fairmap.auditing.audit import Audit
from fairmap.auditing.metrics.cost import Cost
from fairmap.auditing.metrics.decisions import Rates
from fairmap.auditing.metrics.exposure import Exposure
from fairmap.auditing.metrics.impossible import Impossible
from fairmap.auditing.metrics.protection import Protection
from fairmap.auditing.metrics.trade_off import Point
from fairmap.auditing.metrics.transformation import Transformation
from fairmap.auditing.metrics.use_cases import Fairness
from fairmap.auditing.registry import Figures, figures_of
from fairmap.messages import tracked


@dataclass(frozen=True)
class Findings:
    headline: Figures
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


def findings_of(audit: Audit) -> Findings:
    parts = (
        "exposure",
        "protection",
        "fairness",
        "labels",
        "cost",
        "impossible",
        "transformation",
        "trade_off",
    )
    found = {name: getattr(audit, name) for name in tracked("Auditing", parts)}
    groups = list(audit.data.original.group_names)
    return Findings(
        figures_of(audit), groups, np.bincount(audit.data.groups, minlength=len(groups)).tolist(), **found
    )

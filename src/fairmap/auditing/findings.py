"""All that an audit found, as plain values."""

from dataclasses import dataclass, field

import numpy as np

from fairmap.auditing.audit import Audit
from fairmap.auditing.certificate import Certificate
from fairmap.auditing.metrics.amounts import Amounts
from fairmap.auditing.metrics.cost import Cost
from fairmap.auditing.metrics.decisions import Rates
from fairmap.auditing.metrics.distortions import Distortion
from fairmap.auditing.metrics.estimates import Estimate
from fairmap.auditing.metrics.exposure import Exposure
from fairmap.auditing.metrics.impact import ImpactTable
from fairmap.auditing.metrics.impossible import Impossible
from fairmap.auditing.metrics.protection import Protection
from fairmap.auditing.metrics.shifts import Shift
from fairmap.auditing.metrics.trade_off import Point
from fairmap.auditing.metrics.transformation import Transformation
from fairmap.auditing.metrics.use_cases import Fairness
from fairmap.auditing.registry import Figures, figures_of
from fairmap.messages import tracked


@dataclass(frozen=True)
class Alternative:
    kind: str  # "own", "raw", "dropped", "proxies", "map" or "score"
    name: str
    needs_group: bool | None  # at the time of a decision; None where that is not known
    auc: float
    impact_ratio: Estimate | None  # of the category that fares worst
    auc_gain: Estimate | None = None  # over the user's score, on the same rows


@dataclass(frozen=True)
class OwnDecisions:
    subject: str
    approved: float
    rates: Rates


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
    amounts: Amounts | None = None  # for a numeric label
    certificate: Certificate | None = None
    shifts: list[Shift] | None = None
    own_decisions: list[OwnDecisions] = field(default_factory=list)
    adverse_impact: list[ImpactTable] = field(default_factory=list)  # of the decisions, and then of the label
    alternatives: list[Alternative] | None = None
    distortions: list[Distortion] | None = None  # where `run` writes the file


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
        "amounts",
        "certificate",
        "shifts",
    )
    found = {name: getattr(audit, name) for name in tracked("Auditing", parts)}
    found["own_decisions"] = [
        OwnDecisions(each.subject, each.approved, each.rates) for each in audit.own_models
    ]
    found["adverse_impact"] = [table for tables in (*audit.impact, audit.label_impact) for table in tables]
    groups = list(audit.data.original.group_names)
    return Findings(
        figures_of(audit), groups, np.bincount(audit.data.groups, minlength=len(groups)).tolist(), **found
    )

"""The results of an audit as plain values, from which the report is rendered."""

from dataclasses import dataclass, field

import numpy as np

from fairmap.auditing.audit import Audit, DecisionAudit
from fairmap.auditing.certificate import Certificate
from fairmap.auditing.metrics.amounts import Amounts
from fairmap.auditing.metrics.cost import Cost
from fairmap.auditing.metrics.decisions import Rates
from fairmap.auditing.metrics.distortions import Distortion
from fairmap.auditing.metrics.estimates import Estimate
from fairmap.auditing.metrics.exposure import Exposure
from fairmap.auditing.metrics.impact import ImpactTable
from fairmap.auditing.metrics.impossible import Impossible
from fairmap.auditing.metrics.known_groups import GroupCheck
from fairmap.auditing.metrics.lookup import LookUp
from fairmap.auditing.metrics.protection import Protection
from fairmap.auditing.metrics.regression import Regression
from fairmap.auditing.metrics.statistics import RealCopies, Usefulness
from fairmap.auditing.metrics.trade_off import Point
from fairmap.auditing.metrics.transformation import Transformation
from fairmap.auditing.metrics.use_cases import Fairness
from fairmap.auditing.registry import Figures, figures_of
from fairmap.messages import tracked
from fairmap.transport.drift import Shift


@dataclass(frozen=True)
class Alternative:
    """One model in the comparison of less discriminatory alternatives."""

    # "own" is the user's score, and "score" and "decision" are repairs of it. The others are boosted trees: "raw" with
    # the group, "dropped" without it, "proxies" without its strongest proxies too, and "map" on mapped rows.
    kind: str
    name: str
    needs_group: bool | None  # whether a decision needs the person's group; None if that is not known
    auc: float
    impact_ratio: Estimate | None  # the impact ratio of the category that fares worst
    auc_gain: Estimate | None  # this model's AUC minus that of the user's score, on the same rows
    accuracy: float
    requirements: list[str]  # the requirements that its held-out decisions are checked against
    unmet: list[str]  # how they miss those requirements; empty if they meet them
    why_unmet: str | None  # if they do, the category that fares worst and the likely reason
    file: str | None  # the name under which its map is saved; None if it has no map that may be saved


@dataclass(frozen=True)
class OwnDecisions:
    """The decisions of the user's own model, in one version of the table."""

    subject: str  # names the decisions in the report
    approved: float  # the share of the decisions that are favourable
    rates: Rates
    auc: Estimate | None  # of the score; None without scores, or without labels of both kinds


@dataclass(frozen=True)
class ProbabilityChecks:
    """Checks of the group probabilities against the rows whose true group is known."""

    known_rows: int
    checks: list[GroupCheck]
    known_impact: list[ImpactTable]  # the adverse impact in those rows alone; empty if they are too few
    is_fitted_on_them: bool  # whether the decisions come from a repair that was fitted on group probabilities


@dataclass(frozen=True, kw_only=True)
class DecisionFindings:
    """What an audit measured about decisions. It needs no attackers."""

    headline: Figures
    groups: list[str]  # the names of the groups, with the privileged group first
    rows: list[int]  # the number of audited rows in each group
    own_decisions: list[OwnDecisions] = field(default_factory=list)
    # The tables of the decisions come first, and then those of the label.
    adverse_impact: list[ImpactTable] = field(default_factory=list)
    alternatives: list[Alternative] | None = None
    shifts: list[Shift] | None = None
    probabilities: ProbabilityChecks | None = None  # only if the groups are known as probabilities


@dataclass(frozen=True, kw_only=True)
class Findings(DecisionFindings):
    """Everything that a full audit measured. A part is None or empty if the given tables do not allow it."""

    protection: Protection
    # The attacks on each continuous attribute, from the original and from the written columns.
    regressions_before: list[Regression] = field(default_factory=list)
    regressions: list[Regression] = field(default_factory=list)
    transformation: Transformation | None = None
    cost: Cost | None = None
    labels: Rates | None = None  # the fairness of the original labels, as if they were decisions
    fairness: Fairness | None = None
    trade_off: list[Point] | None = None
    impossible: Impossible | None = None
    exposure: Exposure | None = None  # only if `run` put the file through its gate
    amounts: Amounts | None = None  # only for a numeric label
    certificate: Certificate | None = None
    distortions: list[Distortion] | None = None  # only if `run` wrote the file
    lookup: LookUp | None = None
    statistics: Usefulness | None = None
    real_copies: RealCopies | None = None


def findings_of(audit: Audit) -> Findings:
    """Measure every part of the audit, with progress reports, and return the results."""
    parts = (
        "lookup",
        "exposure",
        "protection",
        "regressions_before",
        "regressions",
        "fairness",
        "labels",
        "cost",
        "impossible",
        "transformation",
        "trade_off",
        "amounts",
        "certificate",
        "statistics",
        "real_copies",
    )
    results = {name: getattr(audit, name) for name in tracked("Auditing", parts)}
    groups = list(audit.data.original.group_names)
    common = decision_findings(audit, groups, np.bincount(audit.data.groups, minlength=len(groups)).tolist())
    return Findings(**vars(common), **results)


def decision_findings(audit: DecisionAudit, groups: list[str], rows: list[int]) -> DecisionFindings:
    """Return the headline and the findings on decisions, given each group's name and number of rows."""
    return DecisionFindings(
        headline=figures_of(audit),
        groups=groups,
        rows=rows,
        own_decisions=[
            OwnDecisions(model.subject, model.approved, model.rates, model.auc) for model in audit.own_models
        ],
        shifts=audit.shifts,
        adverse_impact=[table for tables in (*audit.impact, audit.label_impact) for table in tables],
    )

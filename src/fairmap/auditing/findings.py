"""The results of an audit as plain values, from which the report is rendered."""

from dataclasses import dataclass, field, fields
from itertools import groupby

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
from fairmap.auditing.metrics.known_groups import ProbabilityChecks
from fairmap.auditing.metrics.lookup import LookUp
from fairmap.auditing.metrics.protection import Protection
from fairmap.auditing.metrics.regression import Regression
from fairmap.auditing.metrics.statistics import RealCopies, Usefulness
from fairmap.auditing.metrics.swaps import SwapSet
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
    # If the groups are probabilities, what shows its fairness: "estimate" for the linear estimate, or, if it was fitted
    # on the probabilities, "known rows" for the rows whose group is known, or "nothing" if those are too few.
    judged_by: str | None = None


@dataclass(frozen=True)
class OwnDecisions:
    """The decisions of the user's own model, in one version of the table."""

    subject: str  # names the decisions in the report
    approved: float | None  # the share of the decisions that are favourable; None if they are classes
    rates: Rates
    auc: Estimate | None  # of the score; None without scores, or without labels of both kinds
    # If the model chooses among classes, the rates at which it gives each. `rates` then has the widest of their gaps.
    classes: dict[str, Rates] = field(default_factory=dict)
    by_median: bool = (
        False  # whether the user named no cut-off, so that the scores were split at their median
    )


@dataclass(frozen=True, kw_only=True)
class Findings:
    """Everything that an audit measured. A part is None or empty if the audit's inputs do not allow it."""

    headline: Figures
    groups: list[str]  # the names of the groups, with the privileged group first
    rows: list[int]  # the number of audited rows in each group
    own_decisions: list[OwnDecisions] = field(default_factory=list)
    # The tables of the decisions come first, and then those of the label.
    adverse_impact: list[ImpactTable] = field(default_factory=list)
    alternatives: list[Alternative] | None = None
    swaps: SwapSet | None = None  # only for a repair of the user's scores or decisions
    amounts: Amounts | None = None  # only for a numeric label
    shifts: list[Shift] | None = None
    probabilities: ProbabilityChecks | None = None  # only if the groups are known as probabilities
    # The remaining parts need attackers. `Audit` has a property of the same name for each.
    lookup: LookUp | None = None
    exposure: Exposure | None = None  # only if `run` put the file through its gate
    protection: Protection | None = None
    # The attacks on each continuous attribute, from the original and from the written columns.
    regressions_before: list[Regression] = field(default_factory=list)
    regressions: list[Regression] = field(default_factory=list)
    transformation: Transformation | None = None
    cost: Cost | None = None
    labels: Rates | None = None  # the fairness of the original labels, as if they were decisions
    fairness: Fairness | None = None
    trade_off: list[Point] | None = None
    impossible: Impossible | None = None
    certificate: Certificate | None = None
    distortions: list[Distortion] | None = None  # only if `run` wrote the file
    statistics: Usefulness | None = None
    real_copies: RealCopies | None = None

    @property
    def regression(self) -> Amounts | None:
        """The figures of a numeric label, if fairness is judged by those because there are no decisions to judge."""
        return self.amounts if all(model.by_median for model in self.own_decisions) else None

    @property
    def classes(self) -> dict[str, Rates]:
        """If the user's model chooses among classes, the rates of each in its last version."""
        return self.own_decisions[-1].classes if self.own_decisions else {}

    @property
    def decision_tables(self) -> list[list[ImpactTable]]:
        """The adverse-impact tables of the decisions: a list for before mapping, and one for after if there are any."""
        tables = (table for table in self.adverse_impact if not table.of_label)
        return [list(subject_tables) for _, subject_tables in groupby(tables, lambda table: table.subject)]


def findings_of(audit: Audit) -> Findings:
    """Measure every part of the audit, with progress reports, and return the results."""
    by_median = audit.deciding.approve is None and audit.deciding.decision is None
    own = [
        OwnDecisions(model.subject, model.approved, model.rates, model.auc, model.classes, by_median)
        for model in audit.own_models
    ]
    groups, parts = audit.data.tables.original.groups, {}
    rows = list(groups.counts)
    if audit.attackers:
        rows = np.bincount(audit.data.groups, minlength=len(rows)).tolist()
        names = [part.name for part in fields(Findings)]
        parts = {name: getattr(audit, name) for name in tracked("Auditing", names[names.index("lookup") :])}
    return Findings(
        headline=figures_of(audit),
        groups=list(groups.names),
        rows=rows,
        own_decisions=own,
        adverse_impact=audit.adverse_impact,
        swaps=audit.swaps,
        amounts=audit.amounts,
        shifts=audit.shifts,
        probabilities=audit.probabilities,
        **parts,
    )

"""Audit an original and a mapped table, and assemble the report. Both `run` and `audit` use this module."""

import platform
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import sklearn

from fairmap import __version__
from fairmap.arrays import differs
from fairmap.auditing.attackers.models import MODELS, PANELS, small_models
from fairmap.auditing.audit import Audit
from fairmap.auditing.certificate import Certificate
from fairmap.auditing.data import AuditData
from fairmap.auditing.deciding import DecisionOptions, breakdowns_of, label_tables, own_models
from fairmap.auditing.downstream import learner_for
from fairmap.auditing.findings import Findings, findings_of
from fairmap.auditing.metrics.distortions import Distortion
from fairmap.auditing.metrics.exposure import Gate
from fairmap.auditing.metrics.shapes import Distribution, distribution, projection
from fairmap.auditing.preparation import Prepared, Tables, prepare
from fairmap.auditing.registry import DECISION_FIGURES
from fairmap.messages import FairmapError, listed, quietly, quoted
from fairmap.methods.map_estimator import MapEstimator
from fairmap.methods.registry import describe
from fairmap.methods.sequential import SequentialMap
from fairmap.report.gates import parse_requirement
from fairmap.report.record import Context, Example, ReportContent
from fairmap.report.result import FullReport
from fairmap.table.groups import people_of
from fairmap.table.roles import Header, Roles, as_list
from fairmap.table.table import Table
from fairmap.transport.correction_terms import correction_terms
from fairmap.transport.drift import Shift
from fairmap.transport.fitted_map import FittedMap
from fairmap.workflows.alternatives.comparison import measure_alternatives

_PICTURED_COLUMNS = 5  # the page charts the distributions of this many of the most revealing columns
_EXAMPLES = 5  # the page shows this many changed rows, if examples were asked for


@dataclass(frozen=True)
class AuditOptions:
    """The user's options for an audit, as `audit` documents them. They are checked here, before any work starts."""

    attackers: str | Sequence[str] | None = None
    estimator: Any = "trees"
    examples: bool = False
    require: str | Sequence[str] = ()
    deciding: DecisionOptions = field(default_factory=DecisionOptions)
    alternatives: bool = False
    known: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        known = [*PANELS, *MODELS, "traces"]
        if unknown := [name for name in self._attacker_names or [""] if name not in known]:
            raise FairmapError(f"`attackers` {quoted(unknown[0])} is unknown. Choose among {listed(known)}.")
        if isinstance(self.estimator, str) and self.estimator not in MODELS:
            raise FairmapError(
                f"`estimator` {quoted(self.estimator)} is unknown. Choose among {listed(MODELS)}."
            )
        for requirement in as_list(self.require):
            parse_requirement(requirement)

    def known_in(self, header: Header) -> list[str]:
        """Return the known columns as the table spells them, or raise an error if it lacks one."""
        return list(dict.fromkeys(header.require(name, "`known`") for name in as_list(self.known)))

    @property
    def _attacker_names(self) -> list[str]:
        return as_list("fast" if self.attackers is None else self.attackers)

    @property
    def needs_only_decisions(self) -> bool:
        """Whether the user named no attackers or known columns, and required only figures of decisions."""
        required = {parse_requirement(requirement)[0] for requirement in as_list(self.require)}
        return self.attackers is None and not as_list(self.known) and required <= set(DECISION_FIGURES)

    @property
    def panel(self) -> list[str]:
        """The names of the attackers, with each panel expanded into its models and duplicates removed."""
        return list(
            dict.fromkeys(name for given in self._attacker_names for name in PANELS.get(given, [given]))
        )


def report_on(
    tables: Tables,
    options: AuditOptions,
    context: Context,
    fitted: MapEstimator | None = None,
    file: AuditData | None = None,
    gate: Gate | None = None,
    certificate: Certificate | None = None,
    shifts: list[Shift] | None = None,
    distortions: list[Distortion] | None = None,
    prepared: Prepared | None = None,
) -> FullReport:
    """Run the audit on `tables`, and return its report. `context` is completed with the audit's own details.

    The other arguments are optional:

    - `fitted` is the map that made the mapped table. With it, the audit also maps the rows again at the full amount
      and under another seed.
    - `file` has the rows of the whole written file, for when `tables` marks only held-out rows to be audited.
    - `gate` is the test that `run` applies to that file.
    - `certificate`, `shifts` and `distortions` were computed by the caller, and are included in the findings.
    - `prepared` is `prepare(tables)`, if the caller has it already.
    """
    original, deciding = tables.original, options.deciding
    # An audit of the user's decisions must list every category, however small. Any other report may be published
    # with the table, so it must not name a category that only a few people have.
    breakdowns = breakdowns_of(
        original,
        tables.groups,
        people_of(original, tables.roles),
        names_all=bool(deciding.columns),
        has_reference=bool(tables.roles.privileged),
    )
    models = own_models(tables, deciding, breakdowns)
    prepared = prepared or prepare(tables)
    data = prepared.data
    repaired, redrawn = None, None  # the audited rows mapped at the full amount, and under another seed
    with quietly():
        if fitted and data.paired and tables.mapped is not None:
            fitted_map = fitted.fitted_map_
            parsed = fitted.schema_.parse(tables.original.like(tables.original.frame.iloc[prepared.rows]))
            column_indices = [
                [column.name for column in fitted_map.schema.columns].index(name) for name in prepared.before
            ]
            repaired = (
                None
                if getattr(fitted, "amount", 1) == 1
                else fitted_map.in_full().map_parsed(parsed)[0][:, column_indices]
            )
            redrawn = replace(fitted_map, seed=str(fitted.seed_ + 1)).map_parsed(parsed)[0][:, column_indices]
    with small_models():
        approve = deciding.approve or (models[0].approved if models else None)
        audit = Audit(
            data,
            options.panel,
            learner_for(options.estimator, prepared, tables, needs_scores=approve is not None),
            prepared.real_privileged,
            repaired,
            redrawn,
            file,
            gate,
            approve=approve,
            breakdowns=[breakdown[prepared.rows] for breakdown in breakdowns],
            own_models=models,
            label_impact=label_tables(tables, breakdowns),
            proof=certificate,
            shifts=shifts,
            known=options.known_in(original.header),
        )
        findings = replace(findings_of(audit), distortions=distortions)
        maps: dict[str, FittedMap] = {}
        if options.alternatives:
            alternatives, maps = measure_alternatives(
                tables,
                prepared,
                deciding,
                models[0].approved if models else approve,
                as_list(options.require),
                fitted,
            )
            findings = replace(findings, alternatives=alternatives)
        projected = projection(data)
    estimator = options.estimator if isinstance(options.estimator, str) else type(options.estimator).__name__
    context = with_audit_details(context, tables.roles, options, approve, fitted)
    context = replace(
        context,
        order_reveals=prepared.order_reveals,
        labels_changed=prepared.labels_changed,
        settings=context.settings | {"attackers": options.panel, "estimator": estimator},
    )
    examples = _examples(tables, prepared) if options.examples and data.paired else []
    return FullReport(
        ReportContent(
            findings,
            context,
            _distributions(prepared, findings),
            projected,
            data.before.names,
            examples,
            audit.compared_statistics,
            alternative_maps=maps,
        )
    )


def with_audit_details(
    context: Context, roles: Roles, options: AuditOptions, approved: float | None, fitted: MapEstimator | None
) -> Context:
    """Add to `context` what is needed to repeat the audit: its settings, its map and the versions of the software."""
    settings = {name: value for name, value in asdict(roles).items() if value}
    settings |= {name: str(value) for name, value in asdict(options.deciding).items() if value}
    versions = {"python": platform.python_version(), "fairmap": __version__}
    versions |= {"numpy": np.__version__, "scikit-learn": sklearn.__version__}
    requirements = as_list(options.require)
    if isinstance(fitted, SequentialMap):
        context = replace(context, graph=fitted.causal_graph())
    if fitted:
        context = replace(context, method=describe(fitted), correction=correction_terms(fitted.fitted_map_))
    return replace(
        context, approved=approved, settings=settings, versions=versions, requirements=requirements
    )


def _distributions(prepared: Prepared, findings: Findings) -> list[Distribution]:
    """Return the distributions to chart: those of the columns that reveal the group the most."""
    names = [leak.column for leak in findings.protection.columns if leak.column in prepared.before]
    histograms = (
        distribution(prepared.data, list(prepared.before).index(name), prepared.before[name].column.label)
        for name in names[:_PICTURED_COLUMNS]
    )
    # A chart shows only values that at least five people share, so a column may have nothing to show.
    return [histogram for histogram in histograms if histogram.labels]


def _examples(tables: Tables, prepared: Prepared) -> list[Example]:
    """Return the first few audited rows that mapping changed, as text before and after."""
    data = prepared.data

    def texts(table: Table, row: int) -> list[str]:
        return [cells.texts[cells.index[row]] for cells in map(table.cells, data.before.names)]

    return [
        Example(
            data.original.group_names[data.groups[k]],
            texts(tables.original, prepared.rows[k]),
            texts(tables.mapped or tables.original, prepared.partners[k]),
        )
        for k in np.flatnonzero(differs(data.before.values, data.written.values).any(axis=1))[:_EXAMPLES]
    ]

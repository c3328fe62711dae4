"""The options of an audit, and the assembly of its report. Both `run` and `audit` use this module."""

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
from fairmap.auditing.data import AuditData
from fairmap.auditing.deciding import DecisionOptions
from fairmap.auditing.findings import findings_of
from fairmap.auditing.label_model import labels_changed
from fairmap.auditing.metrics.protection import Protection
from fairmap.auditing.metrics.shapes import Distribution, distribution, projection
from fairmap.auditing.registry import METRICS
from fairmap.messages import FairmapError, listed, quoted
from fairmap.methods.map_estimator import MapEstimator
from fairmap.methods.registry import describe
from fairmap.methods.sequential import SequentialMap
from fairmap.report.context import Context
from fairmap.report.record import Example
from fairmap.report.requirements import names_in
from fairmap.report.result import Report
from fairmap.table.roles import Header, as_list
from fairmap.transport.correction_terms import correction_terms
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
    trade_off: bool = False

    def __post_init__(self) -> None:
        known = [*PANELS, *MODELS, "traces"]
        if unknown := [name for name in self._attacker_names or [""] if name not in known]:
            raise FairmapError(f"`attackers` {quoted(unknown[0])} is unknown. Choose among {listed(known)}.")
        if isinstance(self.estimator, str) and self.estimator not in MODELS:
            raise FairmapError(
                f"`estimator` {quoted(self.estimator)} is unknown. Choose among {listed(MODELS)}."
            )
        names_in(as_list(self.require))  # raises an error for a requirement that cannot be read

    def known_in(self, header: Header) -> list[str]:
        """Return the known columns as the table spells them, or raise an error if it lacks one."""
        return list(dict.fromkeys(header.require(name, "`known`") for name in as_list(self.known)))

    @property
    def _attacker_names(self) -> list[str]:
        return as_list("fast" if self.attackers is None else self.attackers)

    @property
    def needs_only_decisions(self) -> bool:
        """Whether the user named no attackers or known columns, and required only figures of decisions."""
        needs_attackers = any(METRICS[name].needs_attackers for name in names_in(as_list(self.require)))
        return self.attackers is None and not as_list(self.known) and not needs_attackers

    @property
    def panel(self) -> list[str]:
        """The names of the attackers, with each panel expanded into its models and duplicates removed."""
        return list(
            dict.fromkeys(name for given in self._attacker_names for name in PANELS.get(given, [given]))
        )

    def audit_of(self, data: AuditData, fitted: MapEstimator | None, **inputs: Any) -> Audit:
        """Return the audit of `data` under these options. `inputs` has further fields of `Audit`, or replaces some."""
        chosen: dict[str, Any] = {
            "attackers": self.panel,
            "deciding": self.deciding,
            "estimator": self.estimator,
            "known": self.known_in(data.tables.original.table.header),
            "with_trade_off": self.trade_off,
        }
        return Audit(data, fitted=fitted.fitted_map_ if fitted else None, **chosen | inputs)


@small_models()
def report_on(audit: Audit, options: AuditOptions, fitted: MapEstimator | None, context: Context) -> Report:
    """Measure the audit, and return its report. `context` is completed with what is needed to repeat the audit.

    `fitted` is the map that made the mapped table or the decisions, if it is known.
    """
    data, findings, requirements = audit.data, findings_of(audit), as_list(options.require)
    settings = {
        name: value for name, value in asdict((audit.sample or data).tables.original.roles).items() if value
    }
    settings |= {
        name: str(value)
        for name, value in asdict(options.deciding if audit.subjects else audit.deciding).items()
        if value
    }
    versions = {"python": platform.python_version(), "fairmap": __version__}
    versions |= {"numpy": np.__version__, "scikit-learn": sklearn.__version__}
    context = replace(
        context, approved=audit.approve, settings=settings, versions=versions, requirements=requirements
    )
    if isinstance(fitted, SequentialMap):
        context = replace(context, graph=fitted.causal_graph())
    if fitted:
        context = replace(context, method=describe(fitted), correction=correction_terms(fitted.fitted_map_))
    report = Report(findings, context)
    if options.alternatives:
        alternatives, maps = measure_alternatives(audit, requirements, fitted)
        report = Report(replace(findings, alternatives=alternatives), context, maps)
    if not findings.protection:
        return report
    estimator = options.estimator if isinstance(options.estimator, str) else type(options.estimator).__name__
    return replace(
        report,
        context=replace(
            context,
            order_reveals=data.tables.order_reveals,
            labels_changed=labels_changed(data),
            settings=settings | {"attackers": options.panel, "estimator": estimator},
        ),
        distributions=_distributions(data, findings.protection),
        projection=projection(data),
        examples=_examples(data) if options.examples and data.paired else [],
        statistics=audit.compared_statistics,
    )


def _distributions(data: AuditData, protection: Protection) -> list[Distribution]:
    """Return the distributions to chart: those of the columns that reveal the group the most."""
    columns = data.tables.before
    names = [leak.column for leak in protection.columns if leak.column in columns][:_PICTURED_COLUMNS]
    histograms = (distribution(data, list(columns).index(name), columns[name].column.label) for name in names)
    # A chart shows only values that at least five people share, so a column may have nothing to show.
    return [histogram for histogram in histograms if histogram.labels]


def _examples(data: AuditData) -> list[Example]:
    """Return the first few audited rows that mapping changed, as text before and after."""

    def texts(name: str, k: int) -> tuple[str, str]:
        before, after = data.tables.before[name].cells, data.tables.after[name].cells
        return before.texts[before.index[data.rows[k]]], after.texts[after.index[data.partners[k]]]

    changed = np.flatnonzero(differs(data.before.values, data.written.values).any(axis=1))[:_EXAMPLES]
    return [
        Example(data.group_names[data.groups[k]], {name: texts(name, k) for name in data.before.names})
        for k in changed
    ]

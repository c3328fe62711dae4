"""The data behind an audit's report, before it is rendered as text, JSON or HTML."""

from dataclasses import dataclass, field
from functools import cached_property

from fairmap.auditing.findings import Findings
from fairmap.auditing.metrics.shapes import Distribution, Projection
from fairmap.auditing.metrics.statistics import Statistic
from fairmap.report.context import Context
from fairmap.report.verdict import Verdict, judge
from fairmap.transport.fitted_map import FittedMap


@dataclass(frozen=True)
class Example:
    """One real row, with each column's text before and after mapping."""

    group: str
    texts: dict[str, tuple[str, str]]


@dataclass(frozen=True, repr=False)
class Record:
    """Everything that a report is rendered from."""

    findings: Findings
    context: Context
    alternative_maps: dict[str, FittedMap] = field(default_factory=dict)  # by file name
    # The remaining fields appear only on the HTML page.
    distributions: list[Distribution] = field(default_factory=list)
    projection: Projection | None = None
    examples: list[Example] = field(default_factory=list)
    statistics: list[Statistic] = field(default_factory=list)

    @cached_property
    def verdict(self) -> Verdict:
        return judge(self.findings, self.context)

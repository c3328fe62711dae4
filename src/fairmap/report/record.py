"""Everything that a report says, before it is put into words."""

from dataclasses import dataclass, field
from typing import Any

from fairmap.auditing.findings import Findings
from fairmap.auditing.metrics.shapes import Distribution, Projection


@dataclass(frozen=True)
class Context:
    """What was audited, and how."""

    sensitive: list[str]
    label: str | None
    favourable: str | None
    table_rows: int
    offered_rows: int  # the audited rows are a sample of these
    held_out: bool = False  # the map is known not to have been fitted on the audited rows
    published: bool = False  # the mapped table is the one that `run` writes
    approved: float | None = None  # the share of people whom the audit's own models approve
    shuffled: bool = False
    order_reveals: bool = False
    labels_changed: float | None = None
    method: dict[str, Any] = field(default_factory=dict)  # its name, settings, and what it says of itself
    settings: dict[str, Any] = field(default_factory=dict)
    sha256: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    requirements: list[str] = field(default_factory=list)
    passes_without: list[str] | None = None  # columns whose removal lets a withheld table pass


@dataclass(frozen=True)
class Example:
    group: str
    before: list[str]
    after: list[str]


@dataclass(frozen=True)
class ReportContent:
    findings: Findings
    context: Context
    distributions: list[Distribution]
    projection: Projection | None
    example_columns: list[str]
    examples: list[Example]

"""Everything that a report says, before it is put into words."""

from dataclasses import dataclass, field
from typing import Any

from fairmap.auditing.findings import Findings
from fairmap.auditing.metrics.shapes import Distribution, Projection

MATCHING = "exact matching"


@dataclass(frozen=True)
class Publication:
    """Which way `run` took, and what that cost. Rows are compared by their mapped columns."""

    way: str  # `MATCHING`, or the name of a map's method
    counted_rows: int  # the counts below cover this many rows: the whole file, or a sample of a long one
    privileged_rows: int
    privileged_rows_changed: int
    distinct_rows_before: int
    distinct_rows: int
    is_estimated: bool = False  # the file is so long that its means and shares come from a sample
    fallback_reason: str | None = None  # what was wrong with the sequential map
    map_saved: bool = False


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
    publication: Publication | None = None  # None for an audit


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

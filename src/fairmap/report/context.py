"""What was audited, and how. The JSON report has this as `context`."""

from dataclasses import dataclass, field
from typing import Any

from fairmap.table.causal_graph import CausalGraph
from fairmap.transport.correction_terms import CorrectionTerm

MATCHING = "exact matching"


@dataclass(frozen=True)
class Publication:
    """How `run` made its table, and what that cost. The counts compare rows by their mapped columns only."""

    way: str  # `MATCHING`, or the name of a method
    counted_rows: int  # the counts below cover this many rows: the whole file, or a sample of a long one
    rows_changed: int
    privileged_rows: int
    privileged_rows_changed: int
    distinct_rows_before: int
    distinct_rows: int
    is_estimated: bool = False  # the file is so long that the changed means and shares come from a sample
    fallback_reason: str | None = (
        None  # why matching was used; completes the sentence "The sequential map ..."
    )
    map_saved: bool = False
    rare_text: list[str] = field(default_factory=list)  # the columns in which rare text was replaced


@dataclass(frozen=True)
class Context:
    """What was audited, and how."""

    sensitive: list[str]
    label: str | None
    favourable: str | None
    table_rows: int
    offered_rows: int  # how many rows were eligible for the audit, which may have used only a sample of them
    held_out: bool = False  # the map is known not to have been fitted on the audited rows
    published: bool = False  # the mapped table is the one that `run` writes
    approved: float | None = None  # the share of people approved by the models that the audit trains
    shuffled: bool = False  # `run` shuffled the rows
    order_reveals: bool = False  # a row's position in the file is related to its group
    labels_changed: float | None = None  # the share of labels that differ in the mapped table
    method: dict[str, Any] = field(default_factory=dict)  # the map's method, settings and details of its fit
    settings: dict[str, Any] = field(default_factory=dict)  # the column roles and the audit's options
    sha256: dict[str, str] = field(default_factory=dict)  # digests of the tables and of the map file
    versions: dict[str, str] = field(default_factory=dict)  # of Python and the main libraries
    requirements: list[str] = field(default_factory=list)
    misses_criterion: bool = False  # `run` fitted a decision repair that could not meet its criterion
    passes_without: list[str] | None = None  # columns whose removal lets a withheld table pass
    publication: Publication | None = None  # None for an audit
    graph: CausalGraph | None = None  # the causal graph that the map followed
    correction: list[CorrectionTerm] = field(default_factory=list)  # what the map adds to a score, if it does

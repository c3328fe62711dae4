"""The input and the output of every way of publishing: a `Job` goes in, and an `Attempt` comes out."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from fairmap.auditing.audit import Audit
from fairmap.auditing.data import AuditData
from fairmap.auditing.metrics.exposure import Gate
from fairmap.auditing.registry import figures_of
from fairmap.files.formats import round_trip
from fairmap.files.source import Source
from fairmap.methods.map_estimator import MapEstimator
from fairmap.report.context import Context
from fairmap.report.limits import MOST_LEAK, Breach, breaches
from fairmap.report.requirements import is_on_protection, names_in, unmet
from fairmap.table.rare_text import RareText
from fairmap.table.roles import Roles, as_list
from fairmap.table.sampling import Drawn
from fairmap.table.table import Table
from fairmap.workflows.piles import Piles, pile_count
from fairmap.workflows.reporting import AuditOptions

SHUFFLE_NOTICE = (
    "The rows are shuffled, since their order could reveal the group. `keep_order=True` keeps it."
)


@dataclass(frozen=True)
class Job:
    """The inputs and options of one call of `run`, which all its attempts share."""

    source: Source
    sample: Drawn  # the rows held in memory: all of them, or a sample of a long file
    ending: str  # the extension of the file to write, such as ".csv"
    folder: Path  # the output folder, which also holds the temporary files
    options: AuditOptions
    keep_order: bool
    workers: int | None
    cleanup: ExitStack  # closes the temporary files when the run ends
    table: Table  # the frame of `sample`, which caches what is parsed of it
    rare_text: RareText | None  # what has been removed from `sample`, and must be from the rest of the file

    def chunks(self) -> Iterator[pd.DataFrame]:
        """Yield the whole file in chunks, without its rare text."""
        for chunk in self.source.chunks():
            yield self.rare_text.removed(self.table.like(chunk)) if self.rare_text else chunk

    @property
    def pile_count(self) -> int:
        return pile_count(self.sample.table_rows, self.sample.frame.shape[1])

    @property
    def protection_requirements(self) -> list[str]:
        return list(filter(is_on_protection, as_list(self.options.require)))

    def new_piles(self) -> Piles:
        return self.cleanup.enter_context(closing(Piles(self.folder)))

    def as_written(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the frame as someone would read it back from the output file.

        Delimited text needs no conversion. Any other format has its own types and missing values, so the frame is
        written to a temporary file and read again.
        """
        if self.source.dialect:
            return frame
        return round_trip(frame, source=self.source, ending=self.ending, folder=self.folder)

    def context(self, roles: Roles, **details: Any) -> Context:
        rows = self.sample.table_rows
        details = {"offered_rows": rows, "published": True} | details
        return Context(roles.sensitive, roles.label, roles.favourable, rows, **details)

    def gate(self, file: AuditData, *, is_proved: bool = False) -> Gate | None:
        """Return the test that the file must pass to be published, or None if a requirement on protection replaces it.

        The gate attacks the mapped columns, the label if it is mapped, and the row order unless the user chose to
        keep it. `is_proved` says that a proof covers those columns.
        """
        if self.protection_requirements:
            return None
        roles = ["label"] * file.tables.original.roles.map_label + ["order"] * (not self.keep_order)
        return Gate(file, roles, self.options.panel, is_proved)


@dataclass(frozen=True)
class Attempt:
    """One attempt to make a publishable table. Only as much of its audit is measured as is needed to reject it."""

    fitted: MapEstimator | None  # None under exact matching
    gate: Gate | None  # None if no gate applies to this attempt
    frames: Callable[
        [], Iterator[pd.DataFrame]
    ]  # yields the whole table in chunks, in the order to write them
    begin_audit: Callable[[], tuple[Audit, Context]]

    @cached_property
    def audited(self) -> tuple[Audit, Context]:
        return self.begin_audit()

    @cached_property
    def breaches(self) -> list[Breach]:
        """The limits of the gate that the table exceeds. The quickest attack is made first, and may settle it."""
        if self.gate is None:
            return []
        # Trees alone have a narrower interval than the whole panel, so their failure must be clear.
        first_look = self.gate.exposure_without([], first_look=True)
        if first_look.leak > 2 * MOST_LEAK:
            return breaches(first_look)
        if in_file := breaches(self.gate.exposure):
            return in_file
        audit, context = self.audited
        return breaches(self.gate.exposure, audit.attack if context.held_out else None)

    def objection(self, requirements: list[str]) -> str | None:
        """Return why a map's table should not be published, to complete the sentence "The sequential map ..."."""
        if requirements and (
            failures := unmet(figures_of(self.audited[0], names_in(requirements)), requirements)
        ):
            return f"did not meet your requirement ({failures[0]})"
        if self.breaches:
            return self.breaches[0].reason
        return (
            "could not be checked on so few rows"
            if self.gate and self.gate.exposure.attack.is_inconclusive
            else None
        )

"""What every way of publishing starts from, and what it gives."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from fairmap.auditing.data import AuditData
from fairmap.auditing.metrics.exposure import Gate
from fairmap.files.formats import round_trip
from fairmap.files.source import Source
from fairmap.methods.base import BaseMap
from fairmap.report.flags import objections
from fairmap.report.gates import is_on_protection, unmet
from fairmap.report.record import Context
from fairmap.report.result import Report
from fairmap.table.roles import Roles, as_list
from fairmap.table.sampling import Drawn
from fairmap.workflows.piles import Piles, pile_count
from fairmap.workflows.reporting import AuditOptions

SHUFFLE_NOTICE = (
    "The rows are shuffled, since their order could reveal the group. `keep_order=True` keeps it."
)


@dataclass(frozen=True)
class Job:
    """One call of `run`."""

    source: Source
    sample: Drawn  # all the rows, unless the file is long
    ending: str  # of the file to write
    folder: Path
    options: AuditOptions
    keep_order: bool
    workers: int | None
    cleanup: ExitStack  # closes the temporary files when the run ends

    @property
    def pile_count(self) -> int:
        return pile_count(self.sample.table_rows, self.sample.frame.shape[1])

    @property
    def protection_requirements(self) -> list[str]:
        return list(filter(is_on_protection, as_list(self.options.require)))

    def new_piles(self) -> Piles:
        return self.cleanup.enter_context(closing(Piles(self.folder)))

    def as_written(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The cells that a reader of the file would get. Formats other than text have their own types and blanks."""
        if self.source.dialect:
            return frame
        return round_trip(frame, source=self.source, ending=self.ending, folder=self.folder)

    def context(self, roles: Roles, *, shuffled: bool) -> Context:
        rows = self.sample.table_rows
        return Context(
            roles.sensitive, roles.label, roles.favourable, rows, rows, published=True, shuffled=shuffled
        )

    def gate(self, file: AuditData, roles: Roles, *, is_proved: bool = False) -> Gate | None:
        """The gate over all that fairmap chose to write, or None where the user's requirement replaces it."""
        if self.protection_requirements:
            return None
        judged = ["label"] * roles.map_label + ["order"] * (not self.keep_order)
        return Gate.over(file, judged, self.options.panel, is_proved=is_proved)


@dataclass(frozen=True)
class Draft:
    """A table that `run` could write, with the evidence about it."""

    fitted: BaseMap | None  # None under exact matching
    gate: Gate | None
    frames: Callable[[], Iterator[pd.DataFrame]]  # the whole table, in the order of writing
    make_report: Callable[[], Report]

    @cached_property
    def report(self) -> Report:
        return self.make_report()

    @property
    def leaks(self) -> bool:
        """Whether it fails the gate. The gate is asked first, so that a discarded draft needs no report."""
        if self.gate is None:
            return False
        return self.gate.exposure.is_excessive or any(
            flag.kind == "leak" for flag in objections(self.report.record)
        )

    def unmet(self, requirements: list[str]) -> list[str]:
        return unmet(self.report.findings, requirements) if requirements else []

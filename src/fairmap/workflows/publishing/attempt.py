"""The input and the output of every way of publishing: a `Job` goes in, and an `Attempt` comes out."""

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
from fairmap.methods.map_estimator import MapEstimator
from fairmap.report.gates import is_on_protection, unmet
from fairmap.report.record import Context
from fairmap.report.result import Report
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

    def context(self, roles: Roles, *, shuffled: bool) -> Context:
        rows = self.sample.table_rows
        return Context(
            roles.sensitive, roles.label, roles.favourable, rows, rows, published=True, shuffled=shuffled
        )

    def gate(self, file: AuditData, roles: Roles, *, is_proved: bool = False) -> Gate | None:
        """Return the test that the file must pass to be published, or None if a requirement on protection replaces it.

        The gate attacks the mapped columns, the label if it is mapped, and the row order unless the user chose to
        keep it. `is_proved` says that a proof covers those columns.
        """
        if self.protection_requirements:
            return None
        judged = []
        if roles.map_label:
            judged.append("label")
        if not self.keep_order:
            judged.append("order")
        return Gate.over(file, judged, self.options.panel, is_proved=is_proved)


@dataclass(frozen=True)
class Attempt:
    """One attempt to make a publishable table, with its audit. The table and the report are computed on demand."""

    fitted: (
        MapEstimator | None
    )  # None under exact matching, or if the map that made the table must not be kept
    gate: Gate | None  # None if no gate applies to this attempt
    # Yields the whole table in chunks, in the order to write them.
    frames: Callable[[], Iterator[pd.DataFrame]]
    make_report: Callable[[], Report]

    @cached_property
    def report(self) -> Report:
        return self.make_report()

    @property
    def leaks(self) -> bool:
        """Whether the table fails the gate, either on the whole file or on the held-out rows.

        The whole file is checked first, so that an attempt which fails there never has to compute its report.
        """
        if self.gate is None:
            return False
        return self.gate.exposure.is_excessive or any(flag.kind == "leak" for flag in self.report.objections)

    def unmet(self, requirements: list[str]) -> list[str]:
        return unmet(self.report.headline, requirements) if requirements else []

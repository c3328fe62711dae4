"""The results that users hold. Each renders as text, as versioned JSON and as a page."""

import html
import json
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from fairmap.auditing.findings import Findings
from fairmap.files.atomic import replacing
from fairmap.messages import FairmapError
from fairmap.report import impact, publication, tables, verdict
from fairmap.report.answers import answers
from fairmap.report.flags import Flag, flags, objections
from fairmap.report.record import ReportContent
from fairmap.report.terminal import as_plain_text

REPORT_VERSION = 1
_PRINTED_DISTORTIONS = 5
Destination = str | PathLike[str] | None


class Result(ABC):
    @abstractmethod
    def to_text(self) -> str: ...

    @abstractmethod
    def _content(self) -> dict[str, Any]: ...

    @abstractmethod
    def _page(self) -> str: ...

    def to_dict(self) -> dict[str, Any]:
        """Plain values only. An undefined figure is None."""
        return {"version": REPORT_VERSION, **self._content()}

    def to_json(self, path: Destination = None) -> str:
        return _saved(json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n", path)

    def to_html(self, path: Destination = None) -> str:
        """One file that needs no network."""
        return _saved(self._page(), path)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        # In a frame, so that the page's style stays out of the notebook's.
        page = html.escape(self._page())
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:50rem;border:0"></iframe>'


def _saved(text: str, path: Destination) -> str:
    if path is not None:
        with replacing(Path(path)) as draft:
            draft.write_text(text, "utf-8")
    return text


@dataclass(frozen=True, repr=False)
class Report(Result):
    """An audit's result."""

    record: ReportContent

    @property
    def findings(self) -> Findings:
        return self.record.findings

    @property
    def headline(self) -> dict[str, float | None]:
        """The figures that a requirement may name."""
        return self.findings.headline

    @property
    def flags(self) -> list[Flag]:
        return flags(self.record)

    @property
    def failures(self) -> list[str]:
        """Why the mapped table should not be published."""
        return [flag.text for flag in objections(self.record)]

    def to_text(self) -> str:
        warnings = (f"! {flag.text}" for flag in self.flags)
        title, summary = verdict.title(self.record) + ".", tables.summary(self.findings)
        findings, own = self.findings, {each.subject for each in self.findings.own_decisions}
        grids = [impact.impact_grid(table) for table in findings.adverse_impact if table.subject in own]
        grids += [*impact.alternatives(findings), *impact.shifts(findings)]
        grids += publication.distortions(self.record, _PRINTED_DISTORTIONS)
        way = filter(None, [publication.way_and_cost(self.record)])
        return as_plain_text([title, *way, summary, *warnings, *grids, *verdict.verdict(self.record)])

    def to_csv(self, path: Destination = None) -> str:
        """The adverse-impact tables, with a row for each category."""
        if not self.findings.adverse_impact:
            raise FairmapError(
                "No decisions were audited. Name `score`, `decision`, or `label` and `favourable`."
            )
        return _saved(impact.impact_csv(self.findings.adverse_impact), path)

    def _content(self) -> dict[str, Any]:
        return {
            "title": verdict.title(self.record),
            "way_and_cost": publication.way_and_cost(self.record) or None,
            "answers": list(map(asdict, answers(self.record))),
            "verdict": verdict.verdict(self.record),
            "flags": list(map(asdict, self.flags)),
            **asdict(self.findings),
            "context": asdict(self.record.context),
        }

    def _page(self) -> str:
        from fairmap.report.page import audit_page  # Matplotlib is slow to import

        return audit_page(self.record)

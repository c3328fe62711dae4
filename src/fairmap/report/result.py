"""The result objects that the public functions return. Each renders as text, as versioned JSON and as HTML."""

import html
import json
from abc import ABC, abstractmethod
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

from fairmap.files.atomic import replacing
from fairmap.messages import FairmapError
from fairmap.report import impact, publication, tables
from fairmap.report.answers import answers, on_decisions
from fairmap.report.classes import class_grids
from fairmap.report.flags import Flag
from fairmap.report.grid import Grid
from fairmap.report.key_figures import key_figures
from fairmap.report.paragraphs import advice, best_alternative, paragraphs
from fairmap.report.probabilities import check_grids
from fairmap.report.record import Record
from fairmap.report.swaps import swap_grids
from fairmap.report.terminal import as_plain_text
from fairmap.report.verdict import is_about_rows
from fairmap.storage.mapfile import write_map

REPORT_VERSION = 1
_PRINTED_DISTORTIONS = 5  # rows in the terminal's table of changed statistics; the JSON report has them all
Destination = str | PathLike[str] | None


class Result(ABC):
    """Base class of the results. A subclass supplies the terminal text, the JSON's content and the HTML page."""

    @abstractmethod
    def to_text(self) -> str: ...

    @abstractmethod
    def _content(self) -> dict[str, Any]: ...

    @abstractmethod
    def _page(self) -> str: ...

    def summary(self) -> str:
        """Return what a command prints when it also writes the page."""
        return self.to_text()

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain Python values, as in the JSON report. An undefined figure is None."""
        return {"version": REPORT_VERSION, **self._content()}

    def to_json(self, path: Destination = None) -> str:
        """Return the result as JSON text, and also write it to `path` if one is given."""
        return _saved(json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n", path)

    def to_html(self, path: Destination = None) -> str:
        """Return the result as a self-contained HTML page, and also write it to `path` if one is given."""
        return _saved(self._page(), path)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        # The iframe keeps the page's CSS from restyling the notebook.
        page = html.escape(self._page())
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:50rem;border:0"></iframe>'


def _saved(text: str, path: Destination) -> str:
    """Write the text atomically to `path`, unless that is None, and return the text."""
    if path is not None:
        with replacing(Path(path)) as temporary:
            temporary.write_text(text, "utf-8")
    return text


class Report(Record, Result):
    """The result of an audit. Start with `headline` for its figures, and `flags` and `failures` for its warnings."""

    @property
    def headline(self) -> dict[str, float | None]:
        """The main figures by name, which are the names that a requirement can use. An undefined figure is None."""
        return self.findings.headline

    @property
    def flags(self) -> list[Flag]:
        """Every warning that the audit raised."""
        return self.verdict.flags

    @property
    def failures(self) -> list[str]:
        """The requirements that are not met, and any other reason not to publish. The list is empty if all is well."""
        return [flag.text for flag in self.verdict.failures]

    def to_text(self) -> str:
        """Return the whole report as plain text."""
        return as_plain_text(
            [
                *self._opening(tables.summary(self.findings)),
                *self._decision_grids(),
                *publication.distortions(self, _PRINTED_DISTORTIONS),
                *paragraphs(self),
            ]
        )

    def summary(self) -> str:
        """Return the verdict, the key figures, the warnings and the advice, which fit on one screen."""
        figures = key_figures(self)
        header = ["", "Before", "After"] if any(figure.before for figure in figures) else ["", "Value"]
        rows = [[f.label, f.before, f.value] if header[2:] else [f.label, f.value] for f in figures]
        closing = [
            next(best_alternative(self), ""),
            advice(self),
            "The HTML page has the other figures, with pictures and explanations.",
        ]
        return as_plain_text([*self._opening(Grid("", header, rows)), *filter(None, closing)])

    def _opening(self, figures: Grid) -> list[str | Grid]:
        """The verdict, a sentence or two on it, the figures if there are any, and the warnings."""
        detail = publication.way_and_cost(self) if is_about_rows(self.findings) else on_decisions(self)
        return [
            *filter(None, [self.verdict.title + ".", detail]),
            *([figures] if figures.rows else []),
            *(f"! {flag.text}" for flag in self.flags),
        ]

    def to_csv(self, path: Destination = None) -> str:
        """Return the adverse-impact tables as CSV, a row for each category, and also write them to `path` if given."""
        if not self.findings.adverse_impact:
            raise FairmapError(
                "There are no adverse-impact tables, because no decisions were audited. Audit again with "
                "`score`, with `decision`, or with `label` and `favourable`."
            )
        return _saved(impact.impact_csv(self.findings.adverse_impact), path)

    def save_alternatives(self, folder: str | PathLike[str]) -> list[Path]:
        """Write the map of each less discriminatory alternative into `folder`, and return the files' paths."""
        paths = {Path(folder, name): fitted for name, fitted in self.alternative_maps.items()}
        for path, fitted in paths.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_map(path, fitted)
        return list(paths)

    def _decision_grids(self) -> list[Grid]:
        """The terminal shows adverse impact only for the user's model. The page shows it for the label too."""
        if self.findings.regression:
            return [*impact.own_amounts(self.findings), *impact.shifts(self.findings)]
        subjects = {model.subject for model in self.findings.own_decisions}
        grids = [
            impact.impact_grid(table) for table in self.findings.adverse_impact if table.subject in subjects
        ]
        checked = self.findings.probabilities
        grids += [
            *map(impact.impact_grid, checked.known_impact if checked else []),
            *check_grids(self.findings),
        ]
        grids += [grid for model in self.findings.own_decisions[-1:] for grid in impact.error_rates(model)]
        grids += [*class_grids(self.findings), *impact.own_amounts(self.findings), *swap_grids(self.findings)]
        return [*grids, *impact.alternatives(self.findings), *impact.shifts(self.findings)]

    def _content(self) -> dict[str, Any]:
        return {
            "title": self.verdict.title,
            "way_and_cost": publication.way_and_cost(self) or None,
            "answers": list(map(asdict, answers(self))),
            "verdict": paragraphs(self),
            "flags": list(map(asdict, self.flags)),
            **asdict(self.findings),
            "context": asdict(self.context),
        }

    def _page(self) -> str:
        from fairmap.report.sections import audit_page  # imported late, because Matplotlib is slow to import

        return audit_page(self)

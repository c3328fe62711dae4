"""Render a list of sections as one self-contained HTML file, which needs no network."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from fairmap.messages import printable
from fairmap.report.drawing import drawn
from fairmap.report.grid import Grid


@dataclass(frozen=True)
class Chart:
    """A picture with its caption. `draw` is called with an empty figure, and then with `arguments`."""

    caption: str
    draw: Callable[..., None]
    arguments: Sequence[Any]
    height: float = 2.6  # in inches
    width: float = 5.2  # in inches; a wider chart gets a row to itself


@dataclass(frozen=True)
class Section:
    """A heading, with paragraphs, tables and charts. A section that has no `parts` is left off the page."""

    title: str
    parts: Sequence[str | Grid | Chart]
    note: str = ""  # explains the section's terms, in small print under its heading
    is_folded: bool = False


def rendered(kind: str, title: str, sections: Iterable[Section], **top: Any) -> str:
    """Return the page as HTML. `top` fills in the part above the sections. The user's text is always escaped."""
    environment = Environment(
        loader=PackageLoader("fairmap.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.tests["chart"] = lambda part: isinstance(part, Chart)
    environment.filters["drawn"] = lambda chart: drawn(
        chart.caption, lambda figure: chart.draw(figure, *chart.arguments), chart.height, chart.width
    )
    sections = [section for section in sections if section.parts]
    return environment.get_template("page.html").render(kind=kind, title=title, sections=sections, **top)

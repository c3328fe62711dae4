"""Render paragraphs and tables as plain text. A user's text is never interpreted as markup or as a control code."""

import io
import shutil
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fairmap.messages import printable
from fairmap.report.grid import Grid


def as_plain_text(parts: Iterable[str | Grid]) -> str:
    """Join paragraphs and tables into one text, wrapped to the terminal's width and at most 110 characters wide."""
    buffer = io.StringIO()
    console = Console(
        file=buffer, width=min(shutil.get_terminal_size((100, 0)).columns, 110), color_system=None
    )
    for part in parts:
        if isinstance(part, str):
            console.print(Text(printable(part)), end="\n\n")
            continue
        table = Table(
            box=box.SIMPLE_HEAD, show_edge=False, safe_box=True, collapse_padding=len(part.header) > 6
        )
        for k, name in enumerate(part.header):
            table.add_column(
                Text(printable(name)), justify="left" if k < part.words else "right", overflow="fold"
            )
        for row in part.rows:
            table.add_row(*(Text(printable(text)) for text in row))
        if part.caption:
            console.print(Text(printable(part.caption)))
        notes = [Text(printable(part.note))] if part.note else []
        console.print(table, *notes, "", sep="\n")
    return "\n".join(line.rstrip() for line in buffer.getvalue().strip("\n").splitlines()).rstrip()

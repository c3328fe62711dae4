"""Paragraphs and tables as plain text. Nothing in a user's text is taken for markup or a control code."""

import io
import shutil
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fairmap.messages import printable
from fairmap.report.tables import Grid


def as_plain_text(parts: Iterable[str | Grid]) -> str:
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
            table.add_row(*(Text(printable(cell)) for cell in row))
        if part.caption:
            console.print(Text(printable(part.caption)))
        console.print(table, *[Text(printable(part.note))] * bool(part.note), "", sep="\n")
    return "\n".join(line.rstrip() for line in buffer.getvalue().strip("\n").splitlines()).rstrip()

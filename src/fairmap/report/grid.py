"""A table of text, which both the terminal and the HTML page render."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Grid:
    """A table of formatted text, with an optional caption above it and note below it."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: int = (
        1  # how many leading columns hold text and are left-aligned; the rest hold right-aligned figures
    )
    note: str = ""
    wraps: bool = False  # whether the rows may be too wide for paper, and wrap when the page is printed

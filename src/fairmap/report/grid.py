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
        1  # How many leading columns hold text and are left-aligned. The rest hold right-aligned figures.
    )
    note: str = ""

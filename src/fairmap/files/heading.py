"""Find the column names at the top of a text file or a sheet, under any title or second header."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fairmap.files.source import ReadOptions
from fairmap.limits import MOST_COLUMNS
from fairmap.messages import FairmapError, listed, notice

HEAD_ROWS = 200  # looked at to tell names from data
_AMOUNT = re.compile(r"\W{0,3}\d[\d\W]*(?:[eET][-+]?\d[\d\W]*Z?)?")
_MOST_HEADERS = 3  # rows of names, one above another

#: A line's number and its cells.
Record = tuple[int, list[Any]]


@dataclass(frozen=True)
class Heading:
    names: list[str]
    line: int  # the last that holds no data
    origin: str  # of the names, for messages
    written_names: dict[str, str] = field(default_factory=dict)  # of the columns that share one

    def fitted(self, record: Record) -> list[Any]:
        """A row's cells, without empty ones past the last column."""
        line, cells = record
        if len(cells) < len(self.names) or (
            len(cells) > len(self.names) and filled(cells[len(self.names) :])
        ):
            raise FairmapError(
                f"Line {line:,} has {len(cells):,} cell(s), but {self.origin} names {len(self.names):,} "
                "columns. "
                "Correct or remove that line, and put quotes around a cell that holds the separator. "
                "If the names or the separator were misread, pass `header_line`, `names` or `separator`."
            )
        return cells[: len(self.names)]


def filled(cells: Sequence[Any]) -> bool:
    return any(not isinstance(cell, str) or cell.strip() for cell in cells)


def find_heading(head: Sequence[Record], options: ReadOptions) -> Heading:
    """`head` is the first rows that are not empty, as text."""
    if not head:
        raise FairmapError("The file holds no table: it is empty.")
    rows = [[cell.strip() for cell in cells] for _, cells in head]
    lines = [line for line, _ in head]
    if options.header_line is None:
        first = _under_titles(rows, has_header=options.names is None)
        place = _names_row(rows, first, options.names, lines[first])
    elif options.header_line in lines:
        place = first = lines.index(options.header_line)
    else:
        raise FairmapError(f"`header_line={options.header_line}` is empty, or too far down the file.")
    top = first if place is None else place
    if top and options.header_line is None:
        notice(f"Skipped the heading above line {lines[top]}. If that is wrong, pass `header_line`.")

    if options.names is not None:
        heading = Heading(list(options.names), lines[top] - (place is None), "`names`")
    else:
        heading = Heading(_trimmed(rows[top]), lines[top], f"line {lines[top]}")
    if place is not None and place + 1 < len(rows) and _is_units(rows[place + 1]):
        notice(f"Skipped line {lines[place + 1]}, which holds only units.")
        heading = replace(heading, line=lines[place + 1])
    if len(heading.names) > MOST_COLUMNS:
        raise FairmapError(f"The table has {len(heading.names):,} columns; the limit is {MOST_COLUMNS:,}.")
    return _numbered(heading)


def _numbered(heading: Heading) -> Heading:
    """No column keeps a name that several have, so that an option cannot mean the wrong one."""
    counts, seen, names = Counter(heading.names), Counter[str](), []
    for name in heading.names:
        seen[name] += 1
        names.append(name if counts[name] == 1 else f"{name} ({seen[name]} of {counts[name]})".lstrip())
    written = {new: old for new, old in zip(names, heading.names, strict=True) if new != old}
    if written:
        notice(f"Several columns share a name, so options know them as {listed(written, 6)}.")
    return replace(heading, names=names, written_names=written)


def _is_units(row: list[str]) -> bool:
    return all(re.fullmatch(r"(\(\D*\)|\[\D*\]|-)?", cell) for cell in row)


def _trimmed(row: list[str]) -> list[str]:
    return row[: max(k for k, cell in enumerate(row) if cell) + 1]


def _under_titles(rows: Sequence[list[str]], *, has_header: bool) -> int:
    """The first row that is no title."""
    width = Counter(len(_trimmed(row)) for row in rows[len(rows) // 2 :]).most_common(1)[0][0]
    for k, row in enumerate(rows):
        cells = sum(map(bool, row))
        is_comment = row[0].startswith("#") and len(row) != width
        # With no header to come, a row that is nearly blank may be a person's.
        is_sparse = (cells <= width / 2 or cells == 1 < width) and (has_header or len(row) < width)
        if not is_sparse and not is_comment:
            return k
    return 0


def _names_row(rows: Sequence[list[str]], first: int, names: Sequence[str] | None, line: int) -> int | None:
    """The last of the top rows that is unlike the data in every column that has a pattern."""
    likeness = [
        _likeness(rows[k], rows[k + 1 :]) for k in range(first, min(first + _MOST_HEADERS, len(rows)))
    ]
    headers = next((k for k, like in enumerate(likeness) if len(like) < 2 or any(like)), len(likeness))
    last = first + max(headers, 1) - 1
    if names is not None:
        return last if headers or rows[first] == list(names) else None
    is_numbered = _trimmed(rows[first]) == [str(k) for k in range(len(_trimmed(rows[first])))]
    if len(likeness[0]) >= 2 and sum(likeness[0]) >= 0.8 * len(likeness[0]) and not is_numbered:
        # Years make fair names; a category that recurs below does not.
        words = [cell for cell in rows[first] if cell and not _AMOUNT.fullmatch(cell)]
        if not words or _recurs(rows[first], rows[first + 1 :], words):
            raise FairmapError(
                f"Line {line} looks like data, not like column names. Name the columns with `names`, "
                f"or pass `header_line={line}` if those are the names."
            )
    return last


def _recurs(row: list[str], below: Sequence[list[str]], words: Sequence[str]) -> bool:
    return any(
        name == cell in words
        for other in below
        if other != row
        for name, cell in zip(row, other, strict=False)
    )


def _likeness(row: list[str], below: Sequence[list[str]]) -> list[bool]:
    """For each column of amounts or of a few categories: whether the row's cell could be one of them."""
    likeness = []
    for j, cell in enumerate(_trimmed(row)):
        column = [other[j].casefold() for other in below if j < len(other) and other[j] and other != row]
        if len(column) < 3:
            continue
        if sum(bool(_AMOUNT.fullmatch(text)) for text in column) >= 0.6 * len(column):
            is_word = any(map(str.isalpha, cell)) and not _AMOUNT.fullmatch(cell)
            likeness.append((bool(cell) and not is_word) or cell.casefold() in column or (j > 0 and not cell))
        elif len(set(column)) <= len(column) / 2:
            likeness.append(cell.casefold() in column or not cell)
    return likeness

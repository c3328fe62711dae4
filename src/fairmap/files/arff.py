"""Weka's ARFF, dense or sparse. A question mark is a blank."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import arff
import pandas as pd

from fairmap.files.source import ReadOptions, Source, batched, chunk_rows
from fairmap.files.streams import encoding_of, lines
from fairmap.files.values import frame_of
from fairmap.limits import MOST_CELL_CHARACTERS
from fairmap.messages import FairmapError, quoted

_NUMBERS = ("numeric", "real", "integer")
_DECLARATION = re.compile(r"""@attribute\s+('[^']*'|"[^"]*"|\S+)\s+(.+)""", re.IGNORECASE)


def open_arff(path: Path, options: ReadOptions) -> Source:
    encoding = encoding_of(path, options.encoding)

    def frames() -> Iterator[pd.DataFrame]:
        kinds: list[str] = []
        try:
            found = arff.load(_redeclared(lines(path, encoding), kinds), return_type=arff.DENSE_GEN)
            names = [name for name, _ in found["attributes"]]
            numbers = [kind in _NUMBERS for kind in kinds]
            for rows in batched(found["data"], chunk_rows(len(names))):
                yield frame_of(names, [list(map(_value, row, numbers)) for row in rows])
        except arff.ArffException as error:
            why = quoted(str(error).replace(" at line -1", "").replace(" in line -1", ""), 200)
            raise FairmapError(f"{quoted(path, 200)} cannot be read as ARFF: {why}.") from None

    return Source("ARFF", frames)


def _redeclared(text: Iterable[str], kinds: list[str]) -> Iterator[str]:
    """Adds each attribute's kind to `kinds`. The library knows no dates, and rounds long whole numbers."""
    for line in text:
        if found := _DECLARATION.fullmatch(line.strip()):
            kinds.append(found[2].split()[0].casefold())
            line = f"@attribute {found[1]} {'string' if kinds[-1] in (*_NUMBERS, 'date') else found[2]}\n"
        yield line


def _value(cell: str | None, is_number: bool) -> str | float | None:
    if cell is not None and len(cell) > MOST_CELL_CHARACTERS:
        raise FairmapError(f"A cell is over the limit of {MOST_CELL_CHARACTERS:,} characters.")
    if cell is None or not is_number:
        return cell
    try:
        return int(cell) if cell.removeprefix("-").isdecimal() else float(cell)
    except ValueError:
        raise FairmapError(
            f"{quoted(cell)} stands in a column that is declared numeric. Correct it."
        ) from None

"""Weka's ARFF, dense or sparse. A question mark is a blank."""

import re
from collections.abc import Iterator
from pathlib import Path

import arff
import pandas as pd

from fairmap.files.source import ReadOptions, Source, batched, chunk_rows
from fairmap.files.streams import encoding_of, lines
from fairmap.files.values import frame_of
from fairmap.limits import MOST_CELL_CHARACTERS
from fairmap.messages import FairmapError, quoted

_DECLARATION = re.compile(r"""(@attribute\s+(?:'[^']*'|"[^"]*"|\S+))\s+(date|integer)\b.*""", re.IGNORECASE)


def open_arff(path: Path, options: ReadOptions) -> Source:
    encoding = encoding_of(path, options.encoding)

    def frames() -> Iterator[pd.DataFrame]:
        try:
            found = arff.load(map(_redeclared, lines(path, encoding)), return_type=arff.DENSE_GEN)
            names = [name for name, _ in found["attributes"]]
            for rows in batched(found["data"], chunk_rows(len(names))):
                if any(
                    isinstance(cell, str) and len(cell) > MOST_CELL_CHARACTERS for row in rows for cell in row
                ):
                    raise FairmapError(f"A cell is over the limit of {MOST_CELL_CHARACTERS:,} characters.")
                yield frame_of(names, rows)
        except arff.ArffException as error:
            raise FairmapError(f"{quoted(path, 200)} cannot be read as ARFF: {quoted(error, 200)}.") from None

    return Source("ARFF", frames)


def _redeclared(line: str) -> str:
    """The library knows no dates, and cuts the decimals off a number that is declared whole."""
    if not (found := _DECLARATION.fullmatch(line.strip())):
        return line
    return f"{found[1]} {'string' if found[2].casefold() == 'date' else 'numeric'}\n"

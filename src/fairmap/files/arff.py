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
from fairmap.messages import FairmapError, printable, quoted

_NUMBERS = ("numeric", "real", "integer")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ROW_WEIGHT = re.compile(r"[,\s]\{\s*[\d.eE+-]+\s*\}$")
_DECLARATION = re.compile(r"""@attribute\s+('[^']*'|"[^"]*"|\S+)\s+(.+)""", re.IGNORECASE)


def open_arff(path: Path, options: ReadOptions) -> Source:
    encoding = encoding_of(path, options.encoding)

    def frames() -> Iterator[pd.DataFrame]:
        text = _PlainLines(lines(path, encoding))
        try:
            relation = arff.load(text, return_type=arff.DENSE_GEN)
            names = [name for name, _ in relation["attributes"]]
            numbers = [kind in _NUMBERS for kind in text.kinds]
            rows = (list(map(_value, row, numbers)) for row in relation["data"])
            for batch in batched(rows, chunk_rows(len(names))):
                yield frame_of(names, batch)
        except (arff.ArffException, ValueError, IndexError) as error:
            # The library leaves the place for a line's number open in its messages.
            why = re.sub(r",? (at|in) line %d", "", getattr(error, "message", None) or str(error)).rstrip(".")
            raise FairmapError(
                f"{quoted(path, 200)} cannot be read as ARFF, at line {text.line:,}: {printable(why[:200])}."
            ) from None

    return Source("ARFF", frames)


class _PlainLines:
    """The lines in the one spelling that the library reads. Weka also allows tabs and trailing comments."""

    def __init__(self, text: Iterable[str]) -> None:
        self.kinds: list[str] = []  # of the attributes that have been read
        self.line = 0
        self._text = text

    def __iter__(self) -> Iterator[str]:
        for whole in self._text:
            self.line += 1
            line = re.sub(rf"({_QUOTED})|(?<!\S)%.*", lambda match: match[1] or "", whole).strip()
            if declared := _DECLARATION.fullmatch(line):
                # The library knows no dates, and rounds long whole numbers.
                self.kinds.append(declared[2].split()[0].casefold())
                yield f"@attribute {declared[1]} {'string' if self.kinds[-1] in (*_NUMBERS, 'date') else declared[2]}"
            elif line.startswith(("@", "{")) and not _ROW_WEIGHT.search(line):
                yield line.replace("\t", " ")
            elif _ROW_WEIGHT.search(line):
                raise ValueError(
                    "the row ends in a weight. Put the weights in a column, and name it with `weight`"
                )
            else:
                yield re.sub(rf"({_QUOTED})|\s*,\s*|\s+", lambda match: match[1] or ",", line)


def _value(cell: str | None, is_number: bool) -> str | float | None:
    if cell is not None and len(cell) > MOST_CELL_CHARACTERS:
        raise FairmapError(f"A cell is over the limit of {MOST_CELL_CHARACTERS:,} characters.")
    if cell is None or not is_number:
        return cell
    try:
        return int(cell) if cell.removeprefix("-").isdecimal() else float(cell)
    except ValueError:
        raise ValueError(f"{quoted(cell)} stands in a column that is declared numeric") from None

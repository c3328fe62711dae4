"""Read Weka's ARFF format, dense or sparse. A question mark stands for a missing value."""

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

_NUMERIC_TYPES = ("numeric", "real", "integer")
# A string in single or double quotes, with backslash escapes.
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# An instance weight at the end of a data row, as in "1,2,yes,{0.5}".
_ROW_WEIGHT = re.compile(r"[,\s]\{\s*[\d.eE+-]+\s*\}$")
# An attribute declaration. The two groups capture the attribute's name and its type.
_DECLARATION = re.compile(r"""@attribute\s+('[^']*'|"[^"]*"|\S+)\s+(.+)""", re.IGNORECASE)


def open_arff(path: Path, options: ReadOptions) -> Source:
    """Open an ARFF file as a `Source`. Numeric attributes are read as numbers, and all others as text."""
    encoding = encoding_of(path, options.encoding)

    def frames() -> Iterator[pd.DataFrame]:
        """Yield the rows in chunks, and turn a parsing error into a FairmapError with the line number."""
        text = _NormalisedLines(lines(path, encoding))
        try:
            relation = arff.load(text, return_type=arff.DENSE_GEN)
            names = [name for name, _ in relation["attributes"]]
            is_numeric = [kind in _NUMERIC_TYPES for kind in text.kinds]
            rows = (list(map(_parse_value, row, is_numeric)) for row in relation["data"])
            for batch in batched(rows, chunk_rows(len(names))):
                yield frame_of(names, batch)
        except (arff.ArffException, ValueError, IndexError) as error:
            # The arff library's message templates hold a %d placeholder for the line number. Remove that phrase,
            # because the message below gives the line number itself.
            message = getattr(error, "message", None) or str(error)
            reason = re.sub(r",? (at|in) line %d", "", message).rstrip(".")
            raise FairmapError(
                f"{quoted(path, 200)} cannot be read as ARFF, "
                f"at line {text.line:,}: {printable(reason[:200])}."
            ) from None

    return Source("ARFF", frames)


class _NormalisedLines:
    """An iterable of ARFF lines, rewritten in the strict syntax that the arff library accepts.

    Weka also allows trailing comments, and tabs or spaces between values. During iteration, `kinds` collects the
    declared type of each attribute, and `line` holds the current line number for error messages.
    """

    def __init__(self, text: Iterable[str]) -> None:
        self.kinds: list[str] = []
        self.line = 0
        self._text = text

    def __iter__(self) -> Iterator[str]:
        """Yield one rewritten line for each input line. A row with an instance weight raises ValueError."""
        for raw_line in self._text:
            self.line += 1
            # Remove a trailing comment, which starts at a % that is outside quotes and begins a word.
            line = re.sub(rf"({_QUOTED})|(?<!\S)%.*", lambda match: match[1] or "", raw_line).strip()
            if declared := _DECLARATION.fullmatch(line):
                # The arff library does not support dates, and rounds long integers. Dates and numbers are therefore
                # declared to it as strings, and `_parse_value` converts the numbers afterwards.
                self.kinds.append(declared[2].split()[0].casefold())
                attribute_type = "string" if self.kinds[-1] in (*_NUMERIC_TYPES, "date") else declared[2]
                yield f"@attribute {declared[1]} {attribute_type}"
            elif line.startswith(("@", "{")) and not _ROW_WEIGHT.search(line):
                yield line.replace("\t", " ")
            elif _ROW_WEIGHT.search(line):
                raise ValueError(
                    "the row ends in an instance weight, which is not supported. "
                    "Put the weights in a column, and name that column with `weight`"
                )
            else:
                # A dense data row: outside quotes, every separator becomes a bare comma.
                yield re.sub(rf"({_QUOTED})|\s*,\s*|\s+", lambda match: match[1] or ",", line)


def _parse_value(text: str | None, is_number: bool) -> str | float | None:
    """Check the length of one ARFF value, and convert it to an int or a float if its attribute is numeric."""
    if text is not None and len(text) > MOST_CELL_CHARACTERS:
        raise FairmapError(
            f"A value is over the limit of {MOST_CELL_CHARACTERS:,} characters. Shorten or remove it."
        )
    if text is None or not is_number:
        return text
    try:
        return int(text) if text.removeprefix("-").isdecimal() else float(text)
    except ValueError:
        raise ValueError(f"{quoted(text)} is not a number, but its column is declared numeric") from None

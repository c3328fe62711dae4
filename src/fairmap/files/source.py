"""The interface that every file reader implements: a `Source`, which yields a table's rows in chunks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

import pandas as pd

from fairmap.limits import MOST_SHEET_CELLS, MOST_UNPACKED_BYTES, check_column_count
from fairmap.messages import FairmapError

T = TypeVar("T")

# The number of values (rows times columns) in one chunk. It bounds the memory used while a file is streamed.
_CHUNK_CELLS = 2_000_000
#: The separators that are detected automatically, with their names for messages.
SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


@dataclass(frozen=True)
class ReadOptions:
    """The user's settings for reading a file. A setting that is None is detected from the file."""

    names: Sequence[str] | None = None
    header_line: int | None = None
    sheet: str | None = None
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None


@dataclass(frozen=True)
class Dialect:
    """The separator, quote character, line ending and encoding of a delimited text file."""

    separator: str = ","
    quote: str = '"'
    padded: bool = False  # Whether a space follows each separator, as in "a, b, c".
    line_end: str = "\n"
    encoding: str = "utf-8"

    def describe(self) -> str:
        return (
            f"text in {self.encoding}, with {SEPARATORS.get(self.separator, self.separator)} between values"
        )


@dataclass(frozen=True)
class Annotations:
    """Column metadata from an input file. An output keeps as much of it as its format can hold.

    Every mapping is keyed by column name.
    """

    # The name in the file, for columns that were renamed because they shared a name.
    written_names: Mapping[str, str] = field(default_factory=dict)
    # The entries of a Parquet file's pandas metadata.
    pandas_types: Mapping[str, Any] = field(default_factory=dict)
    # Variable labels, which describe a column in a Stata, SPSS or SAS file.
    titles: Mapping[str, str] = field(default_factory=dict)
    # Value labels, as {code: label}.
    value_labels: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)
    # The columns in which codes were replaced by their value labels on reading.
    read_as_labels: frozenset[str] = frozenset()
    # The package that the file is for: "stata", "spss" or "sas". `formats` and `missing_values` use its notation.
    package: str = ""
    # Display formats, such as "%td" for a Stata date.
    formats: Mapping[str, str] = field(default_factory=dict)
    # SPSS measurement levels: nominal, ordinal or scale.
    measures: Mapping[str, str] = field(default_factory=dict)
    # Declared missing values, in the form that pyreadstat returns.
    missing_values: Mapping[str, list[Any]] = field(default_factory=dict)
    # Whether a column in `read_as_labels` is written with all its value labels, or only those that occur in its rows.
    keeps_unused_labels: bool = True
    # The name of a workbook's sheet.
    sheet: str | None = None
    # A sheet's number formats, as {kind of value: format}. The kinds are "number", "date", "time" and "duration".
    number_formats: Mapping[str, Mapping[str, str | int]] = field(default_factory=dict)
    # A sheet's column widths, in characters.
    widths: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Source:
    """An opened table, which can be read in chunks or all at once."""

    # The format in words, for messages.
    description: str
    #: Returns an iterator over the table's chunks. There is always at least one, though it may have no rows.
    frames: Callable[[], Iterator[pd.DataFrame]]
    # Set only for delimited text, whose values are all read as strings.
    dialect: Dialect | None = None
    annotations: Annotations = field(default_factory=Annotations)

    def chunks(self) -> Iterator[pd.DataFrame]:
        """Yield the chunks, each indexed by its rows' positions in the whole file, counting from 0."""
        start = 0
        for frame in self.frames():
            yield frame.set_axis(pd.RangeIndex(start, start + len(frame)))
            start += len(frame)

    def read(self) -> pd.DataFrame:
        return pd.concat(self.chunks())


def check_size(rows: int, columns: int, row_bytes: int) -> int:
    """Check the size of a table that must be held in memory whole, and return the most rows that it may have.

    `row_bytes` is the uncompressed size of one row, or 0 if that is unknown. Raises FairmapError if the table has too
    many columns, values or bytes.
    """
    check_column_count(columns)
    max_rows = min(MOST_SHEET_CELLS // max(columns, 1), MOST_UNPACKED_BYTES // max(row_bytes, 1))
    if rows > max_rows:
        raise FairmapError(
            f"The table is over this format's limit of {MOST_SHEET_CELLS:,} values, "
            f"or of {MOST_UNPACKED_BYTES // 10**6} MB uncompressed. Use CSV or Parquet instead."
        )
    return max_rows


def chunk_rows(columns: int) -> int:
    """Return the number of rows in one chunk of a table with this many columns."""
    return _CHUNK_CELLS // max(columns, 10)


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield lists of up to `size` items. Unlike `itertools.batched`, this yields one empty list for an empty input."""
    items = iter(items)
    yield list(islice(items, size))
    while batch := list(islice(items, size)):
        yield batch

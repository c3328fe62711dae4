"""What every file format offers: a table's rows, a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

import pandas as pd

from fairmap.files.dialect import Dialect
from fairmap.limits import MOST_COLUMNS, MOST_SHEET_CELLS, MOST_UNPACKED_BYTES
from fairmap.messages import FairmapError

T = TypeVar("T")

_CHUNK_CELLS = 2_000_000  # bounds the memory of streaming


@dataclass(frozen=True)
class ReadOptions:
    """The user's word on what a file leaves open."""

    names: Sequence[str] | None = None
    header_line: int | None = None
    sheet: str | None = None
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None


@dataclass(frozen=True)
class Annotations:
    """What a file says of its columns beside their cells, by column. An output keeps what its format can hold."""

    written_names: Mapping[str, str] = field(default_factory=dict)  # where several columns share one
    pandas_types: Mapping[str, Any] = field(default_factory=dict)  # from a Parquet file's metadata
    titles: Mapping[str, str] = field(default_factory=dict)  # Stata's and SPSS's variable labels
    value_labels: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)
    read_as_labels: frozenset[str] = (
        frozenset()
    )  # the columns whose cells are those labels, and not the codes
    package: str = ""  # "stata", "spss" or "sas", in whose terms the formats and the missing values are given
    formats: Mapping[str, str] = field(default_factory=dict)
    measures: Mapping[str, str] = field(default_factory=dict)  # SPSS's nominal, ordinal or scale
    missing_values: Mapping[str, list[Any]] = field(default_factory=dict)  # as pyreadstat gives them
    keeps_unused_labels: bool = True  # of the columns that are read as labels


@dataclass(frozen=True)
class Source:
    description: str
    #: Yields at least one frame, though it may have no rows.
    frames: Callable[[], Iterator[pd.DataFrame]]
    dialect: Dialect | None = None  # for delimited text, whose cells are all strings
    annotations: Annotations = field(default_factory=Annotations)

    def chunks(self) -> Iterator[pd.DataFrame]:
        """Each chunk's index holds its rows' numbers in the whole file."""
        start = 0
        for frame in self.frames():
            yield frame.set_axis(pd.RangeIndex(start, start + len(frame)))
            start += len(frame)

    def read(self) -> pd.DataFrame:
        return pd.concat(self.chunks())


def check_size(rows: int, columns: int, row_bytes: int) -> int:
    """For a table that is read or written whole. Gives the most rows that it may have."""
    if columns > MOST_COLUMNS:
        raise FairmapError(f"The table has {columns:,} columns; the limit is {MOST_COLUMNS:,}.")
    most = min(MOST_SHEET_CELLS // max(columns, 1), MOST_UNPACKED_BYTES // max(row_bytes, 1))
    if rows > most:
        raise FairmapError(
            f"The table is over this format's limit of {MOST_SHEET_CELLS:,} cells, or of "
            f"{MOST_UNPACKED_BYTES // 10**6} MB unpacked. Use CSV or Parquet."
        )
    return most


def chunk_rows(columns: int) -> int:
    return _CHUNK_CELLS // max(columns, 10)


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Lists of `size` items. The first comes even if it is empty."""
    items = iter(items)
    yield list(islice(items, size))
    while batch := list(islice(items, size)):
        yield batch

"""What every file format offers: a table's rows, a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import pandas as pd

from fairmap.files.dialect import Dialect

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


@dataclass(frozen=True)
class Source:
    description: str
    #: Yields at least one frame, though it may have no rows.
    frames: Callable[[], Iterator[pd.DataFrame]]
    dialect: Dialect | None = None  # for delimited text, whose cells are all strings

    def chunks(self) -> Iterator[pd.DataFrame]:
        """Each chunk's index holds its rows' numbers in the whole file."""
        start = 0
        for frame in self.frames():
            yield frame.set_axis(pd.RangeIndex(start, start + len(frame)))
            start += len(frame)

    def read(self) -> pd.DataFrame:
        return pd.concat(self.chunks())


def chunk_rows(columns: int) -> int:
    return _CHUNK_CELLS // max(columns, 10)


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Lists of `size` items. The first comes even if it is empty."""
    items = iter(items)
    yield list(islice(items, size))
    while batch := list(islice(items, size)):
        yield batch

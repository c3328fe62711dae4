"""Random numbers keyed by seed, stream and row, so that batches and workers change nothing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import blake2b

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairmap.arrays import Floats, Ints, Mask

Keys = NDArray[np.uint64]

_CACHED_ROWS = 8192  # their keys fit the processor's cache


def text_keys(texts: Iterable[str]) -> Keys:
    digests = (blake2b(text.encode(errors="replace"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), dtype="<u8")


def text_codes(texts: Sequence[str]) -> Floats:
    """A number for each text, which is the same for that text in any table and is exact in a float."""
    index, distinct = pd.factorize(np.array(texts, object))
    return (text_keys(distinct) >> np.uint64(12)).astype(float)[index]


@cache
def _stream_key(stream: tuple[str | int, ...]) -> Keys:
    return text_keys(["/".join(map(str, stream))])


def value_keys(values: Floats) -> Keys:
    """One key for each row of a matrix."""
    keys = np.zeros(len(values), np.uint64)
    for start in range(0, len(values), _CACHED_ROWS):
        block = values[rows := slice(start, start + _CACHED_ROWS)]
        # NaN and zero each have several bit patterns.
        for column in np.where(np.isnan(block), np.inf, block + 0.0).astype(np.float64).view(np.uint64).T:
            keys[rows] = _mix(keys[rows] ^ column)
    return keys


def _mix(keys: Keys) -> Keys:
    """The SplitMix64 step (Steele, Lea and Flood, 2014)."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


@dataclass(frozen=True)
class RowGenerator:
    """A counter-based random generator for each row. The same stream name gives the same numbers again.

    A saved map's output depends on the stream names that its steps use, so those never change.
    """

    keys: Keys
    root: Keys  # one key, the same for all rows

    @classmethod
    def keyed(cls, seed: int | str, *row_keys: Keys) -> "RowGenerator":
        keys = root = text_keys([str(seed)])
        for part in row_keys:
            keys = _mix(keys ^ part)
        return cls(keys, root)

    @classmethod
    def numbered(cls, seed: int, rows: int) -> "RowGenerator":
        return cls.keyed(seed, np.arange(rows, dtype=np.uint64))

    def __getitem__(self, rows: Ints | Mask | slice) -> "RowGenerator":
        return RowGenerator(self.keys[rows], self.root)

    def fork(self, *stream: str | int) -> "RowGenerator":
        key = _stream_key(stream)
        return RowGenerator(_mix(self.keys ^ key), self.root * np.uint64(31) + key)

    def repeated(self, times: int) -> "RowGenerator":
        """For each row in turn, that many rows with independent draws: its forks by "repeat" and a number."""
        forks = [self.fork("repeat", k).keys for k in range(times)]
        return RowGenerator(np.column_stack(forks).ravel(), self.root)

    def for_values(self, values: Floats) -> "RowGenerator":
        """Draws that are the same for equal values, whatever their rows."""
        return RowGenerator(_mix(self.root ^ value_keys(values[:, None])), self.root)

    def uniform(self, *stream: str | int) -> Floats:
        """One number for each row, strictly between 0 and 1."""
        return ((self.fork(*stream).keys >> np.uint64(12)) + 0.5) / 2.0**52

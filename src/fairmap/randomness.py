"""Random numbers that are a hash of the seed, the row and a stream name.

A row therefore gets the same numbers however the table is split into batches or shared among workers.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import blake2b

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fairmap.arrays import Floats, Ints, Mask

Keys = NDArray[np.uint64]

_CACHED_ROWS = 8192  # rows hashed at a time, so that their keys fit in the CPU cache


def text_keys(texts: Iterable[str]) -> Keys:
    """Return the 64-bit hash of each text."""
    digests = (blake2b(text.encode(errors="replace"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), dtype="<u8")


def text_codes(texts: Sequence[str]) -> Floats:
    """Return a 52-bit hash of each text as a float, which holds it exactly. It is the same in every table."""
    index, distinct = pd.factorize(np.array(texts, object))
    return (text_keys(distinct) >> np.uint64(12)).astype(float)[index]


@cache
def _stream_key(stream: tuple[str | int, ...]) -> Keys:
    return text_keys(["/".join(map(str, stream))])


def value_keys(values: Floats) -> Keys:
    """Hash each row of a matrix with shape (n_rows, n_columns) to one 64-bit key."""
    keys = np.zeros(len(values), np.uint64)
    for start in range(0, len(values), _CACHED_ROWS):
        rows = slice(start, start + _CACHED_ROWS)
        block = values[rows]
        # Equal values must have equal bits, but NaN and zero each have several bit patterns. So NaN is replaced by
        # infinity, and adding 0.0 turns -0.0 into 0.0.
        for column in np.where(np.isnan(block), np.inf, block + 0.0).astype(np.float64).view(np.uint64).T:
            keys[rows] = _mix(keys[rows] ^ column)
    return keys


def _mix(keys: Keys) -> Keys:
    """Scramble each key with one step of SplitMix64 (Steele, Lea and Flood, 2014)."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


@dataclass(frozen=True)
class RowGenerator:
    """A counter-based random generator with one key for each row.

    It has no mutable state: asking for the same stream name twice returns the same numbers. The output of a saved map
    depends on the stream names that its steps use, so those names must never change.
    """

    keys: Keys  # shape (n_rows,)
    # A key that depends only on the seed and on the stream names passed to `fork`, and not on the row. Its shape is
    # (1,), or (n_rows,) if several generators were concatenated.
    root: Keys

    @classmethod
    def keyed(cls, seed: int | str, *row_keys: Keys) -> "RowGenerator":
        """Combine the seed with any number of key arrays, each with shape (n_rows,)."""
        keys = root = text_keys([str(seed)])
        for part in row_keys:
            keys = _mix(keys ^ part)
        return cls(keys, root)

    @classmethod
    def numbered(cls, seed: int, rows: int) -> "RowGenerator":
        """Make a generator for this many rows, in which each row is keyed by its position."""
        return cls.keyed(seed, np.arange(rows, dtype=np.uint64))

    @classmethod
    def concatenated(cls, parts: Sequence["RowGenerator"]) -> "RowGenerator":
        """Make one generator for the rows of all the parts, in turn."""
        roots = [np.broadcast_to(part.root, part.keys.shape) for part in parts]
        return (
            cls(np.concatenate([part.keys for part in parts]), np.concatenate(roots))
            if parts[1:]
            else parts[0]
        )

    def __getitem__(self, rows: Ints | Mask | slice) -> "RowGenerator":
        return RowGenerator(self.keys[rows], self.root if len(self.root) == 1 else self.root[rows])

    def fork(self, *stream: str | int) -> "RowGenerator":
        """Return a generator for the same rows, whose numbers are independent of this generator's."""
        key = _stream_key(stream)
        return RowGenerator(_mix(self.keys ^ key), self.root * np.uint64(31) + key)

    def for_values(self, values: Floats) -> "RowGenerator":
        """Return a generator keyed by `values` instead of by row, so that equal values get equal numbers."""
        return RowGenerator(_mix(self.root ^ value_keys(values[:, None])), self.root)

    def uniform(self, *stream: str | int) -> Floats:
        """Return one uniform random number for each row, strictly between 0 and 1."""
        return ((self.fork(*stream).keys >> np.uint64(12)) + 0.5) / 2.0**52

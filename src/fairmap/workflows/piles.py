"""Reorder a table that is too long for memory, by an external bucket sort.

The rows are dealt into piles on disk. Each pile is small enough to be read back and processed in memory.
"""

import pickle
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints
from fairmap.files.source import chunk_rows
from fairmap.randomness import RowGenerator


class Piles:
    """Numbered piles of rows, kept in one anonymous temporary file in `folder`. Closing them deletes the file."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (closed by `close`)
        self._offsets: defaultdict[int, list[int]] = defaultdict(list)

    def add(self, frame: pd.DataFrame, pile: int) -> None:
        self._offsets[pile].append(self._file.seek(0, 2))
        pickle.dump(frame, self._file)

    def deal(self, frame: pd.DataFrame, piles: Ints) -> None:
        """Add each row to the pile that `piles` gives for it."""
        for pile in np.unique(piles).tolist():
            self.add(frame[piles == pile], pile)

    def __iter__(self) -> Iterator[pd.DataFrame]:
        """Read each non-empty pile (a bucket of rows on disk) into one DataFrame, and yield them by pile number."""
        for pile in sorted(self._offsets):
            yield pd.concat(map(self._read, self._offsets[pile]))

    def close(self) -> None:
        self._file.close()

    def _read(self, offset: int) -> pd.DataFrame:
        self._file.seek(offset)
        frame: pd.DataFrame = pickle.load(self._file)
        return frame


def pile_count(rows: int, columns: int) -> int:
    """Return how many piles a table of this size needs for each pile to be about as long as one chunk."""
    return rows // chunk_rows(columns) + 1


def sorted_by(
    key: Callable[[pd.DataFrame], Floats], frames: Iterable[pd.DataFrame], count: int, folder: Path
) -> Iterator[pd.DataFrame]:
    """Yield the rows of `frames` sorted by `key`, one pile at a time, using `count` piles in `folder`.

    `key` gives a number in [0, 1) for each row of a frame. The keys must be spread evenly, or one pile may outgrow
    memory.
    """
    with closing(Piles(folder)) as piles:
        for frame in frames:
            piles.deal(frame, (key(frame) * count).astype(int))
        for pile in piles:
            yield pile.iloc[np.argsort(key(pile))]


def shuffled(frames: Iterable[pd.DataFrame], seed: int, count: int, folder: Path) -> Iterator[pd.DataFrame]:
    """Yield the rows of `frames` in a random order, which depends only on the seed and on the rows' index."""

    def random_keys(frame: pd.DataFrame) -> Floats:
        return RowGenerator.keyed(seed, frame.index.to_numpy(np.uint64)).uniform("shuffle")

    return sorted_by(random_keys, frames, count, folder)

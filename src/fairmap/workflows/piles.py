"""Reorder a table that is too long for memory, by dealing its rows into piles on disk."""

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
    """Numbered piles of rows. They share one nameless file in `folder`, which goes when they are closed."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (`close` closes it)
        self._offsets: defaultdict[int, list[int]] = defaultdict(list)

    def add(self, frame: pd.DataFrame, pile: int) -> None:
        self._offsets[pile].append(self._file.seek(0, 2))
        pickle.dump(frame, self._file)

    def deal(self, frame: pd.DataFrame, piles: Ints) -> None:
        """Add each row to the pile that `piles` gives for it."""
        for pile in np.unique(piles).tolist():
            self.add(frame[piles == pile], pile)

    def __iter__(self) -> Iterator[pd.DataFrame]:
        """Each pile that has rows, in the order of their numbers."""
        for pile in sorted(self._offsets):
            yield pd.concat(map(self._read, self._offsets[pile]))

    def close(self) -> None:
        self._file.close()

    def _read(self, offset: int) -> pd.DataFrame:
        self._file.seek(offset)
        frame: pd.DataFrame = pickle.load(self._file)
        return frame


def pile_count(rows: int, columns: int) -> int:
    """Enough piles for each to be about as long as a chunk."""
    return rows // chunk_rows(columns) + 1


def sorted_by(
    key: Callable[[pd.DataFrame], Floats], frames: Iterable[pd.DataFrame], count: int, folder: Path
) -> Iterator[pd.DataFrame]:
    """The rows in the order of their keys, which must be spread evenly from 0 to 1, by way of `count` piles."""
    with closing(Piles(folder)) as piles:
        for frame in frames:
            piles.deal(frame, (key(frame) * count).astype(int))
        for pile in piles:
            yield pile.iloc[np.argsort(key(pile))]


def shuffled(frames: Iterable[pd.DataFrame], seed: int, count: int, folder: Path) -> Iterator[pd.DataFrame]:
    """The rows in a random order, which depends on the seed and their index alone."""

    def lots(frame: pd.DataFrame) -> Floats:
        return RowGenerator.keyed(seed, frame.index.to_numpy(np.uint64)).uniform("shuffle")

    return sorted_by(lots, frames, count, folder)

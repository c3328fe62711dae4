"""Put a table's rows in a random order, where their own would tell the group."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd

from fairmap.arrays import Floats
from fairmap.randomness import RowGenerator

_MOST_PILES = 200  # each is an open file


def shuffled(frames: Iterable[pd.DataFrame], seed: int, piles: int, folder: Path) -> Iterator[pd.DataFrame]:
    """Sort rows by a random lot, in bounded memory: deal them to nameless files, then sort each."""

    def lots(frame: pd.DataFrame) -> Floats:
        return RowGenerator.keyed(seed, frame.index.to_numpy(np.uint64)).uniform("shuffle")

    piles = min(piles, _MOST_PILES)
    with ExitStack() as stack:
        files, chunks = [stack.enter_context(tempfile.TemporaryFile(dir=folder)) for _ in range(piles)], 0
        for frame in frames:
            dealt, chunks = (lots(frame) * piles).astype(int), chunks + 1
            for k, file in enumerate(files):
                pickle.dump(frame[dealt == k], file)
        for file in files:
            file.seek(0)
            pile = pd.concat([pickle.load(file) for _ in range(chunks)])
            yield pile.iloc[np.argsort(lots(pile))]

"""Put a table's rows in a random order, where their own would tell the group."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, differs
from fairmap.auditing.order import follows_a_sequence, order_reveals
from fairmap.encoding.schema import Schema
from fairmap.randomness import RowGenerator
from fairmap.table.columns import CategoryColumn
from fairmap.table.table import Table

_MOST_PILES = 200  # each is an open file


def order_would_tell(schema: Schema, original: Table, mapped: Table) -> bool:
    """Whether the groups come in an order, or a moved cell would stand out from a sequence."""
    if order_reveals(original.frame.index.to_numpy(), schema.groups.assign(original)):
        return True
    before, after = (schema.parse(table).values.T for table in (original, mapped))
    return any(
        differs(old, new).any() and follows_a_sequence(old, ordered=not isinstance(column, CategoryColumn))
        for column, old, new in zip(schema.columns, before, after, strict=True)
    )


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

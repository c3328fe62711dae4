"""A queue on disk, for pieces of a table that may be too large to wait in memory."""

import pickle
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Generic, TypeVar

Item = TypeVar("Item")


class Spool(ExitStack, Generic[Item]):
    """A first-in, first-out queue that pickles its items to a temporary file. Use it as a context manager.

    The file has no name, so no other program can open it by path to read or replace the pickles.
    """

    count = 0
    _file: IO[bytes]

    def append(self, item: Item) -> None:
        if not self.count:
            self._file = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        pickle.dump(item, self._file)
        self.count += 1

    def drain(self) -> Iterator[Item]:
        """Yield the items in their order, and leave the queue empty."""
        if self.count:
            self._file.seek(0)
            yield from (pickle.load(self._file) for _ in range(self.count))
            self.close()
            self.count = 0

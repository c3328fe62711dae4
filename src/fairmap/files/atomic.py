"""Outputs that appear whole or not at all, and never in place of an input."""

import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fairmap.messages import FairmapError, quoted


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft beside `path`, with the same ending, that takes its name once the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{secrets.token_hex(4)}-{path.name}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_output(path: Path, inputs: Iterable[Path], *, force: bool) -> None:
    """Refuse a bad output before any work is spent on it."""
    name = quoted(path, 200)
    if path.exists():
        if any(source.exists() and path.samefile(source) for source in inputs):
            raise FairmapError(f"The output {name} is also an input. Choose another name with -o.")
        if not path.is_file():
            raise FairmapError(f"The output {name} is not a regular file. Give a file's name with -o.")
        if not force:
            raise FairmapError(f"{name} already exists. Pass --force to replace it, or choose another with -o.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise FairmapError(f"Cannot write {name}: {error.strerror}. Choose another place with -o.") from error

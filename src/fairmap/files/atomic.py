"""Outputs that appear whole or not at all, and never in place of an input."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fairmap.messages import FairmapError, quoted

_OWNER_ONLY = 0o600


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield a draft beside `path`, with the same ending, that takes its name once the block succeeds.

    A private file is its owner's alone. Any other keeps the permissions of the one that it replaces.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{secrets.token_hex(4)}-{path.name}")
    mode = _OWNER_ONLY if private else path.stat().st_mode & 0o777 if path.exists() else None
    try:
        draft.touch(0o666 if mode is None else _OWNER_ONLY)
        yield draft
        _sync(draft)
        if mode is not None:
            draft.chmod(mode)
        draft.replace(path)
        _sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    """Force a file's bytes, or a folder's names, onto the disk, so that a power cut cannot lose them."""
    if path.is_dir() and os.name == "nt":  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def claiming(outputs: Sequence[Path], inputs: Sequence[Path], *, force: bool) -> Iterator[None]:
    """Check the outputs, and keep other commands from them until the block ends."""
    with ExitStack() as locks:
        for output in outputs:
            check_output(output, inputs, force=force)
            locks.enter_context(locked(output))
            check_output(output, inputs, force=force)  # another may have finished meanwhile
        yield


@contextmanager
def locked(output: Path) -> Iterator[None]:
    """The system frees the lock of a command that is killed. Folders made for it go again if they stay empty."""
    path = output.absolute().with_name(f".lock-{output.absolute().name}")
    made = [folder for folder in path.parents if not folder.exists()]
    try:
        lock = FileLock(path).acquire(blocking=False)
    except Timeout:
        raise FairmapError(
            f"Another command is writing {quoted(output, 200)}. Wait for it, or choose another place."
        ) from None
    try:
        with lock:
            try:
                yield
            finally:
                with suppress(OSError):  # Windows removes it on release
                    path.unlink()
    finally:
        with suppress(OSError):
            for folder in made:
                folder.rmdir()


def check_output(path: Path, inputs: Iterable[Path], *, force: bool) -> None:
    """Refuse a bad output before any work is spent on it."""
    name = quoted(path, 200)
    if path.exists():
        if any(source.exists() and path.samefile(source) for source in inputs):
            raise FairmapError(f"The output {name} is also an input. Choose another name.")
        if not path.is_file():
            raise FairmapError(f"The output {name} is not a regular file. Give a file's name.")
        if not force:
            raise FairmapError(f"{name} already exists. Pass `force=True` to replace it, or choose another.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise FairmapError(f"Cannot write {name}: {error.strerror}. Choose another place.") from error


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """The same for a folder. An earlier one is set aside first, and removed once the new one stands."""
    draft, old = (
        path.absolute().with_name(f".{role}-{secrets.token_hex(4)}-{path.name}") for role in ("draft", "old")
    )
    draft.mkdir(parents=True)
    try:
        yield draft
        for written in [*draft.rglob("*"), draft]:
            _sync(written)
        if path.exists():
            shutil.copymode(path, draft)
            path.rename(old)
        draft.rename(path)
        _sync(draft.parent)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def check_folder(path: Path, source: Path, *, force: bool) -> None:
    """`check_output` for a folder of Parquet files, which replaces nothing but another such."""
    name, output, other = quoted(path, 200), path.resolve(), source.resolve()
    if output.is_relative_to(other) or other.is_relative_to(output):
        raise FairmapError(f"The output {name} overlaps the input. Choose another folder.")
    files = [file for file in path.rglob("*") if not file.is_dir()]
    if path.is_file() or any(file.suffix != ".parquet" for file in files):
        raise FairmapError(f"{name} is not a folder of only Parquet files. Choose another.")
    if files and not force:
        raise FairmapError(f"{name} already exists. Pass `force=True` to replace it, or choose another.")

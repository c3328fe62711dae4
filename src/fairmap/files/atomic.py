"""Write outputs atomically, so that each is either complete or absent, and never overwrite an input."""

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
    """Yield a temporary path to write to, and rename it to `path` once the block succeeds.

    The temporary file is in the same folder and has the same extension as `path`. It is deleted if the block fails.
    With `private`, only the owner can read or write the result. Otherwise the result keeps the permissions of the file
    that it replaces, if there is one.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".draft-{secrets.token_hex(4)}-{path.name}")
    if private:
        mode: int | None = _OWNER_ONLY
    else:
        mode = path.stat().st_mode & 0o777 if path.exists() else None
    try:
        temporary.touch(0o666 if mode is None else _OWNER_ONLY)
        yield temporary
        _sync(temporary)
        if mode is not None:
            temporary.chmod(mode)
        temporary.replace(path)
        _sync(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    """Flush a file's contents, or a folder's entries, to the disk, so that a power cut cannot lose them."""
    if path.is_dir() and os.name == "nt":  # Windows cannot open a folder as a file descriptor.
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def claiming(outputs: Sequence[Path], inputs: Sequence[Path], *, force: bool) -> Iterator[None]:
    """Check that the outputs may be written, and lock them against other commands until the block ends."""
    with ExitStack() as locks:
        for output in outputs:
            check_output(output, inputs, force=force)
            locks.enter_context(locked(output))
            # Check again: another command may have written the output just before the lock was acquired.
            check_output(output, inputs, force=force)
        yield


@contextmanager
def locked(output: Path) -> Iterator[None]:
    """Hold a lock on `output` during the block, or raise FairmapError if another command holds it.

    The lock is a hidden file beside the output, and the operating system releases it if the process is killed. Folders
    that were created only to hold the lock file are removed afterwards if they are empty.
    """
    path = output.absolute().with_name(f".lock-{output.absolute().name}")
    new_folders = [folder for folder in path.parents if not folder.exists()]
    try:
        lock = FileLock(path).acquire(blocking=False)
    except Timeout:
        raise FairmapError(
            f"Another command is writing {quoted(output, 200)}. "
            "Wait for it to finish, or choose another output path."
        ) from None
    try:
        with lock:
            try:
                yield
            finally:
                with suppress(OSError):  # On Windows, releasing the lock removes the lock file.
                    path.unlink()
    finally:
        with suppress(OSError):
            for folder in new_folders:
                folder.rmdir()


def check_output(path: Path, inputs: Iterable[Path], *, force: bool) -> None:
    """Raise FairmapError if `path` cannot be used as an output file, so that a command fails before its work.

    The path must be writable, and must not be one of the `inputs`. An existing file is accepted only with `force`.
    """
    name = quoted(path, 200)
    if path.exists():
        if any(source.exists() and path.samefile(source) for source in inputs):
            raise FairmapError(f"The output {name} is also an input. Choose another output path.")
        if not path.is_file():
            raise FairmapError(f"The output {name} is not a regular file. Give the path of a file.")
        if not force:
            raise FairmapError(
                f"{name} already exists. Pass `force=True` to replace it, or choose another output path."
            )
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise FairmapError(f"Cannot write {name}: {error.strerror}. Choose another output path.") from error


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yield a temporary folder to write to, and rename it to `path` once the block succeeds.

    An existing folder at `path` is first renamed out of the way, and is deleted only after the new one is in place.
    """
    temporary, old = (
        path.absolute().with_name(f".{role}-{secrets.token_hex(4)}-{path.name}") for role in ("draft", "old")
    )
    temporary.mkdir(parents=True)
    try:
        yield temporary
        for written in [*temporary.rglob("*"), temporary]:
            _sync(written)
        if path.exists():
            shutil.copymode(path, temporary)
            path.rename(old)
        temporary.rename(path)
        _sync(temporary.parent)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def check_folder(path: Path, source: Path, *, force: bool) -> None:
    """Raise FairmapError if `path` cannot be used as an output folder of Parquet files.

    The folder must neither contain the input `source` nor lie inside it. Replacing a folder deletes its contents, so a
    folder that already holds files is accepted only with `force`, and only if they are all Parquet files.
    """
    name = quoted(path, 200)
    output, input_path = path.resolve(), source.resolve()
    if output.is_relative_to(input_path) or input_path.is_relative_to(output):
        raise FairmapError(
            f"The output {name} overlaps the input: one of them is, or contains, the other. "
            "Choose another output folder."
        )
    files = [file for file in path.rglob("*") if not file.is_dir()]
    if path.is_file() or any(file.suffix != ".parquet" for file in files):
        raise FairmapError(
            f"{name} exists and is not a folder of only Parquet files, so it will not be replaced. "
            "Choose another output folder."
        )
    if files and not force:
        raise FairmapError(
            f"{name} already exists. Pass `force=True` to replace it, or choose another output folder."
        )

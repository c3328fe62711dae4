"""Notices and progress on standard error, and a user's mistake as one message."""

import functools
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer

from fairmap.cli.flags import with_flags
from fairmap.messages import FairmapError, logger, printable, progress_listener, quoted


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr)


def show(text: str) -> None:
    """Print a result, even on a terminal that lacks some of its characters."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding), flush=True)


def conclude(text: str, paths: Iterable[Path]) -> None:
    """The files are named even if the result cannot be printed."""
    try:
        show(text)
    finally:
        wrote(paths)


def wrote(paths: Iterable[Path]) -> None:
    tell(f"Wrote {', '.join(map(str, paths))}")


class _Notices(logging.Handler):
    """Each is said once, though every chunk of a table may give rise to it."""

    def __init__(self) -> None:
        super().__init__()
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self.said:
            self.said.add(message)
            tell(f"Note: {with_flags(message)}")


@contextmanager
def _bars() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress

    progress, tasks = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False), {}

    def update(task: str, done: int, total: int) -> None:
        if task not in tasks:
            progress.start()
            tasks[task] = progress.add_task(task)
        progress.update(tasks[task], completed=done, total=total)
        if done == total:
            progress.remove_task(tasks.pop(task))
        if not tasks:
            progress.stop()

    token = progress_listener.set(update)
    try:
        yield
    finally:
        progress.stop()
        progress_listener.reset(token)


def _give_up_failed_output() -> None:
    """Python would try to flush it again on leaving, and print an error of its own."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def guard(**options: Any) -> None:
        logger.addHandler(handler := _Notices())
        # As an exit, a polite kill lets drafts be removed.
        kills = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
        earlier = {kill: signal.getsignal(kill) for kill in kills if signal.getsignal(kill) != signal.SIG_IGN}
        for kill in earlier:
            signal.signal(kill, lambda number, _: sys.exit(128 + number))
        try:
            with _bars():
                return command(**options)
        except BrokenPipeError:
            _give_up_failed_output()
            raise typer.Exit(141) from None
        except FairmapError as error:
            tell(f"Error: {with_flags(str(error))}")
        except OSError as error:
            place = f" ({quoted(error.filename, 200)})" if error.filename else ""
            tell(f"Error: {error.strerror or error}{place}. No half-written file is left.")
            _give_up_failed_output()
        except MemoryError:
            tell("Error: out of memory. No half-written file is left.")
        finally:
            logger.removeHandler(handler)
            for kill, before in earlier.items():
                signal.signal(kill, before)
        raise typer.Exit(2)

    return guard

"""Terminal output: results on standard output, and notices, progress bars and errors on standard error."""

import functools
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer

from fairmap.cli.flags import with_flags
from fairmap.messages import FairmapError, logger, printable, progress_listener, quoted

_SECONDS_A_LINE = 10  # the time between progress lines, when standard error is not a terminal


def print_message(message: str) -> None:
    """Print a message to standard error, with its control characters escaped."""
    print(printable(message), file=sys.stderr)


def show(text: str) -> None:
    """Print a result to standard output, replacing any character that the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding), flush=True)


def conclude(text: str, paths: Iterable[Path]) -> None:
    """Print a result, then list the files that were written. They are listed even if printing the result fails."""
    try:
        show(text)
    finally:
        wrote(paths)


def wrote(paths: Iterable[Path]) -> None:
    print_message(f"Wrote {', '.join(map(str, paths))}")


class _Notices(logging.Handler):
    """Prints each distinct notice once, because every chunk of a long table may raise the same notice."""

    def __init__(self) -> None:
        super().__init__()
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self.said:
            self.said.add(message)
            print_message(f"Note: {with_flags(message)}")


@contextmanager
def _progress_bars() -> Iterator[None]:
    """Draw a progress bar on standard error for each running task."""
    from rich.console import Console
    from rich.progress import Progress, TaskID

    progress = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    tasks: dict[str, TaskID] = {}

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


@contextmanager
def _progress_lines() -> Iterator[None]:
    """Print a line every few seconds with the running tasks, for a log or a pipe where bars cannot be redrawn."""
    tasks: dict[str, str] = {}
    start, has_ended = time.monotonic(), threading.Event()

    def update(task: str, done: int, total: int) -> None:
        tasks[task] = f"{task}, {done:,} of {total:,}"
        if done == total:
            del tasks[task]

    def report() -> None:
        while not has_ended.wait(_SECONDS_A_LINE):
            print_message(f"[{time.monotonic() - start:.0f} s] {'; '.join([*tasks.values()]) or 'Working'}")

    threading.Thread(target=report, daemon=True).start()
    token = progress_listener.set(update)
    try:
        yield
    finally:
        has_ended.set()
        progress_listener.reset(token)


def _discard_failed_stdout() -> None:
    """Point standard output at the null device if it cannot be flushed.

    Otherwise Python would try to flush it again at exit, and print a second error.
    """
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that it prints notices and progress, and reports an expected failure without a traceback.

    A `FairmapError`, an `OSError` or a lack of memory is printed as one message, and the exit status is 2.
    """

    @functools.wraps(command)
    def guard(**options: Any) -> None:
        """Run the command, and restore the logger and the signal handlers afterwards."""
        handler = _Notices()
        logger.addHandler(handler)
        # Turn SIGTERM and SIGHUP into SystemExit, so that `finally` blocks run and remove the temporary files.
        # A signal that is being ignored, as SIGHUP is under nohup, stays ignored.
        signums = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
        previous_handlers = {
            signum: signal.getsignal(signum)
            for signum in signums
            if signal.getsignal(signum) != signal.SIG_IGN
        }
        for signum in previous_handlers:
            signal.signal(signum, lambda number, _: sys.exit(128 + number))
        try:
            with _progress_bars() if sys.stderr.isatty() else _progress_lines():
                return command(**options)
        except BrokenPipeError:
            _discard_failed_stdout()
            raise typer.Exit(141) from None  # 128 + SIGPIPE, as a shell reports a closed pipe
        except FairmapError as error:
            print_message(f"Error: {with_flags(str(error))}")
        except OSError as error:
            place = f" ({quoted(error.filename, 200)})" if error.filename else ""
            print_message(f"Error: {error.strerror or error}{place}. No half-written file is left.")
            _discard_failed_stdout()
        except MemoryError:
            print_message("Error: out of memory. No half-written file is left.")
        finally:
            logger.removeHandler(handler)
            for signum, previous in previous_handlers.items():
                signal.signal(signum, previous)
        raise typer.Exit(2)

    return guard

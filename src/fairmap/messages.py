"""How every layer speaks to the user: errors, notices and progress."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

logger = logging.getLogger("fairmap")
#: Called with a task's name, its finished steps and its total. The command line draws bars from it.
progress_listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("progress", default=None)
_held: ContextVar[list[str] | None] = ContextVar("held notices", default=None)


class FairmapError(ValueError):
    """Something that the user can put right. The message names the cause and the remedy.

    It names a keyword in backticks, as `sensitive` or `allow_drift=True`. The command prints those as flags.
    """


def notice(message: str) -> None:
    """Tell the user of a choice made for them."""
    if (held := _held.get()) is None:
        logger.warning(message)
    else:
        held.append(message)


@contextmanager
def holding_notices() -> Iterator[list[str]]:
    """Collect the block's notices and show none, for work whose result may be discarded."""
    held: list[str] = []
    token = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(token)


@contextmanager
def quietly(*, notices: bool = True) -> Iterator[None]:
    """For work on the side, whose progress and notices would only repeat or confuse."""
    listener = progress_listener.set(None)
    try:
        with holding_notices() if notices else nullcontext():
            yield
    finally:
        progress_listener.reset(listener)


def printable(text: str) -> str:
    """With control characters escaped, so that they do nothing to a terminal or a page."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def tracked(task: str, steps: Sequence[T]) -> Iterator[T]:
    listener = progress_listener.get() or (lambda *_: None)
    for done, step in enumerate(steps):
        listener(task, done, len(steps))
        yield step
    listener(task, len(steps), len(steps))


def quoted(value: object, longest: int = 60) -> str:
    """A user's name or value for a message: in quotes, cut short, with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= longest else text[: longest - 1] + "…")


def listed(values: Iterable[object], most: int = 30) -> str:
    names = [quoted(value) for value in values]
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more

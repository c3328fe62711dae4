"""How every layer speaks to the user: errors, notices and progress."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

logger = logging.getLogger("fairmap")
#: Called with a task's name, its finished steps and its total. The command line draws bars from it.
progress_listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("progress", default=None)


class FairmapError(ValueError):
    """Something that the user can put right. The message names the cause and the remedy."""


def notice(message: str) -> None:
    """Tell the user of a choice made for them."""
    logger.warning(message)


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

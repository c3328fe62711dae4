"""Work on several cores. NumPy and Arrow let other threads run while they compute."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from itertools import chain, islice
from typing import TypeVar

from threadpoolctl import threadpool_limits

from fairmap.messages import progress_listener

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 4  # each holds its own arrays, and between NumPy calls they wait for each other
_is_worker = ContextVar("is_worker", default=False)


def usable_cores() -> int:
    """The cores that this process may use, under its CPU affinity and its container's quota."""
    from joblib import cpu_count  # slow to import, and one row needs no threads

    return int(cpu_count())


def on_all_cores(task: str, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, with progress. No item's work may depend on another's, so the number of cores changes nothing.

    Of a stream only a few items are taken ahead, which bounds the memory.
    """
    total = len(items) if isinstance(items, Sized) else 0
    first = list(islice(items := iter(items), 2))
    if len(first) < 2 or _is_worker.get():
        yield from map(work, chain(first, items))
        return
    items, first = chain(iter(first), items), []

    def as_worker(item: T) -> R:
        _is_worker.set(True)
        progress_listener.set(None)
        return work(item)

    threads = min(usable_cores(), _MOST_THREADS)
    pool, pending, done = ThreadPoolExecutor(threads), deque[Future[R]](), 0
    listener = progress_listener.get() or (lambda *_: None)
    try:
        with threadpool_limits(1, "blas"):  # items share out better than small matrices do
            while True:
                for item in islice(items, max(total, threads + 1) - len(pending)):
                    pending.append(pool.submit(copy_context().run, as_worker, item))
                listener(task, done, done + len(pending))
                if not pending:
                    return
                yield pending.popleft().result()
                done += 1
    finally:
        pool.shutdown(cancel_futures=True)

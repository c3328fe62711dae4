"""Parallel work on threads. Threads suffice because NumPy and Arrow release the GIL while they compute."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import copy_context
from functools import lru_cache
from itertools import chain, islice
from threading import Event
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from fairmap.messages import abandoned, progress_listener, stop_if_abandoned

T = TypeVar("T")
R = TypeVar("R")

# More threads gain little: each one needs memory for its arrays, and they compete for the GIL between NumPy calls.
_MOST_THREADS = 4


def usable_cores() -> int:
    """Return the number of cores that this process may use, given its CPU affinity and its container's quota."""
    # Imported late because joblib is slow to import, and mapping a single row needs no threads.
    from joblib import cpu_count

    return int(cpu_count())


def free_threads() -> int:
    """Return the number of threads that `on_all_cores` would use here. Inside one of its workers, that is 1."""
    return 1 if abandoned.get() else min(usable_cores(), _MOST_THREADS)


def one_thread(api: str | None = None) -> AbstractContextManager[object]:
    """Return a context in which BLAS and OpenMP use a single thread. `api` may limit this to "blas" or "openmp"."""
    return _thread_pools(len(sys.modules)).limit(limits=1, user_api=api)


@lru_cache(maxsize=1)
def _thread_pools(module_count: int) -> ThreadpoolController:
    """Find the loaded libraries' thread pools. That takes 5 ms, so it is repeated only after a further import."""
    return ThreadpoolController()


def on_all_cores(task: str, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `work(item)` for every item, in order, using several threads and reporting progress under the name `task`.

    The work on one item must not depend on the work on another, so that the results are the same for any number of
    cores. If `items` has no length, only a few items are read ahead, which bounds the memory. A single item, or a call
    from inside a worker thread, runs on the calling thread and reports no progress.
    """
    total = len(items) if isinstance(items, Sized) else 0
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2 or abandoned.get():
        for item in chain(first, items):
            stop_if_abandoned()
            yield work(item)
        return
    items = chain(iter(first), items)
    first = []  # drop this reference, so that the first two items can be freed once they are done

    has_ended = Event()

    def as_worker(item: T) -> R:
        abandoned.set(has_ended)
        progress_listener.set(None)
        return work(item)

    threads = free_threads()
    pool = ThreadPoolExecutor(threads)
    pending = deque[Future[R]]()
    done = 0
    listener = progress_listener.get() or (lambda *_: None)
    try:
        # The matrices are small, so the cores are better spent on separate items than inside BLAS.
        with one_thread("blas"):
            while True:
                for item in islice(items, max(total, threads + 1) - len(pending)):
                    pending.append(pool.submit(copy_context().run, as_worker, item))
                listener(task, done, done + len(pending))
                if not pending:
                    return
                yield pending.popleft().result()
                done += 1
    finally:
        has_ended.set()
        pool.shutdown(cancel_futures=True)

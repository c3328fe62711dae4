"""Run jobs in this process, in several, or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any, TypeVar

from fairmap.cores import on_all_cores
from fairmap.messages import FairmapError, quoted

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")

#: Like `map`. The function is given the shared value, then the item.
Mapper = Callable[[Callable[..., Any], Iterable[Any]], Iterator[Any]]


@contextmanager
def mapper_over(shared: Any, workers: int | None, scheduler: str | None) -> Iterator[Mapper]:
    """Results come in order, and only a few items are taken ahead, so memory stays bounded."""
    if not workers and not scheduler:
        yield lambda work, items: map(partial(work, shared), items)
        return
    with _client(workers, scheduler) as client:
        # A task, and not scattered data, so that it outlives a worker that dies.
        remote = client.submit(partial(_itself, shared), pure=False)

        def mapper(work: Callable[..., Any], items: Iterable[Any]) -> Iterator[Any]:
            pending: deque[Any] = deque()
            for item in items:
                pending.append(client.submit(partial(_call, work, item), remote, pure=False))
                if len(pending) > sum(client.nthreads().values()):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

        yield mapper


def in_parallel(
    task: str,
    work: Callable[[Shared, Item], Result],
    shared: Shared,
    items: Iterable[Item],
    workers: int | None,
) -> Iterator[Result]:
    """`work(shared, item)` for each item in order: in that many processes, or else in threads on all cores."""
    if not workers:
        yield from on_all_cores(task, partial(work, shared), items)
        return
    with mapper_over(shared, workers, None) as mapper:
        yield from mapper(work, items)


def require_dask() -> None:
    if not find_spec("distributed"):
        raise FairmapError("`workers` and `scheduler` need Dask. Install fairmap with its extra `dask`.")


def _itself(value: Any) -> Any:
    return value


def _call(work: Callable[..., Any], item: Any, shared: Any) -> Any:
    return work(shared, item)


@contextmanager
def _client(workers: int | None, scheduler: str | None) -> Iterator[Any]:
    if workers and scheduler:
        raise FairmapError("Pass `workers` or `scheduler`, not both.")
    require_dask()
    import dask
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}))
        cluster = scheduler or stack.enter_context(
            LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                # Even with no dashboard the scheduler serves HTTP, by default on every interface.
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                silence_logs=50,
            )
        )
        try:
            client = stack.enter_context(Client(cluster, timeout=15, set_as_default=False))
        except (OSError, ValueError) as error:
            raise FairmapError(f"No Dask scheduler answers at {quoted(scheduler)}: {error}") from None
        yield client

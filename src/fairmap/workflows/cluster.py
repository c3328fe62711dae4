"""Run jobs in this process, in several local processes, or on a Dask cluster."""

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

#: Like the built-in `map`, except that `mapper(work, items)` calls `work(shared, item)` for each item.
Mapper = Callable[[Callable[..., Any], Iterable[Any]], Iterator[Any]]


@contextmanager
def mapper_over(shared: Any, workers: int | None, scheduler: str | None) -> Iterator[Mapper]:
    """Yield a `Mapper` that passes `shared` to every job, and sends it to the workers only once.

    The jobs run in `workers` local processes, on the cluster at `scheduler`, or with neither in this process.
    Results come in the order of the items. Only a few items are submitted ahead, so memory stays bounded.
    """
    if not workers and not scheduler:
        yield lambda work, items: map(partial(work, shared), items)
        return
    with _client(workers, scheduler) as client:
        # `shared` is submitted as a task, because Dask can recompute a task if a worker dies. Scattered data is lost.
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
    """Yield `work(shared, item)` for each item, in order, using `workers` processes or else threads.

    `task` labels the progress bar, which is shown only for threads.
    """
    if not workers:
        yield from on_all_cores(task, partial(work, shared), items)
        return
    with mapper_over(shared, workers, None) as mapper:
        yield from mapper(work, items)


def require_dask() -> None:
    if not find_spec("distributed"):
        raise FairmapError("`workers` and `scheduler` need Dask. Install fairmap with its `dask` extra.")


def _itself(value: Any) -> Any:
    return value


def _call(work: Callable[..., Any], item: Any, shared: Any) -> Any:
    return work(shared, item)


@contextmanager
def _client(workers: int | None, scheduler: str | None) -> Iterator[Any]:
    """Yield a Dask client, connected to `scheduler` or to a new local cluster of `workers` processes."""
    if workers and scheduler:
        raise FairmapError("Pass either `workers` or `scheduler`, not both.")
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
                # Even with no dashboard, the scheduler serves HTTP on every interface, unless it is bound here.
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                silence_logs=50,
            )
        )
        try:
            client = stack.enter_context(Client(cluster, timeout=15, set_as_default=False))
        except (OSError, ValueError) as error:
            raise FairmapError(
                f"No Dask scheduler answers at {quoted(scheduler)}: {error}. Check the address, and that the "
                "scheduler is running."
            ) from None
        yield client

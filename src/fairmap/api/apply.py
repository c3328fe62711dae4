"""Map a file or a folder of Parquet files, a chunk at a time, here or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq

from fairmap.files.atomic import check_folder, check_output, replacing_folder
from fairmap.files.formats import check_ending, open_table, write_table
from fairmap.files.parquet import parts_of
from fairmap.files.source import ReadOptions
from fairmap.files.streams import STANDARD_STREAM
from fairmap.messages import FairmapError, quietly, quoted, tracked
from fairmap.methods.base import BaseMap
from fairmap.schema.drift import Outside

#: Like `map`, with the fitted map passed first.
Mapper = Callable[[Callable[..., Any], Iterable[Any]], Iterator[Any]]


def apply_to_file(
    fitted: BaseMap[Any],
    table: Path,
    output: Path,
    *,
    reading: ReadOptions | None = None,
    protected: Iterable[Path] = (),
    force: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> None:
    """A folder maps to a folder, file by file, unless the output's name has a table's ending."""
    source, outside = open_table(table, reading), Outside(fitted.schema_.columns)
    by_part = table.is_dir() and (output.is_dir() or not output.suffix) and output != STANDARD_STREAM
    if by_part:
        check_folder(output, table, force=force)
    elif output != STANDARD_STREAM:
        check_ending(output)
        check_output(output, [table, *protected], force=force)

    def checked(results: Iterable[tuple[Any, Outside]]) -> Iterator[Any]:
        for result, counted in results:
            outside.add(counted)
            if not fitted.allow_drift and fitted.amount:
                outside.refuse_drift()
            yield result

    with _mapper(fitted, workers, scheduler) as mapper:
        if by_part:
            parts = parts_of(table)
            starts = accumulate((pq.read_metadata(part).num_rows for part in parts), initial=0)
            with replacing_folder(output) as draft:
                jobs = [
                    (part, start, draft.absolute() / part.relative_to(table))
                    for part, start in zip(parts, starts, strict=False)
                ]
                for _ in zip(tracked("Mapping files", jobs), checked(mapper(_map_part, jobs)), strict=True):
                    pass
        else:
            write_table(output, checked(mapper(BaseMap.transform_chunk, source.chunks())), source.dialect)
    outside.report()


def _map_part(fitted: BaseMap[Any], job: tuple[Path, int, Path]) -> tuple[None, Outside]:
    """Rows are numbered through the whole folder, so how it is split into files changes nothing."""
    (part, start, output), outside = job, Outside(fitted.schema_.columns)

    def frames() -> Iterator[pd.DataFrame]:
        for chunk in open_table(part).chunks():
            mapped, counted = fitted.transform_chunk(chunk.set_axis(chunk.index + start))
            outside.add(counted)
            yield mapped

    with quietly(notices=False):
        write_table(output, frames())
    return None, outside


@contextmanager
def _mapper(fitted: BaseMap[Any], workers: int | None, scheduler: str | None) -> Iterator[Mapper]:
    if not workers and not scheduler:
        yield lambda work, items: map(partial(work, fitted), items)
        return
    with dask_client(workers, scheduler) as client:
        # A task, and not scattered data, so that it outlives a worker that dies.
        shared = client.submit(_itself, fitted, pure=False)

        def mapper(work: Callable[..., Any], items: Iterable[Any]) -> Iterator[Any]:
            pending: deque[Any] = deque()
            for item in items:
                pending.append(client.submit(work, shared, item, pure=False))
                if len(pending) > 2 * sum(client.nthreads().values()):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

        yield mapper


def _itself(value: Any) -> Any:
    return value


@contextmanager
def dask_client(workers: int | None, scheduler: str | None) -> Iterator[Any]:
    """A client of the given scheduler, or of new worker processes that listen on 127.0.0.1 only."""
    if workers and scheduler:
        raise FairmapError("Pass --workers or --scheduler, not both.")
    try:
        import dask
        from distributed import Client, LocalCluster
    except ImportError:
        raise FairmapError(
            "--workers and --scheduler need Dask. Install fairmap with its extra `dask`."
        ) from None
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
        if scheduler:
            try:
                client = Client(scheduler, timeout=15)
            except (OSError, ValueError) as error:
                raise FairmapError(f"No Dask scheduler answers at {quoted(scheduler)}: {error}") from None
            with client:
                yield client
        else:
            local = {
                "host": "127.0.0.1",
                "dashboard_address": None,
                "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
            }
            with (
                LocalCluster(n_workers=workers, threads_per_worker=1, silence_logs=50, **local) as cluster,
                Client(cluster) as client,
            ):
                yield client

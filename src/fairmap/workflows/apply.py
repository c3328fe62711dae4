"""Map a file, or a folder of Parquet files, one chunk at a time, on this machine or on a Dask cluster."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from fairmap.cores import on_all_cores
from fairmap.files.atomic import check_folder, claiming, locked, replacing_folder
from fairmap.files.formats import check_ending, has_types, open_table, write_table
from fairmap.files.parquet import Part, frames_of, parts_of, write_parquet
from fairmap.files.source import Annotations, ReadOptions, Source
from fairmap.files.streams import STANDARD_STREAM
from fairmap.messages import notice, quietly, quoted, tracked
from fairmap.transport.drift import DriftCount
from fairmap.transport.table_mapper import TableMapper
from fairmap.workflows.cluster import mapper_over
from fairmap.workflows.piles import pile_count, shuffled

_PART_NAME = "part-{:05}.parquet"


def apply_to_file(
    table_mapper: TableMapper,
    table: Path,
    output: Path,
    *,
    reading: ReadOptions | None = None,
    protected: Iterable[Path] = (),
    force: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> None:
    """Map the table at `table`, and write the result atomically to `output`.

    A folder of Parquet files is written as a folder, unless `output` has a file extension or is standard output.
    Each file is mapped to one output file, unless the split into files could reveal the group: then the rows are
    shuffled among new files.

    `protected` lists other inputs, such as the map file, that `output` must not overwrite. `workers` starts that
    many local Dask processes, and `scheduler` is the address of a running cluster. With neither, threads are used.
    """
    source = open_table(table, reading)
    writes_folder = table.is_dir() and (output.is_dir() or not output.suffix) and output != STANDARD_STREAM
    claim: AbstractContextManager[None] = nullcontext()
    if writes_folder:
        check_folder(output, table, force=force)
        claim = locked(output)
    elif output != STANDARD_STREAM:
        check_ending(output)
        claim = claiming([output], [table, *protected], force=force)
    roles = table_mapper.fitted.schema.roles
    if roles.map_label:
        notice(
            f"This map changes the label {quoted(roles.label)} too. To keep the true labels, use a map from "
            "`fairmap fit`, which copies them by default."
        )

    if source.dialect and has_types(output):
        table_mapper = table_mapper.writing_numbers(next(source.chunks()), source.dialect.separator)
    with claim:
        parts = parts_of(table) if table.is_dir() else []
        must_shuffle = _layout_reveals_group(table_mapper, parts)
        if must_shuffle:
            notice(
                "Which file a row is in could reveal its group, so the rows are shuffled among new files."
                if writes_folder
                else "The rows keep their order, which could reveal their group. Use `fairmap run` to shuffle them."
            )
        with mapper_over(table_mapper, workers, scheduler) as mapper:
            if workers or scheduler:
                frames = table_mapper.watch(mapper(TableMapper.map_chunk, source.chunks()))
            else:
                frames = table_mapper.watch(on_all_cores("Mapping", table_mapper.map_chunk, source.chunks()))
            if not writes_folder:
                write_table(output, frames, source)
                return
            with replacing_folder(output) as temporary:
                if must_shuffle:
                    piles = pile_count(sum(part.rows for part in parts), len(parts[0].schema))
                    _write_parts(
                        temporary,
                        shuffled(frames, int(table_mapper.fitted.seed), piles, temporary),
                        source.annotations,
                    )
                    return
                names = _part_names(parts, table)
                starts = accumulate((part.rows for part in parts), initial=0)
                jobs = [
                    (part, start, temporary / name, source.annotations)
                    for part, start, name in zip(parts, starts, names, strict=False)
                ]
                # Each job writes its own file. Consuming the results runs the jobs, checks drift and shows progress.
                list(
                    zip(
                        tracked("Mapping files", jobs),
                        table_mapper.watch(mapper(_map_part, jobs)),
                        strict=True,
                    )
                )


def _layout_reveals_group(table_mapper: TableMapper, parts: Sequence[Part]) -> bool:
    if len(parts) < 2:
        return False
    from fairmap.workflows.layout import (
        layout_reveals_group,  # imported late, because scipy.stats is slow to import
    )

    return layout_reveals_group(table_mapper, parts)


def _part_names(parts: Sequence[Part], folder: Path) -> list[Path]:
    """Return the path of each output file, relative to the output folder.

    The files keep their input paths where possible. They are numbered instead if any has another extension, or if
    the input is partitioned by a column, as in dept=sales/, because that column is now written inside the files.
    """
    input_names = [part.path.relative_to(folder) for part in parts]
    is_plain = not any(part.keys for part in parts) and all(name.suffix == ".parquet" for name in input_names)
    return input_names if is_plain else [Path(_PART_NAME.format(k)) for k in range(len(parts))]


def _write_parts(folder: Path, frames: Iterable[pd.DataFrame], annotations: Annotations) -> None:
    """Write each frame as a numbered Parquet file. All the files get the first one's schema."""
    for k, frame in enumerate(frames):
        schema = pq.read_schema(folder / _PART_NAME.format(0)) if k else None
        write_parquet(folder / _PART_NAME.format(k), [frame], annotations, schema)


def _map_part(table_mapper: TableMapper, job: tuple[Part, int, Path, Annotations]) -> tuple[None, DriftCount]:
    """Map one Parquet file to its output path, and return its drift counts in the form that `TableMapper.watch` takes.

    `job` is (input file, number of its first row, output path, annotations). Rows are numbered across the whole
    folder, so their random draws do not depend on how the table is split into files.
    """
    part, start, output, annotations = job
    counts = []

    def frames() -> Iterator[pd.DataFrame]:
        for chunk in Source("", lambda: frames_of([part])).chunks():
            mapped, count = table_mapper.map_chunk(chunk.set_axis(chunk.index + start))
            counts.append(count)
            yield mapped

    # This write need not be atomic. The whole folder is temporary until every file is done, and if a worker is
    # killed, the worker that retries the job overwrites the partial file.
    output.parent.mkdir(parents=True, exist_ok=True)
    with quietly(notices=False):
        write_parquet(output, frames(), annotations)
    return None, sum(counts, DriftCount.empty(table_mapper.fitted.schema))

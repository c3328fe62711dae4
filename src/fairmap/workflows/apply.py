"""Map a file or a folder of Parquet files, a chunk at a time, here or on a Dask cluster."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from fairmap.encoding.drift import DriftCount
from fairmap.files.atomic import check_folder, claiming, locked, replacing_folder
from fairmap.files.formats import check_ending, open_table, write_table
from fairmap.files.parquet import parts_of
from fairmap.files.source import ReadOptions
from fairmap.files.streams import STANDARD_STREAM
from fairmap.messages import notice, quietly, quoted, tracked
from fairmap.methods.base import BaseMap
from fairmap.transport.table_mapper import TableMapper
from fairmap.workflows.cluster import mapper_over


def apply_to_file(
    fitted: BaseMap,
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
    source = open_table(table, reading)
    by_part = table.is_dir() and (output.is_dir() or not output.suffix) and output != STANDARD_STREAM
    claim: AbstractContextManager[None] = nullcontext()
    if by_part:
        check_folder(output, table, force=force)
        claim = locked(output)
    elif output != STANDARD_STREAM:
        check_ending(output)
        claim = claiming([output], [table, *protected], force=force)
    if fitted.schema_.roles.map_label:
        notice(
            f"This map changes the label {quoted(fitted.schema_.roles.label)} too. One from `fairmap fit` carries it."
        )

    table_mapper = fitted.mapper()
    with claim, mapper_over(table_mapper, workers, scheduler) as mapper:
        if by_part:
            parts = parts_of(table)
            starts = accumulate((pq.read_metadata(part).num_rows for part in parts), initial=0)
            with replacing_folder(output) as draft:
                jobs = [
                    (part, start, draft.absolute() / part.relative_to(table))
                    for part, start in zip(parts, starts, strict=False)
                ]
                done = table_mapper.watch(mapper(_map_part, jobs))
                list(zip(tracked("Mapping files", jobs), done, strict=True))
        else:
            write_table(
                output, table_mapper.watch(mapper(TableMapper.map_chunk, source.chunks())), source.dialect
            )


def _map_part(table_mapper: TableMapper, job: tuple[Path, int, Path]) -> tuple[None, DriftCount]:
    """Rows are numbered through the whole folder, so how it is split into files changes nothing."""
    (part, start, output), counts = job, []

    def frames() -> Iterator[pd.DataFrame]:
        for chunk in open_table(part).chunks():
            mapped, count = table_mapper.map_chunk(chunk.set_axis(chunk.index + start))
            counts.append(count)
            yield mapped

    with quietly(notices=False):
        write_table(output, frames())
    return None, sum(counts, DriftCount.empty(table_mapper.fitted.schema))

"""Map a file or a folder of Parquet files, a chunk at a time, here or on a Dask cluster."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from fairmap.cores import on_all_cores
from fairmap.encoding.drift import DriftCount
from fairmap.files.atomic import check_folder, claiming, locked, replacing_folder
from fairmap.files.formats import check_ending, has_types, open_table, write_table
from fairmap.files.parquet import Part, frames_of, parts_of, write_parquet
from fairmap.files.source import Annotations, ReadOptions, Source
from fairmap.files.streams import STANDARD_STREAM
from fairmap.messages import notice, quietly, quoted, tracked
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
    """A folder maps to a folder, unless the output's name has a table's ending."""
    source = open_table(table, reading)
    by_part = table.is_dir() and (output.is_dir() or not output.suffix) and output != STANDARD_STREAM
    claim: AbstractContextManager[None] = nullcontext()
    if by_part:
        check_folder(output, table, force=force)
        claim = locked(output)
    elif output != STANDARD_STREAM:
        check_ending(output)
        claim = claiming([output], [table, *protected], force=force)
    if (roles := table_mapper.fitted.schema.roles).map_label:
        notice(f"This map changes the label {quoted(roles.label)} too. One from `fairmap fit` carries it.")

    if source.dialect and has_types(output):
        table_mapper = table_mapper.writing_numbers(next(source.chunks()), source.dialect.separator)
    with claim:
        parts = parts_of(table) if table.is_dir() else []
        layout_tells = _layout_tells(table_mapper, parts)
        if layout_tells:
            notice(
                "Which file a row is in could reveal its group, so the rows are shuffled among new files."
                if by_part
                else "The rows keep their order, which could reveal their group. `fairmap run` shuffles them."
            )
        with mapper_over(table_mapper, workers, scheduler) as mapper:
            if workers or scheduler:
                frames = table_mapper.watch(mapper(TableMapper.map_chunk, source.chunks()))
            else:
                frames = table_mapper.watch(on_all_cores("Mapping", table_mapper.map_chunk, source.chunks()))
            if not by_part:
                write_table(output, frames, source)
                return
            with replacing_folder(output) as draft:
                if layout_tells:
                    piles = pile_count(sum(part.rows for part in parts), len(parts[0].schema))
                    _write_parts(
                        draft,
                        shuffled(frames, int(table_mapper.fitted.seed), piles, draft),
                        source.annotations,
                    )
                    return
                names = _part_names(parts, table)
                starts = accumulate((part.rows for part in parts), initial=0)
                jobs = [
                    (part, start, draft / name, source.annotations)
                    for part, start, name in zip(parts, starts, names, strict=False)
                ]
                list(
                    zip(
                        tracked("Mapping files", jobs),
                        table_mapper.watch(mapper(_map_part, jobs)),
                        strict=True,
                    )
                )


def _layout_tells(table_mapper: TableMapper, parts: Sequence[Part]) -> bool:
    if len(parts) < 2:
        return False
    from fairmap.workflows.layout import layout_tells  # SciPy's tests are slow to import

    return layout_tells(table_mapper, parts)


def _part_names(parts: Sequence[Part], folder: Path) -> list[Path]:
    """Their own, unless folders' names hold a column, which is now inside the files."""
    own = [part.path.relative_to(folder) for part in parts]
    is_plain = not any(part.keys for part in parts) and all(name.suffix == ".parquet" for name in own)
    return own if is_plain else [Path(_PART_NAME.format(k)) for k in range(len(parts))]


def _write_parts(folder: Path, frames: Iterable[pd.DataFrame], annotations: Annotations) -> None:
    for k, frame in enumerate(frames):
        schema = pq.read_schema(folder / _PART_NAME.format(0)) if k else None
        write_parquet(folder / _PART_NAME.format(k), [frame], annotations, schema)


def _map_part(table_mapper: TableMapper, job: tuple[Part, int, Path, Annotations]) -> tuple[None, DriftCount]:
    """Rows are numbered through the whole folder, so how it is split into files changes nothing."""
    (part, start, output, annotations), counts = job, []

    def frames() -> Iterator[pd.DataFrame]:
        for chunk in Source("", lambda: frames_of([part])).chunks():
            mapped, count = table_mapper.map_chunk(chunk.set_axis(chunk.index + start))
            counts.append(count)
            yield mapped

    # The whole folder is a draft, so a worker that is killed leaves only what the next one overwrites.
    output.parent.mkdir(parents=True, exist_ok=True)
    with quietly(notices=False):
        write_parquet(output, frames(), annotations)
    return None, sum(counts, DriftCount.empty(table_mapper.fitted.schema))

"""Parquet files, and folders of them. Every column keeps its type."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fairmap.files.source import ReadOptions, Source, chunk_rows
from fairmap.files.values import as_strings
from fairmap.messages import FairmapError, quoted


def from_arrow(table: pa.Table) -> pd.DataFrame:
    """Each column keeps its Arrow type, except that a dictionary becomes a categorical."""
    return table.to_pandas(
        ignore_metadata=True,
        types_mapper=lambda kind: None if pa.types.is_dictionary(kind) else pd.ArrowDtype(_editable(kind)),
    )


def _editable(kind: pa.DataType) -> pa.DataType:
    return pa.large_string() if pa.types.is_string_view(kind) else kind


def parts_of(folder: Path) -> list[Path]:
    parts = sorted(part for part in folder.rglob("*.parquet") if not part.name.startswith((".", "_")))
    if not parts:
        raise FairmapError(f"{quoted(folder, 200)} is a folder with no .parquet file in it. Name a table.")
    return parts


def open_parquet(path: Path, options: ReadOptions) -> Source:
    parts = parts_of(path) if path.is_dir() else [path]

    def frames() -> Iterator[pd.DataFrame]:
        for part in parts:
            with pq.ParquetFile(part, pre_buffer=False) as file:
                schema = file.schema_arrow
                # pandas stores an unnamed index as a column, which the user never saw as one.
                names = [name for name in schema.names if not name.startswith("__index_level_")]
                if not file.metadata.num_rows:
                    yield from_arrow(schema.empty_table().select(names))
                for batch in file.iter_batches(chunk_rows(len(names))):
                    yield from_arrow(pa.Table.from_batches([batch]).select(names))

    return Source(f"{len(parts):,} Parquet file(s)", frames)


def write_parquet(path: Path, frames: Iterable[pd.DataFrame]) -> None:
    with ExitStack() as stack:
        writer = None
        for frame in frames:
            table = pa.table([_column(frame[name]) for name in frame.columns], list(map(str, frame.columns)))
            writer = writer or stack.enter_context(pq.ParquetWriter(path, table.schema))
            try:
                writer.write_table(table.cast(writer.schema))
            except (pa.ArrowException, ValueError) as error:
                raise FairmapError(
                    f"A column changes its type far down the table ({error}). Write a .csv file instead."
                ) from None


def _column(series: pd.Series) -> pa.Array:
    try:
        array = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # words among numbers, as a sheet may have
        return as_strings(series)
    if pa.types.is_dictionary(array.type):
        # The next chunk may have more categories than a narrow index could number.
        return array.cast(pa.dictionary(pa.int32(), array.type.value_type, array.type.ordered))
    return array

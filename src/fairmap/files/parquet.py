"""Parquet files, and folders of them as `pyarrow.dataset` reads those. Every column keeps its type."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fairmap.files.source import Annotations, ReadOptions, Source, chunk_rows
from fairmap.files.values import as_strings
from fairmap.limits import MOST_CELL_CHARACTERS
from fairmap.messages import FairmapError, listed, notice, quoted

_ENDINGS = (".parquet", ".pq", ".parq")
_TABLE_LOGS = {
    "a Delta": "_delta_log/*.json",
    "an Iceberg": "metadata/*.metadata.json*",
    "a Hudi": ".hoodie/hoodie.properties",
}
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")  # the user never saw it as a column


def from_arrow(table: pa.Table) -> pd.DataFrame:
    """Each column keeps its Arrow type, except that a dictionary becomes a categorical."""
    return table.to_pandas(
        ignore_metadata=True,
        types_mapper=lambda kind: None if pa.types.is_dictionary(kind) else pd.ArrowDtype(_editable(kind)),
    )


def _editable(kind: pa.DataType) -> pa.DataType:
    return (
        pa.large_string()
        if pa.types.is_string_view(kind)
        else pa.large_binary()
        if pa.types.is_binary_view(kind)
        else kind
    )


@dataclass(frozen=True)
class Part:
    """One file of a table."""

    path: Path
    rows: int
    keys: Mapping[str, Any]  # the values that its folders' names give, as in dept=sales
    schema: pa.Schema  # of the whole table

    def tables(self, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Columns are matched by name, and one that the file lacks is blank."""
        schema = self.schema if names is None else pa.schema(map(self.schema.field, names))
        with pq.ParquetFile(self.path, pre_buffer=False) as file:
            own = [name for name in file.schema_arrow.names if name in schema.names]
            for batch in file.iter_batches(chunk_rows(len(schema)), columns=own):
                columns = [
                    batch[name]
                    if name in own
                    else pa.repeat(pa.scalar(self.keys.get(name), kind), len(batch))
                    for name, kind in zip(schema.names, schema.types, strict=True)
                ]
                yield _within_limits(pa.table(columns, schema.names).cast(schema))


def _within_limits(table: pa.Table) -> pa.Table:
    for name, column in zip(table.column_names, table.columns, strict=True):
        for cells in (getattr(chunk, "dictionary", chunk) for chunk in column.chunks):
            is_text = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
            if is_text and (pc.max(pc.utf8_length(cells)).as_py() or 0) > MOST_CELL_CHARACTERS:
                raise FairmapError(
                    f"Column {quoted(name)} has a cell over the limit of {MOST_CELL_CHARACTERS:,} characters."
                )
    return table


def parts_of(path: Path) -> list[Part]:
    """In natural order, so that part.10 follows part.9. Names that start with a dot or an underscore are hidden."""
    keys = _partition_keys(path) if path.is_dir() else {path: {}}
    footers = {file: pq.read_metadata(file) for file in keys}
    schemas = [footer.schema.to_arrow_schema() for footer in footers.values()]
    if twice := [name for name in schemas[0].names if schemas[0].names.count(name) > 1]:
        raise FairmapError(f"More than one column is named {quoted(twice[0])}. Give each its own name.")
    # A column that only some files hold as a categorical is a plain one.
    plain = {field.name for schema in schemas for field in schema if not pa.types.is_dictionary(field.type)}
    schemas = [
        pa.schema([_decoded(f) if f.name in plain else f for f in each], each.metadata) for each in schemas
    ]
    try:
        unified = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise FairmapError(
            f"The files in {quoted(path, 200)} give a column two types: {quoted(error, 200)}."
        ) from None
    fields = [field for field in unified if not _UNNAMED_INDEX.fullmatch(field.name)]
    for name in dict.fromkeys(name for own in keys.values() for name in own if name not in unified.names):
        # A folder named 007 holds a code.
        is_whole = all(re.fullmatch(r"-?[1-9]\d{0,8}|0", own.get(name) or "0") for own in keys.values())
        fields.append(pa.field(name, pa.int32() if is_whole else pa.string()))
        for own in keys.values():
            own[name] = int(own[name]) if is_whole and own.get(name) else own.get(name)
    schema = pa.schema([field.with_nullable(True) for field in fields], unified.metadata)
    return [Part(file, footers[file].num_rows, own, schema) for file, own in keys.items()]


def _decoded(field: pa.Field) -> pa.Field:
    return field.with_type(
        _editable(field.type.value_type if pa.types.is_dictionary(field.type) else field.type)
    )


def _partition_keys(folder: Path) -> dict[Path, dict[str, Any]]:
    import pyarrow.dataset as ds  # slow to import

    found = [Path(file) for file in ds.dataset(folder, pa.schema([]), "parquet").files]
    files = [file for file in found if file.suffix.lower() in _ENDINGS or _starts_as_parquet(file)]
    if not files:
        raise FairmapError(f"{quoted(folder, 200)} is a folder with no .parquet file in it. Name a table.")
    _refuse_logged_table(files)
    if len(files) < len(found):
        notice(
            f"Skipped {listed((file.name for file in found if file not in files), 5)}, which is not Parquet."
        )
    files.sort(
        key=lambda file: [
            int(word) if k % 2 else word for k, word in enumerate(re.split(r"([0-9]+)", str(file)))
        ]
    )
    places = {file: file.relative_to(folder).as_posix() for file in files}
    names = dict.fromkeys(name for place in places.values() for name in re.findall(r"([^/=]+)=[^/]*/", place))
    hive = ds.HivePartitioning(pa.schema([(unquote(name), pa.string()) for name in names]))
    return {file: ds.get_partition_keys(hive.parse(place)) for file, place in places.items()}


def _refuse_logged_table(files: Sequence[Path]) -> None:
    """Such a table keeps its deleted and outdated rows in old files, and only its log says which files count."""
    for folder in sorted({folder for file in files for folder in file.absolute().parents}):
        for kind, log in _TABLE_LOGS.items():
            if any(folder.glob(log)):
                raise FairmapError(
                    f"{quoted(folder, 200)} holds {kind} table, whose Parquet files may still hold deleted rows. "
                    "Export its current rows to plain Parquet or CSV, and name that file."
                )


def _starts_as_parquet(path: Path) -> bool:
    """Hive and Athena give their files no ending."""
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def frames_of(parts: Sequence[Part], names: Sequence[str] | None = None) -> Iterator[pd.DataFrame]:
    """Small files are gathered into chunks of the usual size."""
    schema = parts[0].schema if names is None else pa.schema(map(parts[0].schema.field, names))
    pending = schema.empty_table()
    for table in (table for part in parts for table in part.tables(names)):
        if len(pending) and len(pending) + len(table) > chunk_rows(len(schema)):
            yield from_arrow(pending)
            pending = schema.empty_table()
        pending = pa.concat_tables([pending, table]) if len(pending) else table
    yield from_arrow(pending)


def open_parquet(path: Path, options: ReadOptions) -> Source:
    parts = parts_of(path)
    columns = (parts[0].schema.pandas_metadata or {}).get("columns", [])
    # A categorical's entry counts its categories, and its Arrow type says all that is needed.
    types = {
        c["name"]: c
        for c in columns
        if c.get("name") == c.get("field_name") and c["pandas_type"] != "categorical"
    }
    return Source(
        f"{len(parts):,} Parquet file(s)",
        lambda: frames_of(parts),
        annotations=Annotations(pandas_types=types),
    )


def write_parquet(
    path: Path, frames: Iterable[pd.DataFrame], annotations: Annotations, schema: pa.Schema | None = None
) -> None:
    """`schema` is that of the folder's other files."""
    with ExitStack() as stack:
        writer = None
        for frame in frames:
            table = pa.table([_column(frame[name]) for name in frame.columns], list(map(str, frame.columns)))
            writer = writer or stack.enter_context(
                pq.ParquetWriter(path, schema or _for_pandas(table.schema, annotations))
            )
            try:
                writer.write_table(table.cast(writer.schema))
            except (pa.ArrowException, ValueError) as error:
                raise FairmapError(
                    f"A column changes its type far down the table ({error}). Write a .csv file instead."
                ) from None


def _for_pandas(schema: pa.Schema, annotations: Annotations) -> pa.Schema:
    """With the pandas types of the columns that are written, such as Int64, and no other metadata of the input."""
    columns = [
        entry
        for field in schema
        if (entry := annotations.pandas_types.get(field.name))
        if not (entry["pandas_type"].startswith(("int", "uint")) and not pa.types.is_integer(field.type))
    ]
    metadata = {"index_columns": [], "column_indexes": [], "columns": columns}
    return schema.with_metadata({"pandas": json.dumps(metadata)}) if columns else schema


def _column(series: pd.Series) -> pa.Array:
    try:
        array = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # words among numbers, as a sheet may have
        return as_strings(series)
    if pa.types.is_dictionary(array.type):
        # The next chunk may have more categories than a narrow index could number.
        return array.cast(pa.dictionary(pa.int32(), array.type.value_type, array.type.ordered))
    return array

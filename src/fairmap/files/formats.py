"""The registry of file formats, and the functions that choose a reader or a writer by a file's extension."""

import secrets
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from gzip import BadGzipFile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fairmap.files.arff import open_arff
from fairmap.files.atomic import replacing
from fairmap.files.delimited import open_delimited, write_delimited
from fairmap.files.json_lines import open_json_lines, write_json_lines
from fairmap.files.parquet import PARQUET_ENDINGS, open_parquet, write_parquet
from fairmap.files.source import Annotations, Dialect, ReadOptions, Source
from fairmap.files.streams import STANDARD_STREAM
from fairmap.files.survey_names import stored_names
from fairmap.files.survey_writing import write_survey
from fairmap.files.surveys import companion_of, open_survey
from fairmap.files.totals import refusing_totals
from fairmap.files.workbook import open_workbook, write_workbook
from fairmap.messages import FairmapError, quoted


@dataclass(frozen=True)
class Format:
    """A file format that stores typed values. A file with any other extension is read as delimited text."""

    endings: tuple[str, ...]
    open: Callable[[Path, ReadOptions], Source]
    # None if it is read-only.
    write: Callable[[Path, Iterable[pd.DataFrame], Annotations], None] | None
    # Whether a file of this format may be gzipped.
    allows_gzip: bool = False
    # Whether every record lists its own column names, so that a new column may first appear in any row.
    allows_new_columns: bool = False
    # For a read-only format, the extension of the format that `fairmap run` writes instead.
    written_as: str = ""


FORMATS = (
    Format(PARQUET_ENDINGS, open_parquet, write_parquet),
    Format(
        (".jsonl", ".ndjson", ".json"),
        open_json_lines,
        write_json_lines,
        allows_gzip=True,
        allows_new_columns=True,
    ),
    Format((".xlsx",), open_workbook, write_workbook),
    Format((".xls", ".xlsm", ".xlsb", ".ods"), open_workbook, None, written_as=".xlsx"),
    Format((".dta",), open_survey, write_survey),
    Format((".sav",), open_survey, write_survey),
    Format((".zsav", ".por"), open_survey, None, written_as=".sav"),
    Format((".sas7bdat", ".xpt"), open_survey, None, written_as=".parquet"),
    Format((".arff",), open_arff, None, allows_gzip=True, written_as=".csv"),
)
_TEXT_ENDINGS = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat")


def _ending(path: Path) -> tuple[str, bool]:
    """Return the lower-case extension without any ".gz", and whether the file is gzipped."""
    if path == STANDARD_STREAM:
        return ".jsonl", False
    is_gzipped = path.suffix.lower() == ".gz"
    return Path(path.stem if is_gzipped else path.name).suffix.lower(), is_gzipped


def _format(path: Path) -> Format | None:
    return next((known for known in FORMATS if _ending(path)[0] in known.endings), None)


def looks_like_map(path: Path) -> bool:
    """Return whether a path has the suffix of a map file, or is a file that starts like one."""
    if path.suffix == ".fairmap":
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        # A safetensors file starts with the size of its header in 8 bytes, and then the header's JSON.
        return file.read(23)[8:] == b'{"__metadata__"'


def open_table(path: Path, options: ReadOptions | None = None) -> Source:
    """Open a file, a folder of Parquet files, or "-" (JSON Lines on standard input) as a `Source`.

    Errors from a corrupt file become a FairmapError, whether they arise on opening or later, while rows are read.
    """
    if path != STANDARD_STREAM and not (path.is_file() or path.is_dir()):
        raise FairmapError(f"There is no file {quoted(path, 200)}. Check the path.")
    file_format = _format(path)
    if file_format and _ending(path)[1] and not file_format.allows_gzip:
        raise FairmapError(
            f"{quoted(path, 200)} is gzipped, but this format cannot be read while it is compressed. "
            "Decompress the file first."
        )
    opener = open_parquet if path.is_dir() else file_format.open if file_format else open_delimited
    with _damage_explained(path):
        source = opener(path, options or ReadOptions())

    def frames() -> Iterator[pd.DataFrame]:
        with _damage_explained(path):
            yield from refusing_totals(source.frames())

    return replace(source, frames=frames)


@contextmanager
def _damage_explained(path: Path) -> Iterator[None]:
    """Turn the errors that Arrow and gzip raise on a corrupt file into a FairmapError that names the file."""
    try:
        yield
    except (pa.ArrowException, BadGzipFile, EOFError, zlib.error) as error:
        raise FairmapError(
            f"{quoted(path, 200)} is damaged, "
            f"or is not in the format that its extension indicates: {quoted(error, 200)}."
        ) from None


def output_ending(path: Path) -> str:
    """Return the extension for the output of the input `path`: its own format, or a substitute if that is read-only."""
    ending, is_gzipped = _ending(path)
    file_format = FORMATS[0] if path.is_dir() else _format(path)  # A folder holds Parquet files.
    if file_format:
        ending = file_format.written_as or file_format.endings[0]
    elif ending != ".tsv":
        ending = ".csv"
    return ending + ".gz" if is_gzipped else ending


def has_types(path: Path) -> bool:
    """Return whether the extension names a format that stores typed values, as opposed to delimited text."""
    return _format(path) is not None


def check_ending(path: Path) -> None:
    """Raise FairmapError unless the extension of `path` names a format that fairmap can write."""
    ending, is_gzipped = _ending(path)
    file_format = _format(path)
    if file_format is None:
        is_writable = ending in _TEXT_ENDINGS
    else:
        is_writable = file_format.write is not None and (file_format.allows_gzip or not is_gzipped)
    if not is_writable:
        raise FairmapError(
            f"The extension of {quoted(path, 200)} does not name a format that fairmap can write. "
            "End the name with .csv, .tsv or .jsonl (each optionally followed by .gz), "
            ".parquet, .xlsx, .dta or .sav."
        )


def write_table(path: Path, frames: Iterable[pd.DataFrame], source: Source | None = None) -> None:
    """Write the frames to `path` as one table, in the format that its extension names. A file is written atomically.

    If `source` is given, the output keeps that input's dialect and annotations, as far as its format can hold them.
    """
    check_ending(path)
    annotations, dialect = (source.annotations, source.dialect) if source else (Annotations(), None)
    with nullcontext(path) if path == STANDARD_STREAM else replacing(path) as destination:
        if (file_format := _format(path)) and file_format.write:
            file_format.write(
                destination, frames if file_format.allows_new_columns else _same_columns(frames), annotations
            )
        else:
            write_delimited(
                destination,
                _same_columns(frames),
                _dialect_for(_ending(path)[0], dialect or Dialect()),
                annotations,
            )


def _same_columns(frames: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Yield the frames, and refuse one with a column that the first frame lacks, as JSON Lines input can have."""
    names = None
    for frame in frames:
        names = frame.columns if names is None else names
        if new_names := [name for name in frame.columns if name not in names]:
            raise FairmapError(
                f"Column {quoted(new_names[0])} first appears far down the file, "
                "after the output's columns have been fixed. Add it to the first record."
            )
        yield frame


def _dialect_for(ending: str, dialect: Dialect) -> Dialect:
    """Adapt the input's dialect to the output's extension: .tsv and .tab use tabs, and .csv uses no tabs or spaces."""
    if ending in (".tsv", ".tab"):
        return replace(dialect, separator="\t", padded=False)
    return replace(dialect, separator=",") if ending == ".csv" and dialect.separator in "\t " else dialect


def round_trip(frame: pd.DataFrame, *, source: Source, ending: str, folder: Path) -> pd.DataFrame:
    """Write `frame` to a temporary file and read it back, to get the values that a reader of the output would see.

    A format may change types or precision. `ending` selects the format, `source` supplies the dialect and annotations,
    and the temporary file is made under `folder`. The result has the columns and the index of `frame`.
    """
    # Prepend a column of row numbers, because readers skip a row in which every value is missing.
    numbered = pd.concat(
        [pd.Series(np.arange(len(frame)), frame.index, name=f"row{secrets.token_hex(8)}"), frame], axis=1
    )
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as scratch:
        write_table(path := Path(scratch, "rows" + ending), [numbered], source)
        read_back = open_table(path, ReadOptions(header_line=1, decimal=".")).read()
    # A Stata or SPSS file is read with a companion column of missing codes only if some row has such a code, so the
    # columns must be matched by name and not by position.
    if ending in (".dta", ".sav"):
        stored_by_name = stored_names(frame.columns, ending, source.annotations.value_labels)
        names = {stored: name for name, stored in stored_by_name.items()}
        names |= {companion_of(stored): companion_of(name) for stored, name in names.items()}
        return read_back.rename(columns=names).reindex(columns=frame.columns).set_axis(frame.index)
    return read_back.iloc[:, 1:].set_axis(frame.columns, axis=1).set_axis(frame.index)

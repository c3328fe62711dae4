"""Choose a file's reader or writer by its ending."""

import re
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
from fairmap.files.dialect import Dialect
from fairmap.files.json_lines import open_json_lines, write_json_lines
from fairmap.files.parquet import open_parquet, write_parquet
from fairmap.files.source import Annotations, ReadOptions, Source
from fairmap.files.streams import STANDARD_STREAM
from fairmap.files.survey_writing import write_survey
from fairmap.files.surveys import open_survey
from fairmap.files.workbook import open_workbook, write_workbook
from fairmap.messages import FairmapError, quoted


@dataclass(frozen=True)
class Format:
    """A format whose cells have types. Any other ending is read as delimited text."""

    endings: tuple[str, ...]
    open: Callable[[Path, ReadOptions], Source]
    write: Callable[[Path, Iterable[pd.DataFrame], Annotations], None] | None
    packs: bool = False  # may be gzipped
    names_each_cell: bool = False  # so a new column may start in any row
    written_as: str = ""  # the ending that `run` writes, if not the first


FORMATS = (
    Format((".parquet", ".pq"), open_parquet, write_parquet),
    Format(
        (".jsonl", ".ndjson", ".json"), open_json_lines, write_json_lines, packs=True, names_each_cell=True
    ),
    Format((".xlsx",), open_workbook, write_workbook),
    Format((".xls", ".xlsm", ".xlsb", ".ods"), open_workbook, None, written_as=".xlsx"),
    Format((".dta",), open_survey, write_survey),
    Format((".sav",), open_survey, write_survey),
    Format((".zsav", ".por"), open_survey, None, written_as=".sav"),
    Format((".sas7bdat", ".xpt"), open_survey, None, written_as=".parquet"),
    Format((".arff",), open_arff, None, packs=True, written_as=".csv"),
)
_TEXT_ENDINGS = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat")


def _ending(path: Path) -> tuple[str, bool]:
    if path == STANDARD_STREAM:
        return ".jsonl", False
    packed = path.suffix.lower() == ".gz"
    return Path(path.stem if packed else path.name).suffix.lower(), packed


def _format(path: Path) -> Format | None:
    return next((known for known in FORMATS if _ending(path)[0] in known.endings), None)


def open_table(path: Path, options: ReadOptions | None = None) -> Source:
    if path != STANDARD_STREAM and not (path.is_file() or path.is_dir()):
        raise FairmapError(f"There is no file {quoted(path, 200)}.")
    found = _format(path)
    if found and _ending(path)[1] and not found.packs:
        raise FairmapError(
            f"{quoted(path, 200)} is gzipped, and this format is read only as it is. Unpack it first."
        )
    opener = open_parquet if path.is_dir() else found.open if found else open_delimited
    with _damage_explained(path):
        source = opener(path, options or ReadOptions())

    def frames() -> Iterator[pd.DataFrame]:
        with _damage_explained(path):
            for frame in source.frames():
                _refuse_totals(frame)
                yield frame

    return replace(source, frames=frames)


def _refuse_totals(frame: pd.DataFrame) -> None:
    """A spreadsheet's row of sums would pass for a person, and stretch every column's range."""
    if len(frame) > 2 and frame.shape[1] and isinstance(cell := frame.iloc[-1, 0], str):
        is_total = re.fullmatch(r"\s*(grand |sub)?(totals?|sum)\s*:?\s*", cell, re.IGNORECASE)
        if is_total and (frame.iloc[:, 0] == cell).sum() == 1:
            raise FairmapError(f"The last row starts with {quoted(cell)}, so it is no person's. Remove it.")


@contextmanager
def _damage_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, BadGzipFile, EOFError, zlib.error) as error:
        raise FairmapError(
            f"{quoted(path, 200)} is damaged, or is not what its ending says: {quoted(error, 200)}."
        ) from None


def output_ending(path: Path) -> str:
    """The ending for a table written in the format of this input."""
    (ending, packed), found = _ending(path), FORMATS[0] if path.is_dir() else _format(path)
    return (
        found.written_as or found.endings[0] if found else ".tsv" if ending == ".tsv" else ".csv"
    ) + ".gz" * packed


def has_types(path: Path) -> bool:
    return _format(path) is not None


def check_ending(path: Path) -> None:
    (ending, packed), found = _ending(path), _format(path)
    if not (ending in _TEXT_ENDINGS if found is None else found.write and (found.packs or not packed)):
        raise FairmapError(
            f"Cannot tell how to write {quoted(path, 200)}. End its name with .csv, .tsv or .jsonl "
            "(each also with .gz), .parquet, .xlsx, .dta or .sav."
        )


def write_table(path: Path, frames: Iterable[pd.DataFrame], source: Source | None = None) -> None:
    """Write whole or not at all, as much in the manner of the `source` as the format allows."""
    check_ending(path)
    annotations, dialect = (source.annotations, source.dialect) if source else (Annotations(), None)
    with nullcontext(path) if path == STANDARD_STREAM else replacing(path) as draft:
        if (found := _format(path)) and found.write:
            found.write(draft, frames if found.names_each_cell else _same_columns(frames), annotations)
        else:
            write_delimited(
                draft,
                _same_columns(frames),
                _dialect_for(_ending(path)[0], dialect or Dialect()),
                annotations,
            )


def _same_columns(frames: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Records of JSON may bring a new name at any point."""
    names = None
    for frame in frames:
        names = frame.columns if names is None else names
        if late := [name for name in frame.columns if name not in names]:
            raise FairmapError(
                f"Column {quoted(late[0])} first appears far down the file. Add it to the first record."
            )
        yield frame


def _dialect_for(ending: str, dialect: Dialect) -> Dialect:
    if ending in (".tsv", ".tab"):
        return replace(dialect, separator="\t", padded=False)
    return replace(dialect, separator=",") if ending == ".csv" and dialect.separator in "\t " else dialect


def round_trip(frame: pd.DataFrame, *, source: Source, ending: str, folder: Path) -> pd.DataFrame:
    """The cells that a reader would find in a file of this frame."""
    # Row numbers come first, so that a row of blanks is not skipped.
    numbered = pd.concat(
        [pd.Series(np.arange(len(frame)), frame.index, name=f"row{secrets.token_hex(8)}"), frame], axis=1
    )
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as private:
        write_table(path := Path(private, "rows" + ending), [numbered], source)
        cells = open_table(path, ReadOptions(header_line=1, decimal=".")).read()
    if ending in (".dta", ".sav"):  # these list a column's missing codes only where some row has one
        return cells.reindex(columns=frame.columns).set_axis(frame.index)
    return cells.iloc[:, 1:].set_axis(frame.columns, axis=1).set_axis(frame.index)

"""CSV, TSV and their kin. Every cell is read as text; the schema says what it means."""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fairmap.files.dialect import SEPARATORS, Dialect
from fairmap.files.heading import HEAD_ROWS, Heading, Record, filled, find_heading
from fairmap.files.source import Annotations, ReadOptions, Source, batched, chunk_rows
from fairmap.files.streams import encoding_of, lines, reading, writing
from fairmap.files.values import as_strings
from fairmap.limits import MOST_CELL_CHARACTERS
from fairmap.messages import FairmapError, quoted

_SNIFFED_CHARACTERS = 20_000  # the sniffer's time grows with them
_BLOCK_BYTES = 1 << 20


def open_delimited(path: Path, options: ReadOptions) -> Source:
    dialect = _dialect(path, options)
    heading = find_heading(list(islice(_records(path, dialect), HEAD_ROWS)), options)
    size = chunk_rows(len(heading.names))

    def frames() -> Iterator[pd.DataFrame]:
        done, pending = 0, pa.table({name: pa.array([], pa.string()) for name in heading.names})
        try:
            for table in _regular_tables(path, dialect, heading):
                pending = pa.concat_tables([pending, table])
                while len(pending) > size:
                    yield pending[:size].to_pandas()
                    done, pending = done + size, pending[size:]
            yield pending.to_pandas()
        except (pa.ArrowInvalid, UnicodeError, _Irregular):
            rows = (heading.fitted(record) for record in _records(path, dialect) if record[0] > heading.line)
            for batch in batched(islice(rows, done, None), size):
                columns = [
                    pa.array([row[j] for row in batch], pa.string()) for j in range(len(heading.names))
                ]
                yield pa.table(columns, heading.names).to_pandas()

    return Source(dialect.describe(), frames, dialect, Annotations(heading.written_names))


def _dialect(path: Path, options: ReadOptions) -> Dialect:
    encoding = encoding_of(path, options.encoding)
    head = [line for line in islice(lines(path, encoding), 60) if line.strip()]
    line_end = head[-1 if len(head) < 2 else -2][-2:] if head else ""
    line_end = line_end if line_end == "\r\n" else "\r" if line_end.endswith("\r") else "\n"
    separator = "\t" if options.separator in ("tab", "\\t") else options.separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n' or not separator.isascii()):
        raise FairmapError(f"`separator` is one character, or the word tab, not {quoted(separator)}.")
    kept = max(_SNIFFED_CHARACTERS * len(head) // max(sum(map(len, head)), 1), 4)
    sample = "".join(line.rstrip("\r\n")[:_SNIFFED_CHARACTERS] + "\n" for line in head[:kept])
    # A space separates cells only where nothing else does.
    marks = [mark for mark in SEPARATORS if sum(mark in line for line in head) > len(head) / 2]
    marks = [separator] if separator else [mark for mark in marks if mark != " "] or marks or [","]
    found = None
    if len(marks) > 1 or sample.startswith("'"):
        import clevercsv  # slow to import

        found = clevercsv.Detector().detect(sample, delimiters=marks)
    dialect = Dialect(
        separator=(found and found.delimiter) or marks[0],
        quote="'" if found and found.quotechar == "'" and head[0].startswith("'") else '"',
        line_end=line_end,
        encoding=encoding,
    )
    body = "".join(head[len(head) // 2 :])
    padded = dialect.separator != " " and body.count(dialect.separator + " ") > 0.9 * body.count(
        dialect.separator
    )
    return replace(dialect, padded=padded)


def _records(path: Path, dialect: Dialect) -> Iterator[Record]:
    """The rows that are not empty, each with the line on which it starts."""
    spaced = dialect.padded or dialect.separator == " "
    ended = False

    def text() -> Iterator[str]:
        nonlocal ended
        yield from lines(path, dialect.encoding)
        ended = True

    reader = csv.reader(text(), delimiter=dialect.separator, quotechar=dialect.quote, skipinitialspace=spaced)
    line = 1
    try:
        for cells in reader:
            if ended or (reader.line_num > line and _swallows_rows(cells, dialect)):
                raise csv.Error
            if filled(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise FairmapError(
            f"Line {line:,} opens a quote that it never closes, or has a cell over the limit of "
            f"{MOST_CELL_CHARACTERS:,} characters. Correct that line."
        ) from None


def _swallows_rows(cells: list[str], dialect: Dialect) -> bool:
    """Whether two stray quotes have made one cell of several whole rows."""
    inner = [line for cell in cells for line in cell.splitlines()[1:]]
    whole = [line.count(dialect.separator) == len(cells) - 1 for line in inner]
    return len(cells) > 2 and len(whole) > 1 and all(whole[:-1])


class _Irregular(Exception):
    """The quick reader has met what only `_records` can read, or explain."""


def _regular_tables(path: Path, dialect: Dialect, heading: Heading) -> Iterator[pa.Table]:
    """Arrow reads a large plain file many times faster than the csv module does."""
    if dialect.padded or dialect.separator == " " or heading.line != 1 or path.stat().st_size < _BLOCK_BYTES:
        raise _Irregular
    with reading(path) as file:
        for batch in pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=_BLOCK_BYTES,
                column_names=heading.names,
                skip_rows_after_names=1,
                encoding="utf8" if dialect.encoding.startswith("utf-8") else dialect.encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.separator, quote_char=dialect.quote, newlines_in_values=True
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(heading.names, pa.string())),
        ):
            rows = pc.binary_join_element_wise(*batch.columns, "")
            if pc.any(pc.match_substring_regex(rows, r"^\s*$|[\r\n\x00]")).as_py():
                raise _Irregular
            if (pc.max(pc.binary_length(rows)).as_py() or 0) > MOST_CELL_CHARACTERS:
                raise _Irregular
            yield pa.Table.from_batches([batch])


def write_delimited(
    path: Path, frames: Iterable[pd.DataFrame], dialect: Dialect, annotations: Annotations
) -> None:
    encoder = codecs.getincrementalencoder(dialect.encoding)()
    with writing(path) as file:
        for k, frame in enumerate(frames):
            columns = [as_strings(frame[name]) for name in frame.columns]
            names = [pa.array([annotations.written_names.get(name, str(name))]) for name in frame.columns]
            text = _joined(names, dialect) if k == 0 else ""
            try:
                file.write(encoder.encode(text + _joined(columns, dialect)))
            except UnicodeEncodeError as error:
                raise FairmapError(
                    f"{quoted(error.object[error.start : error.end])} cannot be written in the input's "
                    f"encoding, {dialect.encoding}. Save the input as UTF-8."
                ) from None


def _joined(columns: list[pa.Array], dialect: Dialect) -> str:
    quote, special = dialect.quote, f"[\r\n{dialect.quote}{re.escape(dialect.separator)}]"
    special += "|^ " * dialect.padded + "|^$" * (dialect.separator == " " or len(columns) == 1)
    cells = []
    for column in (column.cast(pa.string()) for column in columns):
        if pc.any(pc.match_substring_regex(column.unique(), special)).as_py():
            wrapped = pc.binary_join_element_wise(
                quote, pc.replace_substring(column, quote, 2 * quote), quote, ""
            )
            column = pc.if_else(pc.match_substring_regex(column, special), wrapped, column)
        cells.append(column)
    rows = pc.binary_join_element_wise(*cells, dialect.separator + " " * dialect.padded)
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), dialect.line_end)[0].as_py()
    return text + dialect.line_end * bool(len(rows))

"""Read and write delimited text, such as CSV and TSV.

Every value is read as a string. Column types are inferred later, in `fairmap.table`.
"""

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

from fairmap.files.heading import Heading, Record, filled, find_heading
from fairmap.files.source import SEPARATORS, Annotations, Dialect, ReadOptions, Source, batched, chunk_rows
from fairmap.files.streams import encoding_of, lines, reading, writing
from fairmap.files.values import as_strings
from fairmap.limits import MOST_CELL_CHARACTERS
from fairmap.messages import FairmapError, quoted

# The approximate size of the sample that dialect detection sees. CleverCSV gets slower as the sample grows.
_SNIFFED_CHARACTERS = 20_000
# The size of the blocks that Arrow's CSV reader parses. A file smaller than one block is left to the csv module.
_BLOCK_BYTES = 1 << 20


def open_delimited(path: Path, options: ReadOptions) -> Source:
    """Open a delimited text file as a `Source` of string columns, detecting its dialect and its header.

    Arrow's fast reader is tried first. If it meets anything irregular, the csv module takes over from the first row
    that has not been yielded yet.
    """
    dialect = _detect_dialect(path, options)
    heading = find_heading(_records(path, dialect), options)
    size = chunk_rows(len(heading.names))

    def frames() -> Iterator[pd.DataFrame]:
        """Yield the data rows in chunks of `size` rows. The last chunk may be shorter."""
        rows_yielded = 0
        pending = pa.table({name: pa.array([], pa.string()) for name in heading.names})
        try:
            for table in _regular_tables(path, dialect, heading):
                pending = pa.concat_tables([pending, table])
                while len(pending) > size:
                    yield pending[:size].to_pandas()
                    rows_yielded += size
                    pending = pending[size:]
            yield pending.to_pandas()
        except (pa.ArrowInvalid, UnicodeError, _Irregular):
            rows = (heading.fitted(record) for record in _records(path, dialect) if record[0] > heading.line)
            for batch in batched(islice(rows, rows_yielded, None), size):
                columns = [
                    pa.array([row[j] for row in batch], pa.string()) for j in range(len(heading.names))
                ]
                yield pa.table(columns, heading.names).to_pandas()

    return Source(dialect.describe(), frames, dialect, Annotations(heading.written_names))


def _detect_dialect(path: Path, options: ReadOptions) -> Dialect:
    """Detect the file's `Dialect` from its first 60 lines. An encoding or a separator in `options` takes priority."""
    encoding = encoding_of(path, options.encoding)
    head = [line for line in islice(lines(path, encoding), 60) if line.strip()]
    # The last line of a file may have no line ending, so look at the line before it if there is one.
    line_end = head[-1 if len(head) < 2 else -2][-2:] if head else ""
    if line_end != "\r\n":
        line_end = "\r" if line_end.endswith("\r") else "\n"
    separator = "\t" if options.separator in ("tab", "\\t") else options.separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n' or not separator.isascii()):
        raise FairmapError(
            "`separator` must be the word tab, "
            f"or one ASCII character other than a double quote or a line break, but got {quoted(separator)}."
        )
    n_sample_lines = max(_SNIFFED_CHARACTERS * len(head) // max(sum(map(len, head)), 1), 4)
    sample = "".join(line.rstrip("\r\n")[:_SNIFFED_CHARACTERS] + "\n" for line in head[:n_sample_lines])
    # A candidate separator must occur in more than half of the lines. A space is a candidate only if no other character
    # is, because spaces are common inside values.
    candidates = [mark for mark in SEPARATORS if sum(mark in line for line in head) > len(head) / 2]
    candidates = (
        [separator] if separator else [mark for mark in candidates if mark != " "] or candidates or [","]
    )
    detected = None
    if len(candidates) > 1 or sample.startswith("'"):
        import clevercsv  # Imported here because it is slow to import.

        detected = clevercsv.Detector().detect(sample, delimiters=candidates)
    dialect = Dialect(
        separator=(detected and detected.delimiter) or candidates[0],
        quote="'" if detected and detected.quotechar == "'" and head[0].startswith("'") else '"',
        line_end=line_end,
        encoding=encoding,
    )
    body = "".join(head[len(head) // 2 :])
    # The file counts as padded if a space follows over 90% of the separators in the later half of these lines.
    padded = dialect.separator != " " and body.count(dialect.separator + " ") > 0.9 * body.count(
        dialect.separator
    )
    return replace(dialect, padded=padded)


def _records(path: Path, dialect: Dialect) -> Iterator[Record]:
    """Parse the file with the csv module, and yield (starting line number, fields) for each row that is not empty."""
    skips_spaces = dialect.padded or dialect.separator == " "
    reached_end = False

    def text() -> Iterator[str]:
        nonlocal reached_end
        yield from lines(path, dialect.encoding)
        reached_end = True

    reader = csv.reader(
        text(), delimiter=dialect.separator, quotechar=dialect.quote, skipinitialspace=skips_spaces
    )
    line = 1
    try:
        for fields in reader:
            # The csv module does not report an unclosed quote. It reads on to the end of the file, or to the next stray
            # quote, and returns everything in between as one field.
            if reached_end or (reader.line_num > line and _swallows_rows(fields, dialect)):
                raise csv.Error
            if filled(fields):
                yield line, fields
            line = reader.line_num + 1
    except csv.Error:
        raise FairmapError(
            f"Line {line:,} opens a quote that it never closes, "
            f"or has a value over the limit of {MOST_CELL_CHARACTERS:,} characters. Correct that line."
        ) from None


def _swallows_rows(fields: list[str], dialect: Dialect) -> bool:
    """Return whether two stray quotes appear to have merged several rows into one multi-line field.

    The evidence is that the lines inside the field have exactly as many separators as a complete row has.
    """
    inner_lines = [line for field in fields for line in field.splitlines()[1:]]
    is_complete_row = [line.count(dialect.separator) == len(fields) - 1 for line in inner_lines]
    return len(fields) > 2 and len(is_complete_row) > 1 and all(is_complete_row[:-1])


class _Irregular(Exception):
    """Raised when Arrow's fast reader cannot be used, so that `_records` must parse the file or report its error."""


def _regular_tables(path: Path, dialect: Dialect, heading: Heading) -> Iterator[pa.Table]:
    """Yield the data rows as Arrow tables of strings, which is many times faster than using the csv module.

    Raises `_Irregular` if the file is small, is padded or separated by spaces, or has more than one line above its
    data. It also does so, possibly after yielding some tables, on an empty row, a line break or a NUL character inside
    a value, or a row that is long enough to hold a value over the size limit.
    """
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
    """Write a header line and then the rows of every frame to `path`, in the given dialect.

    Columns that were renamed on reading because they shared a name get their original name back from `annotations`.
    """
    encoder = codecs.getincrementalencoder(dialect.encoding)()
    with writing(path) as file:
        for k, frame in enumerate(frames):
            columns = [as_strings(frame[name]) for name in frame.columns]
            names = [pa.array([annotations.written_names.get(name, str(name))]) for name in frame.columns]
            text = _format_rows(names, dialect) if k == 0 else ""
            try:
                file.write(encoder.encode(text + _format_rows(columns, dialect)))
            except UnicodeEncodeError as error:
                raise FairmapError(
                    f"The text {quoted(error.object[error.start : error.end])} cannot be written in "
                    f"the input's encoding, {dialect.encoding}. Save the input as UTF-8 and try again."
                ) from None


def _format_rows(columns: list[pa.Array], dialect: Dialect) -> str:
    """Format Arrow string columns of equal length as delimited lines, and quote only the values that need it."""
    quote = dialect.quote
    needs_quotes = f"[\r\n{dialect.quote}{re.escape(dialect.separator)}]"
    if dialect.padded:
        needs_quotes += "|^ "  # A reader would take an unquoted leading space for padding.
    if dialect.separator == " " or len(columns) == 1:
        needs_quotes += "|^$"  # A reader would skip an unquoted empty value.
    quoted_columns = []
    for column in (column.cast(pa.string()) for column in columns):
        if pc.any(pc.match_substring_regex(column.unique(), needs_quotes)).as_py():
            wrapped = pc.binary_join_element_wise(
                quote, pc.replace_substring(column, quote, 2 * quote), quote, ""
            )
            column = pc.if_else(pc.match_substring_regex(column, needs_quotes), wrapped, column)
        quoted_columns.append(column)
    separator = dialect.separator + " " if dialect.padded else dialect.separator
    rows = pc.binary_join_element_wise(*quoted_columns, separator)
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), dialect.line_end)[0].as_py()
    return text + dialect.line_end if len(rows) else text

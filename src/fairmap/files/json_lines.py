"""Read and write JSON Lines, in which each line is a JSON object that holds one row."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import pandas as pd

from fairmap.files.source import Annotations, ReadOptions, Source, batched
from fairmap.files.streams import encoding_of, lines, writing
from fairmap.files.values import as_objects, as_text, frame_of
from fairmap.limits import MOST_CELL_CHARACTERS
from fairmap.messages import FairmapError, listed

# Chunks have a fixed number of rows, because the number of columns is not known before the records are read.
_CHUNK_ROWS = 50_000


def open_json_lines(path: Path, options: ReadOptions) -> Source:
    """Open a JSON Lines file as a `Source`.

    Each chunk has a column for every key seen so far, so a later chunk may have more columns than an earlier one.
    """
    encoding = encoding_of(path, options.encoding)

    def frames() -> Iterator[pd.DataFrame]:
        numbered = enumerate(lines(path, encoding), 1)
        names: dict[str, None] = {}
        for batch in batched((_record(*line) for line in numbered if line[1].strip()), _CHUNK_ROWS):
            names |= {name: None for record in batch for name in record}
            if not names:
                raise FairmapError("The input holds no table: it is empty.")
            yield frame_of(list(names), [[record.get(name) for name in names] for record in batch])

    return Source("JSON Lines", frames)


def _record(number: int, line: str) -> dict[str, Any]:
    """Parse the text of line `number` as a dict, or raise a FairmapError that says what is wrong with the line."""
    try:
        record = json.loads(line, object_pairs_hook=_without_duplicate_keys)
    except (ValueError, RecursionError) as error:
        problem = getattr(error, "msg", str(error))
    else:
        if isinstance(record, dict):
            values = record.values() if len(line) > MOST_CELL_CHARACTERS else ()
            if any(len(str(value)) > MOST_CELL_CHARACTERS for value in values):
                raise FairmapError(
                    f"Line {number:,} has a value over the limit of {MOST_CELL_CHARACTERS:,} characters. "
                    "Shorten or remove that value."
                )
            return record
        problem = "it is valid JSON, but not an object with column names as keys"
    raise FairmapError(
        f'Line {number:,} is not a JSON record such as {{"age": 40}}: {problem}. '
        "Write one JSON object on each line."
    )


def _without_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a dict from a JSON object's pairs. Refuse a duplicate key, of which `json` would keep only the last."""
    if len(record := dict(pairs)) < len(pairs):
        key_counts = Counter(key for key, _ in pairs)
        duplicates = [key for key, count in key_counts.items() if count > 1]
        raise ValueError(f"it has the key {listed(duplicates)} twice")
    return record


def write_json_lines(path: Path, frames: Iterable[pd.DataFrame], annotations: Annotations) -> None:
    with writing(path) as file:
        for frame in frames:
            names = list(map(str, frame.columns))
            for row in zip(*(as_objects(frame[name]) for name in frame.columns), strict=True):
                file.write(
                    _line(dict(zip(names, row, strict=True))).encode(errors="backslashreplace") + b"\n"
                )


def _line(record: dict[str, Any]) -> str:
    """Serialise one row as JSON, or raise a FairmapError that names the columns with an infinity or a NaN."""
    try:
        return json.dumps(record, ensure_ascii=False, allow_nan=False, default=_json_fallback)
    except ValueError:
        names = (
            name
            for name, value in record.items()
            if re.search("Infinity|NaN", json.dumps(value, default=_json_fallback))
        )
        raise FairmapError(
            f"Column {listed(names)} holds an infinite or undefined number, which JSON cannot represent. "
            "Make that value blank, or write a .csv or .parquet file instead."
        ) from None


def _json_fallback(value: object) -> object:
    """Convert a value that `json` cannot serialise: a Decimal becomes a float, and anything else becomes text."""
    return float(value) if isinstance(value, Decimal) else as_text(value)

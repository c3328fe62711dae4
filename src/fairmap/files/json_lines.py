"""JSON Lines: one record a line."""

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

_CHUNK_ROWS = 50_000


def open_json_lines(path: Path, options: ReadOptions) -> Source:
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
    try:
        record = json.loads(line, object_pairs_hook=_once_each)
    except (ValueError, RecursionError) as error:
        record = getattr(error, "msg", str(error))
    else:
        if isinstance(record, dict):
            cells = record.values() if len(line) > MOST_CELL_CHARACTERS else ()
            if any(len(str(cell)) > MOST_CELL_CHARACTERS for cell in cells):
                raise FairmapError(
                    f"Line {number:,} has a cell over the limit of {MOST_CELL_CHARACTERS:,} characters."
                )
            return record
        record = "it has no names"
    raise FairmapError(
        f'Line {number:,} is not a JSON record such as {{"age": 40}}: {record}. Write one a line.'
    )


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError(
            f"it has {listed(k for k, n in Counter(k for k, _ in pairs).items() if n > 1)} twice"
        )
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
    try:
        return json.dumps(record, ensure_ascii=False, allow_nan=False, default=_plain)
    except ValueError:
        names = (
            name
            for name, cell in record.items()
            if re.search("Infinity|NaN", json.dumps(cell, default=_plain))
        )
        raise FairmapError(
            f"Column {listed(names)} holds an infinite or undefined number, which JSON cannot. Make it blank, or write "
            "a .csv or .parquet file instead."
        ) from None


def _plain(value: object) -> object:
    return float(value) if isinstance(value, Decimal) else as_text(value)

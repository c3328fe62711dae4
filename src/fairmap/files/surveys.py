"""Stata, SPSS and SAS files. Labelled codes are read as their labels, and declared missing values as blanks."""

import datetime as dt
from collections import Counter
from collections.abc import Iterable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairmap.files.source import Annotations, ReadOptions, Source, check_size
from fairmap.files.values import BLANK_TEXTS, as_objects, as_strings, as_text
from fairmap.messages import FairmapError, quoted

_READERS = {".dta": "read_dta", ".sav": "read_sav", ".zsav": "read_sav", ".por": "read_por"}
_READERS |= {".sas7bdat": "read_sas7bdat", ".xpt": "read_xport"}
_XPORT_RECORD_BYTES = 80  # the format holds no count of rows, so only this shows a file to be whole


def open_survey(path: Path, options: ReadOptions) -> Source:
    import pyreadstat  # slow to import

    ending = path.suffix.lower()
    read, given = (
        getattr(pyreadstat, _READERS[ending]),
        {"encoding": options.encoding} if options.encoding else {},
    )
    catalogues = [
        found for name in (path.stem, "formats") if (found := path.with_name(f"{name}.sas7bcat")).is_file()
    ]
    if ending == ".xpt" and path.stat().st_size % _XPORT_RECORD_BYTES:
        raise FairmapError(f"{quoted(path, 200)} is cut short, or is no SAS transport file. Copy it again.")
    try:
        header = read(path, metadataonly=True, **given)[1]
        width = sum(max(size, 8) for size in header.variable_storage_width.values())
        most = check_size(header.number_rows or 0, header.number_columns, width)
        frame, header = read(
            path, row_limit=most + 1, **given
        )  # some formats do not say how many rows they have
        check_size(len(frame), header.number_columns, width)
        labels = dict(header.variable_value_labels)
        if ending == ".sas7bdat" and catalogues:
            formats = pyreadstat.read_sas7bcat(catalogues[0], options.encoding)[1].value_labels
            labels = {name: formats[key] for name, key in header.variable_to_label.items() if key in formats}
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise FairmapError(
            f"{quoted(path, 200)} cannot be read as a {ending} file: {quoted(error, 200)}. If its text is at fault, "
            "name its encoding with `encoding`."
        ) from None
    frame = frame.astype(
        {
            name: np.float32
            for name, kind in header.readstat_variable_types.items()
            # Whole numbers stay as they are, since the shortest text of a large one would round it.
            if kind == "float" and frame[name].dtype == float and (frame[name] % 1).any()
        }
    )
    # Where only a scale's ends have labels, its numbers say more.
    labelled = [
        name
        for name in labels
        if name in frame and frame[name].dropna().drop_duplicates().isin(labels[name]).mean() >= 0.5
    ]
    for name in labelled:
        words = _distinct(labels[name])
        frame[name] = pd.Series(
            [
                None if code in (None, "") else words.get(code, as_text(code))
                for code in as_objects(frame[name])
            ],
            dtype=object,
        )
    titles = {name: title for name, title in header.column_names_to_labels.items() if title}
    annotations = Annotations(titles=titles, value_labels=labels, read_as_labels=frozenset(labelled))
    return Source(f"a {ending} file", lambda: iter([frame]), annotations=annotations)


def _distinct(labels: Mapping[Any, str]) -> dict[Any, str]:
    """A label that is blank, a number, or shared by several codes is followed by its code."""

    def key(label: str) -> str:
        return "" if (word := label.strip().casefold()) in BLANK_TEXTS | {"na"} else word

    counts = Counter(map(key, labels.values()))
    return {
        code: label.strip()
        if counts[key(label)] == 1 and _is_plain(label, code)
        else f"{label} ({as_text(code)})"
        for code, label in labels.items()
    }


def _is_plain(label: str, code: object) -> bool:
    return any(map(str.isalpha, label)) or label.strip() == as_text(code)


def write_survey(path: Path, frames: Iterable[pd.DataFrame], annotations: Annotations) -> None:
    """The library writes a whole table at once."""
    import pyreadstat

    pieces = []
    for piece in frames:
        pieces.append(piece)
        check_size(sum(map(len, pieces)), piece.shape[1], 0)
    frame, is_stata = pd.concat(pieces), path.suffix.lower() == ".dta"
    labels = {name: dict(codes) for name, codes in annotations.value_labels.items() if name in frame}
    columns = {}
    for name in frame.columns:
        cells = as_objects(frame[name])
        if name in annotations.read_as_labels:
            cells = _codes(cells, labels[name])
            if not annotations.keeps_unused_labels:
                labels[name] = {code: labels[name][code] for code in sorted(labels[name].keys() & set(cells))}
        columns[str(name)] = _typed(cells, as_whole=is_stata)
    for name, codes in labels.items():
        # A letter among numbers is one of Stata's missing values, which were read as blanks. It labels no fractions.
        if is_stata:
            labels[name] = {int(k): v for k, v in codes.items() if not isinstance(k, str) and k == int(k)}
        elif columns[name].dtype != object:
            labels[name] = {k: v for k, v in codes.items() if not isinstance(k, str)}
    write = pyreadstat.write_dta if is_stata else pyreadstat.write_sav
    try:
        write(
            pd.DataFrame(columns),
            path,
            column_labels={name: title for name, title in annotations.titles.items() if name in columns},
            variable_value_labels={name: codes for name, codes in labels.items() if codes},
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise FairmapError(
            f"The table cannot be written as {path.suffix}: {quoted(error, 200)}. Write .csv or .parquet instead."
        ) from None


def _codes(cells: list[Any], labels: dict[Any, str]) -> list[Any]:
    """A text that has no code, as a map fitted on another file may write, gets a new one in `labels`."""
    codes = {word.casefold(): code for code, word in _distinct(labels).items()}
    is_text = all(isinstance(code, str) for code in labels)
    texts = [None if cell is None else as_text(cell) for cell in cells]
    for text in sorted(
        {text for text in texts if text and text.casefold() not in codes},
        key=lambda text: any(map(str.isalpha, text)),
    ):
        if is_text or pd.notna(number := pd.to_numeric(text, errors="coerce")):
            codes[text.casefold()] = text if is_text else float(number)
        else:
            codes[text.casefold()] = code = max(c for c in codes.values() if not isinstance(c, str)) + 1
            labels[code] = text
    return [codes[text.casefold()] if text else None for text in texts]


def _typed(cells: list[Any], *, as_whole: bool) -> pd.Series:
    """One type for the column: numbers, dates, or else text. Neither format holds whole numbers past 2^53."""
    filled = [cell for cell in cells if cell is not None]
    if all(
        isinstance(cell, float | Decimal) or (isinstance(cell, int) and abs(cell) < 2**53) for cell in filled
    ):
        numbers = pd.Series(cells, dtype=float)
        is_whole = as_whole and bool(filled) and not (numbers % 1).any() and numbers.abs().max() < 2**31 - 30
        return numbers.astype("Int32") if is_whole else numbers
    if (
        len(set(map(type, filled))) == 1
        and isinstance(filled[0], dt.date | dt.time)
        and not getattr(filled[0], "tzinfo", None)
    ):
        return pd.Series(cells, dtype=None if isinstance(filled[0], dt.datetime) else object)
    return pd.Series(as_strings(pd.Series(cells, dtype=object)).to_pylist(), dtype=object)

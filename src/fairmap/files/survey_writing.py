"""Write Stata and SPSS files, with the labels, formats and missing values of the file that was read."""

import datetime as dt
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

import pandas as pd

from fairmap.files.missing_codes import code_of, companion_of, is_companion
from fairmap.files.source import Annotations, check_size
from fairmap.files.survey_times import DURATION_FORMATS, time_scale
from fairmap.files.surveys import label_texts
from fairmap.files.values import as_objects, as_strings, as_text
from fairmap.messages import FairmapError, quoted


def write_survey(path: Path, frames: Iterable[pd.DataFrame], annotations: Annotations) -> None:
    """The library writes a whole table at once."""
    import pyreadstat

    pieces = []
    for piece in frames:
        pieces.append(piece)
        check_size(sum(map(len, pieces)), piece.shape[1], 0)
    frame, is_stata = pd.concat(pieces), path.suffix.lower() == ".dta"
    labels = {name: dict(codes) for name, codes in annotations.value_labels.items() if name in frame}
    # Formats and missing values are in one package's terms. In another's file, a companion is a column of its own.
    package = "stata" if is_stata else "spss"
    own = annotations if annotations.package == package else Annotations()
    columns, formats = {}, {}
    for name in (name for name in frame.columns if not (own.package and is_companion(str(name)))):
        cells = as_objects(frame[name])
        if name in annotations.read_as_labels:
            cells = _codes(cells, labels[name])
        is_duration = {type(cell) for cell in cells if cell is not None} in ({dt.timedelta}, {pd.Timedelta})
        display_format = own.formats.get(name, DURATION_FORMATS[package] if is_duration else None)
        if scale := time_scale(package, display_format):
            cells = list(map(scale.written, cells))
        column = _typed(cells, as_whole=is_stata)
        if display_format and column.dtype != object:
            formats[str(name)] = display_format
        if own.package and companion_of(name) in frame:
            column = _with_missing_codes(column, frame[companion_of(name)], is_stata=is_stata)
        columns[str(name) if own.package else str(name).replace(companion_of(""), "_missing")] = column
    missing = {name: codes for name, codes in own.missing_values.items() if name in columns}
    for name, codes in labels.items():
        if name in annotations.read_as_labels and not annotations.keeps_unused_labels:
            used = set(as_objects(columns[name]))
            codes = {code: text for code, text in codes.items() if code in used}
        # A letter among numbers is one of Stata's or SAS's missing values. Stata labels no fractions.
        if is_stata:
            codes = {
                k: v
                for k, v in codes.items()
                if (k in missing.get(name, []) if isinstance(k, str) else k == int(k))
            }
            codes = {k if isinstance(k, str) else int(k): v for k, v in codes.items()}
        elif columns[name].dtype != object:
            codes = {k: v for k, v in codes.items() if not isinstance(k, str)}
        labels[name] = codes
    options: dict[str, Any] = {"missing_user_values": missing}
    if not is_stata:
        # A range with equal ends is a single value, of which SPSS allows three beside no range.
        ranges = {
            name: [r["lo"] if r["lo"] == r["hi"] else r for r in codes] for name, codes in missing.items()
        }
        measures = {name: level for name, level in own.measures.items() if name in columns}
        options = {"missing_ranges": ranges, "variable_measure": measures}
    write = pyreadstat.write_dta if is_stata else pyreadstat.write_sav
    try:
        write(
            pd.DataFrame(columns),
            path,
            column_labels={name: title for name, title in annotations.titles.items() if name in columns},
            variable_value_labels={name: codes for name, codes in labels.items() if codes},
            variable_format=formats,
            **options,
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise FairmapError(
            f"The table cannot be written as {path.suffix}: {quoted(error, 200)}. Write .csv or .parquet instead."
        ) from None


def _with_missing_codes(column: pd.Series, companion: pd.Series, *, is_stata: bool) -> pd.Series:
    """Each blank gets the code that its companion gives. Stata's codes are letters, even among numbers."""
    is_text = column.dtype == object
    cells = as_objects(
        column if is_text else column.astype(float)
    )  # pyreadstat writes a blank among integers as 0
    for row, category in enumerate(as_objects(companion)):
        if category and cells[row] in (None, ""):
            cells[row] = code_of(category) if is_stata or is_text else float(code_of(category))
    return pd.Series(cells, dtype=object if is_stata or is_text else float)


def _codes(cells: list[Any], labels: dict[Any, str]) -> list[Any]:
    """A text that has no code, as a map fitted on another file may write, gets a new one in `labels`."""
    codes = {word.casefold(): code for code, word in label_texts(labels).items()}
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

"""Write Stata and SPSS files, keeping the input file's labels, display formats and declared missing values."""

import datetime as dt
from collections.abc import Iterable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import pandas as pd

from fairmap.files.source import Annotations, check_size
from fairmap.files.survey_names import stored_names
from fairmap.files.survey_times import DURATION_FORMATS, time_scale
from fairmap.files.surveys import code_of, companion_of, is_companion, label_texts
from fairmap.files.values import as_objects, as_strings, as_text
from fairmap.messages import FairmapError, listed, notice, quoted

# The most characters that Stata allows in a variable label.
_LONGEST_STATA_TITLE = 80


def write_survey(path: Path, frames: Iterable[pd.DataFrame], annotations: Annotations) -> None:
    """Write the frames as one Stata (.dta) or SPSS (.sav) file, according to the extension of `path`.

    This reverses `open_survey`: value labels become codes again, dates become numbers, and missing codes move from
    their companion columns back into place. The whole table is held in memory, because pyreadstat cannot write in
    chunks.
    """
    import pyreadstat

    pieces = []
    for piece in frames:
        pieces.append(piece)
        check_size(sum(map(len, pieces)), piece.shape[1], 0)
    frame = pd.concat(pieces)
    is_stata = path.suffix.lower() == ".dta"
    labels = {name: dict(codes) for name, codes in annotations.value_labels.items() if name in frame}
    # Display formats and missing values are specific to a package, so they are kept only if the input came from the
    # same package as the output. Otherwise each companion column is written as an ordinary column, "<name>_missing".
    package = "stata" if is_stata else "spss"
    native = annotations if annotations.package == package else Annotations()
    columns, formats = {}, {}
    for name in (name for name in frame.columns if not (native.package and is_companion(str(name)))):
        values = as_objects(frame[name])
        if name in annotations.read_as_labels:
            values = _labels_to_codes(values, labels[name])
        is_duration = {type(value) for value in values if value is not None} in (
            {dt.timedelta},
            {pd.Timedelta},
        )
        display_format = native.formats.get(name, DURATION_FORMATS[package] if is_duration else None)
        if scale := time_scale(package, display_format):
            values = list(map(scale.written, values))
        column = _with_one_type(values, as_whole=is_stata)
        if display_format and column.dtype != object:
            formats[str(name)] = display_format
        if native.package and companion_of(name) in frame:
            column = _with_missing_codes(column, frame[companion_of(name)], is_stata=is_stata)
        columns[str(name)] = column
    missing = {name: codes for name, codes in native.missing_values.items() if name in columns}
    for name, codes in labels.items():
        if name in annotations.read_as_labels and not annotations.keeps_unused_labels:
            used = set(as_objects(columns[name]))
            codes = {code: text for code, text in codes.items() if code in used}
        labels[name] = _storable_labels(codes, columns[name], missing.get(name, []), is_stata=is_stata)
    stored = stored_names(columns, path.suffix.lower(), annotations.value_labels)
    renamed = [
        name for name in columns if stored[name] not in (name, name.replace(companion_of(""), "_missing"))
    ]
    if renamed:
        notice(
            f"A {path.suffix} file cannot hold the column name(s) {listed(renamed, 6)}, so they are written as "
            f"{listed(map(stored.get, renamed), 6)}. A column without a label gets its old name as its label."
        )
    titles = {name: name for name in renamed} | dict(annotations.titles)
    if is_stata:
        titles = {name: title[:_LONGEST_STATA_TITLE] for name, title in titles.items()}

    def by_stored_name(by_name: Mapping[str, Any]) -> dict[str, Any]:
        return {stored[name]: value for name, value in by_name.items() if name in stored}

    options: dict[str, Any] = {"missing_user_values": by_stored_name(missing)}
    if not is_stata:
        # pyreadstat reads a single missing value as a range with equal ends. Convert it back, because SPSS allows three
        # single missing values in a column, but only one range.
        ranges = {
            name: [bounds["lo"] if bounds["lo"] == bounds["hi"] else bounds for bounds in codes]
            for name, codes in missing.items()
        }
        options = {
            "missing_ranges": by_stored_name(ranges),
            "variable_measure": by_stored_name(native.measures),
        }
    write = pyreadstat.write_dta if is_stata else pyreadstat.write_sav
    try:
        write(
            pd.DataFrame(by_stored_name(columns)),
            path,
            column_labels=by_stored_name(titles),
            variable_value_labels=by_stored_name({name: codes for name, codes in labels.items() if codes}),
            variable_format=by_stored_name(formats),
            **options,
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise FairmapError(
            f"The table cannot be written as {path.suffix}: {quoted(error, 200)}. "
            "Write .csv or .parquet instead."
        ) from None


def _storable_labels(
    labels: dict[Any, str], column: pd.Series, missing: list[Any], *, is_stata: bool
) -> dict[Any, str]:
    """Return those of a column's value `labels` that the output can hold. `missing` has its declared missing values.

    In a numeric column, a letter code is one of Stata's or SAS's missing values, which SPSS does not have. Stata can
    label only integers and its own missing values.
    """
    letters = {code for code in labels if isinstance(code, str)}
    if not is_stata:
        return {code: text for code, text in labels.items() if column.dtype == object or code not in letters}
    return {
        code if code in letters else int(code): text
        for code, text in labels.items()
        if (code in missing if code in letters else code == int(code))
    }


def _with_missing_codes(column: pd.Series, companion: pd.Series, *, is_stata: bool) -> pd.Series:
    """Return the column with each blank replaced by the missing code in the same row of its companion, if any.

    Stata's missing codes are letters even in a numeric column, so the result for Stata always has dtype object.
    """
    is_text = column.dtype == object
    # Numbers are converted to floats, because pyreadstat would write a blank among integers as 0.
    values = as_objects(column if is_text else column.astype(float))
    for row, category in enumerate(as_objects(companion)):
        if category and values[row] in (None, ""):
            values[row] = code_of(category) if is_stata or is_text else float(code_of(category))
    return pd.Series(values, dtype=object if is_stata or is_text else float)


def _labels_to_codes(values: list[Any], labels: dict[Any, str]) -> list[Any]:
    """Convert a column of value labels back to codes, given `labels` as {code: label}. A blank becomes None.

    A map that was fitted on another file may produce a text that has no code here. Such a text is its own code if it is
    a number, or if the column's codes are text. Otherwise it gets the next integer after the highest code, and is added
    to `labels` in place.
    """
    codes = {word.casefold(): code for code, word in label_texts(labels).items()}
    is_text = all(isinstance(code, str) for code in labels)
    texts = [None if value is None else as_text(value) for value in values]
    # Numbers come first, so that a newly assigned code cannot collide with one of them.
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


def _with_one_type(values: list[Any], *, as_whole: bool) -> pd.Series:
    """Return the values as a series of a single type: numbers, dates or times without a time zone, or else text.

    A column with an integer of 2**53 or more becomes text, because neither format can store it exactly. With
    `as_whole`, a column of integers gets the dtype Int32 if it fits.
    """
    filled = [value for value in values if value is not None]
    if all(
        isinstance(value, float | Decimal) or (isinstance(value, int) and abs(value) < 2**53)
        for value in filled
    ):
        numbers = pd.Series(values, dtype=float)
        # Stata reserves the highest 32-bit integers for its missing values, hence the margin of 30.
        is_whole = as_whole and bool(filled) and not (numbers % 1).any() and numbers.abs().max() < 2**31 - 30
        return numbers.astype("Int32") if is_whole else numbers
    if (
        len(set(map(type, filled))) == 1
        and isinstance(filled[0], dt.date | dt.time)
        and not getattr(filled[0], "tzinfo", None)
    ):
        return pd.Series(values, dtype=None if isinstance(filled[0], dt.datetime) else object)
    return pd.Series(as_strings(pd.Series(values, dtype=object)).to_pylist(), dtype=object)

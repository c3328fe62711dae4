"""Read Stata, SPSS and SAS files.

Codes that have value labels are read as those labels.

A declared missing value, such as "refused", is read as a blank, so that its code is never mistaken for an amount or an
outcome. The code goes into a *companion column*: if `income` holds the missing code -9, then `income (missing code)`
holds "code -9". The companion column is mapped like any other, because one group may refuse to answer more often.
"""

import datetime as dt
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairmap.files.source import Annotations, ReadOptions, Source, check_size
from fairmap.files.survey_times import TimeScale, time_scale
from fairmap.files.values import BLANK_TEXTS, as_objects, as_text
from fairmap.messages import FairmapError, listed, notice, quoted

# For each extension, the package that it belongs to and the name of pyreadstat's reader.
_READERS = {
    ".dta": ("stata", "read_dta"),
    ".sav": ("spss", "read_sav"),
    ".zsav": ("spss", "read_sav"),
    ".por": ("spss", "read_por"),
    ".sas7bdat": ("sas", "read_sas7bdat"),
    ".xpt": ("sas", "read_xport"),
}
# A SAS transport file consists of 80-byte records. It stores no row count, so a size that is not a multiple of 80 is
# the only evidence that it has been truncated.
_XPORT_RECORD_BYTES = 80
# The ending of a companion column's name, and the start of each of its values.
_SUFFIX = " (missing code)"
_PREFIX = "code "


def companion_of(name: str) -> str:
    """Return the name of the column that holds the missing codes of the column `name`."""
    return name + _SUFFIX


def is_companion(name: str) -> bool:
    return name.endswith(_SUFFIX)


def as_category(code: str) -> str:
    """Prefix a missing code, so that the companion column is read as categories and not as numbers."""
    return _PREFIX + code


def code_of(category: str) -> str:
    """Recover the missing code from a companion column's value. This is the inverse of `as_category`."""
    return category.removeprefix(_PREFIX)


def open_survey(path: Path, options: ReadOptions) -> Source:
    """Read a whole Stata, SPSS or SAS file into a `Source` with a single chunk.

    Dates are converted, labelled codes become their labels, and declared missing values become blanks, with their codes
    in companion columns. The `Annotations` of the result hold what `write_survey` needs to reverse these changes.
    """
    import pyreadstat  # Imported here because it is slow to import.

    ending = path.suffix.lower()
    package, reader_name = _READERS[ending]
    read = getattr(pyreadstat, reader_name)
    read_options: dict[str, Any] = {"encoding": options.encoding} if options.encoding else {}
    # SAS keeps value labels in a separate catalogue file, beside the data.
    catalogue_paths = [path.with_name(f"{name}.sas7bcat") for name in (path.stem, "formats")]
    catalogues = [catalogue_path for catalogue_path in catalogue_paths if catalogue_path.is_file()]
    if ending == ".xpt" and path.stat().st_size % _XPORT_RECORD_BYTES:
        raise FairmapError(
            f"{quoted(path, 200)} is cut short, or is not a SAS transport file. Copy or export it again."
        )
    try:
        header = read(path, metadataonly=True, **read_options)[1]
        row_bytes = sum(max(size, 8) for size in header.variable_storage_width.values())
        max_rows = check_size(header.number_rows or 0, header.number_columns, row_bytes)
        # Some formats do not store their row count. Reading one row past the limit is enough to detect a file that is
        # too large.
        read_options |= {"disable_datetime_conversion": True, "row_limit": max_rows + 1}
        frame, header = read(path, **read_options)
        # The missing codes need a second read: with user_missing=True, pyreadstat misreads ordinary blanks in integer
        # columns, so that read cannot supply the values too.
        coded, coded_header = (
            (frame, header) if ending in (".xpt", ".por") else read(path, user_missing=True, **read_options)
        )
        check_size(len(frame), header.number_columns, row_bytes)
        labels = dict(coded_header.variable_value_labels)
        if ending == ".sas7bdat" and catalogues:
            catalogue = pyreadstat.read_sas7bcat(catalogues[0], options.encoding)[1].value_labels
            labels = {
                name: catalogue[key] for name, key in header.variable_to_label.items() if key in catalogue
            }
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise FairmapError(
            f"{quoted(path, 200)} cannot be read as a {ending} file: {quoted(error, 200)}. "
            "If the problem is its text encoding, name the encoding with `encoding`."
        ) from None
    formats = dict(header.original_variable_types)
    missing = {**coded_header.missing_ranges, **coded_header.missing_user_values}
    frame = _with_missing_codes_apart(frame, coded, missing)
    # Restore single precision, so that a stored 0.1 is not read as 0.10000000149. Columns of whole numbers stay in
    # double precision, because the shortest single-precision text of a large integer would round it.
    frame = frame.astype(
        {
            name: np.float32
            for name, kind in header.readstat_variable_types.items()
            if kind == "float" and frame[name].dtype == float and (frame[name] % 1).any()
        }
    )
    for name, display_format in formats.items():
        if (scale := time_scale(package, display_format)) and frame[name].dtype.kind in "fi":
            frame[name] = _times(frame[name], scale)
    # A column is read as labels if at least half of its distinct values have one. If fewer do, as on a rating scale
    # with labels only at its ends, the numbers are more informative.
    labelled = [
        name
        for name in labels
        if name in frame and frame[name].dropna().drop_duplicates().isin(labels[name]).mean() >= 0.5
    ]
    for name in labelled:
        texts = label_texts(labels[name])
        frame[name] = pd.Series(
            [
                None if code in (None, "") else texts.get(code, as_text(code))
                for code in as_objects(frame[name])
            ],
            dtype=object,
        )
    titles = {name: title for name, title in header.column_names_to_labels.items() if title}
    annotations = Annotations(
        titles=titles,
        value_labels=labels,
        read_as_labels=frozenset(labelled),
        package=package,
        formats=formats,
        measures={name: level for name, level in header.variable_measure.items() if level != "unknown"},
        missing_values=missing,
    )
    return Source(f"a {ending} file", lambda: iter([frame]), annotations=annotations)


def _with_missing_codes_apart(
    frame: pd.DataFrame, coded: pd.DataFrame, missing: Mapping[str, list[Any]]
) -> pd.DataFrame:
    """Return `frame` with declared missing values as blanks, and a companion column after each column that has any.

    `coded` is the same table, read with the missing codes left in place. `missing` lists each column's codes: ranges
    for SPSS, and letters for Stata and SAS.
    """
    columns = {}
    for name in frame.columns:
        coded_values = coded[name]
        is_missing = pd.Series(False, frame.index)
        for code in missing.get(name, []):
            is_missing |= (
                coded_values.between(code["lo"], code["hi"])
                if isinstance(code, dict)
                else coded_values.isin([code])
            )
        columns[name] = frame[name].mask(is_missing) if is_missing.any() else frame[name]
        if is_missing.any():
            columns[companion_of(name)] = (
                coded_values[is_missing].map(as_text).map(as_category).astype(object)
            )
    if with_companions := [name for name in frame.columns if companion_of(name) in columns]:
        notice(
            f"Declared missing values in {listed(with_companions, 6)} are read as blanks, "
            f"and their codes are kept in extra columns such as {quoted(companion_of(with_companions[0]))}. "
            "An output in the same format gets the codes back in their original columns."
        )
    return pd.DataFrame(columns, frame.index)


def _times(numbers: pd.Series, scale: TimeScale) -> pd.Series:
    """Convert a column of stored numbers to dates, times or durations."""
    try:
        values = scale.read(as_objects(numbers))
    except (OverflowError, ValueError):
        raise FairmapError(
            f"Column {quoted(numbers.name)} has a date or time format, but holds a number "
            "that is out of range for one. Correct that number, or change the column's format."
        ) from None
    return pd.Series(values, dtype=None if scale.kind is dt.datetime else object)


def label_texts(labels: Mapping[Any, str]) -> dict[Any, str]:
    """Return a distinct text for each code, given `labels` as {code: label}.

    The text is normally the label itself. The code is appended, as in "Other (7)", if several codes share the label, or
    if the label has no letters and so could be mistaken for another code.
    """

    def comparison_key(label: str) -> str:
        return "" if (word := label.strip().casefold()) in BLANK_TEXTS | {"na"} else word

    counts = Counter(map(comparison_key, labels.values()))
    return {
        code: label.strip()
        if counts[comparison_key(label)] == 1 and _is_plain(label, code)
        else f"{label} ({as_text(code)})".strip()
        for code, label in labels.items()
    }


def _is_plain(label: str, code: object) -> bool:
    """Return whether a label cannot be mistaken for another code: it has a letter, or it is its own code."""
    return any(map(str.isalpha, label)) or label.strip() == as_text(code)

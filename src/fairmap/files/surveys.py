"""Read Stata, SPSS and SAS files. Labelled codes are read as their labels, and declared missing values as blanks."""

import datetime as dt
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairmap.files.missing_codes import as_category, companion_of
from fairmap.files.source import Annotations, ReadOptions, Source, check_size
from fairmap.files.survey_times import TimeScale, time_scale
from fairmap.files.values import BLANK_TEXTS, as_objects, as_text
from fairmap.messages import FairmapError, listed, notice, quoted

_READERS = {".dta": "read_dta", ".sav": "read_sav", ".zsav": "read_sav", ".por": "read_por"}
_READERS |= {".sas7bdat": "read_sas7bdat", ".xpt": "read_xport"}
_PACKAGES = {
    ".dta": "stata",
    ".sav": "spss",
    ".zsav": "spss",
    ".por": "spss",
    ".sas7bdat": "sas",
    ".xpt": "sas",
}
_XPORT_RECORD_BYTES = 80  # the format holds no count of rows, so only this shows a file to be whole


def open_survey(path: Path, options: ReadOptions) -> Source:
    import pyreadstat  # slow to import

    ending = path.suffix.lower()
    read = getattr(pyreadstat, _READERS[ending])
    given: dict[str, Any] = {"encoding": options.encoding} if options.encoding else {}
    catalogues = [
        found for name in (path.stem, "formats") if (found := path.with_name(f"{name}.sas7bcat")).is_file()
    ]
    if ending == ".xpt" and path.stat().st_size % _XPORT_RECORD_BYTES:
        raise FairmapError(f"{quoted(path, 200)} is cut short, or is no SAS transport file. Copy it again.")
    try:
        header = read(path, metadataonly=True, **given)[1]
        width = sum(max(size, 8) for size in header.variable_storage_width.values())
        most = check_size(header.number_rows or 0, header.number_columns, width)
        # Some formats do not say how many rows they have.
        given |= {"disable_datetime_conversion": True, "row_limit": most + 1}
        frame, header = read(path, **given)
        # The codes come from a second reading, since pyreadstat then misreads plain blanks among whole numbers.
        coded, declaring = (
            (frame, header) if ending in (".xpt", ".por") else read(path, user_missing=True, **given)
        )
        check_size(len(frame), header.number_columns, width)
        labels = dict(declaring.variable_value_labels)
        if ending == ".sas7bdat" and catalogues:
            catalogue = pyreadstat.read_sas7bcat(catalogues[0], options.encoding)[1].value_labels
            labels = {
                name: catalogue[key] for name, key in header.variable_to_label.items() if key in catalogue
            }
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise FairmapError(
            f"{quoted(path, 200)} cannot be read as a {ending} file: {quoted(error, 200)}. If its text is at fault, "
            "name its encoding with `encoding`."
        ) from None
    package, formats = _PACKAGES[ending], dict(header.original_variable_types)
    missing = {**declaring.missing_ranges, **declaring.missing_user_values}
    frame = _with_missing_codes_apart(frame, coded, missing)
    frame = frame.astype(
        {
            name: np.float32
            for name, kind in header.readstat_variable_types.items()
            # Whole numbers stay as they are, since the shortest text of a large one would round it.
            if kind == "float" and frame[name].dtype == float and (frame[name] % 1).any()
        }
    )
    for name, display_format in formats.items():
        if (scale := time_scale(package, display_format)) and frame[name].dtype.kind in "fi":
            frame[name] = _times(frame[name], scale)
    # Where only a scale's ends have labels, its numbers say more.
    labelled = [
        name
        for name in labels
        if name in frame and frame[name].dropna().drop_duplicates().isin(labels[name]).mean() >= 0.5
    ]
    for name in labelled:
        words = label_texts(labels[name])
        frame[name] = pd.Series(
            [
                None if code in (None, "") else words.get(code, as_text(code))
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
    """`coded` is the frame with its declared missing values in place.

    `missing` lists those for each column: ranges in SPSS, and letters in Stata and SAS.
    """
    columns = {}
    for name in frame.columns:
        cells, is_missing = coded[name], pd.Series(False, frame.index)
        for code in missing.get(name, []):
            is_missing |= (
                cells.between(code["lo"], code["hi"]) if isinstance(code, dict) else cells.isin([code])
            )
        columns[name] = frame[name].mask(is_missing) if is_missing.any() else frame[name]
        if is_missing.any():
            columns[companion_of(name)] = cells[is_missing].map(as_text).map(as_category).astype(object)
    if apart := [name for name in frame.columns if companion_of(name) in columns]:
        notice(
            f"Declared missing values in {listed(apart, 6)} are read as blanks, with their codes in further columns "
            f"such as {quoted(companion_of(apart[0]))}. The same kind of file gets the codes back in their place."
        )
    return pd.DataFrame(columns, frame.index)


def _times(numbers: pd.Series, scale: TimeScale) -> pd.Series:
    try:
        cells = scale.read(as_objects(numbers))
    except (OverflowError, ValueError):
        raise FairmapError(
            f"Column {quoted(numbers.name)} is formatted as dates, but holds a number that is none. Correct it."
        ) from None
    return pd.Series(cells, dtype=None if scale.kind is dt.datetime else object)


def label_texts(labels: Mapping[Any, str]) -> dict[Any, str]:
    """A label that is blank, a number, or shared by several codes is followed by its code."""

    def key(label: str) -> str:
        return "" if (word := label.strip().casefold()) in BLANK_TEXTS | {"na"} else word

    counts = Counter(map(key, labels.values()))
    return {
        code: label.strip()
        if counts[key(label)] == 1 and _is_plain(label, code)
        else f"{label} ({as_text(code)})".strip()
        for code, label in labels.items()
    }


def _is_plain(label: str, code: object) -> bool:
    return any(map(str.isalpha, label)) or label.strip() == as_text(code)

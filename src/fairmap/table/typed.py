"""Numbers for a format whose cells have types, from a file of text. They are read just as a map reads them."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from fairmap.files.values import as_objects
from fairmap.messages import FairmapError, quietly, quoted
from fairmap.table.cells import Cells
from fairmap.table.columns import Column, NumberColumn
from fairmap.table.kinds import learn_column
from fairmap.table.table import Table
from fairmap.table.text.conventions import filled_texts
from fairmap.table.text.numbers import parse_number

_MOST_DIGITS = 15  # that a float, and so a spreadsheet, keeps of a whole number
_PLAIN_WHOLE = re.compile(r"(-?[1-9][0-9]*|0)?")


def number_columns(
    table: Table, known: Sequence[Column] = (), key: str | None = None, kept: Sequence[str] = ()
) -> dict[str, NumberColumn]:
    """Those that lose nothing as numbers. A map's `known` columns stand; the others are learned from the table.

    Categories and the `key` name things, so 1.10 is not 1.1 there, and only plain whole numbers count. So may a
    `kept` column, where it is written as no amounts are.
    """
    fitted, found = {table.header.find(column.name): column for column in known}, {}
    for name in table.header.labels:
        cells, column = table.cells(name), fitted.get(name)
        names_things = (key is not None and name == table.header.find(key)) or (
            column and not isinstance(column, NumberColumn)
        )
        if names_things and not all(map(_PLAIN_WHOLE.fullmatch, cells.texts)):
            continue
        if name in map(table.header.find, kept) and _says_more_than_numbers(cells.texts):
            continue
        with (
            quietly(),
            suppress(FairmapError),
        ):  # it is no column of numbers, or an ambiguous one, and stays text
            own = learn_column(name, cells, table.conventions, "numeric") if filled_texts(cells) else column
            if isinstance(column, NumberColumn):
                own = column if not isinstance(own, NumberColumn) or column.places >= own.places else own
            if isinstance(own, NumberColumn) and _numbers(own, cells, table) is not None:
                found[name] = own
    return found


def _says_more_than_numbers(texts: Sequence[str]) -> bool:
    """As a telephone number's plus does, and version 1.10 beside 1.2."""
    fractions = [found[1] for text in texts if (found := re.fullmatch(r"\d+\.(\d+)", text))]
    is_ragged = len(set(map(len, fractions))) > 1 and any(
        len(each) > 1 and each[-1] == "0" for each in fractions
    )
    return is_ragged or any(re.fullmatch(r"\+\d{7,}", text) for text in texts)


def with_numbers(frame: pd.DataFrame, columns: Mapping[str, NumberColumn], source: Table) -> pd.DataFrame:
    """`source` is the table that the frame was made from, whose other columns may settle what 1.234 means."""
    typed = {}
    for name in (name for name in frame.columns if name in columns):
        numbers = None
        with suppress(FairmapError):
            numbers = _numbers(columns[name], Cells(frame[name]), source)
        if numbers is None:
            raise FairmapError(
                f"Column {quoted(name)} changes its type far down the file, and this output format needs one type a "
                "column. Write a .csv file instead."
            )
        typed[name] = pd.Series(pd.arrays.ArrowExtensionArray(numbers), frame.index)
    return pd.DataFrame({name: typed.get(name, frame[name]) for name in frame.columns})


def for_models(table: Table, *, is_text: bool) -> pd.DataFrame:
    """With the NumPy types that a user's model expects, and NaN for a blank."""
    frame = with_numbers(table.frame, number_columns(table), table) if is_text else table.frame
    cells = {
        name: [None if cell == "" else cell for cell in as_objects(frame[name])] for name in frame.columns
    }
    return pd.DataFrame(cells, frame.index)


def _numbers(column: NumberColumn, cells: Cells, source: Table) -> pa.Array | None:
    """None where a number would lose a unit, digits or decimals."""
    values, texts = column.read(cells, source.conventions).values, filled_texts(cells, column.blank_word)
    has_unit = any(
        numeral and numeral.unit for numeral in (parse_number(t, column.style.mark) for t in texts[:20])
    )
    is_long = any(len(text) > _MOST_DIGITS and text.lstrip("-").isdecimal() for text in texts)
    is_whole = (
        not column.places and not column.style.places and max(-column.low, column.high) < 10**_MOST_DIGITS
    )
    if (
        has_unit
        or column.style.prefix
        or column.style.suffix
        or is_long
        or (is_whole and np.nansum(values % 1))
    ):
        return None
    return pa.array(values, from_pandas=True).cast(pa.int64() if is_whole else pa.float64())

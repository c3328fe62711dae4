"""What can be read off each cell as it is written: its value, its spelling, its ending, its calendar parts."""

import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints
from fairmap.randomness import text_codes
from fairmap.table.cells import Cells
from fairmap.table.columns import CategoryColumn, ClockColumn, Column, DateColumn, NumberColumn
from fairmap.table.people import RARE_BELOW
from fairmap.table.text.dates import DATE_ORDERS, parse_date, utc_offset
from fairmap.table.text.words import word_key

VALUE = "value"
#: These say how a cell is written, which differs between formats. The other parts say what it means.
SPELLING = ("decimals", "length", "shape", "recurrence", "words")
_MOST_WORDS = 20  # the commonest of a column; pronouns and titles are among them
_CLASSES = str.maketrans(string.digits + string.ascii_letters, "9" * 10 + "a" * 26 + "A" * 26)
_LONG_NUMBER = 1000  # a shorter one shows a rule on its digits by its set of values
_MODULI = (7, 9, 11, 12, 60, 97)  # weeks, dozens, minutes, and the usual check digits
_MOST_PACKED_DIGITS = 14  # as a timestamp has
_DAY = 86_400e6  # in microseconds


class Fact(NamedTuple):
    column: str
    part: str
    ordered: bool = True
    word: str = ""


Facts = dict[Fact, Floats]


def cell_facts(column: Column, cells: Cells, values: Floats, words: Sequence[str]) -> Facts:
    """`values` are the cells as `column` reads them, and `words` those to look for in their text."""
    distinct = np.full(len(cells.objects), np.nan)
    distinct[cells.index] = values
    parts = [*_spelling(cells), *_meaning(column, cells, distinct)]
    facts = {Fact(column.name, part, ordered): np.asarray(by_cell, float) for part, ordered, by_cell in parts}
    if words:
        found = [set(_words(text)) for text in cells.texts]
        facts |= {
            Fact(column.name, "words", word=word): np.array(
                [word in cell_words for cell_words in found], float
            )
            for word in words
        }
    return {fact: by_cell[cells.index] for fact, by_cell in facts.items()}


def common_words(column: Column, cells: Cells) -> list[str]:
    """The words that several of a column's rare texts share."""
    if not isinstance(column, CategoryColumn):
        return []
    rare = (text for text, count in zip(cells.texts, cells.counts, strict=True) if count < RARE_BELOW)
    counts = Counter(word for text in rare for word in dict.fromkeys(_words(text)))
    return [word for word, count in counts.most_common(_MOST_WORDS) if count >= RARE_BELOW]


def person_facts(facts: Facts, people: Ints) -> Facts:
    """How each value stands among the other rows of its person."""
    found = {}
    for fact, values in facts.items():
        if fact.part == VALUE:
            rows = pd.Series(values).groupby(people)
            varies = rows.transform("nunique", dropna=False).to_numpy(float) > 1
            found[Fact(fact.column, "variation within a person")] = varies.astype(float)
            if fact.ordered:
                found[Fact(fact.column, "rank within a person")] = rows.rank().to_numpy()
                found[Fact(fact.column, "change within a person")] = values - rows.transform("min").to_numpy()
    return found


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text.casefold())


def _spelling(cells: Cells) -> Iterator[tuple[str, bool, Any]]:
    texts = [
        cell if isinstance(cell, str) else text for cell, text in zip(cells.objects, cells.texts, strict=True)
    ]
    marks = (max(text.rfind("."), text.rfind(",")) for text in texts)
    yield (
        "decimals",
        True,
        [(len(text) - mark) * (mark >= 0) for text, mark in zip(texts, marks, strict=True)],
    )
    yield "length", True, list(map(len, texts))
    # The type tells one kind of blank from another, and a date from a timestamp.
    shapes = [
        type(c).__name__ + text.translate(_CLASSES) for c, text in zip(cells.objects, texts, strict=True)
    ]
    yield "shape", False, text_codes(shapes)
    yield "recurrence", True, cells.counts


def _meaning(column: Column, cells: Cells, values: Floats) -> Iterator[tuple[str, bool, Any]]:
    if isinstance(column, DateColumn):
        yield VALUE, True, values * column.tick / _DAY
        yield from _calendar(cells, values * column.tick, column.style.order or DATE_ORDERS[0])
    elif isinstance(column, ClockColumn):
        seconds = values * column.tick / 1e9
        yield VALUE, True, seconds
        yield "minute", False, seconds // 60 % 60
        yield "second", False, seconds // 1 % 60
    elif isinstance(column, CategoryColumn) or max(-column.low, column.high) > 2**53:
        # By the text, which tells apart rare categories, and codes too long for a float.
        yield VALUE, False, np.where(np.isnan(values), np.nan, text_codes(list(map(word_key, cells.texts))))
    else:
        yield VALUE, True, values
        yield from _endings(values, column.places)
        if column.high >= _LONG_NUMBER:
            yield from _long_number(values, column)


def _endings(values: Floats, places: int) -> Iterator[tuple[str, bool, Any]]:
    units = np.rint(np.abs(values) * 10.0 ** min(places, 15))
    yield "last digit", False, units % 10
    yield "last two digits", False, units % 100
    yield "last whole digit", False, np.floor(np.abs(values)) % 10
    # 1 for a multiple of 5, 2 of 10, 3 of 50, and so on.
    yield "roundness", True, sum(units % (step * 10**k) == 0 for k in range(8) for step in (5, 10))


def _long_number(values: Floats, column: NumberColumn) -> Iterator[tuple[str, bool, Any]]:
    """It may be a count of larger units, carry a check digit, pack several fields, or be a Unix time."""
    if not column.places:
        for place in range(2, min(int(np.log10(column.high)), _MOST_PACKED_DIGITS), 2):
            yield f"two digits before the last {place}", True, np.abs(values) // 10.0**place % 100
        yield from ((f"remainder by {modulus}", False, values % modulus) for modulus in _MODULI)
        digits = np.abs(values)[:, None] // 10.0 ** np.arange(16) % 10
        doubled = 2 * digits[:, 1::2]
        yield (
            "Luhn sum",
            False,
            (digits[:, ::2].sum(axis=1) + (doubled // 10 + doubled % 10).sum(axis=1)) % 10,
        )
        yield "EAN sum", False, (digits[:, ::2].sum(axis=1) + 3 * digits[:, 1::2].sum(axis=1)) % 10
    for per_second in (1, 1e3, 1e6):
        if 1e8 < column.high / per_second < 5e9:  # 1973 to 2128
            yield "hour", True, values / per_second // 3600 % 24
            yield "weekday", False, (values / per_second // 86_400 + 3) % 7


def _calendar(cells: Cells, microseconds: Floats, order: str) -> Iterator[tuple[str, bool, Any]]:
    """In the local time that each cell shows."""
    moments = (parse_date(text, order) for text in cells.texts)
    offsets = np.array([utc_offset(m.found["zone"] or "").total_seconds() if m else np.nan for m in moments])
    local = pd.DatetimeIndex((microseconds + offsets * 1e6).round().astype("datetime64[us]"))
    yield "offset from UTC", False, offsets
    yield "day", True, np.floor((microseconds + offsets * 1e6) / _DAY)
    yield "weekday", False, local.day_of_week
    yield "day of the month", True, local.day
    yield "days left in the month", True, local.days_in_month - local.day
    yield "month", False, local.month
    yield "year", True, local.year
    yield "hour", True, local.hour
    yield "minute", False, local.minute
    yield "second", False, local.second
    yield "fraction of a second", True, local.microsecond

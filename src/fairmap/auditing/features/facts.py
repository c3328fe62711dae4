"""Facts: the basic properties of each written value, such as its length, its last digit or its weekday.

Every attacker feature is computed from these.
"""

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
from fairmap.table.columns import CategoryColumn, ClockColumn, Column, DateColumn
from fairmap.table.people import RARE_BELOW
from fairmap.table.text.dates import DATE_ORDERS, parse_date, utc_offset
from fairmap.table.text.words import word_key

#: The `part` of the fact that holds the value itself.
VALUE = "value"
#: These parts describe how a value is written, which differs between file formats. The others describe its meaning.
SPELLING = ("decimals", "length", "shape", "recurrence", "words")
# How many of a text column's commonest words are looked for. Pronouns and titles are usually among them.
_MOST_WORDS = 20
# Reduces a text to its shape, so that "AB-12c" becomes "AA-99a".
_CLASSES = str.maketrans(string.digits + string.ascii_letters, "9" * 10 + "a" * 26 + "A" * 26)
# The digits of a column are examined if it reaches this size. In smaller numbers, any rule about the digits already
# shows in the set of values that occur.
_LONG_NUMBER = 1000
# The divisors whose remainders are facts. They cover weeks, dozens, minutes and the usual check digits.
_MODULI = (7, 9, 11, 12, 60, 97)
# The most digits that are searched for two-digit fields. A timestamp written as YYYYMMDDhhmmss has this many.
_MOST_PACKED_DIGITS = 14
_MICROSECONDS_A_DAY = 86_400e6


class Fact(NamedTuple):
    """Names one property of one column's values, such as the weekday of 'hired'."""

    column: str
    part: str  # the property: `VALUE`, "last digit", "weekday" and so on
    ordered: bool = True  # False if the property's values are codes of categories
    word: str = ""  # for the part "words", the word that is looked for


#: For each fact, its value in every row.
Facts = dict[Fact, Floats]


def column_facts(column: Column, cells: Cells, values: Floats, words: Sequence[str], largest: float) -> Facts:
    """Return all the facts of one column, each with shape (n_rows,).

    `cells` has the column as it is written, and `values` has the numbers that `column` parses it into. Each of
    `words` adds a fact that is 1 where the text contains that word. `largest` is the size of the largest real value.
    """
    # The facts are computed once for each distinct value, and are spread over the rows at the end.
    distinct = np.full(len(cells.objects), np.nan)
    distinct[cells.index] = values
    parts = [*_spelling(cells), *_meaning(column, cells, distinct, largest)]
    facts = {
        Fact(column.name, part, ordered): np.asarray(by_value, float) for part, ordered, by_value in parts
    }
    if words:
        word_sets = [set(_words(text)) for text in cells.texts]
        for word in words:
            has_word = [word in word_set for word_set in word_sets]
            facts[Fact(column.name, "words", word=word)] = np.array(has_word, float)
    return {fact: by_value[cells.index] for fact, by_value in facts.items()}


def common_words(column: Column, cells: Cells) -> list[str]:
    """Return the words that recur among a column's rare texts, such as "mrs" among names."""
    if not isinstance(column, CategoryColumn):
        return []
    rare = (text for text, count in zip(cells.texts, cells.counts, strict=True) if count < RARE_BELOW)
    counts = Counter(word for text in rare for word in dict.fromkeys(_words(text)))
    return [word for word, count in counts.most_common(_MOST_WORDS) if count >= RARE_BELOW]


def person_facts(facts: Facts, people: Ints) -> Facts:
    """Return facts that compare each value with the same person's other rows. `people` has each row's person.

    They say whether the column varies within the person. For an ordered column they also give the value's rank among
    the person's values, and its distance from the lowest of those.
    """
    within_person = {}
    for fact, values in facts.items():
        if fact.part == VALUE:
            by_person = pd.Series(values).groupby(people)
            varies = by_person.transform("nunique", dropna=False).to_numpy(float) > 1
            within_person[Fact(fact.column, "variation within a person")] = varies.astype(float)
            if fact.ordered:
                within_person[Fact(fact.column, "rank within a person")] = by_person.rank().to_numpy()
                within_person[Fact(fact.column, "change within a person")] = (
                    values - by_person.transform("min").to_numpy()
                )
    return within_person


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text.casefold())


def _spelling(cells: Cells) -> Iterator[tuple[str, bool, Any]]:
    """Yield (part, is ordered, one number for each distinct value) for the facts about how values are written."""
    texts = [
        stored if isinstance(stored, str) else text
        for stored, text in zip(cells.objects, cells.texts, strict=True)
    ]
    marks = (max(text.rfind("."), text.rfind(",")) for text in texts)
    # The decimal mark is counted too, so that "1." differs from "1".
    decimals = [len(text) - mark if mark >= 0 else 0 for text, mark in zip(texts, marks, strict=True)]
    yield "decimals", True, decimals
    yield "length", True, list(map(len, texts))
    # The Python type distinguishes one kind of blank from another, and a date from a timestamp.
    shapes = [
        type(raw).__name__ + text.translate(_CLASSES) for raw, text in zip(cells.objects, texts, strict=True)
    ]
    yield "shape", False, text_codes(shapes)
    yield "recurrence", True, cells.counts


def _meaning(column: Column, cells: Cells, values: Floats, largest: float) -> Iterator[tuple[str, bool, Any]]:
    """Yield (part, is ordered, one number for each distinct value) for the value itself and for its parts.

    `values` has the parsed number of each distinct value. A date is given in days, and a time of day in seconds.
    """
    if isinstance(column, DateColumn):
        yield VALUE, True, values * column.tick / _MICROSECONDS_A_DAY
        yield from _calendar(cells, values * column.tick, column.style.order or DATE_ORDERS[0])
    elif isinstance(column, ClockColumn):
        seconds = values * column.tick / 1e9
        yield VALUE, True, seconds
        yield "minute", False, seconds // 60 % 60
        yield "second", False, seconds // 1 % 60
    elif isinstance(column, CategoryColumn) or largest > 2**53:
        # Use a hash of the text. The parsed values cannot distinguish rare categories, or codes too long for a float.
        yield VALUE, False, np.where(np.isnan(values), np.nan, text_codes(list(map(word_key, cells.texts))))
    else:
        yield VALUE, True, values
        yield from _endings(values, column.places)
        if largest >= _LONG_NUMBER:
            yield from _long_number(values, column.places, largest)


def _endings(values: Floats, places: int) -> Iterator[tuple[str, bool, Any]]:
    """Yield the facts about the last digits of numbers that have `places` decimals."""
    units = np.rint(np.abs(values) * 10.0 ** min(places, 15))
    yield "last digit", False, units % 10
    yield "last two digits", False, units % 100
    yield "last whole digit", False, np.floor(np.abs(values)) % 10
    # Roundness is 1 for a multiple of 5 units, 2 for a multiple of 10, 3 for a multiple of 50, and so on.
    yield "roundness", True, sum(units % (step * 10**k) == 0 for k in range(8) for step in (5, 10))


def _long_number(values: Floats, places: int, largest: float) -> Iterator[tuple[str, bool, Any]]:
    """Yield the facts that reveal a structure in long numbers, in the form that `_meaning` uses.

    A long number may pack several fields, be a multiple of a larger unit, end in a check digit, or be a Unix time.
    """
    if not places:
        for place in range(2, min(int(np.log10(largest)), _MOST_PACKED_DIGITS), 2):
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
        if 1e8 < largest / per_second < 5e9:  # as a Unix time, the years 1973 to 2128
            yield "hour", True, values / per_second // 3600 % 24
            yield "weekday", False, (values / per_second // 86_400 + 3) % 7


def _calendar(cells: Cells, microseconds: Floats, order: str) -> Iterator[tuple[str, bool, Any]]:
    """Yield the calendar parts of dates, in the local time in which each date is written.

    `microseconds` has each distinct date as a time since 1970 in UTC. `order` is the order of day, month and year in
    the texts.
    """
    moments = (parse_date(text, order) for text in cells.texts)
    offsets = np.array([utc_offset(m.found["zone"] or "").total_seconds() if m else np.nan for m in moments])
    local = pd.DatetimeIndex((microseconds + offsets * 1e6).round().astype("datetime64[us]"))
    yield "offset from UTC", False, offsets
    yield "day", True, np.floor((microseconds + offsets * 1e6) / _MICROSECONDS_A_DAY)
    yield "weekday", False, local.day_of_week
    yield "day of the month", True, local.day
    yield "days left in the month", True, local.days_in_month - local.day
    yield "month", False, local.month
    yield "year", True, local.year
    yield "hour", True, local.hour
    yield "minute", False, local.minute
    yield "second", False, local.second
    yield "fraction of a second", True, local.microsecond

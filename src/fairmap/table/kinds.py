"""Tell a column's kind from its values, whatever type they are stored in."""

import math
import re
from dataclasses import replace
from decimal import Decimal
from itertools import compress

import numpy as np
from pandas.api import types

from fairmap.arrays import Floats, Ints
from fairmap.messages import FairmapError, notice, quoted
from fairmap.table.categories import MOST_RARE_SHARE, learn_category
from fairmap.table.cells import Cells, as_floats, holds_numbers, usual_blank, usual_nan
from fairmap.table.codes import is_drawn_by_lot, is_named_like_codes, is_written_like_codes
from fairmap.table.columns import (
    CategoryColumn,
    ClockColumn,
    Column,
    DateColumn,
    NumberColumn,
    finite,
    read_numerals,
)
from fairmap.table.people import RARE_BELOW, count_people
from fairmap.table.reading import NAN
from fairmap.table.text.clocks import ClockStyle, parse_clock
from fairmap.table.text.conventions import Conventions, filled_texts
from fairmap.table.text.dates import COMPACT_DATE, DATE_ORDERS, DateStyle, parse_date
from fairmap.table.text.numbers import NumberStyle, Numeral, could_be_number, parse_number
from fairmap.table.text.words import NUMBER_BLANKS, word_key

_TICKS = (86_400_000_000, 3_600_000_000, 60_000_000, 1_000_000, 1_000, 1)  # a day to a microsecond
_MOSTLY = 0.5
_MOST_LISTED_VALUES = 20  # a column with more distinct numbers holds amounts, and no scale
# Words among at least this many distinct numbers are remarks, up to this share of the cells.
_FEWEST_NUMBERS, _MOST_REMARKS = 5, 0.05
_MOST_STRAYS = 0.2  # of a column's distinct cells, for those to be slips among its numbers or dates
_FEWEST_COMPACT_DATES = 4  # distinct values; fewer amounts could all be valid dates by chance
_LARGEST_CODE_SHARE = 0.25  # of the rows; a commoner number is the zero of an amount
# A counter fills a fifth of its range or more. As many amounts would have repeated about ten times.
_COUNTER_DENSITY, _COUNTER_CHANCES = 0.2, 20


def learn_column(
    name: str, cells: Cells, conventions: Conventions, declared: str | None = None, people: Ints | None = None
) -> Column:
    """`declared` is "categorical" or "numeric" where the user has said which. By default a row is a person."""
    people = np.arange(len(cells.index)) if people is None else people
    if declared == "categorical":
        return learn_category(name, cells, people, declared=True)
    if not declared and (dates := _compact_dates(name, cells)):
        return dates
    ranged: Column | None
    if holds_numbers(cells.series):
        ranged = _number(
            name,
            finite(cells, as_floats(cells.series)),
            NumberStyle(),
            NAN if usual_nan(cells.series) else None,
            "",
        )
    else:
        ranged = _ranged(name, cells, conventions, "") or _ranged(
            name, cells, conventions, _own_blank(cells, people)
        )
    if isinstance(ranged, DateColumn) and ranged.nanosecond_step:
        return _with_shared_nanoseconds(ranged, cells, people)
    if ranged:
        return ranged if declared else _as_codes(ranged, cells, people) or ranged
    category = learn_category(name, cells, people, declared=False)
    if declared or is_free_text(category):
        _refuse_stray_cells(name, cells, always=bool(declared))
    return _numbers_with_remarks(name, cells, conventions, people) or category


def _numbers_with_remarks(
    name: str, cells: Cells, conventions: Conventions, people: Ints
) -> NumberColumn | None:
    """Numbers among which a few people wrote words, as in "about ten, on and off"."""
    texts, heads = filled_texts(cells), dict(zip(cells.texts, count_people(cells.index, people), strict=True))
    numbers = (
        [text for text in texts if could_be_number(text)] if any(map(could_be_number, texts[:50])) else []
    )
    others = set(texts) - set(numbers)
    remarks = [heads[text] for text in others]
    if len(numbers) < _FEWEST_NUMBERS or not remarks or max(remarks) >= RARE_BELOW:
        return None
    if not all(any(map(str.isalpha, text)) for text in others):  # 7+ or <5 is a value, and no remark
        return None
    if sum(remarks) > _MOST_REMARKS * sum(heads[text] for text in numbers) or not (
        mark := conventions.mark(cells, numbers)
    ):
        return None
    numerals = list(read_numerals(cells, numbers, mark).values())
    values, style = (
        np.array([numeral.value for numeral in numerals]),
        NumberStyle.learn(numbers, numerals, mark),
    )
    notice(
        f"Column {quoted(name)} holds numbers, and {sum(remarks):,} remark(s) that are read as blanks. "
        "`categorical` keeps them."
    )
    return replace(_number(name, values, style, usual_blank(cells, NUMBER_BLANKS), ""), has_remarks=True)


def is_free_text(column: Column) -> bool:
    """Names, notes and keys."""
    return isinstance(column, CategoryColumn) and column.rare_share > MOST_RARE_SHARE


def is_row_counter(column: Column, values: Floats) -> bool:
    """Whole numbers packed so tightly that amounts would have repeated, yet none does."""
    if column.kind != "integer" or np.isnan(values).any():
        return False
    density = len(values) / (np.ptp(values) + 1)
    return bool(
        density >= _COUNTER_DENSITY
        and density * len(values) >= _COUNTER_CHANCES
        and len(np.unique(values)) == len(values)
    )


def _with_shared_nanoseconds(column: DateColumn, cells: Cells, people: Ints) -> DateColumn:
    shared = compress(cells.texts, count_people(cells.index, people) >= RARE_BELOW)
    moments = filter(None, (parse_date(text, column.style.order or DATE_ORDERS[0]) for text in shared))
    return replace(column, nanoseconds={moment.microseconds: moment.nanoseconds for moment in moments})


def _as_codes(column: Column, cells: Cells, people: Ints) -> CategoryColumn | None:
    """Numbers that name things, and values that a float cannot hold exactly, are mapped as categories."""
    if not isinstance(column, NumberColumn) or column.places:
        return None
    texts = list(map(word_key, cells.texts))  # without the ".0" that a column of floats gives whole numbers
    is_whole = np.array([text.removeprefix("-").isdecimal() for text in texts])
    wholes = [int(text) for text in compress(texts, is_whole)]
    is_inexact = not types.is_float_dtype(cells.series.dtype) and any(
        whole != float(whole) for whole in wholes
    )
    distinct, counts = np.unique(np.array(wholes, float)), cells.counts[is_whole]
    is_certain = is_inexact or is_named_like_codes(column.name, distinct)
    if not is_certain and counts.max(initial=0) > _LARGEST_CODE_SHARE * counts.sum():
        return None
    if not is_certain and not (
        counts[counts > 1].sum() > _MOSTLY * counts.sum() and is_written_like_codes(distinct)
    ):
        return None
    codes = learn_category(column.name, cells, people, declared=True)
    # As a number it will take only its own values too, and a pay scale then keeps its order.
    if not is_certain and not codes.rare_share:
        return None
    # It would be left out, which must not happen to a salary that repeats with its person.
    if is_free_text(codes):
        return codes if is_certain or is_drawn_by_lot(distinct) else None
    notice(
        f"Column {quoted(column.name)} looks like codes, so it is mapped as categories. `numeric` makes it amounts."
    )
    return codes


def _ranged(name: str, cells: Cells, conventions: Conventions, blank_word: str) -> Column | None:
    texts = filled_texts(cells, blank_word)
    if not texts:
        return None
    blank = usual_blank(cells, NUMBER_BLANKS | {blank_word})
    if mark := conventions.mark(cells, texts):
        numerals = list(read_numerals(cells, texts, mark).values())
        values = np.array([numeral.value for numeral in numerals])
        return _number(name, values, NumberStyle.learn(texts, numerals, mark), blank, blank_word)
    if all(map(parse_clock, texts)):
        clocks = [clock for text in texts if (clock := parse_clock(text))]
        times = np.array([clock.nanoseconds for clock in clocks], object)
        tick = next(tick for tick in (*(1000 * tick for tick in _TICKS), 1) if not (times % tick).any())
        low, high = _range(np.unique(times // tick).astype(float))
        return ClockColumn(name, low, high, 0, blank, blank_word, tick, ClockStyle.learn(clocks))
    order = conventions.order(cells, texts)
    return None if order is None else _dates(name, texts, order, blank, blank_word)


def _compact_dates(name: str, cells: Cells) -> DateColumn | None:
    """Dates written as 20070321 are valid numbers too, but under 4% of such numbers are valid dates.

    One filler, such as 0 or 99999999, may stand for a blank.
    """
    # At most a few distinct cells are blanks or fillers, so the first ones show whether to look further.
    if not any(map(COMPACT_DATE.fullmatch, cells.texts[: len(NUMBER_BLANKS)])):
        return None
    others = [text for text in filled_texts(cells) if not parse_date(text, DATE_ORDERS[0])]
    filler = next((text for text in others if re.fullmatch(r"-?(0+|9+|1)(\.0)?", text)), "")
    texts, strays = filled_texts(cells, filler), [text for text in others if text != filler]
    if len(texts) < _FEWEST_COMPACT_DATES or len(strays) > _MOST_STRAYS * len(texts):
        return None
    if strays:
        raise FairmapError(
            f"{cells.where(strays[0])}, is not a date like the others. Correct the cell or make it blank, "
            "or name the column in `numeric`, `categorical` or `drop`."
        )
    return _dates(name, texts, "", filler or usual_blank(cells, NUMBER_BLANKS), filler)


def _dates(name: str, texts: list[str], order: str, blank: str | None, blank_word: str) -> DateColumn:
    moments = [moment for text in texts if (moment := parse_date(text, order or DATE_ORDERS[0]))]
    times = np.array([moment.microseconds for moment in moments])
    tick = next(tick for tick in _TICKS if not (times % tick).any())
    low, high = _range(np.unique(times) / tick)
    step = math.gcd(1000, *(moment.nanoseconds for moment in moments)) % 1000
    return DateColumn(name, low, high, 0, blank, blank_word, tick, DateStyle.learn(moments, order), step, {})


def _number(name: str, values: Floats, style: NumberStyle, blank: str | None, word: str) -> NumberColumn:
    distinct = np.unique(values[~np.isnan(values)])
    if not len(distinct):
        return NumberColumn(name, 0.0, 0.0, 0, blank, word, style)
    places = max((len(Numeral.of(value).fraction) for value in distinct[distinct % 1 != 0]), default=0)
    return NumberColumn(name, *_range(distinct), places, blank, word, style)


def _range(distinct: Floats) -> tuple[float, float]:
    """Rounded outward to a hundredth of the span, since the extremes of many values are two people's own."""
    if len(distinct) <= _MOST_LISTED_VALUES or not np.isfinite(
        span := float(distinct[-1]) - float(distinct[0])
    ):
        return float(distinct[0]), float(distinct[-1])
    step = Decimal(1).scaleb(Decimal(span).adjusted() - 1)
    low, high = (Decimal(repr(float(end))) / step for end in distinct[[0, -1]])
    return float(math.floor(low) * step), float(math.ceil(high) * step)


def with_impersonal_range(column: Column, values: Floats, people: Ints) -> Column:
    """Where an end of the range is a value that only a few people have, that end moves out to a round number."""
    if isinstance(column, CategoryColumn):
        return column
    ends, size = [], (column.high - column.low) or abs(column.high) or 1
    for end, outward in ((column.low, -1), (column.high, 1)):
        if 0 < len(np.unique(people[values == end])) < RARE_BELOW and math.isfinite(size):
            step = max(10.0 ** math.floor(math.log10(size) - 1), 10.0**-column.places)
            end = round((round(end / step) + outward) * step, column.places)
        ends.append(end)
    return replace(column, low=ends[0], high=ends[1])


def _own_blank(cells: Cells, people: Ints) -> str:
    """The one word, such as "unknown", that may stand for the blanks of a column of many numbers."""
    words = {text.casefold() for text in cells.texts if not any(map(str.isdigit, text))}
    if len(words) != 1 or len(cells.texts) <= _MOST_LISTED_VALUES:
        return ""
    (word,) = words
    rows = np.array([text.casefold() == word for text in cells.texts])[cells.index]
    return word if len(np.unique(people[rows])) >= RARE_BELOW else ""


def _refuse_stray_cells(name: str, cells: Cells, *, always: bool) -> None:
    """A typing slip among amounts or dates must not turn the column into free text."""
    texts = filled_texts(cells)
    readers = [("number", parse_number, "."), ("number", parse_number, ",")]
    strays, what = min(
        (
            ([text for text in texts if not parse(text, how)], what)
            for what, parse, how in [*readers, *(("date", parse_date, order) for order in DATE_ORDERS)]
        ),
        key=lambda found: len(found[0]),
    )
    # Codes with leading zeros look like numbers nine times in ten.
    is_code = all(text.isdigit() for text in strays)
    if strays and (always or (len(strays) <= _MOST_STRAYS * len(texts) and not is_code)):
        raise FairmapError(
            f"{cells.where(strays[0])}, is not a {what} like the others. Correct the cell or make it blank, "
            f"or name the column in `categorical` or `drop`."
        )

"""The kinds of column. Each reads its cells as floats, with NaN for a blank, and writes floats back."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairmap.arrays import Floats, Mask
from fairmap.messages import FairmapError, quoted
from fairmap.randomness import text_codes, value_keys
from fairmap.stored import stored
from fairmap.table.cells import Cells, as_floats, holds_numbers, patched
from fairmap.table.reading import Reading, plain_number
from fairmap.table.text.clocks import ClockStyle, parse_clock
from fairmap.table.text.conventions import Conventions, filled_texts
from fairmap.table.text.dates import DATE_ORDERS, DateStyle, iso_text, parse_date
from fairmap.table.text.numbers import NumberStyle, Numeral, could_be_number, parse_number
from fairmap.table.text.words import TRUTH_PAIRS, word_key

#: Stands for a column's free text, in every group alike.
OTHER_TEXT = "(other text)"


@stored("category_column")
class CategoryColumn:
    """A level's value is its place in `levels`. Every rare or unseen text has the value after the last.

    Where `OTHER_TEXT` is a level, such texts are read as that level instead.
    """

    name: str
    levels: list[str]
    blank_keys: list[str]
    blank: str | None
    exact_case: bool
    rare_share: float

    @property
    def kind(self) -> str:
        return "boolean" if self.truth else "category"

    @property
    def rare(self) -> int:
        return len(self.levels)

    @cached_property
    def truth(self) -> tuple[float, float] | None:
        """The values for no and for yes, if those are the levels."""
        keys = [word_key(level) for level in self.levels]
        pair = next((pair for pair in TRUTH_PAIRS if sorted(keys) == list(pair)), None)
        return (keys.index(pair[0]), keys.index(pair[1])) if pair else None

    @cached_property
    def _places(self) -> dict[str, int]:
        return {word_key(level, exact_case=self.exact_case): k for k, level in enumerate(self.levels)}

    def label(self, value: float) -> str:
        return "(rare)" if value == self.rare else self.levels[int(value)]

    def value_of(self, text: str) -> float:
        if word_key(text) in self.blank_keys:
            return np.nan
        key = word_key(text, exact_case=self.exact_case)
        # A full stop after a known word is a slip.
        places = (
            self._places[name] for name in (key, key.removesuffix("."), OTHER_TEXT) if name in self._places
        )
        return next(places, self.rare)

    def outside(self, values: Floats) -> Mask:
        return values == self.rare

    def read(self, cells: Cells, conventions: Conventions) -> Reading:
        value = {text: self.value_of(text) for text in cells.texts}
        return Reading(
            cells,
            np.array([value[text] for text in cells.texts], float)[cells.index],
            spell=lambda level: self.levels[int(level)],
            respell=lambda text: text if value[text] == self.rare else self.levels[int(value[text])],
            blank=self.blank,
        )


@dataclass(frozen=True, eq=False)
class RangedColumn:
    name: str
    low: float
    high: float
    places: int  # the most decimals that a value has
    blank: str | None
    blank_word: str  # a word of this column's own for a blank, such as "unknown"

    def label(self, value: float) -> str:
        raise NotImplementedError

    def outside(self, values: Floats) -> Mask:
        return (values < self.low) | (values > self.high)

    def _refuse(
        self, cells: Cells, texts: Sequence[str], fits: Callable[[str], object], what: str
    ) -> Exception:
        stray = next((text for text in texts if not fits(text)), texts[0])
        return FairmapError(
            f"{cells.where(stray)}, is not a {what} like the others. Correct the cell or make it blank, "
            f"or fit again with the column in `categorical`."
        )


@stored("number_column", added={"has_remarks": False})
class NumberColumn(RangedColumn):
    style: NumberStyle
    has_remarks: bool = False  # a text that is no number is read as a blank

    @property
    def kind(self) -> str:
        return "decimal" if self.places else "integer"

    def label(self, value: float) -> str:
        return np.format_float_positional(value, 6, trim="-") if abs(value) >= 1e-3 else f"{value:.3g}"

    def read(self, cells: Cells, conventions: Conventions) -> Reading:
        if holds_numbers(cells.series):
            return Reading(cells, finite(cells, as_floats(cells.series)), plain_number, str, self.blank)
        texts = filled_texts(cells, self.blank_word)
        if self.has_remarks and (remarks := {text for text in texts if not could_be_number(text)}):
            # They are blanked in the cells too, since a remark that stayed would show that its row had not moved.
            is_remark = np.array([text in remarks for text in cells.texts])[cells.index]
            blank = (self.blank or "") if cells.is_text else None
            return self.read(
                Cells(patched(cells.series, is_remark, [blank] * int(is_remark.sum()))), conventions
            )
        plain = self.style.writes_plainly(texts)
        is_whole = plain and not self.places and "." not in "".join(texts)
        mark = "." if is_whole else conventions.mark(cells, texts, self.style)
        if mark is None:
            raise self._refuse(cells, texts, lambda text: parse_number(text, self.style.mark), "number")
        if mark == "." and plain:
            filled = set(texts)
            values = np.array([float(text) if text in filled else np.nan for text in cells.texts])
            return Reading(cells, finite(cells, values[cells.index]), self._spell, str, self.blank)
        numerals = read_numerals(cells, texts, mark)
        values = np.array([numerals[t].value if t in numerals else np.nan for t in cells.texts])
        style = self._style_for(texts, list(numerals.values()), mark) if cells.is_text else NumberStyle()
        return Reading(
            cells,
            finite(cells, values[cells.index]),
            spell=lambda value: style.spell(Numeral.of(value)),
            respell=lambda text: style.spell(numerals[text]),
            blank=self.blank,
        )

    def _spell(self, value: float) -> str:
        if value.is_integer() and not self.style.places and abs(value) < 1e15:
            return str(int(value))
        return self.style.spell(Numeral.of(value))

    def _style_for(self, texts: Sequence[str], numerals: Sequence[Numeral], mark: str) -> NumberStyle:
        """The fitted style, unless this table plainly has another."""
        if mark == self.style.mark and self.style.writes(texts, numerals):
            return self.style
        learned = NumberStyle.learn(texts, numerals, mark)
        other_marks = (mark, learned.prefix, learned.suffix) != (
            self.style.mark,
            self.style.prefix,
            self.style.suffix,
        )
        return (
            learned if other_marks or self.style.template or learned.writes(texts, numerals) else self.style
        )


def read_numerals(cells: Cells, texts: Sequence[str], mark: str) -> dict[str, Numeral]:
    numerals = {text: numeral for text in texts if (numeral := parse_number(text, mark))}
    units = Counter(numeral.unit for numeral in numerals.values() if numeral.unit)
    if len(units) > 1:
        (usual, _), (other, _) = units.most_common(2)
        stray = next(text for text, numeral in numerals.items() if numeral.unit == other)
        raise FairmapError(
            f"{cells.where(stray)}, is in {other} while others are in {usual}. Convert them to one unit."
        )
    return numerals


def finite(cells: Cells, values: Floats) -> Floats:
    if np.isinf(values).any():
        raise FairmapError(
            f"Column {quoted(cells.series.name)} holds an infinite number in data row "
            f"{np.isinf(values).argmax() + 1:,}. Replace it with a number or a blank."
        )
    return values


@stored("date_column")
class DateColumn(RangedColumn):
    """A date's value is the number of ticks since 1970."""

    tick: int  # in microseconds: a day, a minute, a second or less
    style: DateStyle
    nanosecond_step: int  # the resolution past a microsecond, or 0; a float cannot hold it beside the date
    nanoseconds: dict[int, int]  # those of the times that several people share, by microsecond

    @property
    def kind(self) -> str:
        return "date"

    def label(self, value: float) -> str:
        return iso_text(round(value) * self.tick).removesuffix("T00:00:00")

    def read(self, cells: Cells, conventions: Conventions) -> Reading:
        texts = filled_texts(cells, self.blank_word)
        order = conventions.order(cells, texts, self.style.order)
        usual = order or self.style.order or DATE_ORDERS[0]
        if order is None:
            raise self._refuse(cells, texts, lambda text: parse_date(text, usual), "date")
        moments = {text: moment for text in texts if (moment := parse_date(text, usual))}
        ticks = [moments[t].microseconds / self.tick if t in moments else np.nan for t in cells.texts]
        style, found = self.style, list(moments.values())
        is_spelled = cells.is_text or any(text.isdecimal() for text in texts[:1])  # as a typed 20070321 is
        if is_spelled and not style.writes(texts, found):
            style = DateStyle.learn(found, usual)
        spell = style.spell if is_spelled else iso_text
        return Reading(
            cells,
            np.array(ticks)[cells.index],
            spell=lambda value: spell(round(value) * self.tick, self._nanoseconds(value)),
            respell=lambda text: spell(moments[text].microseconds, moments[text].nanoseconds),
            blank=self.blank,
        )

    def _nanoseconds(self, value: float) -> int:
        """Real ones are as good as random, and a moved cell without them would stand out."""
        drawn = self.nanosecond_step and int(value_keys(np.array([[value]]))[0]) * self.nanosecond_step % 1000
        return self.nanoseconds.get(round(value) * self.tick, drawn)


@stored("clock_column")
class ClockColumn(RangedColumn):
    """A time of day or a duration. Its value is a number of ticks."""

    tick: int  # in nanoseconds
    style: ClockStyle

    @property
    def kind(self) -> str:
        return "time"

    def label(self, value: float) -> str:
        return self.style.spell(round(value) * self.tick)

    def read(self, cells: Cells, conventions: Conventions) -> Reading:
        texts = filled_texts(cells, self.blank_word)
        clocks = {text: clock for text in texts if (clock := parse_clock(text))}
        if not all(text in clocks for text in texts):
            raise self._refuse(cells, texts, parse_clock, "time")
        ticks = [clocks[text].nanoseconds / self.tick if text in clocks else np.nan for text in cells.texts]
        style, found = self.style if cells.is_text else ClockStyle(), [clocks[text] for text in texts]
        if cells.is_text and not style.writes(texts, found):
            style = ClockStyle.learn(found)
        return Reading(
            cells,
            np.array(ticks)[cells.index],
            spell=lambda value: style.spell(round(value) * self.tick),
            respell=lambda text: style.spell(clocks[text].nanoseconds),
            blank=self.blank,
        )


Column = CategoryColumn | NumberColumn | DateColumn | ClockColumn


def exact_values(column: Column, cells: Cells, values: Floats, *, exact_case: bool = True) -> Floats:
    """The `values` that the column read, with a hash of its text for each category. That tells rare ones apart too."""
    if not isinstance(column, CategoryColumn):
        return values
    hashes = text_codes([word_key(text, exact_case=exact_case or column.exact_case) for text in cells.texts])
    return np.where(np.isnan(values), np.nan, hashes[cells.index])

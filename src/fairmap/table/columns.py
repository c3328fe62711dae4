"""The fitted column types: category, number, date and clock time.

Each type has a `read` method that parses a column into floats, with NaN for a blank. It returns a `Reading`, which can
write new floats back in the column's own format.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from fairmap.arrays import Floats, Mask
from fairmap.messages import FairmapError, notice, quoted
from fairmap.randomness import text_codes, value_keys
from fairmap.stored import stored
from fairmap.table.cells import Cells, as_floats, first_row, holds_numbers, patched
from fairmap.table.reading import Reading, plain_number
from fairmap.table.text.clocks import ClockStyle, parse_clock
from fairmap.table.text.conventions import Conventions, filled_texts
from fairmap.table.text.dates import (
    DATE_ORDERS,
    DateStyle,
    could_be_date,
    iso_text,
    order_dependent,
    parse_date,
)
from fairmap.table.text.numbers import (
    NumberStyle,
    Numeral,
    could_be_number,
    other_mark,
    parse_number,
    possible_marks,
)
from fairmap.table.text.words import TRUTH_PAIRS, word_key

#: The placeholder that replaces free text in a categorical column. It is used in every group, privileged or not.
OTHER_TEXT = "(other text)"


@stored("category_column")
class CategoryColumn:
    """A categorical column. A category is encoded as its index in `levels`.

    Every rare or unseen text is encoded as `len(levels)`. If `OTHER_TEXT` is one of the levels, such texts are encoded
    as that level instead.
    """

    name: str  # The column's name.
    levels: list[str]  # The known categories.
    blank_keys: list[str]  # The normalised texts (see `word_key`) that mean a blank.
    blank: str | None  # The text to write for a blank, or None to write a null.
    exact_case: bool  # Whether texts that differ only by case are different categories.
    rare_share: float  # The share of the people in the training table who had a rare text.

    @property
    def kind(self) -> str:
        return "boolean" if self.truth else "category"

    @property
    def rare(self) -> int:
        """The code that all rare or unseen texts share."""
        return len(self.levels)

    @cached_property
    def truth(self) -> tuple[float, float] | None:
        """The codes of (no, yes) if the column is boolean, and None otherwise."""
        keys = [word_key(level) for level in self.levels]
        pair = next((pair for pair in TRUTH_PAIRS if sorted(keys) == list(pair)), None)
        return (keys.index(pair[0]), keys.index(pair[1])) if pair else None

    @cached_property
    def _code_by_key(self) -> dict[str, int]:
        return {word_key(level, exact_case=self.exact_case): k for k, level in enumerate(self.levels)}

    def label(self, value: float) -> str:
        return "(rare)" if value == self.rare else self.levels[int(value)]

    def value_of(self, text: str) -> float:
        """Return the code of a text, or NaN if the text means a blank."""
        if word_key(text) in self.blank_keys:
            return np.nan
        key = word_key(text, exact_case=self.exact_case)
        # A known category followed by a full stop, such as "yes.", is read as that category.
        codes = (
            self._code_by_key[name]
            for name in (key, key.removesuffix("."), OTHER_TEXT)
            if name in self._code_by_key
        )
        return next(codes, self.rare)

    def outside(self, values: Floats) -> Mask:
        """Return a mask of the values that are not among the fitted levels."""
        return values == self.rare

    def read(self, cells: Cells, conventions: Conventions) -> Reading:
        """Encode the column as category codes. When it is written back, an unchanged rare text stays as it was."""
        code_by_text = {text: self.value_of(text) for text in cells.texts}
        return Reading(
            cells,
            np.array([code_by_text[text] for text in cells.texts], float)[cells.index],
            spell=lambda level: self.levels[int(level)],
            respell=lambda text: (
                text if code_by_text[text] == self.rare else self.levels[int(code_by_text[text])]
            ),
            blank=self.blank,
        )


@dataclass(frozen=True, eq=False)
class RangedColumn:
    """The base class of ordered columns (numbers, dates and times), whose fitted range is `low` to `high`."""

    name: str
    low: float  # The lowest fitted value.
    high: float  # The highest fitted value.
    # The largest number of decimal places in any fitted value.
    places: int
    # The text to write for a blank, or None to write a null.
    blank: str | None
    # An extra word that means a blank in this column, such as "unknown", or "" if there is none.
    blank_word: str

    def label(self, value: float) -> str:
        """Format a value for messages and reports."""
        raise NotImplementedError

    def outside(self, values: Floats) -> Mask:
        """Return a mask of the values that lie outside the fitted range."""
        return (values < self.low) | (values > self.high)

    def _without_remarks(self, cells: Cells, parses: Callable[[str], object]) -> Cells:
        """Return the column with a blank for each text that `parses` rejects.

        A remark is removed from the column itself, and not only from its values. Left in the output, it could name a
        person, and it would reveal that the map had not changed its row.
        """
        blank = (self.blank or "") if cells.is_text else None
        return _replaced(
            cells, {text: blank for text in filled_texts(cells, self.blank_word) if not parses(text)}
        )

    def _refuse(
        self, cells: Cells, texts: Sequence[str], parses: Callable[[str], object], expected: str
    ) -> Exception:
        """Build the error for the first text that `parses` rejects. `expected` is "number", "date" or "time"."""
        stray = next((text for text in texts if not parses(text)), texts[0])
        return FairmapError(
            f"{cells.where(stray)}, is not a {expected} like the column's other values. Correct the "
            "value or make it blank, or fit the map again with the column named in `categorical`."
        )


def _replaced(cells: Cells, new_by_text: Mapping[str, object]) -> Cells:
    """Return the column with each of the given texts replaced by its new value."""
    if not new_by_text:
        return cells
    rows = np.array([text in new_by_text for text in cells.texts])[cells.index]
    return Cells(patched(cells.series, rows, [new_by_text[cells.texts[k]] for k in cells.index[rows]]))


@stored("number_column", added={"has_remarks": False})
class NumberColumn(RangedColumn):
    """A numeric column, which may be stored as numbers or as text such as "$1,200.50"."""

    style: NumberStyle
    # Whether a text that is not a number is read as a blank, and mixed decimal marks are accepted.
    has_remarks: bool = False

    @property
    def kind(self) -> str:
        return "decimal" if self.places else "integer"

    def label(self, value: float) -> str:
        return np.format_float_positional(value, 6, trim="-") if abs(value) >= 1e-3 else f"{value:.3g}"

    def read(self, cells: Cells, conventions: Conventions) -> Reading:
        """Parse the column into a `Reading` whose values have shape (n_rows,), with NaN for a blank.

        Raises FairmapError if a value is infinite or is not a number, if units are mixed, or if the decimal mark is
        ambiguous.
        """
        if holds_numbers(cells.series):
            return Reading(cells, finite(cells, as_floats(cells.series)), plain_number, str, self.blank)
        if self.has_remarks:
            cells = self._with_one_mark(self._without_remarks(cells, could_be_number))
        texts = filled_texts(cells, self.blank_word)
        plain = self.style.writes_plainly(texts)
        is_whole = plain and not self.places and "." not in "".join(texts)
        mark = "." if is_whole else conventions.mark(cells, texts, self.style)
        if mark is None:
            raise self._refuse(cells, texts, lambda text: parse_number(text, self.style.mark), "number")
        # A fast path for the usual case, in which `float` can parse every text and none needs reformatting.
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

    def _with_one_mark(self, cells: Cells) -> Cells:
        """Return the column with every number in the fitted decimal mark, if it mixes texts such as 1.5 and 1,5."""
        texts, mark = filled_texts(cells, self.blank_word), self.style.mark
        if possible_marks(texts):
            return cells
        respelled: dict[str, object] = {}
        for text in texts:
            if not parse_number(text, mark) and (numeral := parse_number(text, other_mark(mark))):
                style = NumberStyle(mark, prefix=numeral.prefix, suffix=numeral.suffix)
                respelled[text] = style.spell(numeral)
        return _replaced(cells, respelled)

    def _spell(self, value: float) -> str:
        if value.is_integer() and not self.style.places and abs(value) < 1e15:
            return str(int(value))
        return self.style.spell(Numeral.of(value))

    def _style_for(self, texts: Sequence[str], numerals: Sequence[Numeral], mark: str) -> NumberStyle:
        """Return the style to write this table's numbers in: the fitted one, unless the table clearly uses another."""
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
    """Parse `texts` with the decimal mark `mark`, and return {text: numeral} for those that are numbers.

    Raises FairmapError if the numbers have different units, such as $ and EUR.
    """
    numerals = {text: numeral for text in texts if (numeral := parse_number(text, mark))}
    units = Counter(numeral.unit for numeral in numerals.values() if numeral.unit)
    if len(units) > 1:
        (usual, _), (other, _) = units.most_common(2)
        stray = next(text for text, numeral in numerals.items() if numeral.unit == other)
        raise FairmapError(
            f"{cells.where(stray)}, is in {other}, but other values in the column are in {usual}. "
            "Convert them all to one unit."
        )
    # A dash after a number can also mean "or more", so this reading is never silent.
    if any(numeral.sign == "trailing" for numeral in numerals.values()):
        notice(
            f"In column {quoted(cells.series.name)}, a dash after a number is read as a minus sign. "
            "If it means something else, correct those values or name the column with `categorical`."
        )
    return numerals


def finite(cells: Cells, values: Floats) -> Floats:
    """Return `values` unchanged, or raise a FairmapError that names the first row with an infinite value."""
    if np.isinf(values).any():
        raise FairmapError(
            f"Column {quoted(cells.series.name)} holds an infinite number in "
            f"{first_row(np.isinf(values), cells.series.index)}. Replace it with a number or a blank."
        )
    return values


@stored("date_column", added={"has_remarks": False})
class DateColumn(RangedColumn):
    """A column of dates or timestamps. A value is encoded as the number of ticks since 1970-01-01."""

    # The column's resolution in microseconds: a day, an hour, a minute, a second, a millisecond or a microsecond.
    tick: int
    style: DateStyle
    # The resolution of the digits below a microsecond, in nanoseconds, or 0 if there are none. These digits are handled
    # separately, because a float is not precise enough to hold them together with the date.
    nanosecond_step: int
    # For timestamps that several people share: microseconds since 1970 -> the remaining nanoseconds.
    nanoseconds: dict[int, int]
    # Whether a text that is not a date is read as a blank instead of being refused.
    has_remarks: bool = False

    @property
    def kind(self) -> str:
        return "date"

    def label(self, value: float) -> str:
        return iso_text(round(value) * self.tick).removesuffix("T00:00:00")

    def read(self, cells: Cells, conventions: Conventions) -> Reading:
        """Parse the column into a `Reading` whose values are ticks, of shape (n_rows,), with NaN for a blank.

        Raises FairmapError if a value is not a date, or if the order of day and month is ambiguous.
        """
        if self.has_remarks:
            cells = self._without_remarks(cells, could_be_date)
        texts = filled_texts(cells, self.blank_word)
        order = conventions.order(cells, order_dependent(texts), self.style.order)
        parse_order = order or self.style.order or DATE_ORDERS[0]
        moments = {text: moment for text in texts if (moment := parse_date(text, parse_order))}
        if len(moments) < len(texts):
            raise self._refuse(cells, texts, moments.get, "date")
        ticks = [moments[t].microseconds / self.tick if t in moments else np.nan for t in cells.texts]

        # Checking the style takes as long as parsing, and most readings are never written, so it is put off.
        @cache
        def speller() -> Callable[[int, int], str]:
            # Dates stored as text, or as integers such as 20070321, are written in the column's own style. Real date
            # types go through ISO 8601 text, which `Cells.typed` converts back.
            if not (cells.is_text or any(text.isdecimal() for text in texts[:1])):
                return iso_text
            parsed = list(moments.values())
            return (
                self.style if self.style.writes(texts, parsed) else DateStyle.learn(parsed, parse_order)
            ).spell

        return Reading(
            cells,
            np.array(ticks)[cells.index],
            spell=lambda value: speller()(round(value) * self.tick, self._nanoseconds(value)),
            respell=lambda text: speller()(moments[text].microseconds, moments[text].nanoseconds),
            blank=self.blank,
        )

    def _nanoseconds(self, value: float) -> int:
        """Return the digits below a microsecond (0 to 999) to write for a mapped timestamp.

        In real data these digits are effectively random, so zeros would reveal that a value had been mapped. A shared
        timestamp keeps its real digits, and any other gets digits derived from a hash of its value.
        """
        drawn = self.nanosecond_step and int(value_keys(np.array([[value]]))[0]) * self.nanosecond_step % 1000
        return self.nanoseconds.get(round(value) * self.tick, drawn)


@stored("clock_column", added={"has_remarks": False})
class ClockColumn(RangedColumn):
    """A column of times of day or durations. A value is encoded as a number of ticks."""

    tick: int  # The column's resolution in nanoseconds.
    style: ClockStyle
    # Whether a text that is not a time is read as a blank instead of being refused.
    has_remarks: bool = False

    @property
    def kind(self) -> str:
        return "time"

    def label(self, value: float) -> str:
        return self.style.spell(round(value) * self.tick)

    def read(self, cells: Cells, conventions: Conventions) -> Reading:
        """Parse the column into a `Reading` whose values are ticks, of shape (n_rows,), with NaN for a blank."""
        if self.has_remarks:
            cells = self._without_remarks(cells, parse_clock)
        texts = filled_texts(cells, self.blank_word)
        clocks = {text: clock for text in texts if (clock := parse_clock(text))}
        if len(clocks) < len(texts):
            raise self._refuse(cells, texts, parse_clock, "time")
        ticks = [clocks[text].nanoseconds / self.tick if text in clocks else np.nan for text in cells.texts]
        style = self.style if cells.is_text else ClockStyle()
        parsed_clocks = [clocks[text] for text in texts]
        if cells.is_text and not style.writes(texts, parsed_clocks):
            style = ClockStyle.learn(parsed_clocks)
        return Reading(
            cells,
            np.array(ticks)[cells.index],
            spell=lambda value: style.spell(round(value) * self.tick),
            respell=lambda text: style.spell(clocks[text].nanoseconds),
            blank=self.blank,
        )


Column = CategoryColumn | NumberColumn | DateColumn | ClockColumn


def exact_values(column: Column, cells: Cells, values: Floats, *, exact_case: bool = True) -> Floats:
    """Return values of shape (n_rows,) that distinguish even rare categories, which share one code in `values`.

    `values` is the result of `column.read`. For a categorical column, each code is replaced by a hash of the row's
    text, and blanks stay NaN. For any other column, `values` is returned unchanged.
    """
    if not isinstance(column, CategoryColumn):
        return values
    hashes = text_codes([word_key(text, exact_case=exact_case or column.exact_case) for text in cells.texts])
    return np.where(np.isnan(values), np.nan, hashes[cells.index])

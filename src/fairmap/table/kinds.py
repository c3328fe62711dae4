"""Tell a column's kind from its values, whatever type they are stored in."""

from collections import Counter, defaultdict

import numpy as np

from fairmap.arrays import Floats
from fairmap.messages import FairmapError, listed, notice, quoted
from fairmap.table.cells import Cells, as_floats, holds_numbers
from fairmap.table.columns import CategoryColumn, Column, DateColumn, NumberColumn, finite, read_numerals
from fairmap.table.text.conventions import Conventions, filled_texts
from fairmap.table.text.dates import DATE_ORDERS, DateStyle, parse_date
from fairmap.table.text.numbers import NumberStyle, Numeral, parse_number
from fairmap.table.text.words import NUMBER_BLANKS, TRUTH_PAIRS, blank_words, word_key

#: A text seen in fewer rows than this could point to a person, so a map never stores it.
RARE_BELOW = 5
_TICKS = (86_400_000_000, 3_600_000_000, 60_000_000, 1_000_000, 1_000, 1)


def learn_column(name: str, cells: Cells, conventions: Conventions, declared: str | None = None) -> Column:
    """`declared` is "categorical" or "numeric" where the user has said which."""
    if declared == "categorical":
        return _category(name, cells, exact_case=True)
    if holds_numbers(cells.series):
        return _number(name, finite(cells, as_floats(cells.series)), NumberStyle(), None, "")
    if column := _ranged(name, cells, conventions, "") or _ranged(
        name, cells, conventions, _own_blank(cells)
    ):
        return column
    category = _category(name, cells, exact_case=False)
    if declared or is_free_text(category):
        _refuse_stray_cells(name, cells, always=bool(declared))
    return category


def is_free_text(column: Column) -> bool:
    """Names, notes and keys."""
    return isinstance(column, CategoryColumn) and column.rare_share > 0.5


def is_row_counter(column: Column, values: Floats) -> bool:
    """Whole numbers packed so tightly that amounts would have repeated, yet none does."""
    if column.kind != "integer" or np.isnan(values).any():
        return False
    density = len(values) / (np.ptp(values) + 1)
    return bool(density >= 0.2 and density * len(values) >= 20 and len(np.unique(values)) == len(values))


def _ranged(name: str, cells: Cells, conventions: Conventions, blank_word: str) -> Column | None:
    texts = filled_texts(cells, blank_word)
    if not texts:
        return None
    blank = _usual_blank(cells, NUMBER_BLANKS | {blank_word})
    if mark := conventions.mark(cells, texts):
        numerals = list(read_numerals(cells, texts, mark).values())
        values = np.array([numeral.value for numeral in numerals])
        return _number(name, values, NumberStyle.learn(texts, numerals, mark), blank, blank_word)
    order = conventions.order(cells, texts)
    if order is None:
        return None
    moments = [moment for text in texts if (moment := parse_date(text, order or DATE_ORDERS[0]))]
    times = np.array([moment.microseconds for moment in moments])
    tick = next(tick for tick in _TICKS if not (times % tick).any())
    low, high = int(times.min()) / tick, int(times.max()) / tick
    return DateColumn(name, low, high, 0, blank, blank_word, tick, DateStyle.learn(moments, order))


def _number(name: str, values: Floats, style: NumberStyle, blank: str | None, word: str) -> NumberColumn:
    distinct = np.unique(values[~np.isnan(values)])
    if not len(distinct):
        return NumberColumn(name, 0.0, 0.0, 0, blank, word, style)
    places = max((len(Numeral.of(value).fraction) for value in distinct[distinct % 1 != 0]), default=0)
    return NumberColumn(name, float(distinct[0]), float(distinct[-1]), places, blank, word, style)


def _own_blank(cells: Cells) -> str:
    """The one word, such as "unknown", that may stand for the blanks of a column of many numbers."""
    words = {text.casefold() for text in cells.texts if not any(map(str.isdigit, text))}
    if len(words) != 1 or len(cells.texts) <= 20:
        return ""
    (word,) = words
    rows = sum(
        count for text, count in zip(cells.texts, cells.counts, strict=True) if text.casefold() == word
    )
    return word if rows >= RARE_BELOW else ""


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
    if strays and (always or (len(strays) <= len(texts) / 5 and not is_code)):
        raise FairmapError(
            f"{cells.where(strays[0])}, is not a {what} like the others. Correct the cell or make it blank, "
            f"or pass --categorical {quoted(name)} or --drop {quoted(name)}."
        )


def _usual_blank(cells: Cells, keys: frozenset[str]) -> str | None:
    blanks = [k for k, text in enumerate(cells.texts) if text.casefold() in keys]
    usual = cells.objects[max(blanks, key=cells.counts.__getitem__)] if blanks else None
    return usual if isinstance(usual, str) else None


def _category(name: str, cells: Cells, *, exact_case: bool) -> CategoryColumn:
    blank_keys = blank_words(cells.texts)
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for text, count in zip(cells.texts, cells.counts.tolist(), strict=True):
        if word_key(text) not in blank_keys:
            spellings[word_key(text, exact_case=exact_case)][text] += count
    counts = {key: texts.total() for key, texts in spellings.items()}
    is_truth = tuple(sorted(map(word_key, counts))) in TRUTH_PAIRS
    fewest = 1 if is_truth else int(np.clip(len(cells.index) // 20, 2, RARE_BELOW))
    common = sorted(key for key, count in counts.items() if count >= fewest)
    if mixed := next((spellings[key] for key in common if len(spellings[key]) > 1), None):
        remedy = "" if exact_case else " If case matters there, name the column with --categorical."
        notice(
            f"Column {quoted(name)} has several spellings, such as {listed(mixed, 4)}; one is used.{remedy}"
        )
    return CategoryColumn(
        name,
        levels=[spellings[key].most_common(1)[0][0] for key in common],
        blank_keys=blank_keys,
        blank=_usual_blank(cells, frozenset(blank_keys)),
        exact_case=exact_case,
        rare_share=sum(count for count in counts.values() if count < fewest) / max(sum(counts.values()), 1),
    )

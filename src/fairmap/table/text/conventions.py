"""Settle what 1,234 and 01/02/2024 mean in a table, or say that it cannot be told."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from fairmap.messages import FairmapError
from fairmap.table.cells import Cells, holds_numbers
from fairmap.table.text.dates import parse_date, possible_orders
from fairmap.table.text.numbers import NumberStyle, possible_marks
from fairmap.table.text.words import NUMBER_BLANKS


def filled_texts(cells: Cells, blank_word: str = "") -> list[str]:
    """The distinct texts of a column of numbers or dates, without its blanks."""
    blanks = NUMBER_BLANKS | {blank_word}
    return [text for text in dict.fromkeys(cells.texts) if text.casefold() not in blanks]


@dataclass(frozen=True)
class Conventions:
    """A column speaks for itself where it can. Then come the user's word, the other columns, and the map."""

    columns: Sequence[Cells]
    decimal: str | None = None
    date_order: str | None = None

    def mark(self, cells: Cells, texts: Sequence[str], fitted: NumberStyle | None = None) -> str | None:
        """The column's decimal mark, or None if its texts are not all numbers."""
        marks = possible_marks(texts)
        if len(marks) < 2 or not cells.is_text:
            return marks[0] if marks else None
        if mark := self.decimal or self._table_mark:
            return mark
        comma = next((text for text in texts if "," in text), None)
        if fitted and (not comma or "," in (fitted.mark, fitted.spacer)):
            # A map fitted on 1,5 says nothing of 1.500 unless it also saw points between thousands.
            return "." if any("." in text for text in texts) and fitted.spacer != "." else fitted.mark
        # Where some columns have decimal commas and others points, a point is as doubtful as a comma.
        point = next((text for text in texts if "." in text), None) if "," in self._certain_marks else None
        if doubtful := comma or point:
            raise ambiguous_mark(cells, doubtful)
        return "."

    def doubtful_point(self, cells: Cells) -> str | None:
        """A text such as 41.080 that nothing but habit reads as a decimal."""
        texts = filled_texts(cells)
        if self.decimal or self._table_mark or len(possible_marks(texts)) < 2:
            return None
        return next((text for text in texts if "." in text), None)

    def order(self, cells: Cells, texts: Sequence[str], fitted: str | None = None) -> str | None:
        """Whether day or month comes first: "" if no date depends on it, None if these are not all dates."""
        orders = possible_orders(texts)
        if len(orders) < 2:
            return orders[0] if orders else None
        for text in texts:
            first, second = (parse_date(text, order) for order in orders)
            if first and second and first.microseconds != second.microseconds:
                if order := self.date_order or self._table_order or fitted:
                    return order
                raise FairmapError(
                    f"{cells.where(text)}, may have the day or the month first. "
                    "Say which with `date_order='day-first'` or `date_order='month-first'`."
                )
        return ""

    @cached_property
    def _table_mark(self) -> str | None:
        return _only(self._certain_marks)

    @cached_property
    def _certain_marks(self) -> set[str]:
        return self._certain(possible_marks)

    @cached_property
    def _table_order(self) -> str | None:
        return _only(self._certain(possible_orders))

    def _certain(self, readings: Callable[[Sequence[str]], list[str]]) -> set[str]:
        columns = (c for c in self.columns if not holds_numbers(c.series) and c.is_text)
        found = [readings(filled_texts(cells)[:500]) for cells in columns]
        return {options[0] for options in found if len(options) == 1}


def _only(readings: set[str]) -> str | None:
    return next(iter(readings)) if len(readings) == 1 else None


def ambiguous_mark(cells: Cells, text: str) -> FairmapError:
    return FairmapError(
        f"{cells.where(text)}, may hold a decimal {'comma' if ',' in text else 'point'} or a thousands separator. "
        "Name the decimal mark with `decimal=','` or `decimal='.'`."
    )

"""Resolve ambiguous text: the decimal mark in "1,234", and the order of day and month in "01/02/2024"."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from fairmap.messages import FairmapError
from fairmap.table.cells import Cells, holds_numbers
from fairmap.table.text.dates import order_dependent, parse_date, possible_orders
from fairmap.table.text.numbers import NumberStyle, parse_number, possible_marks
from fairmap.table.text.words import NUMBER_BLANKS


def filled_texts(cells: Cells, blank_word: str = "") -> list[str]:
    """Return the distinct texts of a numeric or date column, without `blank_word` and the usual words for a blank."""
    blanks = NUMBER_BLANKS | {blank_word}
    return [text for text in dict.fromkeys(cells.texts) if text.casefold() not in blanks]


@dataclass(frozen=True)
class Conventions:
    """The decimal mark and the date order of a table.

    A column's own values decide if they allow only one interpretation. Otherwise the user's `decimal` or `date_order`
    decides, then the table's other columns, and then the style that the map was fitted on. If the ambiguity remains, a
    FairmapError asks the user to set the option.
    """

    columns: Sequence[Cells]
    decimal: str | None = None
    date_order: str | None = None

    def mark(self, cells: Cells, texts: Sequence[str], fitted: NumberStyle | None = None) -> str | None:
        """Return the column's decimal mark, "." or ",", or None if `texts` are not all numbers.

        `texts` are the column's distinct non-blank texts, and `fitted` is its style in the map's training table. If
        nothing suggests otherwise, a point is read as a decimal point, but an ambiguous comma raises FairmapError.
        """
        marks = possible_marks(texts)
        if len(marks) < 2 or not cells.is_text:
            return marks[0] if marks else None
        if mark := self.decimal or self._table_mark:
            return mark
        comma = next((text for text in texts if "," in text), None)
        if fitted and (not comma or "," in (fitted.mark, fitted.spacer)):
            # A fitted decimal comma, as in "1,5", does not show that the point in "1.500" separates thousands. The
            # point is read that way only if the training table used points between thousands too.
            return "." if any("." in text for text in texts) and fitted.spacer != "." else fitted.mark
        # If some columns have decimal commas and others decimal points, a point is as ambiguous as a comma.
        point = next((text for text in texts if "." in text), None) if "," in self._certain_marks else None
        if doubtful := comma or point:
            raise ambiguous_mark(cells, doubtful)
        return "."

    def usual_mark(self, cells: Cells, texts: Sequence[str]) -> str:
        """Return the decimal mark of a column in which some numbers have a point, and others a comma.

        It is the user's `decimal`, or else the mark that fits the most of the distinct `texts`. Raises FairmapError if
        the two are equally common, and a text such as "1,234" depends on the choice.
        """
        if self.decimal or not cells.is_text:
            return self.decimal or "."
        points, commas = ({text for text in texts if parse_number(text, mark)} for mark in ".,")
        doubtful = [text for text in texts if text in points and text in commas and {*text} & {*".,"}]
        if len(points) == len(commas) and doubtful:
            raise ambiguous_mark(cells, doubtful[0])
        return "," if len(commas) > len(points) else "."

    def doubtful_point(self, cells: Cells) -> str | None:
        """Return a text, such as "41.080", whose point is read as a decimal point only by default, or else None."""
        texts = filled_texts(cells)
        if self.decimal or self._table_mark or len(possible_marks(texts)) < 2:
            return None
        return next((text for text in texts if "." in text), None)

    def order(self, cells: Cells, texts: Sequence[str], fitted: str | None = None) -> str | None:
        """Return the column's date order, "day-first" or "month-first", or None if `texts` are not all dates.

        Returns "" if both orders give the same dates. `fitted` is the column's order in the map's training table.
        Raises FairmapError if the order matters and nothing decides it.
        """
        orders = possible_orders(texts)
        if len(orders) < 2:
            return orders[0] if orders else None
        for text in order_dependent(texts):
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

    def _certain(self, interpretations: Callable[[Sequence[str]], list[str]]) -> set[str]:
        """Return the conventions that some text column forces, judging by each column's first 500 distinct texts.

        `interpretations` takes a column's texts, and returns the decimal marks or the date orders that fit all of them.
        """
        columns = (c for c in self.columns if not holds_numbers(c.series) and c.is_text)
        options_by_column = [interpretations(filled_texts(cells)[:500]) for cells in columns]
        return {options[0] for options in options_by_column if len(options) == 1}


def _only(options: set[str]) -> str | None:
    return next(iter(options)) if len(options) == 1 else None


def ambiguous_mark(cells: Cells, text: str) -> FairmapError:
    """Build the error for a number whose comma or point could be a decimal mark or a thousands separator."""
    return FairmapError(
        f"{cells.where(text)}, may hold a decimal {'comma' if ',' in text else 'point'} or "
        "a thousands separator. Name the decimal mark with `decimal=','` or `decimal='.'`."
    )

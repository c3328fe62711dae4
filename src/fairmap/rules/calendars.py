"""Functions and rules of dates. A date column counts *ticks* since 1970 in UTC: days, seconds or finer units."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Mask, differs
from fairmap.messages import listed, quoted
from fairmap.randomness import RowGenerator
from fairmap.rules.functions import Function
from fairmap.rules.rule import Rule
from fairmap.stored import stored

#: For each field of a date: its number of values, and the step in days that changes it. 28 days keep the weekday.
FIELDS = {"weekday": (7, 1), "month": (12, 28), "day of the month": (31, 1), "hour": (24, 1 / 24)}


def calendar_field(days: Floats, field: str) -> Floats:
    """One of the `FIELDS`, counted from 0, or the "months since 1970". `days` count from 1970, in local time."""
    dates = np.floor(np.nan_to_num(days)).clip(-1e9, 1e9).astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    fields = {
        "weekday": (dates.astype(int) + 3) % 7,
        "month": months.astype(int) % 12,
        "months since 1970": months.astype(int),
        "day of the month": (dates - months).astype(int),
        "hour": np.floor(days % 1 * 24 + 1e-9) % 24,
    }
    return np.where(np.isnan(days), np.nan, fields[field])


@stored("field_lookup")
class FieldLookup(Function):
    """A column that repeats a date's weekday, month, day or hour, in any spelling."""

    sources: list[int]  # One date column.
    field: str  # "weekday", "month", "day of the month" or "hour".
    ticks_a_day: float
    offset: float  # The UTC offset of the column's time zone, in ticks (the column's unit of time).
    # The target column's value for each value of the date field, followed by its value for a blank date.
    results: Floats

    def __call__(self, values: Floats) -> Floats:
        return self.of_dates(values[:, self.sources[0]])

    def of_dates(self, dates: Floats) -> Floats:
        field = calendar_field((dates + self.offset) / self.ticks_a_day, self.field)
        return self.results[np.nan_to_num(field, nan=-1).astype(int)]

    def describe(self, names: Sequence[str]) -> str:
        return f"follows from the {self.field} of {listed(names[j] for j in self.sources)}"


@stored("elapsed_time")
class ElapsedTime(Function):
    """The number of whole units of time from the first source to the second, as for an age."""

    sources: list[int]  # Two date columns.
    ticks_a_day: Floats  # For each source.
    # The UTC offset of each source column's time zone, in ticks (that column's unit of time).
    offsets: Floats
    unit: float  # The length of one unit: in calendar months if `in_months` is True, and otherwise in days.
    in_months: bool

    def __call__(self, values: Floats) -> Floats:
        days = np.floor((values[:, self.sources] + self.offsets) / self.ticks_a_day)
        if self.in_months:
            # Add the day as a fraction of a month, so that a month counts as complete once the start date's day of the
            # month is reached.
            days = calendar_field(days, "months since 1970") + calendar_field(days, "day of the month") / 32
        return np.floor((days[:, 1] - days[:, 0]) / self.unit)

    def describe(self, names: Sequence[str]) -> str:
        start, end = (quoted(names[j]) for j in self.sources)
        return f"is the time from {start} to {end}"


@stored("day_and_time")
class DayAndTime(Rule):
    """Map a timestamp's day and its time of day separately, so that mapped timestamps fall at realistic hours."""

    column: int  # The timestamp.
    day: int  # The derived column that holds the day.
    time: int  # The derived column that holds the time of day.
    ticks_a_day: int
    offset: int  # The UTC offset of the column's time zone, in ticks (the column's unit of time).
    bounds: Floats  # The column's lowest and highest values.

    @property
    def columns(self) -> list[int]:
        return [self.column, self.day, self.time]

    @property
    def parts(self) -> dict[int, tuple[int, str]]:
        return {self.day: (self.column, "day"), self.time: (self.column, "time of day")}

    def describe(self, names: Sequence[str]) -> str:
        return f"{quoted(names[self.column])} is a day and a time of day"

    def measure(self, values: Floats) -> None:
        local = values[:, self.column] + self.offset
        values[:, self.day], values[:, self.time] = np.divmod(local, self.ticks_a_day)

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        # The day alone decides whether the timestamp is blank. If only the time is blank, the original time is used.
        time = np.where(np.isnan(after[:, self.time]), before[:, self.time], after[:, self.time])
        after[:, self.time] = np.where(np.isnan(after[:, self.day]), np.nan, time)
        rows = self.changed(before, after)
        after[rows, self.column] = self._joined(after)[rows]

    def broken(self, after: Floats) -> Mask:
        values, (low, high) = after[:, self.column], self.bounds
        lacks_time = np.isnan(values) & ~np.isnan(after[:, self.day])
        return lacks_time | (np.abs(self._joined(after) - values) > 0.5) | (values < low) | (values > high)

    def _joined(self, values: Floats) -> Floats:
        return values[:, self.day] * self.ticks_a_day + values[:, self.time] - self.offset


@stored("fixed_field")
class FixedField(Rule):
    """Keep a date consistent with a fixed (never mapped) column that repeats one of its fields, such as its weekday.

    A mapped date that disagrees with the fixed column is shifted to the nearest date that agrees.
    """

    fixed: int  # The fixed column.
    function: FieldLookup  # Computes the fixed column's value from the date.
    bounds: Floats  # The date's lowest and highest values.

    @property
    def columns(self) -> list[int]:
        return [*self.function.sources, self.fixed]

    def describe(self, names: Sequence[str]) -> str:
        return f"{quoted(names[self.fixed])} {self.function.describe(names)}"

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        date, rows = self.columns[0], np.flatnonzero(self.newly_broken(before, after))
        size, step = FIELDS[self.function.field]
        for steps in sorted(range(-size, size + 1), key=abs):
            dates = np.rint(after[rows, date] + steps * (step * self.function.ticks_a_day))
            fits = (self.function.of_dates(dates) == after[rows, self.fixed]) & (
                dates == dates.clip(*self.bounds)
            )
            after[rows[fits], date] = dates[fits]
            rows = rows[~fits]

    def broken(self, after: Floats) -> Mask:
        return differs(self.function(after), after[:, self.fixed])

"""Timestamps as a day and a time of day, and columns that repeat a date's weekday, month or hour."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import entr

from fairmap.arrays import Floats, Ints, Mask, crosstab, differs
from fairmap.encoding.constraints.base import Constraint, ConstraintSearch
from fairmap.messages import quoted
from fairmap.randomness import RowGenerator
from fairmap.stored import stored
from fairmap.table.columns import CategoryColumn, DateColumn
from fairmap.table.text.dates import utc_offset

DAY = 86_400_000_000  # in microseconds
_FEWEST_DAYS = 7  # over a shorter span, the column's own bins show the hours
_FREQUENT = 25  # rows a value
_SURE = 15.0  # nats that a field's table must save over its own cost
_FIELD_SIZES = {"weekday": 7, "month": 12, "day of the month": 31, "hour": 24}
# In days. A step of 28 keeps the weekday.
_FIELD_STEPS = {"weekday": 1, "month": 28, "day of the month": 1, "hour": 1 / 24}


def calendar_field(days: Floats, field: str) -> Floats:
    """Counted from 0. `days` are since 1970, in local time."""
    dates = np.floor(np.nan_to_num(days)).clip(-1e9, 1e9).astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    found = {
        "weekday": (dates.astype(int) + 3) % 7,
        "month": months.astype(int) % 12,
        "day of the month": (dates - months).astype(int),
        "hour": np.floor(days % 1 * 24 + 1e-9) % 24,
    }
    return np.where(np.isnan(days), np.nan, found[field])


@stored("day_and_time")
class DayAndTime(Constraint):
    column: int
    day: int
    time: int
    ticks_a_day: int
    offset: int  # of the zone that the column is written in, in ticks
    bounds: Floats  # the column's lowest and highest values

    @property
    def columns(self) -> list[int]:
        return [self.column, self.day, self.time]

    @property
    def parts(self) -> dict[int, tuple[int, str]]:
        return {self.day: (self.column, "day"), self.time: (self.column, "time of day")}

    def describe(self, names: Sequence[str]) -> str:
        return f"{quoted(names[self.column])} is a day and a time of day"

    def measure(self, values: Floats) -> None:
        values[:, self.day], values[:, self.time] = np.divmod(
            values[:, self.column] + self.offset, self.ticks_a_day
        )

    def _joined(self, values: Floats) -> Floats:
        return values[:, self.day] * self.ticks_a_day + values[:, self.time] - self.offset

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        # The day says whether the cell is blank. A time that has none to go with it stays the row's own.
        time = np.where(np.isnan(after[:, self.time]), before[:, self.time], after[:, self.time])
        after[:, self.time] = np.where(np.isnan(after[:, self.day]), np.nan, time)
        rows = self.changed(before, after)
        after[rows, self.column] = self._joined(after)[rows]

    def broken(self, after: Floats) -> Mask:
        values, (low, high) = after[:, self.column], self.bounds
        lacks_time = np.isnan(values) & ~np.isnan(after[:, self.day])
        return lacks_time | (np.abs(self._joined(after) - values) > 0.5) | (values < low) | (values > high)


@stored("calendar_lookup")
class CalendarLookup(Constraint):
    target: int
    source: int
    field: str
    ticks_a_day: float
    offset: float  # in ticks
    results: Floats  # for each value of the field, and then for a blank

    @property
    def columns(self) -> list[int]:
        return [self.target, self.source]

    def describe(self, names: Sequence[str]) -> str:
        return f"{quoted(names[self.target])} follows from the {self.field} of {quoted(names[self.source])}"

    def results_of(self, dates: Floats) -> Floats:
        found = calendar_field((dates + self.offset) / self.ticks_a_day, self.field)
        return self.results[np.nan_to_num(found, nan=-1).astype(int)]

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        rows = differs(before[:, self.source], after[:, self.source])
        after[rows, self.target] = self.results_of(after[rows, self.source])

    def broken(self, after: Floats) -> Mask:
        return differs(self.results_of(after[:, self.source]), after[:, self.target])


@stored("calendar_match")
class CalendarMatch(Constraint):
    """The same tie where the target is fixed, so the date goes to the nearest one that fits it."""

    lookup: CalendarLookup
    bounds: Floats  # the date's lowest and highest values

    @property
    def columns(self) -> list[int]:
        return self.lookup.columns

    def describe(self, names: Sequence[str]) -> str:
        return self.lookup.describe(names)

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        lookup, rows = self.lookup, np.flatnonzero(self.broken(after) & self.changed(before, after))
        step, size = _FIELD_STEPS[lookup.field] * lookup.ticks_a_day, _FIELD_SIZES[lookup.field]
        for k in sorted(range(-size, size + 1), key=abs):
            dates = np.rint(after[rows, lookup.source] + k * step)
            fits = (lookup.results_of(dates) == after[rows, lookup.target]) & (
                dates == dates.clip(*self.bounds)
            )
            after[rows[fits], lookup.source], rows = dates[fits], rows[~fits]

    def broken(self, after: Floats) -> Mask:
        return self.lookup.broken(after)


def dates_of(search: ConstraintSearch) -> Iterator[tuple[int, int, int]]:
    """Each date column that is still free, its ticks in a day, and its zone's offset in ticks."""
    for j, column in search.ranged().items():
        if isinstance(column, DateColumn):
            yield (
                j,
                DAY // column.tick,
                round(utc_offset(column.style.zone).total_seconds() * 1e6 / column.tick),
            )


def is_timestamp(search: ConstraintSearch, j: int) -> bool:
    """Whether its days and hours are too many for its values to be a list of their own."""
    column, values = search.columns[j], search.values[:, j]
    if not isinstance(column, DateColumn) or column.tick == DAY or j in search.fixed:
        return False
    counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
    return (column.high - column.low) * column.tick >= _FEWEST_DAYS * DAY and bool(
        np.median(counts) < _FREQUENT
    )


def split_timestamps(search: ConstraintSearch) -> Iterator[DayAndTime]:
    for j, ticks_a_day, offset in dates_of(search):
        if is_timestamp(search, j) and search.discretisers[j] is search.shapes[j]:
            place, bounds = len(search.columns), search.shapes[j].support[[0, -1]]
            search.take(j)
            search.add_parts(
                found := DayAndTime(j, place, place + 1, ticks_a_day, offset, bounds), ordered=True
            )
            search.days.add(found.day)
            yield found


def find_calendar_fields(search: ConstraintSearch) -> Iterator[CalendarLookup | CalendarMatch]:
    for source, ticks_a_day, offset in list(dates_of(search)):
        days = (search.values[:, source] + offset) / ticks_a_day
        for field, size in _FIELD_SIZES.items():
            keys = np.nan_to_num(calendar_field(days, field), nan=size).astype(int)
            for target in [j for j in search.free if j != source and not {j, source} <= search.fixed]:
                if (results := _results(search, target, keys, size)) is None:
                    continue
                found = CalendarLookup(target, source, field, ticks_a_day, offset, results)
                if target in search.fixed:
                    yield CalendarMatch(found, search.shapes[source].support[[0, -1]])
                else:
                    search.take(target)
                    yield found


def _results(search: ConstraintSearch, target: int, keys: Ints, size: int) -> Floats | None:
    """The target's one value for each key, if it has only one."""
    column = search.columns[target]
    distinct, codes = np.unique(search.values[:, target], return_inverse=True)
    if len(distinct) > size + 1 or isinstance(column, DateColumn):
        return None
    counts = crosstab(keys, codes, (size + 1, len(distinct)))
    seen = counts.sum(axis=1) > 0
    saved = (len(keys) - 2 * seen.sum()) * entr(counts.sum(axis=0) / len(keys)).sum()
    is_rare = isinstance(column, CategoryColumn) and column.rare in distinct
    if (
        ((counts > 0).sum(axis=1) > 1).any()
        or saved < _SURE
        or is_rare
        or not counts[:-1].any(axis=0).sum() > 1
    ):
        return None
    # A key that no row has takes the result of the last one before it.
    results = distinct[counts.argmax(axis=1)][
        np.maximum.accumulate(np.where(seen, np.arange(size + 1), seen.argmax()))
    ]
    return np.r_[results[:-1], results[-1] if seen[-1] else np.nan]

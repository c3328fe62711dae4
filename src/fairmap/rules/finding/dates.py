"""Find the columns that are computed from dates, and the timestamps that are moved as a day and a time of day."""

from collections.abc import Iterator
from itertools import permutations

import numpy as np
from scipy.special import entr

from fairmap.arrays import Floats, crosstab, differs
from fairmap.rules.calendars import FIELDS, DayAndTime, ElapsedTime, FieldLookup, FixedField, calendar_field
from fairmap.rules.computed import Computed, Tabulated
from fairmap.rules.finding.lookups import is_rare_text
from fairmap.rules.finding.search import Fit, Proposal, RuleSearch
from fairmap.table.columns import DateColumn
from fairmap.table.text.dates import utc_offset

MICROSECONDS_A_DAY = 86_400_000_000
# Each unit's length, and whether that is in calendar months (True) or in days. The units are calendar years, calendar
# months, years of 365.25 and 365 days, weeks and days.
_UNITS = ((12, True), (1, True), (365.25, False), (365, False), (7, False), (1, False))


def date_columns(search: RuleSearch) -> dict[int, tuple[int, int]]:
    """Return {column: (ticks in a day, UTC offset in ticks)} for the date columns. A tick is a column's time unit."""
    columns = {j: search.columns[j] for j in search.ordered if search.settings.dates.enabled}
    return {
        j: (
            MICROSECONDS_A_DAY // column.tick,
            round(utc_offset(column.style.zone).total_seconds() * 1e6 / column.tick),
        )
        for j, column in columns.items()
        if isinstance(column, DateColumn)
    }


def timestamps(search: RuleSearch) -> dict[int, tuple[int, int]]:
    """Return the date columns whose time of day varies too freely for the column's bins to capture it."""

    def is_timestamp(j: int, ticks_a_day: int) -> bool:
        distinct, counts = np.unique(search.values[~np.isnan(search.values[:, j]), j], return_counts=True)
        return bool(ticks_a_day > 1 and np.ptp(distinct) >= 7 * ticks_a_day and np.median(counts) < 25)

    return {j: clock for j, clock in date_columns(search).items() if is_timestamp(j, clock[0])}


def add_timestamp_parts(search: RuleSearch) -> None:
    for j, (ticks_a_day, offset) in timestamps(search).items():
        if j in search.free:
            day, bounds = len(search.columns), search.discretisers[j].support[[0, -1]]
            rule = DayAndTime(j, day, day + 1, ticks_a_day, offset, bounds)
            search.add_with_parts(rule, ordered=True)
            search.defined.add(j)
            search.days.add(day)


def propose_date_functions(search: RuleSearch) -> Iterator[Proposal]:
    """Columns that repeat a field of a date, and columns that count the time between two dates.

    A fixed column cannot be recomputed. If it repeats a date's field, such as the weekday, a rule that adjusts the
    mapped date to agree with it is added directly instead of being proposed.
    """
    dates = date_columns(search)
    others = [j for j in search.usable if j not in dates]
    for source, (ticks_a_day, offset) in dates.items():
        for field in FIELDS:
            keys = calendar_field((search.values[:, source] + offset) / ticks_a_day, field)
            for target in others:
                if (results := _field_results(search, target, keys, FIELDS[field][0])) is not None:
                    lookup = FieldLookup([source], field, ticks_a_day, offset, results)
                    if target not in search.fixed:
                        yield Proposal(Tabulated(target, lookup), Fit.EXACT, search.code_length(target))
                    elif source not in search.fixed:
                        search.add(FixedField(target, lookup, search.discretisers[source].support[[0, -1]]))
    for start, end in permutations(dates, 2):
        ticks, offsets = np.array([dates[start], dates[end]], float).T
        for unit, in_months in _UNITS:
            elapsed = ElapsedTime([start, end], ticks, offsets, unit, in_months)
            slips = differs(elapsed(search.sample)[:, None], search.sample).mean(axis=0)
            for target in others:
                if slips[target] <= search.settings.most_slips and target in search.discretisers:
                    saving = search.code_length(target) - slips[target] * len(search.values)
                    if saving >= search.settings.least_evidence:
                        yield Proposal(
                            Computed(target, elapsed, search.discretisers[target]), Fit.EXACT, saving
                        )


def _field_results(search: RuleSearch, target: int, field: Floats, size: int) -> Floats | None:
    """The target's value for each of the field's `size` values and for a blank, if the field determines it."""
    distinct, codes = np.unique(search.values[:, target], return_inverse=True)
    if len(distinct) > size + 1 or is_rare_text(search, target).any():
        return None
    counts = crosstab(np.nan_to_num(field, nan=size).astype(int), codes, (size + 1, len(distinct)))
    is_seen = counts.sum(axis=1) > 0
    saving = (len(codes) - 2 * is_seen.sum()) * entr(counts.sum(axis=0) / len(codes)).sum()
    is_function = ((counts > 0).sum(axis=1) <= 1).all() and counts[:-1].any(axis=0).sum() > 1
    if not is_function or saving < search.settings.least_evidence:
        return None
    # If no training row has some value of the field, such as the month of May, that value takes the result of the
    # nearest earlier value that does occur.
    nearest = np.maximum.accumulate(np.where(is_seen, np.arange(size + 1), is_seen.argmax()))
    results = distinct[counts.argmax(axis=1)][nearest]
    return np.r_[results[:-1], results[-1] if is_seen[-1] else np.nan]

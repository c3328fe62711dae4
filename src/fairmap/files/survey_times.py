"""Dates and durations in Stata, SPSS and SAS files, which hold each as a number under a display format.

pyreadstat converts only some of the formats, and takes every duration for a time of day.
"""

import datetime as dt
import re
from dataclasses import dataclass
from typing import Any

_SECOND, _DAY = dt.timedelta(seconds=1), dt.timedelta(days=1)
_STATA_AND_SAS_EPOCH, _SPSS_EPOCH = dt.datetime(1960, 1, 1), dt.datetime(1582, 10, 14)
_LONGEST_DURATION = 3650  # in days, for the shortest of a column
#: The display format that a duration gets where its file came from another kind.
DURATION_FORMATS = {"stata": "%tcHH:MM:SS", "spss": "TIME11.2"}
_WEEKS_A_YEAR = 52  # in Stata, whose last week takes the days that are left


@dataclass(frozen=True)
class TimeScale:
    """What the numbers of one column count."""

    kind: type[dt.date] | type[dt.timedelta]  # dt.datetime is a dt.date too
    epoch: dt.datetime
    unit: dt.timedelta = _DAY
    periods_a_year: int = 0  # where the numbers count weeks, months, quarters or half-years

    def read(self, numbers: list[float | None]) -> list[Any]:
        """Durations that all lie within one day are times of day. Those of decades are timestamps shown in part."""
        cells = [None if number is None else self._read(number) for number in numbers]
        days = [cell.days for cell in cells if isinstance(cell, dt.timedelta)]
        if days and not any(days):
            return [None if cell is None else (self.epoch + cell).time() for cell in cells]
        if days and min(days) > _LONGEST_DURATION:
            return [None if cell is None else self.epoch + cell for cell in cells]
        return cells

    def written(self, cell: Any) -> float | None:
        if cell is None:
            return None
        if isinstance(cell, dt.timedelta):
            return cell / self.unit
        if isinstance(cell, dt.time):
            cell = dt.datetime.combine(self.epoch, cell)
        if not self.periods_a_year:
            moment = cell if isinstance(cell, dt.datetime) else dt.datetime.combine(cell, dt.time())
            return (moment - self.epoch) / self.unit
        if self.periods_a_year == _WEEKS_A_YEAR:
            period = min((cell.timetuple().tm_yday - 1) // 7, _WEEKS_A_YEAR - 1)
        else:
            period = (cell.month - 1) * self.periods_a_year // 12
        return float((cell.year - self.epoch.year) * self.periods_a_year + period)

    def _read(self, number: float) -> Any:
        if self.periods_a_year:
            years, period = divmod(int(number // 1), self.periods_a_year)
            if self.periods_a_year == _WEEKS_A_YEAR:
                return dt.date(self.epoch.year + years, 1, 1) + 7 * period * _DAY
            return dt.date(self.epoch.year + years, 1 + period * 12 // self.periods_a_year, 1)
        if self.kind is dt.timedelta:
            return number * self.unit
        moment = self.epoch + number * self.unit
        return moment if self.kind is dt.datetime else moment.date()


_SCALES = {
    "stata": {
        r"%-?t[cC][HhMSs:.am_]+$": TimeScale(dt.timedelta, _STATA_AND_SAS_EPOCH, _SECOND / 1000),
        r"%-?t[cC]": TimeScale(dt.datetime, _STATA_AND_SAS_EPOCH, _SECOND / 1000),
        r"%-?t?d": TimeScale(dt.date, _STATA_AND_SAS_EPOCH),
        **{
            f"%-?t{letter}": TimeScale(dt.date, _STATA_AND_SAS_EPOCH, periods_a_year=periods)
            for letter, periods in {"w": _WEEKS_A_YEAR, "m": 12, "q": 4, "h": 2}.items()
        },
    },
    "spss": {
        r"[DM]?TIME": TimeScale(dt.timedelta, _SPSS_EPOCH, _SECOND),
        r"DATETIME|YMDHMS": TimeScale(dt.datetime, _SPSS_EPOCH, _SECOND),
        r"[AEJS]?DATE|MOYR|QYR|WKYR": TimeScale(dt.date, _SPSS_EPOCH, _SECOND),
    },
    "sas": {
        r"TIME|TOD|HHMM|MMSS|HOUR|(B|E|IS)8601TM": TimeScale(dt.timedelta, _STATA_AND_SAS_EPOCH, _SECOND),
        r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|YEAR|YYQ)|NLDATM|(B|E|IS)8601D[TN]": TimeScale(
            dt.datetime, _STATA_AND_SAS_EPOCH, _SECOND
        ),
        r"(NL|WEEK|WORD)?DAT[EX]|DDMMYY|MMDDYY|MM?YY|MONYY|YY(MM|MON|Q)|JULIAN|(B|E|IS)8601DA": TimeScale(
            dt.date, _STATA_AND_SAS_EPOCH
        ),
    },
}


def time_scale(package: str, display_format: str | None) -> TimeScale | None:
    """None for a format of plain numbers or text. `package` is "stata", "spss" or "sas"."""
    scales = (scale for start, scale in _SCALES[package].items() if re.match(start, display_format or ""))
    return next(scales, None)

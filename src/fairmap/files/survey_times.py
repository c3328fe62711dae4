"""Convert dates and durations in Stata, SPSS and SAS files.

These files store a date as a plain number, and only the column's display format says what the number counts.
pyreadstat's own conversion is not used, because it covers only some formats and reads every duration as a time of day.
"""

import datetime as dt
import re
from dataclasses import dataclass
from typing import Any

_SECOND, _DAY = dt.timedelta(seconds=1), dt.timedelta(days=1)
_STATA_AND_SAS_EPOCH, _SPSS_EPOCH = dt.datetime(1960, 1, 1), dt.datetime(1582, 10, 14)
# In days. If even the shortest duration in a column is longer than this (ten years), the column is taken to hold
# timestamps whose display format shows only the time.
_LONGEST_DURATION = 3650
#: The Stata and SPSS display formats to write for a duration column that has none, such as one read from Parquet.
DURATION_FORMATS = {"stata": "%tcHH:MM:SS", "spss": "TIME11.2"}
# A Stata year always has 52 weeks. The last week includes the one or two days that are left over.
_WEEKS_A_YEAR = 52


@dataclass(frozen=True)
class TimeScale:
    """How a column stores times as numbers: as a count of `unit`s, or of calendar periods, since `epoch`."""

    # May be dt.datetime, which is a subclass of dt.date.
    kind: type[dt.date] | type[dt.timedelta]
    epoch: dt.datetime
    unit: dt.timedelta = _DAY
    # 52, 12, 4 or 2 if the numbers count calendar periods, and 0 if they count `unit`s.
    periods_a_year: int = 0

    def read(self, numbers: list[float | None]) -> list[Any]:
        """Convert a column of stored numbers to dates, timestamps, times of day or durations. None stays None.

        Durations become times of day if they are all from 0 up to 24 hours, and timestamps if they are all longer than
        `_LONGEST_DURATION`.
        """
        values = [None if number is None else self._read(number) for number in numbers]
        days = [value.days for value in values if isinstance(value, dt.timedelta)]
        if days and not any(days):
            return [None if value is None else (self.epoch + value).time() for value in values]
        if days and min(days) > _LONGEST_DURATION:
            return [None if value is None else self.epoch + value for value in values]
        return values

    def written(self, value: Any) -> float | None:
        """Convert a date, timestamp, time of day or duration to the number that the file stores. None stays None."""
        if value is None:
            return None
        if isinstance(value, dt.timedelta):
            return value / self.unit
        if isinstance(value, dt.time):
            value = dt.datetime.combine(self.epoch, value)
        if not self.periods_a_year:
            moment = value if isinstance(value, dt.datetime) else dt.datetime.combine(value, dt.time())
            return (moment - self.epoch) / self.unit
        if self.periods_a_year == _WEEKS_A_YEAR:
            period = min((value.timetuple().tm_yday - 1) // 7, _WEEKS_A_YEAR - 1)
        else:
            period = (value.month - 1) * self.periods_a_year // 12
        return float((value.year - self.epoch.year) * self.periods_a_year + period)

    def _read(self, number: float) -> Any:
        """Convert one stored number. A calendar period, such as a month, becomes its first day."""
        if self.periods_a_year:
            years, period = divmod(int(number // 1), self.periods_a_year)
            if self.periods_a_year == _WEEKS_A_YEAR:
                return dt.date(self.epoch.year + years, 1, 1) + 7 * period * _DAY
            return dt.date(self.epoch.year + years, 1 + period * 12 // self.periods_a_year, 1)
        if self.kind is dt.timedelta:
            return number * self.unit
        moment = self.epoch + number * self.unit
        return moment if self.kind is dt.datetime else moment.date()


# Users name their own SAS formats, such as HOURSF, so a built-in name must be followed by nothing but its width.
_SAS_WIDTH = r"\d*\.?\d*$"
# For each package, regular expressions for the start of a display format. The first that matches gives the scale.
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
        rf"(TIME|TIMEAMPM|TOD|HHMM|MMSS|HOUR|(B|E|IS)8601TM){_SAS_WIDTH}": TimeScale(
            dt.timedelta, _STATA_AND_SAS_EPOCH, _SECOND
        ),
        rf"(DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|YEAR|YYQC)|NLDATM[A-Z]*|(B|E|IS)8601D[TN]){_SAS_WIDTH}": TimeScale(
            dt.datetime, _STATA_AND_SAS_EPOCH, _SECOND
        ),
        rf"(DATE|NLDATE[A-Z]*|(WEEK|WORD)DAT[EX]|MONYY|YYMON|JULIAN|(B|E|IS)8601DA){_SAS_WIDTH}": TimeScale(
            dt.date, _STATA_AND_SAS_EPOCH
        ),
        # The optional last letter chooses the separator.
        rf"(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?{_SAS_WIDTH}": TimeScale(
            dt.date, _STATA_AND_SAS_EPOCH
        ),
    },
}


def time_scale(package: str, display_format: str | None) -> TimeScale | None:
    """Return the `TimeScale` of a display format, or None if the format is for plain numbers or text.

    `package` is "stata", "spss" or "sas".
    """
    scales = (scale for pattern, scale in _SCALES[package].items() if re.match(pattern, display_format or ""))
    return next(scales, None)

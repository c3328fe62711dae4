"""Dates and timestamps as people write them.

dateutil and pandas give the moment alone. A moved cell must be spelled like the others, which needs its layout too.
"""

import datetime as dt
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fairmap.stored import stored

_MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
_NAME = r"(?P<name>[A-Za-z]{3,9})"
_YEAR = r"(?P<year>\d{4}|\d{2})"
_CLOCK = (
    r"(?:(?:T|,? )(?P<hour>\d{1,2}):(?P<minute>\d{2})(?::(?P<second>\d{2})(?:\.(?P<fraction>\d{1,9}))?)?"
    r"(?: ?(?P<half>[AaPp][Mm]))? ?(?P<zone>Z|UTC|[-+]\d{2}(?::?\d{2})?)?)?"
)
_NAMED = [
    rf"(?P<day>\d{{1,2}})\.?[- /]{_NAME}\.?[- /]{_YEAR}",
    rf"{_NAME}\.? (?P<day>\d{{1,2}}),? {_YEAR}",
]
_YEAR_FIRST = r"(?P<year>\d{4})[-/.](?P<month>\d{1,2})[-/.](?P<day>\d{1,2})"
_YEAR_LAST = {
    "day-first": rf"(?P<day>\d{{1,2}})[-/.](?P<month>\d{{1,2}})[-/.]{_YEAR}",
    "month-first": rf"(?P<month>\d{{1,2}})[-/](?P<day>\d{{1,2}})[-/]{_YEAR}",
}
# ISO 8601's basic format, as in 20070321 or 20070321143000. A column that was once held as floats ends in ".0".
# Only likely years count, and 9999 for "never", so that few amounts pass for dates.
COMPACT_DATE = re.compile(
    r"(?P<year>(?:1[6-9]|2[01])\d\d|9999)(?P<month>\d\d)(?P<day>\d\d)"
    r"(?:T?(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)?)?(?:\.(?P<fraction>0))?(?P<half>)(?P<zone>Z)?",
    re.ASCII,
)
_PATTERNS = {
    order: [
        *(re.compile(date + _CLOCK, re.ASCII) for date in (_YEAR_FIRST, year_last, *_NAMED)),
        COMPACT_DATE,
    ]
    for order, year_last in _YEAR_LAST.items()
}
DATE_ORDERS = tuple(_PATTERNS)
_EPOCH = dt.datetime(1970, 1, 1)
_MICROSECOND = dt.timedelta(microseconds=1)


class Moment(NamedTuple):
    microseconds: int  # since 1970; in UTC where the text has an offset
    found: re.Match[str]

    @property
    def nanoseconds(self) -> int:
        """Past the last whole microsecond."""
        return int((self.found["fraction"] or "").ljust(9, "0")[6:])


def utc_offset(zone: str) -> dt.timedelta:
    digits = zone[1:].replace(":", "") if zone[:1] in ("+", "-") else "0"
    size = dt.timedelta(hours=int(digits[:2]), minutes=int(digits[2:] or 0))
    return -size if zone.startswith("-") else size


def parse_date(text: str, order: str) -> Moment | None:
    """Read a text. `order` says which comes first where the day and the month are both numbers."""
    found = next(filter(None, (pattern.fullmatch(text) for pattern in _PATTERNS[order])), None)
    if not found:
        return None
    part = found.groupdict("")
    if name := part.get("name", "").casefold():
        month = next((k for k, full in enumerate(_MONTHS, 1) if full.startswith(name)), 0)
    else:
        month = int(part["month"])
    year, hour = int(part["year"]), int(part["hour"] or 0)
    if len(part["year"]) == 2:
        year += 2000 if year < 40 else 1900
    if part["half"]:
        hour = hour % 12 + 12 * (part["half"].casefold() == "pm")
    clock = hour, int(part["minute"] or 0), int(part["second"] or 0), int(part["fraction"].ljust(6, "0")[:6])
    try:
        local = dt.datetime(year, month, int(part["day"]), *clock)
    except ValueError:
        return None
    return Moment((local - _EPOCH - utc_offset(part["zone"])) // _MICROSECOND, found)


def possible_orders(texts: Sequence[str]) -> list[str]:
    return [order for order in DATE_ORDERS if all(parse_date(text, order) for text in texts)]


def _layout(found: re.Match[str]) -> list[str]:
    """A text cut at its fields: literal, field name, literal, ..., literal."""
    pieces, end = [], 0
    for field in sorted((f for f, text in found.groupdict().items() if text), key=found.start):
        pieces += [found.string[end : found.start(field)], field]
        end = found.end(field)
    return [*pieces, found.string[end:]]


@stored("date_style")
class DateStyle:
    """One way to write every date of a column."""

    order: str
    layout: list[str]
    widths: dict[str, int]  # digits that each field is padded to; for a month's name, 3 or 9
    capitals: list[str]  # the fields written all in capitals
    zone: str

    @classmethod
    def learn(cls, moments: Sequence[Moment], order: str) -> "DateStyle":
        layouts = [tuple(_layout(moment.found)) for moment in moments]
        counts = Counter(layouts)
        # The fullest clock wins over the commonest, so that no cell loses its time of day.
        layout = max(
            counts, key=lambda layout: (len({"hour", "second", "fraction"} & {*layout}), counts[layout])
        )
        matches = [moment.found for moment, other in zip(moments, layouts, strict=True) if other == layout]
        widths = {
            field: (max if field in ("name", "fraction", "year") else min)(len(m[field]) for m in matches)
            for field in layout[1::2]
        }
        capitals = [field for field in widths if matches[0][field].isupper()]
        zone = Counter(m["zone"] or "" for m in matches).most_common(1)[0][0]
        return cls(order, list(layout), widths, capitals, zone)

    def writes(self, texts: Sequence[str], moments: Sequence[Moment]) -> bool:
        return all(
            self.spell(m.microseconds, m.nanoseconds) == text for text, m in zip(texts, moments, strict=True)
        )

    def spell(self, microseconds: int, nanoseconds: int = 0) -> str:
        at = _moment(microseconds + utc_offset(self.zone) // _MICROSECOND)
        month = _MONTHS[at.month - 1].title()
        short_year = self.widths["year"] == 2 and 1940 <= at.year < 2040
        fields = {
            "year": at.year % 100 if short_year else at.year,
            "month": at.month,
            "name": month[:3] if self.widths.get("name") == 3 else month,
            "day": at.day,
            "hour": (at.hour % 12 or 12) if "half" in self.widths else at.hour,
            "minute": at.minute,
            "second": at.second,
            "fraction": f"{at.microsecond:06}{nanoseconds:03}"[: self.widths.get("fraction")],
            "half": "pm" if at.hour >= 12 else "am",
            "zone": self.zone,
        }
        pieces = list(self.layout)
        for k in range(1, len(pieces), 2):
            field, value = pieces[k], fields[pieces[k]]
            text = str(value).zfill(self.widths[field]) if isinstance(value, int) else str(value)
            pieces[k] = text.upper() if field in self.capitals else text
        return "".join(pieces)


def _moment(microseconds: int) -> dt.datetime:
    """A rounded bound may lie just outside the years 1 to 9999, and then becomes their first or last day."""
    since_epoch = microseconds * _MICROSECOND
    if since_epoch > dt.datetime.max - _EPOCH:
        return dt.datetime(9999, 12, 31)
    return _EPOCH + max(since_epoch, dt.datetime.min - _EPOCH)


def iso_text(microseconds: int, nanoseconds: int = 0) -> str:
    at = _moment(microseconds)
    return f"{at.isoformat(timespec='microseconds')}{nanoseconds:03}" if nanoseconds else at.isoformat()

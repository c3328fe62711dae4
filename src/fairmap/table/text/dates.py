"""Parse dates and timestamps, and format new ones in the same layout.

dateutil and pandas return only the point in time. A mapped value must be written like the other values in its column,
so this parser also records the layout of the text.
"""

import datetime as dt
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from fairmap.stored import stored
from fairmap.table.text.words import narrowed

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
# ISO 8601's basic format, as in 20070321 or 20070321143000, with an optional ".0" from a column once stored as floats.
# Only the years 1600 to 2199 match, and 9999 for "never", so that few amounts are mistaken for dates. The empty group
# "half" (AM or PM) is there because `parse_date` expects it in every pattern.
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
_YEAR_LAST_START = re.compile(r"\d{1,2}[-/.]\d")
DATE_ORDERS = tuple(_PATTERNS)
_EPOCH = dt.datetime(1970, 1, 1)
_MICROSECOND = dt.timedelta(microseconds=1)


class Moment(NamedTuple):
    """A parsed date or timestamp."""

    microseconds: int  # Since 1970-01-01. Converted to UTC if the text has a UTC offset.
    found: re.Match[str]  # The regular expression's match, which records the layout of the original text.

    @property
    def nanoseconds(self) -> int:
        """The nanoseconds after the last whole microsecond, from 0 to 999."""
        return int((self.found["fraction"] or "").ljust(9, "0")[6:])


@cache
def utc_offset(zone: str) -> dt.timedelta:
    """Parse an offset such as "+05:30" or "-08". "Z", "UTC" and the empty string give zero."""
    digits = zone[1:].replace(":", "") if zone[:1] in ("+", "-") else "0"
    size = dt.timedelta(hours=int(digits[:2]), minutes=int(digits[2:] or 0))
    return -size if zone.startswith("-") else size


def parse_date(text: str, order: str) -> Moment | None:
    """Parse a date or a timestamp, or return None if the text is not a valid one.

    `order` is "day-first" or "month-first". It matters only if the day and the month are both numbers and come before
    the year. A two-digit year is taken to be from 1940 to 2039.
    """
    text = narrowed(text)
    match = next(filter(None, (pattern.fullmatch(text) for pattern in _PATTERNS[order])), None)
    if not match:
        return None
    fields = match.groupdict("")
    if name := fields.get("name", "").casefold():
        month = next((k for k, full in enumerate(_MONTHS, 1) if full.startswith(name)), 0)
    else:
        month = int(fields["month"])
    year = int(fields["year"])
    hour = int(fields["hour"] or 0)
    if len(fields["year"]) == 2:
        year += 2000 if year < 40 else 1900
    if fields["half"]:
        hour = hour % 12 + 12 * (fields["half"].casefold() == "pm")
    clock = (
        hour,
        int(fields["minute"] or 0),
        int(fields["second"] or 0),
        int(fields["fraction"].ljust(6, "0")[:6]),
    )
    try:
        local = dt.datetime(year, month, int(fields["day"]), *clock)
    except ValueError:
        return None
    return Moment((local - _EPOCH - utc_offset(fields["zone"])) // _MICROSECOND, match)


def could_be_date(text: str) -> bool:
    """Return whether the text is a date with either the day or the month first."""
    return any(parse_date(text, order) for order in DATE_ORDERS)


def possible_orders(texts: Sequence[str]) -> list[str]:
    """Return the date orders under which every text is a valid date."""
    ambiguous = order_dependent(texts)
    orders = [order for order in DATE_ORDERS if all(parse_date(text, order) for text in ambiguous)]
    others = (text for text in texts if not _YEAR_LAST_START.match(narrowed(text)))
    return orders if orders and all(parse_date(text, orders[0]) for text in others) else []


def order_dependent(texts: Sequence[str]) -> list[str]:
    """Return the texts that start with a day and a month in digits. Any other text is read alike in both orders."""
    return [text for text in texts if _YEAR_LAST_START.match(narrowed(text))]


def _layout(match: re.Match[str]) -> list[str]:
    """Split a matched date into alternating literal text and field names, starting and ending with literal text.

    For example, "2024-01-31" gives ["", "year", "-", "month", "-", "day", ""].
    """
    pieces, end = [], 0
    for field in sorted((f for f, text in match.groupdict().items() if text), key=match.start):
        pieces += [match.string[end : match.start(field)], field]
        end = match.end(field)
    return [*pieces, match.string[end:]]


@stored("date_style")
class DateStyle:
    """The format in which a column writes its dates."""

    # "day-first", "month-first", or "" if no fitted date depended on the order.
    order: str
    # Alternating literal text and field names. See `_layout`.
    layout: list[str]
    # The number of digits that each field is padded to. For a month's name, 3 abbreviates it.
    widths: dict[str, int]
    # The fields that are written in upper case.
    capitals: list[str]
    # The time zone suffix, such as "Z" or "+01:00". Every timestamp is converted to this zone.
    zone: str

    @classmethod
    def learn(cls, moments: Sequence[Moment], order: str) -> "DateStyle":
        """Infer a style from a column's parsed dates. `order` is the date order that they were parsed with."""
        layouts = [tuple(_layout(moment.found)) for moment in moments]
        counts = Counter(layouts)
        # Prefer the layout with the most precise time, and only then the most common, so that no value loses its time
        # of day.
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
        """Return whether this style reproduces every text exactly from its parsed value."""
        return all(
            self.spell(m.microseconds, m.nanoseconds) == text for text, m in zip(texts, moments, strict=True)
        )

    def spell(self, microseconds: int, nanoseconds: int = 0) -> str:
        """Format a point in time, given as microseconds since 1970 plus any remaining nanoseconds, in this style."""
        local = _to_datetime(microseconds + utc_offset(self.zone) // _MICROSECOND)
        month = _MONTHS[local.month - 1].title()
        short_year = self.widths["year"] == 2 and 1940 <= local.year < 2040
        fields = {
            "year": local.year % 100 if short_year else local.year,
            "month": local.month,
            "name": month[:3] if self.widths.get("name") == 3 else month,
            "day": local.day,
            "hour": (local.hour % 12 or 12) if "half" in self.widths else local.hour,
            "minute": local.minute,
            "second": local.second,
            "fraction": f"{local.microsecond:06}{nanoseconds:03}"[: self.widths.get("fraction")],
            "half": "pm" if local.hour >= 12 else "am",
            "zone": self.zone,
        }
        pieces = list(self.layout)
        for k in range(1, len(pieces), 2):
            field, value = pieces[k], fields[pieces[k]]
            text = str(value).zfill(self.widths[field]) if isinstance(value, int) else str(value)
            pieces[k] = text.upper() if field in self.capitals else text
        return "".join(pieces)


def _to_datetime(microseconds: int) -> dt.datetime:
    """Convert microseconds since 1970 to a datetime, clamped to the years 1 to 9999.

    Clamping is needed because a column's bounds are rounded outward, and may fall just outside those years.
    """
    since_epoch = microseconds * _MICROSECOND
    if since_epoch > dt.datetime.max - _EPOCH:
        return dt.datetime(9999, 12, 31)
    return _EPOCH + max(since_epoch, dt.datetime.min - _EPOCH)


def iso_text(microseconds: int, nanoseconds: int = 0) -> str:
    timestamp = _to_datetime(microseconds)
    return (
        f"{timestamp.isoformat(timespec='microseconds')}{nanoseconds:03}"
        if nanoseconds
        else timestamp.isoformat()
    )

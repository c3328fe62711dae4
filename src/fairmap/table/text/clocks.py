"""Times of day and durations as people and programs write them: 9:30 PM, 21:30:00, 3 days 04:00:00."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from fairmap.stored import stored

_CLOCK = re.compile(
    r"(?:(?P<days>-?\d+)(?P<day_word> days?,? )\+?|(?P<minus>-))?(?P<hour>\d{1,6}):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:\.(?P<fraction>\d{1,9}))?)?(?P<half> ?[AaPp][Mm])?",
    re.ASCII,
)
_SECOND = 10**9


class Clock(NamedTuple):
    nanoseconds: int
    fields: dict[str, str]


def parse_clock(text: str) -> Clock | None:
    if not (found := _CLOCK.fullmatch(text)):
        return None
    fields = found.groupdict("")
    days, hour, minute, second = (int(fields[name] or 0) for name in ("days", "hour", "minute", "second"))
    if fields["half"]:
        hour = hour % 12 + 12 * ("p" in fields["half"].casefold())
    total = (((days * 24 + hour) * 60 + minute) * 60 + second) * _SECOND + int(
        fields["fraction"].ljust(9, "0")
    )
    return Clock(-total if fields["minus"] else total, fields)


@stored("clock_style")
class ClockStyle:
    """One way to write every time of a column. The default is one that Python and pandas read."""

    day_word: str = ""  # what stands between the days and the hours, if days are written
    hour_width: int = 2
    seconds: bool = True
    decimals: int = 9
    morning: str = ""  # such as " AM", on a 12-hour clock

    @classmethod
    def learn(cls, clocks: Sequence[Clock]) -> "ClockStyle":
        def longest(name: str) -> str:
            return max((clock.fields[name] for clock in clocks), key=len, default="")

        width = min((len(clock.fields["hour"]) for clock in clocks), default=2)
        morning = longest("half").translate(str.maketrans("Pp", "Aa"))
        return cls(
            longest("day_word"), min(width, 2), bool(longest("second")), len(longest("fraction")), morning
        )

    def writes(self, texts: Sequence[str], clocks: Sequence[Clock]) -> bool:
        return all(self.spell(clock.nanoseconds) == text for text, clock in zip(texts, clocks, strict=True))

    def spell(self, nanoseconds: int) -> str:
        if self.day_word:
            days, nanoseconds = divmod(nanoseconds, 86_400 * _SECOND)
            start = f"{days}{self.day_word}"
        else:
            start = "-" * (nanoseconds < 0)
        seconds, fraction = divmod(abs(nanoseconds), _SECOND)
        hour, half = seconds // 3600, self.morning
        if half:
            hour, half = hour % 12 or 12, half.translate(str.maketrans("Aa", "Pp")) if hour >= 12 else half
        end = f":{seconds % 60:02}" * self.seconds + f".{fraction:09}"[: self.decimals + 1] * bool(
            self.decimals
        )
        return f"{start}{hour:0{self.hour_width}}:{seconds // 60 % 60:02}{end}{half}"

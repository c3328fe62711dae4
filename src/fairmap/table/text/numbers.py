"""Numbers as people write them: decimal commas, thousands separators, currency and percent signs.

`float` and pandas give the value alone. A moved cell must be spelled like the others, which needs its marks too.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from fairmap.stored import stored

_UNIT = r"(?:[$€£¥₹%]|R\$|US\$|CHF|EUR|USD|GBP|kr\.?|zł)"
_MINUS = "-\N{MINUS SIGN}"
_SPACERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    return re.compile(
        rf"(?P<bracket>\()?(?P<early>[{_MINUS}+])?(?P<prefix>{_UNIT}\s?)?(?P<late>[{_MINUS}])?"
        rf"(?P<whole>0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:(?P<spacer>[{other}{_SPACERS}])[0-9]{{3}})+)?"
        rf"(?:[{mark}](?P<fraction>[0-9]*))?(?P<exponent>[eE][-+]?[0-9]{{1,3}})?"
        rf"(?P<suffix>\s?{_UNIT})?(?(bracket)\))"
    )


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}

_PLAIN_LINES = re.compile(r"(?:-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:\n|\Z))*+")


class Numeral(NamedTuple):
    """A number's exact digits, and the marks that it was written with."""

    negative: bool
    whole: str
    fraction: str
    sign: str = ""
    prefix: str = ""
    suffix: str = ""
    spacer: str = ""

    @classmethod
    def of(cls, value: float) -> "Numeral":
        whole, _, fraction = np.format_float_positional(abs(value), trim="-").partition(".")
        return cls(value < 0, whole, fraction)

    @property
    def value(self) -> float:
        return float(f"{'-' * self.negative}{self.whole or 0}.{self.fraction}")

    @property
    def unit(self) -> str:
        return (self.prefix + self.suffix).strip()


def parse_number(text: str, mark: str) -> Numeral | None:
    """Read a text whose decimal mark is `mark`. A code such as 00731 or 2_1 is no number."""
    found = _PATTERNS[mark].fullmatch(text)
    if not found:
        return None
    bracket, early, prefix, late, whole, spacer, fraction, exponent, suffix = found.groups("")
    if not (whole or fraction) or len(bracket + early + late) > 1:
        return None
    if spacer:
        whole = whole.replace(spacer, "")
        if not whole.isdigit():
            return None
    if exponent:
        # With no sign and no fraction, only one digit may stand before the letter: 412E8 is a code.
        if exponent[1].isdigit() and not fraction and len(whole) > 1:
            return None
        whole, _, fraction = format(Decimal(f"{whole or 0}.{fraction}{exponent}"), "f").partition(".")
    sign = "(" if bracket else "late" if late else early
    return Numeral(sign not in ("", "+"), whole, fraction, sign, prefix, suffix, spacer)


def possible_marks(texts: Sequence[str]) -> list[str]:
    """The decimal marks under which every text is a number."""
    if len(texts) > 8:
        lines = "\n".join(texts)
        if lines.count("\n") == len(texts) - 1 and _PLAIN_LINES.fullmatch(lines):
            # Only three digits after the point could be thousands.
            if "." not in lines:
                return list(_PATTERNS)
            if re.search(r"\.(?![0-9]{3}$)", lines, re.MULTILINE):
                return ["."]
    return [mark for mark in _PATTERNS if all(parse_number(text, mark) for text in texts)]


def _commonest(values: Iterable[str]) -> str:
    return next((value for value, _ in Counter(values).most_common(1)), "")


@stored("number_style")
class NumberStyle:
    """One way to write every number of a column."""

    mark: str = "."
    spacer: str = ""
    prefix: str = ""
    suffix: str = ""
    minus: str = "-"  # or "(" for brackets, or "late" for a sign after the prefix
    plus: str = ""
    places: int = 0  # decimals are padded to this many
    bare_wholes: bool = False  # 2 beside 2.50
    bare_fractions: bool = False  # .5 for 0.5
    template: str = ""  # for exponents: a %-format, or "%r"

    @classmethod
    def learn(cls, texts: Sequence[str], numerals: Sequence[Numeral], mark: str) -> "NumberStyle":
        lengths = Counter(len(n.fraction) for n in numerals)
        padded = Counter(len(n.fraction) for n in numerals if n.fraction.endswith("0"))
        places = next((length for length, _ in padded.most_common(1)), 0)
        if not padded and len(lengths) == 1 and len(numerals) >= 5:
            (places,) = lengths
        padded_wholes = sum(bool(n.fraction) and not n.fraction.strip("0") for n in numerals)
        style = cls(
            mark=mark,
            spacer=_commonest(n.spacer for n in numerals if len(n.whole) > 3),
            prefix=_commonest(n.prefix for n in numerals if n.prefix),
            suffix=_commonest(n.suffix for n in numerals if n.suffix),
            minus=_commonest(n.sign for n in numerals if n.negative) or "-",
            plus=_commonest(n.sign for n in numerals if not n.negative and n.value),
            places=places,
            bare_wholes=lengths[0] > padded_wholes,
            bare_fractions=sum(n.whole == "" for n in numerals)
            > sum(n.whole == "0" and bool(n.fraction.strip("0")) for n in numerals),
        )
        if sample := next((text for text in texts if re.search("[0-9][eE][-+]", text)), ""):
            letter = "E" if "E" in sample else "e"
            digits = len(sample.partition(letter)[0].partition(mark)[2])
            for template in ("%r", f"%.{digits}{letter}", "%g", "%.15g", "%.17g"):
                if replace(style, template=template).writes(texts, numerals):
                    return replace(style, template=template)
        return style

    def writes_plainly(self, texts: Sequence[str]) -> bool:
        """A quick `writes` for the usual case, in which `float` reads every text and none needs respelling."""
        if replace(self, places=0, bare_wholes=False).__dict__ != NumberStyle().__dict__:
            return False
        fraction = rf"\.[0-9]{{{self.places}}}(?:[0-9]*[1-9])?" if self.places else r"\.[0-9]*[1-9]"
        if self.bare_wholes or not self.places:
            fraction = rf"(?:(?!\.0+$){fraction})?"
        lines = rf"(?:-?(?:0|[1-9][0-9]*+){fraction}(?:\n|\Z))*+"
        return bool(re.fullmatch(lines, "\n".join(texts), re.MULTILINE))

    def writes(self, texts: Sequence[str], numerals: Sequence[Numeral]) -> bool:
        return all(self.spell(numeral) == text for text, numeral in zip(texts, numerals, strict=True))

    def spell(self, numeral: Numeral) -> str:
        if self.template:
            return (self.template % numeral.value).replace(".", self.mark)
        whole, fraction = numeral.whole or "0", numeral.fraction.rstrip("0")
        is_zero = whole == "0" and not fraction
        if self.bare_fractions and whole == "0" and fraction:
            whole = ""
        if fraction or not self.bare_wholes:
            fraction = fraction.ljust(self.places, "0")
        if self.spacer and whole:
            whole = f"{int(whole):,}".replace(",", self.spacer)
        digits = (whole + self.mark + fraction if fraction else whole) + self.suffix
        if not numeral.negative:
            return ("" if is_zero else self.plus) + self.prefix + digits
        if self.minus == "(":
            return f"({self.prefix}{digits})"
        return f"{self.prefix}-{digits}" if self.minus == "late" else self.minus + self.prefix + digits


def could_be_number(text: str) -> bool:
    """Under either decimal mark."""
    return any(parse_number(text, mark) for mark in ".,")

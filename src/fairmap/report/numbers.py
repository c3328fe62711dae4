"""Format figures as text. A figure that is None, because it could not be computed, is written "undefined"."""

import math
from collections.abc import Callable

import numpy as np

from fairmap.auditing.metrics.estimates import Estimate

UNDEFINED = "undefined"


def number(figure: Estimate | float | None, places: int = 3) -> str:
    value = figure.value if isinstance(figure, Estimate) else figure
    return UNDEFINED if value is None else f"{value:.{places}f}"


def percent(figure: Estimate | float | None) -> str:
    value = figure.value if isinstance(figure, Estimate) else figure
    return UNDEFINED if value is None else f"{value:.1%}"


def impact_ratio(value: float) -> str:
    """Format an impact ratio with two decimals. One that just fails the four-fifths rule never reads as 0.80."""
    return number(min(value, 0.7999), 4) if 0.795 <= value < 0.8 else number(value, 2)


def with_interval(figure: Estimate | None, places: int = 3) -> str:
    """Format an estimate as "0.512 (0.49 to 0.53)". `places` applies only to the ends of the interval."""
    if figure is None or figure.low is None:
        return number(figure)
    return f"{number(figure)} ({number(figure.low, places)} to {number(figure.high, places)})"


def of(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,}"


def amount(value: float | None, *, signed: bool = False) -> str:
    """Format a value in a column's own units: with four significant digits, or from 1,000 up as a whole number."""
    if value is None:
        return UNDEFINED
    if abs(value) >= 999.95:  # the smallest value that rounds to 1,000 at four digits
        return format(value, "+,.0f" if signed else ",.0f")
    return np.format_float_positional(value, 4, fractional=False, trim="-", sign=signed)


def in_brackets(figure: Estimate | None, written: Callable[[float | None], str]) -> str:
    """Format an estimate and the ends of its interval, each with the function `written`."""
    if figure is None or figure.low is None:
        return written(figure.value if figure else None)
    return f"{written(figure.value)} ({written(figure.low)} to {written(figure.high)})"


def at_most(bound: float) -> str:
    """Format an upper bound with three decimals. It is rounded up, so that the printed figure is still a bound."""
    return f"{math.ceil(bound * 1000 - 1e-6) / 1000:.3f}"


def points(gain: Estimate) -> str:
    """Format a gain in accuracy. A negative one is noise, and is written as none."""
    size = max(round(100 * gain.value), 0)
    return f"{size} point{'' if size == 1 else 's'}"

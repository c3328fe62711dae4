"""How a figure is written. One that cannot be worked out is called undefined."""

import math

import numpy as np

from fairmap.auditing.metrics.estimates import Estimate

UNDEFINED = "undefined"


def number(figure: Estimate | float | None, places: int = 3) -> str:
    value = figure.value if isinstance(figure, Estimate) else figure
    return UNDEFINED if value is None else f"{value:.{places}f}"


def percent(figure: Estimate | float | None) -> str:
    value = figure.value if isinstance(figure, Estimate) else figure
    return UNDEFINED if value is None else f"{value:.1%}"


def with_interval(figure: Estimate | None, places: int = 3) -> str:
    if figure is None or figure.low is None:
        return number(figure)
    return f"{number(figure)} ({number(figure.low, places)} to {number(figure.high, places)})"


def of(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,}"


def amount(value: float | None, *, signed: bool = False) -> str:
    """In a column's own units, with four digits or all its whole ones."""
    if value is None:
        return UNDEFINED
    if abs(value) >= 999.95:
        return format(value, "+" * signed + ",.0f")
    return np.format_float_positional(value, 4, fractional=False, trim="-", sign=signed)


def at_most(bound: float) -> str:
    """Rounded up, so that it is still a bound."""
    return f"{math.ceil(bound * 1000 - 1e-6) / 1000:.3f}"

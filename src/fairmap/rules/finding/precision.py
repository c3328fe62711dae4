"""Find the columns whose last digits come from how they were stored or printed."""

from dataclasses import replace

import numpy as np

from fairmap.arrays import Floats, differs
from fairmap.rules.computed import Computed
from fairmap.rules.finding.search import RuleSearch
from fairmap.rules.precision import BinaryNoise, Precision, with_digits

# The bits of the mantissa, whether further ones are cut off, and the divisor: a 32-bit float, SAS numbers of 5 and 6
# bytes, and 64-bit or 32-bit floats that were then divided by a power of ten.
_FORMATS = (
    (24, False, 1),
    (29, True, 1),
    (37, True, 1),
    *((bits, False, divisor) for bits in (53, 24) for divisor in (10, 100, 1000)),
)


def add_binary_noise(search: RuleSearch) -> None:
    """Find columns with floating-point artefacts, such as 6.199999809 for 6.2, and add a `BinaryNoise` rule for each.

    The rule adds a derived column with the clean numbers, which other rules then use in place of the original column.
    """
    for j in search.free if search.settings.precision.enabled else []:
        if search.columns[j].kind == "decimal" and (rule := _binary_noise(search, j)):
            search.add_with_parts(rule, ordered=True)
            search.defined.add(j)
            search.usable.remove(j)


def add_precisions(search: RuleSearch) -> None:
    """Add a `Precision` rule for each column that has a fixed number of significant digits.

    If a `Computed` rule writes the column, that rule gets the precision too, so that it rounds its result only once.
    """
    for j in search.ordered if search.settings.precision.enabled else []:
        if j not in search.fixed and (rule := precision_of(search, j)):
            for writer in search.writers.get(j, []):
                if isinstance(writer, Computed):
                    search.replace(writer, replace(writer, precision=rule))
            search.add(rule)


def precision_of(search: RuleSearch, j: int) -> Precision | None:
    """Return a `Precision` rule with the fewest significant digits that reproduce column j's values.

    Returns None if no rule is needed, because interpolated values would hardly ever have more digits.
    """
    discretiser, distinct = search.discretisers[j], _distinct_values(search, j)
    if search.columns[j].kind not in ("integer", "decimal") or discretiser.empty_gaps.all():
        return None
    # Try the strictest precision first. None (single precision) comes between 7 and 8 digits, because a 32-bit float
    # holds about seven digits, and its shortest text has up to nine.
    rules = (Precision(j, digits) for digits in (*range(1, 8), None, *range(8, 16)))
    rule = next((rule for rule in rules if np.array_equal(rule.shortened(distinct), distinct)), None)
    new_values = discretiser.snap(distinct[:-1] + np.diff(distinct) / np.e)
    return (
        rule
        if rule and (rule.shortened(new_values) != new_values).sum() >= search.settings.fewest_values
        else None
    )


def _binary_noise(search: RuleSearch, j: int) -> BinaryNoise | None:
    """Return the `BinaryNoise` rule that explains column j's last digits, or None if none of the `_FORMATS` does.

    The first format that fits is used, with the number of printed digits that reproduces the most values.
    """
    distinct = _distinct_values(search, j)
    for bits, truncates, divisor in _FORMATS:
        # The rounding errors show only where more digits were printed than the mantissa holds.
        held = min(int(bits * np.log10(2)) + 2, 14)
        if (with_digits(distinct, held) != distinct).sum() < search.settings.fewest_values:
            continue
        rules = [
            BinaryNoise(j, len(search.columns), bits, truncates, divisor, digits, np.zeros(0))
            for digits in (17, 16, 15)
        ]
        typed = rules[0].as_typed(distinct)
        rule = max(rules, key=lambda rule: (rule.as_printed(typed) == distinct).sum())
        # Printing can alter digits past the 14th, so a tolerance is allowed. The errors of a 64-bit float lie only
        # in those digits, so that format must match exactly.
        tolerance = 1e-14 * np.maximum(np.abs(distinct), 0.1) if bits < 53 else 0
        if np.mean(np.abs(rule.as_stored(typed) - distinct) <= tolerance) >= 0.95:
            frequent = np.unique(search.storable(search.values[:, j]))
            return replace(
                rule, misprinted=frequent[differs(rule.as_printed(rule.as_typed(frequent)), frequent)]
            )
    return None


def _distinct_values(search: RuleSearch, j: int) -> Floats:
    """Return at most about 500 of column j's distinct values, spread over the column's range."""
    distinct = np.unique(search.values[~np.isnan(search.values[:, j]), j])
    return distinct[:: len(distinct) // 500 + 1]

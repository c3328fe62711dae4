"""Heuristics that distinguish numeric codes, such as postal codes and patient numbers, from amounts.

Each function takes `distinct`, the sorted distinct values of a column, of shape (n_distinct,).
"""

import re

import numpy as np

from fairmap.arrays import Floats

# The fewest distinct values for a column to count as codes. With fewer, the distinction matters little, because a
# numeric column with so few values is mapped only onto those values anyway.
_FEWEST_CODES = 33
# Column names that suggest codes. The last word decides: "patient number" and "zip code" match, but "number of visits"
# and "zip income" do not. A name whose first word is "id" also matches.
_CODE_NAME = re.compile(r"(\b(id|identifier|no|nr|number|zip|postal|(tele)?phone|ssn)|code)$|^id\b")
# The smallest median for a column with such a name. Smaller values, as in "visit number", are usually counts.
_LEAST_CODE = 100
# A column is read as codes, such as postcodes, only if its median value has at least this many digits. Shorter numbers
# are just as likely to be scores or measurements.
_FEWEST_DIGITS = 4
# The share of codes that must have the median number of digits. It is below 1 because some codes lose a leading zero.
_SAME_WIDTH = 0.85
# The share that must have that many digits or one fewer. It is below 1 because a few values may stand for "unknown".
_NEARLY_SAME_WIDTH = 0.97
# The largest share of codes that may end in 0 or 5. A fifth do so by chance, whereas amounts are often rounded.
_MOST_ROUND = 0.5
# The smallest gap between two codes is expected to be below this. Amounts that were converted from a larger unit, such
# as yearly pay from monthly pay, have only larger gaps.
_SMALLEST_UNIT = 5
# The significance level of the test for uniformity. One column of random identifiers in a thousand fails it.
_UNIFORM_P = 1e-3
# The share of values that must lie in the lowest or the highest tenth of the range. That share is 0.2 for uniform
# values, and about 0.04 for normal ones.
_LEAST_AT_THE_ENDS = 0.12
# With fewer digits than this, evenly spread numbers could also be salaries. They then count as identifiers only if they
# span nearly the whole range of numbers with that many digits.
_IDENTIFIER_DIGITS = 6
# Unrounded numbers that all have the same number of digits are identifiers if they have this many, since amounts so
# large differ in length or are rounded. With two digits fewer, they must also fill their whole range uniformly.
_LONG_IDENTIFIER_DIGITS = 9
# Unix times are long and of equal length too. These are the years 1998 to 2039, in seconds.
_UNIX_TIMES = (9e8, 2.2e9)


def is_named_like_codes(name: str, distinct: Floats) -> bool:
    """Return whether the column's name suggests codes, and its values are numerous and large enough to be codes.

    The name is needed because codes that seldom repeat cannot be distinguished from amounts by their values alone.
    """
    # Split the name into words at camelCase boundaries, punctuation and digits.
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", " ", name).casefold().strip()
    return bool(
        _CODE_NAME.search(words) and len(distinct) >= _FEWEST_CODES and np.median(distinct) >= _LEAST_CODE
    )


def is_written_like_codes(distinct: Floats) -> bool:
    """Return whether the values look like codes: integers of about equal length, not rounded, with irregular gaps."""
    if len(distinct) < _FEWEST_CODES or (distinct % 1).any():
        return False
    digits = np.floor(np.log10(distinct.clip(1))) + 1
    gaps = np.diff(distinct)
    shorter = np.median(digits) - digits
    return bool(
        np.median(digits) >= _FEWEST_DIGITS
        and np.mean(shorter == 0) >= _SAME_WIDTH
        and np.mean((shorter == 0) | (shorter == 1)) >= _NEARLY_SAME_WIDTH
        and np.mean(distinct % 5 == 0) <= _MOST_ROUND
        # On a regular grid, the typical gap equals the greatest common divisor of all the gaps.
        and np.median(gaps) > np.gcd.reduce(gaps.astype(np.int64))
        and (gaps.min() < _SMALLEST_UNIT or is_drawn_by_lot(distinct))
    )


def is_drawn_by_lot(distinct: Floats) -> bool:
    """Return whether the values look like random identifiers: long numbers of equal length, spread uniformly."""
    scaled = (distinct - distinct[0]) / np.ptp(distinct)
    digits = len(str(int(distinct[-1])))
    is_long = digits >= _IDENTIFIER_DIGITS or np.ptp(distinct) > 0.85 * 10**digits
    reaches_ends = np.mean(np.abs(scaled - 0.5) > 0.4) >= _LEAST_AT_THE_ENDS
    if len(str(int(distinct[0]))) != digits or not is_long or not reaches_ends:
        return False
    # Imported here because it is slow to import, and few columns get this far.
    from scipy.stats import kstest

    return bool(kstest(scaled, "uniform").pvalue > _UNIFORM_P)


def is_long_identifier(distinct: Floats) -> bool:
    """Return whether the values look like case or account numbers: long unrounded integers of about equal length."""
    if len(distinct) < _FEWEST_CODES or distinct[0] <= 0 or np.mean(distinct % 5 == 0) > _MOST_ROUND:
        return False
    digits = np.floor(np.log10(distinct)) + 1
    usual = np.median(digits)
    is_time = any(
        _UNIX_TIMES[0] < distinct[0] / unit and distinct[-1] / unit < _UNIX_TIMES[1] for unit in (1, 1e3, 1e6)
    )
    if is_time or digits.max() > usual or usual < _LONG_IDENTIFIER_DIGITS - 2:
        return False
    if usual < _LONG_IDENTIFIER_DIGITS:
        return bool(np.ptp(distinct) > _SAME_WIDTH * 10**usual and is_drawn_by_lot(distinct))
    # Still longer numbers may include some that have lost a leading zero.
    return bool(
        np.mean(digits == usual) >= (_SAME_WIDTH if usual > _LONG_IDENTIFIER_DIGITS else _NEARLY_SAME_WIDTH)
    )


def is_numbering(distinct: Floats) -> bool:
    """Return whether the values look like serial numbers: integers in which at least 95% of the gaps are 1."""
    return not (distinct % 1).any() and bool(np.mean(np.diff(distinct) == 1) >= 0.95)

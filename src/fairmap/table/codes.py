"""Tell whole numbers that name things, as postal codes and patient numbers do, from amounts."""

import re

import numpy as np

from fairmap.arrays import Floats

_FEWEST_CODES = 33  # a column with fewer values takes only those anyway
# The last word decides: "patient number" and "zip code" are codes, "number of visits" and "zip income" are not.
_CODE_NAME = re.compile(r"(\b(id|identifier|no|nr|number|zip|postal|(tele)?phone|ssn)|code)$|^id\b")
_LEAST_CODE = 100  # under a name such as "visit number", smaller numbers are usually counts
_FEWEST_DIGITS = 4  # shorter numbers are scores and measurements at least as often
# Shares of the codes: of one width, and of that or one less. Some lose a leading zero, and a few stand for "unknown".
_SAME_WIDTH, _NEARLY_SAME_WIDTH = 0.85, 0.97
_MOST_ROUND = 0.5  # of the codes end in 0 or 5. A fifth do by chance, and amounts are often rounded.
_SMALLEST_UNIT = 5  # amounts converted from a larger unit are never neighbours, as some of many codes are
_UNIFORM_P = 1e-3  # one column of identifiers in a thousand fails the test
# of the values lie in the range's outer tenths: 0.2 if they are even, 0.04 if normal
_LEAST_AT_THE_ENDS = 0.12
# with fewer, even spread also suits a salary, unless it fills every number of that width
_IDENTIFIER_DIGITS = 6


def is_named_like_codes(name: str, distinct: Floats) -> bool:
    """Whether the header says that many whole numbers are codes. Codes that seldom recur look just like amounts."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", " ", name).casefold().strip()
    return bool(
        _CODE_NAME.search(words) and len(distinct) >= _FEWEST_CODES and np.median(distinct) >= _LEAST_CODE
    )


def is_written_like_codes(distinct: Floats) -> bool:
    """Of one width, with any last digit, and with irregular gaps."""
    if len(distinct) < _FEWEST_CODES or (distinct % 1).any():
        return False
    digits, gaps = np.floor(np.log10(distinct.clip(1))) + 1, np.diff(distinct)
    shorter = np.median(digits) - digits
    return bool(
        np.median(digits) >= _FEWEST_DIGITS
        and np.mean(shorter == 0) >= _SAME_WIDTH
        and np.mean((shorter == 0) | (shorter == 1)) >= _NEARLY_SAME_WIDTH
        and np.mean(distinct % 5 == 0) <= _MOST_ROUND
        and np.median(gaps) > np.gcd.reduce(gaps.astype(np.int64))
        and (gaps.min() < _SMALLEST_UNIT or is_drawn_by_lot(distinct))
    )


def is_drawn_by_lot(distinct: Floats) -> bool:
    """Spread evenly over long numbers of one width, as random identifiers are, and amounts are not."""
    from scipy.stats import kstest  # slow to import, and applying a map seldom needs it

    places, digits = (distinct - distinct[0]) / np.ptp(distinct), len(str(int(distinct[-1])))
    return bool(
        len(str(int(distinct[0]))) == digits
        and (digits >= _IDENTIFIER_DIGITS or np.ptp(distinct) > 0.85 * 10**digits)
        and np.mean(np.abs(places - 0.5) > 0.4) >= _LEAST_AT_THE_ENDS
        and kstest(places, "uniform").pvalue > _UNIFORM_P
    )


def is_numbering(distinct: Floats) -> bool:
    """Consecutive, but for a few that were struck out."""
    return not (distinct % 1).any() and bool(np.mean(np.diff(distinct) == 1) >= 0.95)

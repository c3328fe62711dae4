"""Tell whole numbers that name things, as postal codes and patient numbers do, from amounts."""

import numpy as np
from scipy.stats import kstest

from fairmap.arrays import Floats

_FEWEST_CODES = 33  # a column with fewer values takes only those anyway
_FEWEST_DIGITS = 4  # shorter numbers are scores and measurements at least as often
_SAME_WIDTH = 0.85  # of the codes; the rest may have lost one leading zero
_MOST_ROUND = 0.3  # of the codes end in 0 or 5 beyond the fifth that do by chance; amounts are often rounded
_UNIFORM_P = 1e-3  # one column of identifiers in a thousand fails the test


def is_written_like_codes(distinct: Floats) -> bool:
    """Of one width, with any last digit, and with unused numbers between most neighbours."""
    if len(distinct) < _FEWEST_CODES or distinct[0] < 1 or (distinct % 1).any():
        return False
    digits = np.floor(np.log10(distinct)) + 1
    return bool(
        digits[-1] >= _FEWEST_DIGITS
        and digits[0] >= digits[-1] - 1
        and np.mean(digits == digits[-1]) >= _SAME_WIDTH
        and np.mean(distinct % 5 == 0) <= 0.2 + _MOST_ROUND
        and np.median(np.diff(distinct)) > np.gcd.reduce(np.diff(distinct).astype(np.int64))
    )


def is_drawn_by_lot(distinct: Floats) -> bool:
    """Spread evenly over their range, as random identifiers are, and amounts are not."""
    return bool(kstest(distinct, "uniform", (distinct[0], np.ptp(distinct))).pvalue > _UNIFORM_P)


def is_numbering(distinct: Floats) -> bool:
    """Consecutive, but for a few that were struck out."""
    return not (distinct % 1).any() and bool(np.mean(np.diff(distinct) == 1) >= 0.95)

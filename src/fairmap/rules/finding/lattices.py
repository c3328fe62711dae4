"""Search a column's values for evenly spaced patterns."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy.special import rel_entr

from fairmap.arrays import Floats, Ints
from fairmap.encoding.discretiser import Discretiser
from fairmap.rules.finding.settings import RuleSettings
from fairmap.rules.patterns import DaysOfMonth, Lattice, Pattern, day_of_month

# The periods that are tried, in units of the last decimal place: decimal steps, weeks, dozens, and those of a clock.
_PERIODS = sorted(
    {step * 10**k for k in range(13) for step in (5, 10, 25)}
    | {2, 3, 4, 7, 12, 15, 30, 60, 300, 900, 1800, 3600}
)
_MONTH = 0  # Among the periods, this stands for the day of the month.
_SINGLE_ERROR = 1e-6  # The relative error of a short sum in single precision is less than this.

#: Distinct values, and the weight of each.
Sample = tuple[Floats, Floats]


def converted_unit(distinct: Floats, discretiser: Discretiser, *, is_single: bool) -> Lattice | None:
    """The lattice of a column that was converted from whole numbers of another unit, as from pounds to kilograms."""
    # Sums in single precision reach one point with different rounding errors, which would pass for tiny steps.
    noise = _SINGLE_ERROR * np.abs(distinct) * is_single
    distinct = distinct[np.diff(distinct, prepend=-np.inf) > noise]
    gaps, unit = np.diff(distinct), 10.0 ** -min(discretiser.places, 30)
    if len(distinct) < 30 or (step := np.quantile(gaps, 0.1)) < 3 * unit * discretiser.grain:
        return None
    # Refine the step iteratively: each estimate is used to count the steps in wider gaps between values, and those gaps
    # give a more precise estimate.
    for most_steps in (1.5, 3, 10, 100):
        short = gaps[(gaps < most_steps * step) & (gaps > step / 2)]
        if not len(short):
            return None
        step = short.sum() / np.rint(short / step).sum()
    counts, kept = np.r_[0, np.cumsum(np.rint(gaps / step))], np.full(len(distinct), True)
    for _ in range(3):  # A few values may lie off the lattice, so the line is fitted without the worst.
        step, origin = np.polyfit(counts[kept], distinct[kept], 1)
        errors = np.abs(distinct - origin - np.rint((distinct - origin) / step) * step)
        kept = errors <= np.quantile(errors, 0.97)
    tolerance = max(1.3 * errors[kept].max(), 0.55 * unit, float(np.median(noise)))
    # If the step is a whole number of the column's smallest unit, no rounding is involved and values must fit it
    # exactly. Values that miss it have several endings, such as .50 and .99, and are not a converted unit.
    is_whole = abs(step / unit - round(step / unit)) * counts[-1] < 1
    if tolerance >= step / 8 or (is_whole and errors[kept].max() > unit / 4):
        return None
    return Lattice(float(step), np.array([origin]), tolerance, discretiser.places)


def favoured_patterns(
    samples: list[Sample], smooth: Floats, discretiser: Discretiser, settings: RuleSettings, *, of_days: bool
) -> list[Pattern]:
    """Return the patterns that a sample follows more often than `smooth`, a reference sample without patterns.

    The pattern with the most evidence splits the values in two, and each part is searched again. In the result, a
    pattern comes before any that contains it, as multiples of 100 come before multiples of 10.
    """
    # A 64-bit float holds 15 significant digits exactly. Limit the decimals so that the scaled values stay within that.
    places = min(discretiser.places, 13 - int(np.floor(np.log10(np.abs(smooth).max() + 1e-300))), 22)
    scale, rng = 10.0**places, np.random.default_rng(0)

    def remainders(values: Floats, periods: list[int]) -> dict[int, Ints]:
        # The remainder of an integer is many times faster to compute than that of a float.
        units = np.rint(values * scale).clip(-(2**62), 2**62).astype(np.int64)
        return {p: day_of_month(values).astype(np.int64) if p == _MONTH else units % p for p in periods}

    def search(samples: list[Sample], smooth: Floats, periods: list[int]) -> Iterator[Pattern]:
        by_chance = {p: np.sort(unsorted) for p, unsorted in remainders(smooth, periods).items()}
        tried = [
            (*_favoured(observed, weights, by_chance[p], p or 31, settings), p)
            for values, weights in samples
            if len(values) and len(smooth)
            for p, observed in remainders(values, periods).items()
        ]
        nats, chosen, period = max(tried, key=lambda fit: (fit[0], -fit[2]), default=(0, np.zeros(0, int), 0))
        if nats < settings.least_evidence:
            return
        pattern = (
            Lattice(period / scale, chosen / scale, 0.5 / scale, places) if period else DaysOfMonth(chosen)
        )
        inside, outside = (
            [(values[rows := pattern.holds(values) == side], weights[rows]) for values, weights in samples]
            for side in (True, False)
        )
        multiples = [p for p in periods if p and p % period == 0] if period else [_MONTH]
        yield from search(inside, pattern.near(smooth, rng.random(len(smooth))), multiples)
        yield pattern
        yield from search(outside, smooth[~pattern.holds(smooth)], periods)

    # A period must fit several times into the range of the values.
    longest, grain = np.ptp(np.quantile(samples[0][0], [0.1, 0.9])) * scale / 4, discretiser.grain
    periods = [p for p in _PERIODS if grain < p <= longest and p % grain == 0]
    if of_days and longest > 31:
        periods.append(_MONTH)
    return list(islice(search(samples, smooth, periods), settings.endings.most_patterns))


def _favoured(
    remainders: Ints, weights: Floats, smooth: Ints, period: int, settings: RuleSettings
) -> tuple[float, Ints]:
    """Find the remainders modulo `period` that are most significantly more common in the data than in `smooth`.

    `smooth` holds the reference sample's remainders, in order. Returns the evidence in nats, and the sorted remainders.
    """
    seen, index = np.unique(remainders, return_inverse=True)
    shares = np.bincount(index, weights) / weights.sum()
    chances = (np.searchsorted(smooth, seen, "right") - np.searchsorted(smooth, seen) + 1) / (len(smooth) + 1)
    if period <= 100:
        order = np.argsort(-shares / chances, kind="stable")
        naming_costs = np.minimum(np.arange(1, len(seen) + 1) * np.log(period), period * np.log(2))
    else:  # A longer period has too many remainders to choose more than one.
        order, naming_costs = np.array([rel_entr(shares, chances).argmax()]), np.log([period])
    share, chance = np.cumsum(shares[order]).clip(max=1), np.cumsum(chances[order]).clip(max=1 - 1e-9)
    effective_rows = weights.sum() ** 2 / (weights @ weights)
    nats = effective_rows * (rel_entr(share, chance) + rel_entr(1 - share, 1 - chance)) - naming_costs
    nats *= share * (1 - chance) > settings.endings.least_odds_ratio * chance * (1 - share)
    return float(nats.max()), np.sort(seen[order[: nats.argmax() + 1]])

"""Sets of evenly spaced values: round numbers, price endings, weekdays, month ends, amounts in another unit."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import rel_entr

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.constraints.calendars import calendar_field
from fairmap.encoding.discretiser import rounded
from fairmap.stored import stored

# In units of the last place: decimal steps, weeks, dozens, and the clock's.
_MODULI = sorted(
    {step * 10**k for k in range(13) for step in (5, 10, 25)}
    | {2, 3, 4, 7, 12, 15, 30, 60, 300, 900, 1800, 3600}
)
_LARGEST_FOR_SETS = 100  # a larger modulus has too many residues to choose more than one
_LEAST_NATS = 10.0  # past the cost of naming the residues
_LEAST_LIFT = 1.25  # a fainter excess could be the slope of the distribution
_MOST_LATTICES = 8
_MOST_DIGITS = 14  # that a float holds exactly, with one to spare
_FEWEST_CONVERTED, _ON_LATTICE, _LOOSEST = 30, 0.97, 0.12  # values; their share; the rounding over the step
_MONTH = 0  # stands among the moduli for the day of the month


@stored("lattice")
class Lattice:
    """The values that lie a whole number of steps from one of the origins."""

    step: float
    origins: Floats
    tolerance: float
    places: int

    def holds(self, values: Floats) -> Mask:
        steps = (values[:, None] - self.origins) / self.step
        return np.asarray((np.abs(steps - np.rint(steps)) * self.step <= self.tolerance).any(axis=1))

    def near(self, values: Floats, uniform: Floats) -> Floats:
        """The origin is drawn: the nearest would heap the weekend on Fridays and Mondays."""
        origins = self.origins[(uniform * len(self.origins)).astype(int)]
        return rounded(origins + np.rint((values - origins) / self.step) * self.step, self.places)


@stored("days_of_month")
class DaysOfMonth:
    days: Ints  # counted from 0, and 30 for the last of any month

    @property
    def step(self) -> float:
        return 31

    def holds(self, values: Floats) -> Mask:
        return np.isin(_day_of_month(values), self.days)

    def near(self, values: Floats, uniform: Floats) -> Floats:
        days = self.days[(uniform * len(self.days)).astype(int)]
        months = np.floor(values - days + 15).astype("datetime64[D]").astype("datetime64[M]")
        first, following = ((months + k).astype("datetime64[D]").astype(float) for k in (0, 1))
        return np.minimum(first + days, following - 1)


Pattern = Lattice | DaysOfMonth


def _day_of_month(days: Floats) -> Floats:
    return np.where(
        calendar_field(days + 1, "day of the month") == 0, 30, calendar_field(days, "day of the month")
    )


def converted_unit(distinct: Floats, places: int, grain: int) -> Lattice | None:
    """A step that is no round number, as a pound is in kilograms."""
    gaps, unit = np.diff(distinct), 10.0 ** -min(places, 30)
    if len(distinct) < _FEWEST_CONVERTED or (step := np.quantile(gaps, 0.1)) < 3 * unit * grain:
        return None
    for most in (1.5, 3, 10, 100):  # each estimate is good enough to count the steps of wider gaps
        short = gaps[(gaps < most * step) & (gaps > step / 2)]
        if not len(short):  # the gaps are no multiples of one step
            return None
        step = short.sum() / np.rint(short / step).sum()
    counts, kept = np.r_[0, np.cumsum(np.rint(gaps / step))], np.full(len(distinct), True)
    for _ in range(3):
        step, origin = np.polyfit(counts[kept], distinct[kept], 1)
        errors = np.abs(distinct - origin - np.rint((distinct - origin) / step) * step)
        kept = errors <= np.quantile(errors, _ON_LATTICE)
    tolerance = max(1.3 * errors[kept].max(), 0.55 * unit)
    # A step of whole units leaves no rounding error, so values that miss it have endings, as .50 and .99 are.
    is_whole = abs(step / unit - round(step / unit)) * counts[-1] < 1
    if tolerance >= _LOOSEST * step or (is_whole and errors[kept].max() > unit / 4):
        return None
    return Lattice(float(step), np.array([origin]), tolerance, places)


def favoured_patterns(
    samples: list[tuple[Floats, Floats]], smooth: Floats, places: int, grain: int, *, of_days: bool
) -> list[Pattern]:
    """The patterns that some sample of distinct values, with their weights, favours more than `smooth` values do.

    Each comes before those that contain it.
    """
    exact = min(places, _MOST_DIGITS - 1 - int(np.floor(np.log10(np.abs(smooth).max() + 1e-300))), 22)
    scale, rng = 10.0**exact, np.random.default_rng(0)
    widest = np.ptp(np.quantile(samples[0][0], [0.1, 0.9])) * scale / 4

    def residues(values: Floats, modulus: int) -> Ints:
        found = _day_of_month(values) if modulus == _MONTH else np.rint(values * scale) % modulus
        return found.astype(np.int64)

    def search(keep: Callable[[Floats], Mask], smooth: Floats, moduli: list[int]) -> Iterator[Pattern]:
        left = [(values[rows], weights[rows]) for values, weights in samples if (rows := keep(values)).any()]
        tried = (
            (*_favoured(residues(values, m), weights, residues(smooth, m), m or 31), -m)
            for values, weights in (left if len(smooth) else [])
            for m in moduli
        )
        nats, chosen, modulus = max(tried, key=lambda found: (found[0], found[2]), default=(0, None, 0))
        if nats < _LEAST_NATS or chosen is None:
            return
        found = (
            Lattice(-modulus / scale, chosen / scale, 0.5 / scale, exact) if modulus else DaysOfMonth(chosen)
        )
        finer = [m for m in moduli if m and m % modulus == 0] if modulus else [_MONTH]
        yield from search(
            lambda v: keep(v) & found.holds(v), found.near(smooth, rng.random(len(smooth))), finer
        )
        yield found
        yield from search(lambda v: keep(v) & ~found.holds(v), smooth[~found.holds(smooth)], moduli)

    moduli = [m for m in _MODULI if grain < m <= widest and m % grain == 0] + [_MONTH] * bool(
        of_days and widest > 31
    )
    patterns = search(lambda values: np.full(len(values), True), smooth, moduli)
    return [pattern for pattern, _ in zip(patterns, range(_MOST_LATTICES), strict=False)]


def _favoured(residues: Ints, weights: Floats, smooth: Ints, modulus: int) -> tuple[float, Ints]:
    """The set of residues whose excess is surest, and the evidence for it in nats."""
    seen, index = np.unique(residues, return_inverse=True)
    shares, smooth = np.bincount(index, weights) / weights.sum(), np.sort(smooth)
    chances = (np.searchsorted(smooth, seen, "right") - np.searchsorted(smooth, seen) + 1) / (len(smooth) + 1)
    if modulus <= _LARGEST_FOR_SETS:
        order = np.argsort(-shares / chances, kind="stable")
        costs = np.minimum(np.arange(1, len(seen) + 1) * np.log(modulus), modulus * np.log(2))
    else:
        order, costs = np.array([rel_entr(shares, chances).argmax()]), np.log([modulus])
    share, chance = np.cumsum(shares[order]).clip(max=1), np.cumsum(chances[order]).clip(max=1 - 1e-9)
    rows = weights.sum() ** 2 / (weights @ weights)
    nats = (rows * (rel_entr(share, chance) + rel_entr(1 - share, 1 - chance)) - costs) * (
        share * (1 - chance) > _LEAST_LIFT**2 * chance * (1 - share)
    )
    return float(nats.max()), np.sort(seen[order[: nats.argmax() + 1]])

"""An ordered variable's law over all groups: values to ranks and bins, and ranks to lifelike values."""

from functools import cached_property

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.schema.draws import Draws
from fairmap.stored import stored

FEW_VALUES = 32
_MOST_SPIKES = 16
_NEIGHBOURS = 64  # distinct values over which the share of new values is estimated
_COARSER = 8  # powers of ten, above a column's precision, that round numbers are looked for at


def rounded(values: Floats, places: Ints | int) -> Floats:
    """The floats whose shortest text has at most `places` decimals. Negative places round to tens."""
    scale = 10.0 ** np.clip(np.abs(places), 0, 22)
    fine = np.rint(values * scale) / scale
    exact = (np.abs(values) * scale >= 2.0**53) | (np.asarray(places) > 22)
    return np.where(np.asarray(places) >= 0, np.where(exact, values, fine), np.rint(values / scale) * scale) + 0.0


@stored
class Ladder:
    """A quantile function with a step at each value that recurs, and slopes for values yet to be seen.

    Values drawn from the training column alone would recur more often than real ones, and interpolated
    values less often. So, after Good and Turing, each stretch of the column gives new values the share
    that its once-seen values had.
    """

    knots: Floats
    below: Floats  # the rank just under each knot
    above: Floats  # and just over it
    voids: Mask  # the gaps between knots where no value may lie
    amounts: Floats  # the lowest and highest values that are no sentinels
    edges: Floats  # the bins' bounds, as ranks
    roundness: Floats  # by bin: the share of new values rounded to 1, 2, ... fewer places or beyond
    places: int

    @classmethod
    def learn(cls, values: Floats, places: int, *, continuous: bool = False) -> "Ladder":
        knots, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        rows = int(counts.sum())
        few = len(knots) <= 2 or (len(knots) <= FEW_VALUES and rows >= 3 * len(knots))
        spikes = np.full(len(knots), True) if few else _spikes(counts)
        sentinels = _sentinel_gaps(knots, counts)
        voids = sentinels | (few and not continuous)
        stretch = np.r_[0, np.cumsum(sentinels)]
        amounts = knots[stretch == np.bincount(stretch).argmax()][[0, -1]]

        novelty = np.where(spikes, 0, _novelty(counts))
        steps = counts - novelty
        slopes = np.where(voids | spikes[:-1] | spikes[1:], 0, (novelty[:-1] + novelty[1:]) / 2)
        steps = np.where(np.r_[0, slopes] + np.r_[slopes, 0] > 0, steps, counts)
        above = np.cumsum(steps + np.r_[0, slopes])
        below, above = np.r_[0, above[:-1] + slopes] / above[-1], above / above[-1]

        edges = _edges(below, above, spikes, bins=int(np.clip(rows**0.5 / 1.5, 2, 32)))
        bins = np.searchsorted(edges[1:-1], (below + above) / 2)
        roundness = _roundness(knots[counts == 1], bins[counts == 1], len(edges) - 1, places)
        # Most values that will never recur need not be stored.
        borders = np.r_[True, slopes == 0] | np.r_[slopes == 0, True]
        kept = (steps > 0) | borders | (np.arange(len(knots)) % int(np.clip(rows // 300, 1, 50)) == 0)
        return cls(knots[kept], below[kept], above[kept], voids[kept[:-1]], amounts, edges, roundness, places)

    @property
    def bins(self) -> int:
        return len(self.edges) - 1

    @property
    def size(self) -> int:
        """The number of codes: the bins, then one for a blank."""
        return self.bins + 1

    @cached_property
    def spikes(self) -> Mask:
        """The bins that hold a single value."""
        return np.isin(self.edges[:-1], self.below[self.above > self.below]) & np.isin(
            self.edges[1:], self.above[np.searchsorted(self.above, self.edges[:-1], "right")]
        )

    def rank(self, values: Floats, tie: Floats | float = 0.5) -> Floats:
        """Ranks from 0 to 1. `tie` places a value within the ranks that it shares with its equals."""
        inside = np.clip(values, self.knots[0], self.knots[-1])
        left = np.minimum(np.searchsorted(self.knots, inside, "right"), len(self.knots)) - 1
        right = np.minimum(left + 1, len(self.knots) - 1)
        past = (inside - self.knots[left]) / np.where(right > left, self.knots[right] - self.knots[left], 1)
        on_step = self.below[left] + tie * (self.above[left] - self.below[left])
        return np.where(past == 0, on_step, self.above[left] + past * (self.below[right] - self.above[left]))

    def code(self, values: Floats) -> Ints:
        return np.where(np.isnan(values), self.bins, np.searchsorted(self.edges[1:-1], self.rank(values)))

    def value_at(self, ranks: Floats, draws: Draws) -> Floats:
        """The quantile function, with new values as round as the real ones around them."""
        right = np.minimum(np.searchsorted(self.above, ranks), len(self.knots) - 1)
        values = self.knots[right]
        new = np.flatnonzero(ranks < self.below[right])
        ranks, right = ranks[new], right[new]
        past = (ranks - self.above[right - 1]) / (self.below[right] - self.above[right - 1])
        exact = self.knots[right - 1] + past * (self.knots[right] - self.knots[right - 1])
        shares = self.roundness[np.searchsorted(self.edges[1:-1], ranks)]
        coarse = rounded(exact, self.places - (draws[new].uniform("round")[:, None] < shares).sum(axis=1))
        values[new] = np.where(self.snap(coarse) == coarse, coarse, self.snap(exact))
        return values

    def is_amount(self, values: Floats) -> Mask:
        """Which values can be averaged: neither blanks nor sentinels."""
        inside = np.clip(values, self.knots[0], self.knots[-1])
        return (inside >= self.amounts[0]) & (inside <= self.amounts[1])

    def snap(self, values: Floats) -> Floats:
        """The nearest values that the column could hold."""
        values = np.clip(rounded(values, self.places), self.knots[0], self.knots[-1])
        if not self.voids.any():
            return values
        left = np.minimum(np.searchsorted(self.knots, values, "right"), len(self.knots) - 1) - 1
        low, high = self.knots[left], self.knots[left + 1]
        nearest = np.where(values - low <= high - values, low, high)
        return np.where(self.voids[left] & ~np.isnan(values), nearest, values)

    def recode(self, values: Floats, codes: Ints, draws: Draws) -> Floats:
        """Move values to other codes. Each keeps its place within the bin, so close values stay close."""
        own, tie = self.code(values), draws.uniform("tie")
        widths = np.r_[np.diff(self.edges), 1]
        place = np.where(np.isnan(values), tie, (self.rank(values, tie) - self.edges[own]) / widths[own])
        moved = np.where(codes == self.bins, np.nan, values)
        rows = np.flatnonzero((codes != own) & (codes < self.bins))
        ranks = self.edges[codes[rows]] + np.clip(place[rows], 1e-6, 1 - 1e-6) * widths[codes[rows]]
        moved[rows] = self.value_at(ranks, draws[rows])
        return moved


def _spikes(counts: Ints) -> Mask:
    frequent = counts >= max(10, counts.sum() / 100)
    frequent[np.argsort(-counts, kind="stable")[_MOST_SPIKES:]] = False
    return frequent


def _sentinel_gaps(knots: Floats, counts: Ints) -> Mask:
    """The gaps that part a stand-in, such as 999 for "never", from the real values."""
    gaps = np.diff(knots)
    voids = np.zeros(len(gaps), bool)
    # Up to three sentinels may sit together at either end, as 997, 998 and 999 do.
    for k in range(min(3, len(knots) - 6)):
        for gap, beyond, inner in (
            (k, counts[: k + 1], knots[k + 1 :]),
            (-k - 1, counts[-k - 1 :], knots[: -k - 1][::-1]),
        ):
            stands_out = beyond.sum() >= 5 and gaps[gap] > 4 * abs(inner[1] - inner[0])
            spread = abs(inner[len(inner) * 3 // 4] - inner[len(inner) // 4])
            voids[gap] |= gaps[gap] > (spread / 2 if stands_out else 10 * spread)
    return voids


def _novelty(counts: Ints) -> Floats:
    """For each distinct value, the weight that it hands to unseen values near it."""
    stretch = np.arange(len(counts)) * max(len(counts) // _NEIGHBOURS, 1) // len(counts)
    once = np.bincount(stretch, counts == 1) / np.bincount(stretch)
    return np.where(once >= 0.95, 1, once)[stretch]


def _edges(below: Floats, above: Floats, spikes: Mask, bins: int) -> Floats:
    """A bin for each spike, and for the rest bins of equal weight, but narrower in the tails."""
    steps = np.where(spikes, above - below, 0)
    rest = above - np.cumsum(steps)
    even = np.linspace(0, 1, max(round(bins * rest[-1] ** 0.5), 1) + 1)[1:-1] if rest[-1] > 1e-9 else np.zeros(0)
    shares = 0.4 * even + 0.6 * np.sin(np.pi * even / 2) ** 2
    ends = np.searchsorted(rest, shares * rest[-1])
    # A cut lies midway along the slope after its knot, so that no knot sits on one.
    cuts = (above + np.r_[below[1:], 1])[ends] / 2
    inner = np.unique(np.r_[cuts, below[spikes], above[spikes]])
    return np.r_[0, inner[(inner > 1e-9) & (inner < 1 - 1e-9)], 1]


def _roundness(once_seen: Floats, bins: Ints, size: int, places: int) -> Floats:
    """How often values were rounded on purpose: one in ten ends in a zero by chance."""
    totals = np.bincount(bins, minlength=size)[:, None]
    hits = [np.bincount(bins, rounded(once_seen, places - k) == once_seen, size) for k in range(_COARSER + 1)]
    shares = np.column_stack(hits) / np.maximum(totals, 1)
    excess = (shares[:, 1:] - shares[:, :-1] / 10) / 0.9
    return np.minimum.accumulate(np.where(excess > 1 / np.sqrt(totals + 1), excess, 0), axis=1)

"""An ordered variable's law over all groups: values to ranks and bins, and ranks to lifelike values."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.recurrence import expected_counts
from fairmap.randomness import Draws, value_keys
from fairmap.stored import stored
from fairmap.table.people import once_per_person

FEW_VALUES = 32
_MOST_SPIKES = 16
_TIER_COUNTS = (6, 25)
_COARSER = 8  # powers of ten, above a column's precision, that round numbers are looked for at


def rounded(values: Floats, places: Ints | int) -> Floats:
    """The floats whose shortest text has at most `places` decimals. Negative places round to tens."""
    scale = 10.0 ** np.clip(np.abs(places), 0, 22)
    fine = np.rint(values * scale) / scale
    exact = (np.abs(values) * scale >= 2.0**53) | (np.asarray(places) > 22)
    return (
        np.where(np.asarray(places) >= 0, np.where(exact, values, fine), np.rint(values / scale) * scale)
        + 0.0
    )


@stored
class Ladder:
    """A quantile function with a step at each value that recurs, and slopes for values yet to be seen."""

    knots: Floats
    below: Floats  # the rank just under each knot
    above: Floats  # and just over it
    tiers: Ints  # of each knot: how many of _TIER_COUNTS its count reaches
    voids: Mask  # the gaps between knots where no value may lie
    amounts: Floats  # the lowest and highest values that are no sentinels
    edges: Floats  # the bins' bounds, as ranks
    roundness: Floats  # by bin: the share of new values rounded to 1, 2, ... fewer places or beyond
    places: int
    grain: int  # every value is a multiple of this many units of the last place

    @classmethod
    def learn(
        cls, values: Floats, places: int, *, continuous: bool = False, people: Ints | None = None
    ) -> "Ladder":
        """A value that one of `people` has in several rows counts once."""
        filled = ~np.isnan(values)
        counted = filled if people is None else filled & once_per_person(people, values)
        knots, counts = np.unique(values[counted], return_counts=True)
        rows = int(counts.sum())
        few = len(knots) <= 2 or (len(knots) <= FEW_VALUES and rows >= 3 * len(knots))
        spikes = np.full(len(knots), True) if few else _spikes(counts)
        sentinels = _sentinel_gaps(knots, counts)
        voids = sentinels | (few and not continuous)
        stretch = np.r_[0, np.cumsum(sentinels)]

        grain = 1 if continuous else _grain(knots, places)
        room = np.maximum(np.diff(knots) * 10.0 ** min(places, 30) / grain - 1, 0).round()
        steps, slopes = expected_counts(counts, np.where(voids | few, 0, room))
        steps = np.where(spikes | (steps + np.r_[0, slopes] + np.r_[slopes, 0] == 0), counts, steps)
        slopes[spikes[:-1] | spikes[1:]] = 0

        # Smoothing shifts weight only within a bin, so the bins keep their true shares.
        bins = _bins(counts, spikes, most=int(np.clip(rows**0.5 / 1.5, 2, 32)))
        halves = np.r_[0, slopes] / 2, np.r_[slopes, 0] / 2
        totals = np.bincount(bins, steps + halves[0] + halves[1])
        steps = np.where(totals[bins] > 0, steps, counts)
        scale = (np.bincount(bins, counts) / np.bincount(bins, steps + halves[0] + halves[1]))[bins] / rows
        pieces = np.column_stack([halves[0], steps, halves[1]]) * scale[:, None]
        below, above, ends = (np.cumsum(pieces) / np.cumsum(pieces)[-1]).reshape(-1, 3).T
        edges = np.r_[0, ends[np.r_[np.diff(bins) > 0, True]]]

        roundness = _roundness(knots[counts == 1], bins[counts == 1], len(edges) - 1, places)
        if len(knots) > FEW_VALUES:
            # One person's value is stored only where others are expected to have it too.
            is_personal = np.unique(values[filled], return_counts=True)[1] > counts
            is_personal[[0, -1]] = True
            # The gap beside a lone extreme may be used, even where it is otherwise empty.
            is_closed = voids & np.r_[counts[0] > 1, np.full(len(room) - 2, True), counts[-1] > 1]
            moving = (counts == 1) & ((steps == 0) | is_personal)
            knots = _displaced(knots, moving, room * ~is_closed, grain, places)
        amounts = knots[stretch == np.bincount(stretch).argmax()][[0, -1]]
        # Most values that will never recur need not be stored.
        borders = np.r_[True, slopes == 0] | np.r_[slopes == 0, True]
        kept = (steps > 0) | borders | (np.arange(len(knots)) % int(np.clip(rows // 300, 1, 50)) == 0)
        gaps = voids[kept[:-1]]
        tiers = np.searchsorted(_TIER_COUNTS, counts[kept], "right").astype(np.int8)
        return cls(
            knots[kept], below[kept], above[kept], tiers, gaps, amounts, edges, roundness, places, grain
        )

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
        steps = self.above - self.below
        largest = np.zeros(self.bins)
        np.maximum.at(largest, self.code(self.knots), steps)
        return largest > 0.999999 * np.diff(self.edges)

    def isolating(self, values: Floats) -> "Ladder":
        """The same distribution, with a bin of its own for each of these recurring values."""
        places = np.searchsorted(self.knots, values)
        edges = np.unique(np.r_[self.edges, self.below[places], self.above[places]])
        edges = edges[np.r_[True, np.diff(edges) > 1e-12]]
        was = np.searchsorted(self.edges[1:-1], (edges[:-1] + edges[1:]) / 2)
        return replace(self, edges=edges, roundness=self.roundness[was])

    def items(self) -> tuple[Floats, Ints, Floats, Floats]:
        """The values that recur, their codes, their weights, and the weight of new values around each."""
        recurs = self.above > self.below
        codes, steps = self.code(self.knots[recurs]), (self.above - self.below)[recurs]
        spare = np.diff(self.edges) - np.bincount(codes, steps, self.bins)
        fresh = (np.where(spare > 1e-9, spare, 0) / np.maximum(np.bincount(codes, minlength=self.bins), 1))[
            codes
        ]
        return self.knots[recurs], codes, steps, fresh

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
        exact = self._between(right, past)
        shares = self.roundness[np.searchsorted(self.edges[1:-1], ranks)]
        coarse = rounded(exact, self.places - (draws[new].uniform("round")[:, None] < shares).sum(axis=1))
        values[new] = np.where(self.snap(coarse) == coarse, coarse, self.snap(exact))
        return values

    def new_value_near(self, values: Floats, draws: Draws) -> Floats:
        """A value from the gap above each one, or below it at the top."""
        right = np.clip(np.searchsorted(self.knots, values, "right"), 1, len(self.knots) - 1)
        return self.snap(self._between(right, draws.uniform("gap")))

    def _between(self, right: Ints, past: Floats) -> Floats:
        """A point in the gap under each `right` knot that rounds to neither end."""
        margin = self.grain * 10.0**-self.places / 2
        return (
            self.knots[right - 1] + margin + past * (self.knots[right] - self.knots[right - 1] - 2 * margin)
        )

    def is_amount(self, values: Floats) -> Mask:
        """Which values can be averaged: neither blanks nor sentinels."""
        inside = np.clip(values, self.knots[0], self.knots[-1])
        return (inside >= self.amounts[0]) & (inside <= self.amounts[1])

    def snap(self, values: Floats) -> Floats:
        """The nearest values that the column could hold."""
        if self.grain > 1:
            unit = self.grain * 10.0**-self.places
            values = np.rint(values / unit) * unit
        values = np.clip(rounded(values, self.places), self.knots[0], self.knots[-1])
        if not self.voids.any():
            return values
        left = np.minimum(np.searchsorted(self.knots, values, "right"), len(self.knots) - 1) - 1
        low, high = self.knots[left], self.knots[left + 1]
        nearest = np.where(values - low <= high - values, low, high)
        return np.where(self.voids[left] & ~np.isnan(values), nearest, values)

    @cached_property
    def _tiers(self) -> tuple[Floats, Floats]:
        """The ranks at which each step and slope ends, and each tier's running weight there."""
        ends = np.r_[0, np.column_stack([self.below, self.above]).ravel()]
        tiers = np.column_stack([np.zeros_like(self.tiers), self.tiers]).ravel()
        pieces = np.diff(ends) * (tiers == np.arange(len(_TIER_COUNTS) + 1)[:, None])
        return ends, np.pad(np.cumsum(pieces, axis=1), ((0, 0), (1, 0)))

    def recode(self, values: Floats, codes: Ints, draws: Draws) -> Floats:
        """Move values to other codes.

        As far as the new bin allows, a value that recurs often goes to another such, and a one-off to a
        one-off. Among those it keeps its place, so values that were close stay close.
        """
        own = self.code(values)
        moved = np.where(codes == self.bins, np.nan, values)
        rows = np.flatnonzero((codes != own) & (codes < self.bins))
        if not len(rows):
            return moved
        draws, new, was_blank = draws[rows], codes[rows], own[rows] == self.bins
        old, tie = np.where(was_blank, new, own[rows]), draws.uniform("tie")
        widths = np.diff(self.edges)
        ranks = np.where(was_blank, self.edges[new] + tie * widths[new], self.rank(values[rows], tie))
        ends, running = self._tiers
        starts = np.array([np.interp(self.edges, ends, tier) for tier in running])
        masses = np.diff(starts, axis=1)
        shares = np.pad(np.cumsum(masses, axis=0) / widths, ((1, 0), (0, 0)))

        knot = np.minimum(np.searchsorted(self.knots, values[rows]), len(self.knots) - 1)
        tier = np.where(self.knots[knot] == values[rows], self.tiers[knot], 0)
        reached = np.choose(tier, [np.interp(ranks, ends, total) for total in running])
        place = np.where(was_blank, tie, (reached - starts[tier, old]) / np.maximum(masses[tier, old], 1e-15))
        level = draws.uniform("tier")
        level = np.where(was_blank, level, shares[tier, old] + level * masses[tier, old] / widths[old])
        tier = (shares[1:-1, new] < np.clip(level, 1e-6, 1 - 1e-6)).sum(axis=0)
        reached = starts[tier, new] + np.clip(place, 1e-6, 1 - 1e-6) * masses[tier, new]
        ranks = np.choose(tier, [np.interp(reached, total, ends) for total in running])
        moved[rows] = self.value_at(ranks, draws)
        return moved


def _displaced(knots: Floats, moving: Mask, room: Floats, grain: int, places: int) -> Floats:
    """Move some knots to values that nobody has, up to halfway into the wider gap beside each.

    `room` is the number of such values in each gap. Only someone who has the whole column can repeat the draws.
    """
    below, above = np.r_[0, room], np.r_[room, 0]
    draws = Draws.numbered(int(value_keys(knots[:, None]).sum()), len(knots))
    units = np.ceil(draws.uniform() * (np.maximum(below, above) // 2)) * np.where(above >= below, 1, -1)
    return np.where(moving, rounded(knots + units * grain * 10.0 ** -min(places, 30), places), knots)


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


def _grain(knots: Floats, places: int) -> int:
    units = np.abs(knots) * 10.0 ** min(places, 30)
    return (
        int(np.gcd.reduce(np.rint(units).astype(np.int64))) if len(knots) >= 10 and units.max() < 1e15 else 1
    )


def _bins(counts: Ints, spikes: Mask, most: int) -> Ints:
    """Each value's bin: one for each spike, and for the rest bins of like weight, narrower in the tails."""
    rest = np.where(spikes, 0, counts)
    even = np.linspace(0, 1, max(round(most * (rest.sum() / counts.sum()) ** 0.5), 1) + 1)[1:-1]
    cuts = (0.4 * even + 0.6 * np.sin(np.pi * even / 2) ** 2) * rest.sum()
    stretch = np.searchsorted(cuts, np.cumsum(rest) - rest / 2)
    return np.r_[0, np.cumsum((np.diff(stretch) > 0) | spikes[1:] | spikes[:-1])]


def _roundness(once_seen: Floats, bins: Ints, size: int, places: int) -> Floats:
    """How often values were rounded on purpose: one in ten ends in a zero by chance."""
    totals = np.bincount(bins, minlength=size)[:, None]
    hits = [np.bincount(bins, rounded(once_seen, places - k) == once_seen, size) for k in range(_COARSER + 1)]
    shares = np.column_stack(hits) / np.maximum(totals, 1)
    excess = (shares[:, 1:] - shares[:, :-1] / 10) / 0.9
    return np.minimum.accumulate(np.where(excess > 1 / np.sqrt(totals + 1), excess, 0), axis=1)

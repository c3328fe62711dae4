"""An ordered variable's distribution over all groups: values to ranks and bins, and ranks to lifelike values."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask
from fairmap.randomness import RowGenerator
from fairmap.stored import stored

_MANY_VALUES = 1000  # past this many, it pays to code each distinct one once


def rounded(values: Floats, places: Ints | int) -> Floats:
    """The floats whose shortest text has at most `places` decimals. Negative places round to tens."""
    scale = 10.0 ** np.clip(np.abs(places), 0, 22)
    fine = np.rint(values * scale) / scale
    exact = (np.abs(values) * scale >= 2.0**53) | (np.asarray(places) > 22)
    return (
        np.where(np.asarray(places) >= 0, np.where(exact, values, fine), np.rint(values / scale) * scale)
        + 0.0
    )


@stored("discretiser")
class Discretiser:
    """A quantile function with a step at each value that recurs, and slopes for values yet to be seen."""

    support: Floats
    rank_below: Floats  # the rank just under each support point
    rank_above: Floats  # and just over it
    tiers: Ints  # of each support point: 0 if it is rare, and higher the more often it recurs
    empty_gaps: Mask  # the gaps between support points where no value may lie
    amount_range: Floats  # the lowest and highest values that are no sentinels
    edges: Floats  # the bins' bounds, as ranks
    roundness: (
        Floats  # by bin: the share of new values rounded to 1, 2, ... fewer places; empty but in old maps
    )
    places: int
    grain: int  # every value is a multiple of this many units of the last place
    tier_count: int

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
        steps = self.rank_above - self.rank_below
        largest = np.zeros(self.bins)
        np.maximum.at(largest, self.code(self.support), steps)
        return largest > 0.999999 * np.diff(self.edges)

    def isolating(self, values: Floats) -> "Discretiser":
        """The same distribution, with a bin of its own for each of these recurring values."""
        places = np.searchsorted(self.support, values)
        edges = np.unique(np.r_[self.edges, self.rank_below[places], self.rank_above[places]])
        edges = edges[np.r_[True, np.diff(edges) > 1e-12]]
        was = np.searchsorted(self.edges[1:-1], (edges[:-1] + edges[1:]) / 2)
        return replace(self, edges=edges, roundness=self.roundness[was])

    def items(self) -> tuple[Floats, Ints, Floats, Floats]:
        """The values that recur, their codes, their weights, and the weight of new values around each."""
        recurs = self.rank_above > self.rank_below
        codes, steps = self.code(self.support[recurs]), (self.rank_above - self.rank_below)[recurs]
        spare = np.diff(self.edges) - np.bincount(codes, steps, self.bins)
        fresh = (np.where(spare > 1e-9, spare, 0) / np.maximum(np.bincount(codes, minlength=self.bins), 1))[
            codes
        ]
        return self.support[recurs], codes, steps, fresh

    def rank(self, values: Floats, tie: Floats | float = 0.5) -> Floats:
        """Ranks from 0 to 1. `tie` places a value within the ranks that it shares with its equals."""
        inside = np.clip(values, self.support[0], self.support[-1])
        left = np.minimum(np.searchsorted(self.support, inside, "right"), len(self.support)) - 1
        right = np.minimum(left + 1, len(self.support) - 1)
        past = (inside - self.support[left]) / np.where(
            right > left, self.support[right] - self.support[left], 1
        )
        on_step = self.rank_below[left] + tie * (self.rank_above[left] - self.rank_below[left])
        return np.where(
            past == 0,
            on_step,
            self.rank_above[left] + past * (self.rank_below[right] - self.rank_above[left]),
        )

    def code(self, values: Floats) -> Ints:
        index: Ints | slice = slice(None)
        if len(values) > _MANY_VALUES:
            index, values = pd.factorize(values, use_na_sentinel=False)
        return np.where(np.isnan(values), self.bins, np.searchsorted(self.edges[1:-1], self.rank(values)))[
            index
        ]

    def value_at(self, ranks: Floats, row_rng: RowGenerator) -> Floats:
        """The quantile function."""
        right = np.minimum(np.searchsorted(self.rank_above, ranks), len(self.support) - 1)
        values = self._written_support[right]
        new = np.flatnonzero(ranks < self.rank_below[right])
        ranks, right = ranks[new], right[new]
        past = (ranks - self.rank_above[right - 1]) / (self.rank_below[right] - self.rank_above[right - 1])
        exact = self._between(right, past)
        shares = self.roundness[np.searchsorted(self.edges[1:-1], ranks)]
        coarse = rounded(exact, self.places - (row_rng[new].uniform("round")[:, None] < shares).sum(axis=1))
        values[new] = np.where(self.snap(coarse) == coarse, coarse, self.snap(exact))
        return values

    @cached_property
    def _written_support(self) -> Floats:
        """A point with no weight of its own may lie between two possible values, and is written as one of them."""
        return np.where(self.rank_above > self.rank_below, self.support, self.snap(self.support))

    def new_value_near(self, values: Floats, row_rng: RowGenerator) -> Floats:
        """A value from the gap above each one, or below it at the top."""
        right = np.clip(np.searchsorted(self.support, values, "right"), 1, len(self.support) - 1)
        return self.snap(self._between(right, row_rng.uniform("gap")))

    def _between(self, right: Ints, past: Floats) -> Floats:
        """A point in the gap under each `right` support point that rounds to neither end."""
        margin = self.grain * 10.0**-self.places / 2
        return (
            self.support[right - 1]
            + margin
            + past * (self.support[right] - self.support[right - 1] - 2 * margin)
        )

    def is_amount(self, values: Floats) -> Mask:
        """Which values can be averaged: neither blanks nor sentinels."""
        inside = np.clip(values, self.support[0], self.support[-1])
        return (inside >= self.amount_range[0]) & (inside <= self.amount_range[1])

    def snap(self, values: Floats) -> Floats:
        """The nearest values that the column could hold."""
        if self.grain > 1:
            unit = self.grain * 10.0**-self.places
            values = np.rint(values / unit) * unit
        values = np.clip(rounded(values, self.places), self.support[0], self.support[-1])
        if not self.empty_gaps.any():
            return values
        left = np.minimum(np.searchsorted(self.support, values, "right"), len(self.support) - 1) - 1
        low, high = self.support[left], self.support[left + 1]
        nearest = np.where(values - low <= high - values, low, high)
        return np.where(self.empty_gaps[left] & ~np.isnan(values), nearest, values)

    @cached_property
    def _tiers(self) -> tuple[Floats, Floats]:
        """The ranks at which each step and slope ends, and each tier's running weight there."""
        ends = np.r_[0, np.column_stack([self.rank_below, self.rank_above]).ravel()]
        tiers = np.column_stack([np.zeros_like(self.tiers), self.tiers]).ravel()
        pieces = np.diff(ends) * (tiers == np.arange(self.tier_count)[:, None])
        return ends, np.pad(np.cumsum(pieces, axis=1), ((0, 0), (1, 0)))

    def recode(self, values: Floats, codes: Ints, row_rng: RowGenerator) -> Floats:
        """Move values to other codes.

        As far as the new bin allows, a value that recurs often goes to another such, and a one-off to a
        one-off. Among those it keeps its place, so values that were close stay close.
        """
        present = self.code(values)
        moved = np.where(codes == self.bins, np.nan, values)
        rows = np.flatnonzero((codes != present) & (codes < self.bins))
        if not len(rows):
            return moved
        row_rng, new, was_blank = row_rng[rows], codes[rows], present[rows] == self.bins
        old, tie = np.where(was_blank, new, present[rows]), row_rng.uniform("tie")
        widths = np.diff(self.edges)
        ranks = np.where(was_blank, self.edges[new] + tie * widths[new], self.rank(values[rows], tie))
        ends, running = self._tiers
        starts = np.array([np.interp(self.edges, ends, tier) for tier in running])
        masses = np.diff(starts, axis=1)
        shares = np.pad(np.cumsum(masses, axis=0) / widths, ((1, 0), (0, 0)))

        knot = np.minimum(np.searchsorted(self.support, values[rows]), len(self.support) - 1)
        tier = np.where(self.support[knot] == values[rows], self.tiers[knot], 0)
        reached = np.choose(tier, [np.interp(ranks, ends, total) for total in running])
        place = np.where(was_blank, tie, (reached - starts[tier, old]) / np.maximum(masses[tier, old], 1e-15))
        level = row_rng.uniform("tier")
        level = np.where(was_blank, level, shares[tier, old] + level * masses[tier, old] / widths[old])
        tier = (shares[1:-1, new] < np.clip(level, 1e-6, 1 - 1e-6)).sum(axis=0)
        reached = starts[tier, new] + np.clip(place, 1e-6, 1 - 1e-6) * masses[tier, new]
        ranks = np.choose(tier, [np.interp(reached, total, ends) for total in running])
        moved[rows] = self.value_at(ranks, row_rng)
        return moved

"""Convert an ordered variable's values to ranks and bins, and convert ranks back to realistic values."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask, rounded
from fairmap.randomness import RowGenerator
from fairmap.stored import stored

# In a longer array, it is faster to find the distinct values first and encode each of them once.
_MANY_VALUES = 1000


@stored("discretiser")
class Discretiser:
    """An ordered variable's distribution over all groups together, cut into bins.

    A value's *rank* is the distribution function at that value, from 0 to 1. The function is stored at the *support*
    points. It jumps at each value that is expected to recur. Across the *gap* between two points it rises linearly,
    which gives probability to values that training did not show.

    A value's *code* is the number of its bin, and one more code stands for a blank (NaN). A *spike* is a bin that holds
    a single value. A *sentinel* is a placeholder, such as 999 for "never", that lies far from the real amounts.
    """

    support: Floats  # Sorted, with shape (n_points,).
    rank_below: Floats  # P(X < point) for each support point.
    rank_above: Floats  # P(X <= point) for each support point.
    tiers: Ints  # Each point's frequency tier: 0 if it is rare, and higher the more often it recurs.
    empty_gaps: Mask  # The gaps in which no value may lie, with shape (n_points - 1,).
    amount_range: Floats  # The lowest and highest values that are not sentinels.
    edges: Floats  # The bins' bounds as ranks, with shape (n_bins + 1,).
    # How often new values are round numbers. Entry [b, k] is the probability that a new value in bin b ends in at least
    # k + 1 zero digits. Only older map files use this array: in newer ones the `Ending` rule makes round numbers.
    roundness: Floats
    places: int  # The number of decimals.
    grain: int  # Every value is a multiple of this many units of the last decimal place.
    tier_count: int  # The number of frequency tiers.

    @property
    def bins(self) -> int:
        """The number of bins, which is also the code of a blank."""
        return len(self.edges) - 1

    @property
    def size(self) -> int:
        """The number of codes: one for each bin, and then one for a blank."""
        return self.bins + 1

    @cached_property
    def spikes(self) -> Mask:
        """A mask of the bins that hold a single value."""
        masses = self.rank_above - self.rank_below
        largest = np.zeros(self.bins)
        np.maximum.at(largest, self.code(self.support), masses)
        return largest > 0.999999 * np.diff(self.edges)

    def isolating(self, values: Floats) -> "Discretiser":
        """Return the same distribution, with a bin of its own for each of these recurring values."""
        points = np.searchsorted(self.support, values)
        return self.cut_at(np.r_[self.rank_below[points], self.rank_above[points]])

    def cut_at(self, ranks: Floats) -> "Discretiser":
        """Return the same distribution, with these ranks as further bounds of bins."""
        edges = np.unique(np.r_[self.edges, ranks])
        edges = edges[np.r_[True, np.diff(edges) > 1e-12]]
        old_bins = np.searchsorted(self.edges[1:-1], (edges[:-1] + edges[1:]) / 2)
        return replace(self, edges=edges, roundness=self.roundness[old_bins])

    def items(self) -> tuple[Floats, Ints, Floats, Floats]:
        """Return the values that recur, their codes, their probabilities, and the probability of unseen values.

        All four have one entry for each recurring value. A bin's probability of unseen values is divided equally among
        its recurring values.
        """
        recurs = self.rank_above > self.rank_below
        codes, masses = self.code(self.support[recurs]), (self.rank_above - self.rank_below)[recurs]
        unseen = np.diff(self.edges) - np.bincount(codes, masses, self.bins)
        unseen = np.where(unseen > 1e-9, unseen, 0) / np.maximum(np.bincount(codes, minlength=self.bins), 1)
        return self.support[recurs], codes, masses, unseen[codes]

    def rank(self, values: Floats, tie_break: Floats | float = 0.5) -> Floats:
        """Return each value's rank from 0 to 1, or NaN for a blank.

        A recurring value covers an interval of ranks. `tie_break` picks the point in it, from 0 (lowest) to 1.
        """
        inside = np.clip(values, self.support[0], self.support[-1])
        left = np.minimum(np.searchsorted(self.support, inside, "right"), len(self.support)) - 1
        right = np.minimum(left + 1, len(self.support) - 1)
        fraction = (inside - self.support[left]) / np.where(
            right > left, self.support[right] - self.support[left], 1
        )
        at_point = self.rank_below[left] + tie_break * (self.rank_above[left] - self.rank_below[left])
        return np.where(
            fraction == 0,
            at_point,
            self.rank_above[left] + fraction * (self.rank_below[right] - self.rank_above[left]),
        )

    def code(self, values: Floats) -> Ints:
        """Return each value's code: the bin that holds its middle rank, or `bins` for a blank."""
        index: Ints | slice = slice(None)
        if len(values) > _MANY_VALUES:
            index, values = pd.factorize(values, use_na_sentinel=False)
        return np.where(np.isnan(values), self.bins, np.searchsorted(self.edges[1:-1], self.rank(values)))[
            index
        ]

    def value_at(self, ranks: Floats, row_rng: RowGenerator) -> Floats:
        """Evaluate the quantile function at `ranks`, of shape (n_rows,).

        A rank that falls in a gap gives a new value, which is interpolated and rounded to the column's precision.
        """
        right = np.minimum(np.searchsorted(self.rank_above, ranks), len(self.support) - 1)
        values = self._written_support[right]
        in_gap = np.flatnonzero(ranks < self.rank_below[right])
        ranks, right = ranks[in_gap], right[in_gap]
        fraction = (ranks - self.rank_above[right - 1]) / (
            self.rank_below[right] - self.rank_above[right - 1]
        )
        exact = self._between(right, fraction)
        shares = self.roundness[np.searchsorted(self.edges[1:-1], ranks)]
        coarse = rounded(
            exact, self.places - (row_rng[in_gap].uniform("round")[:, None] < shares).sum(axis=1)
        )
        values[in_gap] = np.where(self.snap(coarse) == coarse, coarse, self.snap(exact))
        return values

    @cached_property
    def _written_support(self) -> Floats:
        """The support points, rounded to valid values of the column. A point shifted for privacy may be invalid."""
        return np.where(self.rank_above > self.rank_below, self.support, self.snap(self.support))

    def new_value_near(self, values: Floats, row_rng: RowGenerator) -> Floats:
        """Draw a value uniformly from the gap at or above each given value, or from the last gap at the maximum."""
        right = np.clip(np.searchsorted(self.support, values, "right"), 1, len(self.support) - 1)
        return self.snap(self._between(right, row_rng.uniform("gap")))

    def _between(self, right: Ints, fraction: Floats) -> Floats:
        """Return the point that lies `fraction` of the way through the gap below each `right` support point.

        Half a unit is left free at each end, so that the point does not round to a support point.
        """
        margin = self.grain * 10.0**-self.places / 2
        return (
            self.support[right - 1]
            + margin
            + fraction * (self.support[right] - self.support[right - 1] - 2 * margin)
        )

    def is_amount(self, values: Floats) -> Mask:
        """Return a mask of the values that can be averaged, which are neither blanks nor sentinels."""
        inside = np.clip(values, self.support[0], self.support[-1])
        return (inside >= self.amount_range[0]) & (inside <= self.amount_range[1])

    def snap(self, values: Floats) -> Floats:
        """Return the nearest values that the column can hold: at its precision, in range, and not in an empty gap."""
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
    def _cumulative_by_tier(self) -> tuple[Floats, Floats]:
        """The ranks at which each gap and each jump ends, and every tier's cumulative probability at those ranks.

        The shapes are (n_knots,) and (n_tiers, n_knots). The gaps belong to tier 0.
        """
        knots = np.r_[0, np.column_stack([self.rank_below, self.rank_above]).ravel()]
        tiers = np.column_stack([np.zeros_like(self.tiers), self.tiers]).ravel()
        masses = np.diff(knots) * (tiers == np.arange(self.tier_count)[:, None])
        return knots, np.pad(np.cumsum(masses, axis=1), ((0, 0), (1, 0)))

    def with_frequency(self, values: Floats, is_frequent: Mask, row_rng: RowGenerator) -> Floats:
        """Exchange rare values for frequent ones of the same bin where `is_frequent`, and elsewhere the reverse.

        A value keeps its relative position among the bin's values of its kind. It is left as it is if it is blank, or
        if its bin lacks either kind.
        """
        knots, by_tier = self._cumulative_by_tier
        cumulative, new = np.array([by_tier[0], by_tier[1:].sum(axis=0)]), is_frequent.astype(int)
        starts = np.array([np.interp(self.edges, knots, totals) for totals in cumulative])
        masses, codes = np.diff(starts, append=starts[:, -1:]), self.code(values)
        rows = np.flatnonzero(masses[:, codes].min(axis=0) > 1e-9)
        new, codes, ranks = new[rows], codes[rows], self.rank(values[rows], row_rng[rows].uniform("tie"))
        reached = np.choose(1 - new, [np.interp(ranks, knots, totals) for totals in cumulative])
        position = ((reached - starts[1 - new, codes]) / masses[1 - new, codes]).clip(1e-6, 1 - 1e-6)
        reached = starts[new, codes] + position * masses[new, codes]
        exchanged = values.copy()
        ranks = np.choose(new, [np.interp(reached, totals, knots) for totals in cumulative])
        exchanged[rows] = self.value_at(ranks, row_rng[rows])
        return exchanged

    def recode(self, values: Floats, codes: Ints, row_rng: RowGenerator) -> Floats:
        """Return a value for each of the new `codes`. Both arrays have shape (n_rows,).

        A value that already has its code is kept. Any other stays in its frequency tier as far as the new bin allows,
        so a common value becomes another common one, and a rare value another rare one. Within the tier it keeps its
        relative position, so values that were close stay close. A blank gets a random value of the new bin.
        """
        old_codes = self.code(values)
        moved = np.where(codes == self.bins, np.nan, values)
        rows = np.flatnonzero((codes != old_codes) & (codes < self.bins))
        if not len(rows):
            return moved
        row_rng, new, was_blank = row_rng[rows], codes[rows], old_codes[rows] == self.bins
        old, tie_break = np.where(was_blank, new, old_codes[rows]), row_rng.uniform("tie")
        widths = np.diff(self.edges)
        ranks = np.where(
            was_blank, self.edges[new] + tie_break * widths[new], self.rank(values[rows], tie_break)
        )
        # Indexed by [tier, bin]: the tier's probability before the bin, its probability in the bin, and the share of
        # the bin that the lower tiers have.
        knots, cumulative = self._cumulative_by_tier
        starts = np.array([np.interp(self.edges, knots, totals) for totals in cumulative])
        masses = np.diff(starts, axis=1)
        lower_shares = np.pad(np.cumsum(masses, axis=0) / widths, ((1, 0), (0, 0)))

        # Find each value's tier, and its position from 0 to 1 among that tier's values in the old bin.
        point = np.minimum(np.searchsorted(self.support, values[rows]), len(self.support) - 1)
        tier = np.where(self.support[point] == values[rows], self.tiers[point], 0)
        reached = np.choose(tier, [np.interp(ranks, knots, totals) for totals in cumulative])
        position = np.where(
            was_blank, tie_break, (reached - starts[tier, old]) / np.maximum(masses[tier, old], 1e-15)
        )
        # Choose the new tier by the monotone coupling of the two bins' shares of each tier.
        level = row_rng.uniform("tier")
        level = np.where(was_blank, level, lower_shares[tier, old] + level * masses[tier, old] / widths[old])
        tier = (lower_shares[1:-1, new] < np.clip(level, 1e-6, 1 - 1e-6)).sum(axis=0)
        # Take the value at the same position among the new tier's values in the new bin.
        reached = starts[tier, new] + np.clip(position, 1e-6, 1 - 1e-6) * masses[tier, new]
        ranks = np.choose(tier, [np.interp(reached, totals, knots) for totals in cumulative])
        moved[rows] = self.value_at(ranks, row_rng)
        return moved

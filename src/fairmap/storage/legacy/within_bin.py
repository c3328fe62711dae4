"""The sampler of exact values in older map files. Newly fitted maps use `ValueSampler` instead."""

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.discretiser import Discretiser
from fairmap.randomness import RowGenerator
from fairmap.stored import stored


@stored("within_bin_sampler")
class WithinBinSampler:
    """A model of one variable's exact value, given its code, the group and at most one other variable.

    Each code is divided into *items*. An item is one known value, or all the code's unseen values together. The items
    are sorted by code, and the item for unseen values comes last in its code.
    """

    # The exact values (items) that can be drawn. NaN stands for any value of a bin that training did not show.
    values: Floats
    codes: Ints  # The bin or category to which each of `values` belongs.
    # The index of the other variable whose code best predicts the exact value, or None if there is none.
    partner: int | None
    # P(item | code, partner's code, group), with shape (n_partner_codes, n_groups, n_items).
    distributions: Floats
    # The probability of each of `values` within its bin or category, over all groups, with shape (n_items,).
    overall: Floats

    def _items(self, values: Floats, codes: Ints) -> Ints:
        """Return each value's item, or -1 for an unseen value whose code has no item for those."""
        known = np.flatnonzero(~np.isnan(self.values))
        known = known[np.argsort(self.values[known])]
        nearest = known[np.minimum(np.searchsorted(self.values[known], values), len(known) - 1)]
        last = np.searchsorted(self.codes, codes, "right") - 1
        is_new = (self.codes[last] == codes) & np.isnan(self.values[last])
        return np.where(self.values[nearest] == values, nearest, np.where(is_new, last, -1))

    def resample(
        self,
        encoder: Discretiser | CategoryEncoder,
        values: Floats,
        old: Ints,
        new: Ints,
        j: int,
        row_rng: RowGenerator,
        groups: Ints | None,
        target: Floats | None,
    ) -> Floats:
        """Return variable j's values, exchanged within their codes. `ValueSampler.resample` describes the arguments."""
        zeros = np.zeros(len(values), int)
        old_partner, new_partner = (
            zeros if self.partner is None else codes[:, self.partner] for codes in (old, new)
        )
        stays = new[:, j] == old[:, j]
        # Rows with the same source distribution p and target distribution q are handled in one batch. The first key is
        # 0 for a value whose code changed, and otherwise 1 + the row's group.
        keys = (
            np.where(stays, 1 + (zeros if groups is None else groups), 0),
            np.where(stays, old_partner, 0),
            new_partner,
        )
        shape = (self.distributions.shape[1] + 1, len(self.distributions), len(self.distributions))
        batches = np.ravel_multi_index(keys, shape)
        result = values.copy()
        for batch in np.unique(batches):
            group_key, before, after = np.unravel_index(batch, shape)
            rows = batches == batch
            p = self.distributions[before, group_key - 1] if group_key else self.overall
            q = self.distributions[after, 0] if target is None else target @ self.distributions[after]
            result[rows] = self._exchange(encoder, values[rows], p, q, row_rng[rows])
        return result

    def _exchange(
        self,
        encoder: Discretiser | CategoryEncoder,
        values: Floats,
        p: Floats,
        q: Floats,
        row_rng: RowGenerator,
    ) -> Floats:
        """Turn values that were drawn from p into values that are distributed as q. Both have shape (n_items,).

        A value is kept with probability min(1, q / p). The excess max(p - q, 0) is matched to the deficit max(q - p, 0)
        in the order of the items.
        """
        codes = encoder.code(values)
        items = self._items(values, codes)
        rows = np.flatnonzero((items >= 0) & (row_rng.uniform("leave") * p[items] > q[items] * (1 + 1e-6)))
        excess, deficit = np.maximum(p - q, 0), np.maximum(q - p, 0)
        # Within each code, the probability that items must lose equals the probability that other items must gain. One
        # cumulative sum over all items therefore matches them without crossing between codes.
        reached = np.cumsum(excess)[items[rows]] - row_rng[rows].uniform("land") * excess[items[rows]]
        landed = np.minimum(np.searchsorted(np.cumsum(deficit), reached), len(q) - 1)
        new = self.values[landed]
        if isinstance(encoder, Discretiser):
            new = np.where(np.isnan(new), encoder.new_value_near(values[rows], row_rng[rows]), new)
        result = values.copy()
        result[rows] = np.where(self.codes[landed] == codes[rows], new, values[rows])
        return result

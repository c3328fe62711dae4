"""The sampler of exact values that older maps hold. New ones have a `ValueSampler`."""

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.discretiser import Discretiser
from fairmap.randomness import RowGenerator
from fairmap.stored import stored


@stored("within_bin_sampler")
class WithinBinSampler:
    """An item is a known value, or all the new values of one code. Items are sorted by code."""

    values: Floats  # NaN for a code's new values
    codes: Ints
    partner: int | None  # the variable whose code tells most about the value
    distributions: Floats  # partner's codes x groups x items, each summing to 1 within a code
    overall: Floats  # the distribution by which `recode` fills a code

    def _items(self, values: Floats, codes: Ints) -> Ints:
        """Each cell's item, or -1 where its code has none."""
        known = np.flatnonzero(~np.isnan(self.values))
        known = known[np.argsort(self.values[known])]
        found = known[np.minimum(np.searchsorted(self.values[known], values), len(known) - 1)]
        last = np.searchsorted(self.codes, codes, "right") - 1
        is_new = (self.codes[last] == codes) & np.isnan(self.values[last])
        return np.where(self.values[found] == values, found, np.where(is_new, last, -1))

    def carried(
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
        """Fit the values of variable j, already recoded, to their rows' `new` codes and to the target."""
        none = np.zeros(len(values), int)
        was, now = (none if self.partner is None else codes[:, self.partner] for codes in (old, new))
        stays = new[:, j] == old[:, j]
        keys = np.where(stays, 1 + (none if groups is None else groups), 0), was * stays, now
        shape = (self.distributions.shape[1] + 1, len(self.distributions), len(self.distributions))
        batches, result = np.ravel_multi_index(keys, shape), values.copy()
        for batch in np.unique(batches):
            (group, before, after), rows = np.unravel_index(batch, shape), batches == batch
            p = self.distributions[before, group - 1] if group else self.overall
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
        """Carry values from the distribution p to q. Those in excess go to the nearest that are lacking."""
        codes = encoder.code(values)
        items = self._items(values, codes)
        rows = np.flatnonzero((items >= 0) & (row_rng.uniform("leave") * p[items] > q[items] * (1 + 1e-6)))
        excess, lacking = np.maximum(p - q, 0), np.maximum(q - p, 0)
        # Within each code the two sum to the same, so one running total serves all codes.
        reached = np.cumsum(excess)[items[rows]] - row_rng[rows].uniform("land") * excess[items[rows]]
        landed = np.minimum(np.searchsorted(np.cumsum(lacking), reached), len(q) - 1)
        new = self.values[landed]
        if isinstance(encoder, Discretiser):
            new = np.where(np.isnan(new), encoder.new_value_near(values[rows], row_rng[rows]), new)
        result = values.copy()
        result[rows] = np.where(self.codes[landed] == codes[rows], new, values[rows])
        return result

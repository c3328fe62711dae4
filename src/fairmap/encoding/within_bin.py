"""Which exact value a cell takes within its code.

Codes are coarse, and the exact value can still tell the group (a survey weight that only women are given,
a postal code) or another column (a day's interest rate and its month). Where the rows show that, values
are exchanged within their code, as few as possible. Elsewhere a cell that stays in its code keeps its value.
"""

from collections.abc import Iterable

import numpy as np
from scipy.special import gammaln

from fairmap.arrays import Floats, Ints, crosstab
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.discretiser import Discretiser
from fairmap.randomness import RowGenerator
from fairmap.stored import stored

_LEAST_NATS = 10.0  # in all, for exact values to count as telling: odds of 20,000 to 1
# a row, for another variable to count; a weaker tie is not worth the cells that it moves
_PARTNER_NATS = 0.15
_ROWS_A_VALUE = 10  # on average, to learn a partner from; fewer would also store small sets of people
_MOST_CELLS = 2_000_000  # of the stored table, which is then 16 MB
_PRIOR_STRENGTHS = np.geomspace(0.01, 3000, 12)  # in rows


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


def learn_within_bin(
    encoder: Discretiser | CategoryEncoder,
    values: Floats,
    groups: Ints,
    partners: Iterable[tuple[int, Ints, int]],
) -> WithinBinSampler | None:
    """`partners` gives other variables: each one's place, codes and number of codes.

    None if the exact values tell nothing.
    """
    known, codes, weights, fresh = encoder.items()
    rows = np.isin(values, known)
    if len(known) == len(set(codes)) or not rows.any():
        return None
    is_common = rows.sum() >= _ROWS_A_VALUE * len(known)
    # A code with one value, such as a spike at zero, leaves nothing to tell.
    rows &= np.isin(values, known[np.bincount(codes)[codes] > 1])
    items, size = np.searchsorted(known, values[rows]), int(groups.max()) + 1
    partner, context = None, np.zeros(len(items), int)
    given: Floats = np.ones((len(known), 1))
    if is_common:
        best = max(_PARTNER_NATS * len(items), _LEAST_NATS)
        for j, other, width in partners:
            if len(known) * width * size <= _MOST_CELLS:
                shares, nats = _shares(crosstab(items, other[rows], (len(known), width)), codes)
                if nats > best:
                    partner, context, given, best = j, other[rows], shares, nats
    width = given.shape[1]
    blocks = (codes[:, None] * width + np.arange(width)).ravel()
    by_group, nats = _shares(crosstab(items * width + context, groups[rows], (len(blocks), size)), blocks)
    if partner is None and nats < _LEAST_NATS:
        return None
    by_group = by_group if nats >= _LEAST_NATS else np.ones_like(by_group)
    shares = (given[:, :, None] * by_group.reshape(len(known), width, size)).transpose(1, 2, 0) + 1e-9

    # A known value hands part of its weight to the new values of its code, with the same mix of groups.
    open_codes = np.unique(codes[fresh > 0])
    into = (codes[:, None] == open_codes) * fresh[:, None]
    all_codes = np.r_[codes, open_codes]
    order = np.argsort(all_codes, kind="stable")
    member = all_codes[order, None] == np.unique(codes)

    def within(masses: Floats) -> Floats:
        return masses[..., order] / (masses[..., order] @ member @ member.T)

    return WithinBinSampler(
        np.r_[known, np.full(len(open_codes), np.nan)][order],
        all_codes[order],
        partner,
        within(np.concatenate([shares * weights, shares @ into], axis=2)),
        within(np.r_[weights, into.sum(axis=0)]),
    )


def _shares(counts: Floats, blocks: Ints) -> tuple[Floats, float]:
    """Each item's mix of kinds, drawn toward its block's by the likeliest Dirichlet prior; and the evidence."""
    totals = np.zeros((blocks.max() + 1, counts.shape[1]))
    np.add.at(totals, blocks, counts)
    common = ((totals + 1e-3) / (totals + 1e-3).sum(axis=1, keepdims=True))[blocks]
    sizes, filled = counts.sum(axis=1), counts > 0
    seen, usual = counts[filled], common[filled]

    def likelihood(strength: float) -> float:
        spread = (gammaln(strength) - gammaln(strength + sizes[sizes > 0])).sum()
        return float(spread + (gammaln(seen + strength * usual) - gammaln(strength * usual)).sum())

    strength = max(_PRIOR_STRENGTHS, key=likelihood)
    shares = (counts + strength * common) / (sizes[:, None] + strength)
    return shares, likelihood(strength) - float(seen @ np.log(usual))

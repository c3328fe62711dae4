"""Choose a mapped value's exact value within its code.

Codes are coarse, so the exact value can still depend on the group, as a postal code does, or on other columns, as a
salary depends on the grade. Where the training rows show such a dependence, as few values as possible are exchanged for
others of the same code. In a variable with no sampler, a value whose code is unchanged stays as it is.
"""

from functools import cached_property
from typing import cast

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.discretiser import Discretiser
from fairmap.randomness import RowGenerator
from fairmap.stored import stored

# The most entries in a working array of shape (n_rows, n_items). Rows are processed in blocks to bound the memory.
_MOST_ENTRIES = 1_000_000


@stored("value_sampler")
class ValueSampler:
    """A model of one variable's exact value, given its code, the group and a few other variables, its *partners*.

    Each code is divided into *items*. An item is a category, a number that recurs, or all the other numbers in a short
    interval of ranks. Recurring numbers can cut an interval into several *pieces*, which then belong to one item.

    Within a code, an item's odds are its weight, times a factor for the group, times a factor for each partner's code.
    """

    codes: (
        Ints  # The code (the bin or the encoded category) that each item belongs to, with shape (n_items,).
    )
    weights: Floats  # Shape (n_items,).
    # The boundaries, as ranks from 0 to 1, of the pieces into which bins are divided. Empty for a categorical variable.
    edges: Floats
    pieces: Ints  # For each interval between two `edges`, the index of the item that it belongs to.
    partners: dict[int, Floats]  # Partner variable -> its factors, with shape (n_partner_codes, n_items).
    by_group: Floats  # The groups' factors, with shape (n_groups, n_items).
    # Rare categories are never stored, so an uncommon known one stands in for them. This maps at most one variable to
    # the odds of each stand-in, with shape (n_partner_codes, n_items).
    stand_ins: dict[int, Floats]

    def items(self, encoder: Discretiser | CategoryEncoder, values: Floats) -> Ints:
        """Return each value's item, or -1 for a blank or a rare category."""
        if isinstance(encoder, Discretiser):
            return np.where(
                np.isnan(values), -1, self.pieces[np.searchsorted(self.edges[1:-1], encoder.rank(values))]
            )
        return np.where(np.isin(values, encoder.values), np.searchsorted(encoder.values, values), -1)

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
        """Return variable j's values, exchanged within their codes to suit the mapped rows and the target.

        `values` has shape (n_rows,), and has been through `recode` already. `old` and `new` hold the codes of all
        variables before and after mapping, with shape (n_rows, n_variables). `target` holds each group's weight in the
        target distribution. If `groups` or `target` is None, group 0 is used in its place.
        """
        stays, inputs = new[:, j] == old[:, j], [j, *self.partners]
        inputs_moved: Mask = np.asarray((new[:, inputs] != old[:, inputs]).any(axis=1))
        groups = np.zeros(len(values), int) if groups is None else groups
        target_factors = self.by_group[0] if target is None else target @ self.by_group
        may_change = inputs_moved | (self.by_group != target_factors).any(axis=1)[groups]
        items = self.items(encoder, values)
        # In `new_items`, -1 marks a value that is kept.
        codes, new_items = np.r_[self.codes, -1][items], np.full(len(values), -1)
        for code in np.intersect1d(codes[may_change], np.flatnonzero(np.bincount(self.codes) > 1)):
            choices = np.flatnonzero(self.codes == code)
            for rows in _blocks(may_change & (codes == code), len(choices)):
                # p is the distribution that the current value came from, and q is the wanted one. If the row's code is
                # unchanged, p depends on the row's original group and partner codes. Otherwise p is just the items'
                # overall weights.
                old_factors = self._factors(old[rows], choices) * self.by_group[:, choices][groups[rows]]
                p = self.weights[choices] * np.where(stays[rows, None], old_factors, 1)
                q = self.weights[choices] * self._factors(new[rows], choices) * target_factors[choices]
                chosen = _exchanged(np.searchsorted(choices, items[rows]), p, q, row_rng[rows])
                new_items[rows] = np.where(choices[chosen] == items[rows], -1, choices[chosen])
        for i, odds in self.stand_ins.items():
            # A rare category belongs with its original partner code, as a village does with its region. Beside another
            # code it would reveal that the row had been mapped, so it is replaced too.
            is_rare = new[:, j] == cast(CategoryEncoder, encoder).rare
            for rows in _blocks(is_rare & (~stays | (new[:, i] != old[:, i])), len(self.codes)):
                totals = np.cumsum(odds[new[rows, i]], axis=1)
                reached = row_rng[rows].uniform("stand-in") * totals[:, -1]
                new_items[rows] = (totals[:, :-1] < reached[:, None]).sum(axis=1)
        result, rows = values.copy(), np.flatnonzero(new_items >= 0)
        result[rows] = self._draw_values(encoder, new_items[rows], row_rng[rows])
        return result

    def _factors(self, codes: Ints, items: Ints) -> Floats:
        """Return the product of the partners' factors for rows with these codes, with shape (n_rows, len(items))."""
        factors = np.ones((len(codes), len(items)))
        for i, table in self.partners.items():
            factors *= table[:, items][codes[:, i]]
        return factors

    def _draw_values(
        self, encoder: Discretiser | CategoryEncoder, items: Ints, row_rng: RowGenerator
    ) -> Floats:
        """Return a value of each item. For a number, its rank is drawn uniformly from the item's pieces."""
        if isinstance(encoder, CategoryEncoder):
            return encoder.values[items]
        order, piece_ends, item_ends = self._pieces_by_item
        reached = item_ends[items] - self.weights[items] * row_rng.uniform("piece").clip(1e-6, 1 - 1e-6)
        index = np.searchsorted(piece_ends[:-1], reached)
        return encoder.value_at(self.edges[order[index] + 1] - (piece_ends[index] - reached), row_rng)

    @cached_property
    def _pieces_by_item(self) -> tuple[Ints, Floats, Floats]:
        """The pieces sorted by item, their cumulative widths in that order, and the items' cumulative weights."""
        order = np.argsort(self.pieces, kind="stable")
        return order, np.cumsum(np.diff(self.edges)[order]), np.cumsum(self.weights)


def _blocks(rows: Mask, width: int) -> list[Ints]:
    """Split the marked rows into blocks that have about `_MOST_ENTRIES` entries at most, at `width` entries a row."""
    return np.array_split(np.flatnonzero(rows), rows.sum() * width // _MOST_ENTRIES + 1)


def _exchanged(items: Ints, p: Floats, q: Floats, row_rng: RowGenerator) -> Ints:
    """Turn items that were drawn with odds p into items with odds q. Both have shape (n_rows, n_items).

    An item is kept with probability min(1, q / p). The excess max(p - q, 0) is matched to the deficit max(q - p, 0) in
    ascending order, so the items that change do not cross each other.
    """
    p, q, rows = p / p.sum(axis=1, keepdims=True), q / q.sum(axis=1, keepdims=True), np.arange(len(items))
    changes = row_rng.uniform("leave") * p[rows, items] > q[rows, items] * (1 + 1e-6)
    surplus, leaving = p[changes] - q[changes], (np.arange(changes.sum()), items[changes])
    excess, total_deficit = np.maximum(surplus, 0), np.cumsum(np.maximum(-surplus, 0), axis=1)
    reached = np.cumsum(excess, axis=1)[leaving] - row_rng[changes].uniform("land") * excess[leaving]
    exchanged = items.copy()
    exchanged[changes] = (total_deficit[:, :-1] < reached[:, None]).sum(axis=1)
    return exchanged

"""Which exact value a cell takes within its code.

Codes are coarse, and the exact value can still go with the group (a postal code) or with other columns (a division
with its department, a salary with its grade, a latitude with its longitude). Where the rows show that, values are
exchanged within their code, as few as possible. Elsewhere a cell that stays in its code keeps its value.
"""

from functools import cached_property
from typing import cast

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.discretiser import Discretiser
from fairmap.randomness import RowGenerator
from fairmap.stored import stored

_MOST_CELLS = 1_000_000  # rows times items, worked on at once


@stored("value_sampler")
class ValueSampler:
    """An item is a category, a number that recurs, or the other numbers of a short stretch of ranks.

    Within a code, its odds are its weight times a factor for the group and one for each partner's code.
    """

    codes: Ints  # of each item
    weights: Floats
    edges: Floats  # for a number: the ranks that part it into pieces
    pieces: Ints  # and the item of each piece
    partners: dict[int, Floats]  # for a variable: its codes x items
    by_group: Floats  # groups x items
    # A rare text is never stored, so an uncommon category stands in. For at most one variable: its codes x items.
    stand_ins: dict[int, Floats]

    def items(self, encoder: Discretiser | CategoryEncoder, values: Floats) -> Ints:
        """-1 for a blank or a rare text."""
        if isinstance(encoder, Discretiser):
            return np.where(
                np.isnan(values), -1, self.pieces[np.searchsorted(self.edges[1:-1], encoder.rank(values))]
            )
        return np.where(np.isin(values, encoder.values), np.searchsorted(encoder.values, values), -1)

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
        stays, read = new[:, j] == old[:, j], [j, *self.partners]
        moved: Mask = np.asarray((new[:, read] != old[:, read]).any(axis=1))
        groups = np.zeros(len(values), int) if groups is None else groups
        aim = self.by_group[0] if target is None else target @ self.by_group
        is_open = moved | (self.by_group != aim).any(axis=1)[groups]
        items = self.items(encoder, values)
        present, landed = np.r_[self.codes, -1][items], np.full(len(values), -1)
        for code in np.intersect1d(present[is_open], np.flatnonzero(np.bincount(self.codes) > 1)):
            members = np.flatnonzero(self.codes == code)
            for rows in _blocks(is_open & (present == code), len(members)):
                own = self._factors(old[rows], members) * self.by_group[:, members][groups[rows]]
                p = self.weights[members] * np.where(stays[rows, None], own, 1)
                q = self.weights[members] * self._factors(new[rows], members) * aim[members]
                places = _exchanged(np.searchsorted(members, items[rows]), p, q, row_rng[rows])
                landed[rows] = np.where(members[places] == items[rows], -1, members[places])
        for i, odds in self.stand_ins.items():
            # A rare text goes with the partner that it had. Beside another, it would show that its row had moved.
            is_rare = new[:, j] == cast(CategoryEncoder, encoder).rare
            for rows in _blocks(is_rare & (~stays | (new[:, i] != old[:, i])), len(self.codes)):
                totals = np.cumsum(odds[new[rows, i]], axis=1)
                reached = row_rng[rows].uniform("stand-in") * totals[:, -1]
                landed[rows] = (totals[:, :-1] < reached[:, None]).sum(axis=1)
        result, rows = values.copy(), np.flatnonzero(landed >= 0)
        result[rows] = self._values(encoder, landed[rows], row_rng[rows])
        return result

    def _factors(self, codes: Ints, members: Ints) -> Floats:
        factors = np.ones((len(codes), len(members)))
        for i, table in self.partners.items():
            factors *= table[:, members][codes[:, i]]
        return factors

    def _values(self, encoder: Discretiser | CategoryEncoder, items: Ints, row_rng: RowGenerator) -> Floats:
        if isinstance(encoder, CategoryEncoder):
            return encoder.values[items]
        order, ends, totals = self._pieces_by_item
        reached = totals[items] - self.weights[items] * row_rng.uniform("piece").clip(1e-6, 1 - 1e-6)
        places = np.searchsorted(ends[:-1], reached)
        return encoder.value_at(self.edges[order[places] + 1] - (ends[places] - reached), row_rng)

    @cached_property
    def _pieces_by_item(self) -> tuple[Ints, Floats, Floats]:
        order = np.argsort(self.pieces, kind="stable")
        return order, np.cumsum(np.diff(self.edges)[order]), np.cumsum(self.weights)


def _blocks(rows: Mask, width: int) -> list[Ints]:
    return np.array_split(np.flatnonzero(rows), rows.sum() * width // _MOST_CELLS + 1)


def _exchanged(places: Ints, p: Floats, q: Floats, row_rng: RowGenerator) -> Ints:
    """Carry each row's item from the odds p to q. Those in excess go to the nearest that are lacking."""
    p, q, rows = p / p.sum(axis=1, keepdims=True), q / q.sum(axis=1, keepdims=True), np.arange(len(places))
    leaves = row_rng.uniform("leave") * p[rows, places] > q[rows, places] * (1 + 1e-6)
    excess, lacking = np.maximum(p - q, 0), np.cumsum(np.maximum(q - p, 0), axis=1)
    reached = np.cumsum(excess, axis=1)[rows, places] - row_rng.uniform("land") * excess[rows, places]
    return np.where(leaves, (lacking[:, :-1] < reached[:, None]).sum(axis=1), places)

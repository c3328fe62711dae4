"""Grow the tree of cells: split along some direction, each group at its own median, and repeat."""

from dataclasses import dataclass, field

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.strata import Strata
from fairmap.models.standing import fit_expected_label
from fairmap.randomness import value_keys
from fairmap.transport.cells import CellSpace, CellTree, DrawFromCells, FittedRows, along

_ROWS_A_CELL, _MOST_CELLS = 10, 4096  # of the smallest group; each cell stores a direction
# The first splits follow the expected label, until it has so many levels. Many cells need fewer, since the label
# counts in every later split too, with this deviation where another category is 1 away.
_FEW_CELLS, _LEVELS_WITH_FEW, _LEVELS_WITH_MANY, _LABEL_DEVIATION = 128, 16, 4, 1.5
_TIE_BREAK = 1e-4  # of the main axis, in a split on the label
_POWER_STEPS, _HALVING_STEPS, _AXIS_ROWS = 10, 3, 2000


def fit_cells(data: Dataset, cells: int | None, *, keep_rank: bool) -> DrawFromCells:
    score, strata = fit_expected_label(data) if keep_rank else None, Strata.learn(data)
    space = CellSpace(score, 1.0)
    if score:
        spread = space.points(data.variables, data.values[:_AXIS_ROWS], data.groups[:_AXIS_ROWS])[:, 0].std()
        space = CellSpace(score, float(_LABEL_DEVIATION / (spread or 1)))
    assigned, size = strata.assign(data.variables, data.values), len(data.shares)
    fewest = np.array(
        [np.bincount(data.groups[assigned == s], minlength=size).min() for s in range(len(strata))]
    )
    wanted = min(fewest.sum() / _ROWS_A_CELL, _MOST_CELLS) if cells is None else cells
    _, first, index, copies = np.unique(
        value_keys(np.column_stack([data.values, data.groups])), True, True, True
    )
    groups, masses = data.groups[first], np.bincount(index, data.weights)
    growth = _Growth(space.points(data.variables, data.values[first], groups), groups, copies, size)
    roots = []
    for stratum, share in enumerate(fewest / fewest.sum()):
        rows, own = np.flatnonzero(assigned[first] == stratum), max(round(wanted * share), 1)
        shares = masses[rows] / np.bincount(groups[rows], masses[rows])[groups[rows]]
        levels = 1 if score is None else _LEVELS_WITH_FEW if own <= _FEW_CELLS else _LEVELS_WITH_MANY
        roots.append(growth.grown(rows, shares, own, levels))
    tree = CellTree(
        space,
        strata,
        np.array(roots),
        np.array(growth.children, int).reshape(-1, 2),
        np.array(growth.directions, np.float32).reshape(-1, growth.points.shape[1]),
        *np.array(growth.cuts).reshape(-1, size, 2).transpose(2, 0, 1),
    )
    used, donors = np.unique(np.concatenate([rows for rows, _ in growth.leaves]), return_inverse=True)
    ends = [cell + np.cumsum(shares) / shares.sum() for cell, (_, shares) in enumerate(growth.leaves)]
    fitted = FittedRows.of(value_keys(data.values[:, [not variable.is_label for variable in data.variables]]))
    return DrawFromCells(tree, data.values[first[used]], donors, np.concatenate(ends), fitted)


@dataclass
class _Growth:
    """Equal rows of a group are one point."""

    points: Floats
    groups: Ints
    copies: Ints
    group_count: int
    children: list[list[int]] = field(default_factory=list)
    directions: list[Floats] = field(default_factory=list)
    cuts: list[list[tuple[float, float]]] = field(default_factory=list)
    leaves: list[tuple[Ints, Floats]] = field(default_factory=list)  # privileged rows, and their shares

    def grown(self, rows: Ints, shares: Floats, cells: int, label_levels: float) -> int:
        """The node for these rows, given the share of its group that each brings."""
        groups, points = self.groups[rows], self.points[rows]
        if cells > 1 and np.ptp(points[groups == 0], axis=0).any():
            direction = _main_axis(points, groups, shares)
            if label_levels > 1:
                direction = np.r_[1, _TIE_BREAK * direction[1:]].astype(np.float32)
            places = along(points, direction)
            cuts, lower = self._cuts(rows, places, shares, (cells // 2) / cells)
            sides = [(rows[part > 0], part[part > 0]) for part in (shares * lower, shares * (1 - lower))]
            if all(len(np.unique(self.groups[side])) == self.group_count for side, _ in sides):
                self.children.append(children := [])
                self.directions.append(direction)
                self.cuts.append(cuts)
                node = len(self.children) - 1
                for side, own in zip(sides, (cells // 2, cells - cells // 2), strict=True):
                    children.append(self.grown(*side, own, label_levels / 2))
                return node
        self.leaves.append((rows[groups == 0], shares[groups == 0]))
        return ~(len(self.leaves) - 1)

    def _cuts(
        self, rows: Ints, places: Floats, shares: Floats, fraction: float
    ) -> tuple[list[tuple[float, float]], Floats]:
        """Each group's threshold and share of equal rows, and how much of each row goes to the lower side."""
        groups = self.groups[rows]
        totals, sizes = np.bincount(groups, shares), np.bincount(groups, self.copies[rows])
        cuts, lower = [(0.0, 0.0)] * self.group_count, np.zeros(len(rows))
        # The smallest group's rows are the coarsest, so the others follow the share that it could give.
        wanted = totals * fraction
        for g in np.argsort(sizes, kind="stable"):
            own = groups == g
            cuts[g] = threshold, share = _cut(places[own], shares[own], self.copies[rows[own]], wanted[g])
            lower[own] = np.where(places[own] == threshold, share, places[own] < threshold)
            if g == sizes.argmin():
                wanted = shares[own] @ lower[own] + (totals - totals[g]) * fraction
        return cuts, lower


def _cut(places: Floats, shares: Floats, copies: Ints, wanted: float) -> tuple[float, float]:
    """The threshold under which the shares come nearest to `wanted`, and how many of the rows on it go there."""
    distinct, index = np.unique(places, return_inverse=True)
    masses = np.bincount(index, shares)
    k = min(int(np.searchsorted(np.cumsum(masses), wanted)), len(distinct) - 1)
    part = float(np.clip((wanted - masses[:k].sum()) / masses[k], 0, 1))
    if copies[index == k].sum() > 1 and 1e-9 < part < 1 - 1e-9:
        return float(distinct[k]), part
    padded = np.r_[distinct[0] - 1, distinct, distinct[-1] + 1]
    return float(padded[k + round(part) : k + round(part) + 2].mean()), 0.0


def _main_axis(points: Floats, groups: Ints, shares: Floats) -> Floats:
    """Of the rows about their own groups' means; then turned to join the means of the two halves that it makes."""
    step, centred = len(points) // _AXIS_ROWS + 1, points.astype(float)
    for own in (groups == g for g in np.unique(groups)):
        centred[own] -= shares[own] @ centred[own] / shares[own].sum()
    centred, groups, shares = centred[::step], groups[::step], shares[::step]
    axis = centred[(centred**2).sum(axis=1).argmax()]
    for k in range(_POWER_STEPS + _HALVING_STEPS):
        places = centred @ axis
        if k >= _POWER_STEPS:
            for own in (groups == g for g in np.unique(groups)):
                places[own] = np.sign(places[own] - np.median(places[own]))
        axis = (places * shares) @ centred
        axis /= np.linalg.norm(axis) or 1
    return axis.astype(np.float32)

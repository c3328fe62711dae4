"""Grow the partition tree of the certified map.

Each node splits its rows along one direction, and cuts every group at that group's median. Every leaf therefore holds
the same share of each group. The public API calls a leaf a *cell*.
"""

from dataclasses import dataclass, field

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.strata import Strata
from fairmap.models.ranks import fit_expected_label
from fairmap.randomness import value_keys
from fairmap.transport.cells import CellSpace, CellTree, DrawFromCells, FittedRows, along

# _ROWS_A_LEAF is the default number of rows of the smallest group in a leaf.
# _MOST_LEAVES caps the default number of leaves, because the map stores a direction for every split.
_ROWS_A_LEAF, _MOST_LEAVES = 10, 4096
# The first splits follow the expected label, until they have cut it into a number of levels: _LEVELS_WITH_FEW in a tree
# with at most _FEW_LEAVES leaves, and _LEVELS_WITH_MANY in a larger tree. A large tree needs fewer levels, because the
# label is also a coordinate in all its later splits.
# _LABEL_DEVIATION is the standard deviation of that coordinate. Two different categories are 1 apart.
_FEW_LEAVES, _LEVELS_WITH_FEW, _LEVELS_WITH_MANY, _LABEL_DEVIATION = 128, 16, 4, 1.5
# A split on the label adds this multiple of the main axis, to separate rows with equal expected labels.
_TIE_BREAK = 1e-4
# _POWER_STEPS and _HALVING_STEPS are the numbers of iterations in the two phases of `_main_axis`.
# _AXIS_ROWS is the most rows that are used to estimate an axis, or the spread of the expected label.
_POWER_STEPS, _HALVING_STEPS, _AXIS_ROWS = 10, 3, 2000


def fit_cells(data: Dataset, cells: int | None, *, keep_rank: bool) -> DrawFromCells:
    """Grow a tree for each stratum of the dataset, and return the step that draws privileged rows from the leaves.

    `cells` is the total number of leaves to aim for, or None to derive it from the size of the smallest group. The
    strata share the leaves in proportion to the size of their smallest group. With `keep_rank`, the first splits follow
    the expected label.
    """
    score, strata = fit_expected_label(data) if keep_rank else None, Strata.learn(data)
    space = CellSpace(score, 1.0)
    if score:
        spread = space.points(data.variables, data.values[:_AXIS_ROWS], data.groups[:_AXIS_ROWS])[:, 0].std()
        space = CellSpace(score, float(_LABEL_DEVIATION / (spread or 1)))
    assigned, group_count = strata.assign(data.variables, data.values), len(data.shares)
    smallest_sizes = np.array(
        [np.bincount(data.groups[assigned == s], minlength=group_count).min() for s in range(len(strata))]
    )
    total_leaves = min(smallest_sizes.sum() / _ROWS_A_LEAF, _MOST_LEAVES) if cells is None else cells
    _, first, index, copies = np.unique(
        value_keys(np.column_stack([data.values, data.groups])), True, True, True
    )
    groups, masses = data.groups[first], np.bincount(index, data.weights)
    growth = _Growth(space.points(data.variables, data.values[first], groups), groups, copies, group_count)
    roots = []
    for stratum, share in enumerate(smallest_sizes / smallest_sizes.sum()):
        rows, leaf_count = np.flatnonzero(assigned[first] == stratum), max(round(total_leaves * share), 1)
        shares = masses[rows] / np.bincount(groups[rows], masses[rows])[groups[rows]]
        levels = 1 if score is None else _LEVELS_WITH_FEW if leaf_count <= _FEW_LEAVES else _LEVELS_WITH_MANY
        roots.append(growth.grown(rows, shares, leaf_count, levels))
    tree = CellTree(
        space,
        strata,
        np.array(roots),
        np.array(growth.children, int).reshape(-1, 2),
        np.array(growth.directions, np.float32).reshape(-1, growth.points.shape[1]),
        *np.array(growth.cuts).reshape(-1, group_count, 2).transpose(2, 0, 1),
    )
    used, donors = np.unique(np.concatenate([rows for rows, _ in growth.leaves]), return_inverse=True)
    ends = [leaf + np.cumsum(shares) / shares.sum() for leaf, (_, shares) in enumerate(growth.leaves)]
    fitted = FittedRows.of(value_keys(data.values[:, [not variable.is_label for variable in data.variables]]))
    return DrawFromCells(tree, data.values[first[used]], donors, np.concatenate(ends), fitted)


@dataclass
class _Growth:
    """The state of a growing tree. Identical rows of one group are merged into one point."""

    points: Floats  # shape (n_points, n_coordinates)
    groups: Ints
    copies: Ints  # the number of rows that were merged into each point
    group_count: int
    children: list[list[int]] = field(default_factory=list)
    directions: list[Floats] = field(default_factory=list)
    # For each split and group: the threshold, and the share of the rows on the threshold that go to the lower side.
    cuts: list[list[tuple[float, float]]] = field(default_factory=list)
    # For each leaf: the indices of its privileged points, and their shares of the privileged group.
    leaves: list[tuple[Ints, Floats]] = field(default_factory=list)

    def grown(self, rows: Ints, shares: Floats, leaf_count: int, label_levels: float) -> int:
        """Grow a subtree with up to `leaf_count` leaves, and return its root: a split's index, or ~leaf.

        `rows` holds the indices of the subtree's points, and `shares` holds the share of its group's weight that each
        point brings. The split follows the expected label if `label_levels` is above 1. A node stays a leaf if its
        privileged rows are all equal, or if a split would leave some group with no rows on one side.
        """
        groups, points = self.groups[rows], self.points[rows]
        if leaf_count > 1 and np.ptp(points[groups == 0], axis=0).any():
            direction = _main_axis(points, groups, shares)
            if label_levels > 1:
                direction = np.r_[1, _TIE_BREAK * direction[1:]].astype(np.float32)
            projections = along(points, direction)
            cuts, lower = self._cuts(rows, projections, shares, (leaf_count // 2) / leaf_count)
            sides = [(rows[part > 0], part[part > 0]) for part in (shares * lower, shares * (1 - lower))]
            if all(len(np.unique(self.groups[side])) == self.group_count for side, _ in sides):
                self.children.append(children := [])
                self.directions.append(direction)
                self.cuts.append(cuts)
                node = len(self.children) - 1
                for side, side_leaves in zip(
                    sides, (leaf_count // 2, leaf_count - leaf_count // 2), strict=True
                ):
                    children.append(self.grown(*side, side_leaves, label_levels / 2))
                return node
        self.leaves.append((rows[groups == 0], shares[groups == 0]))
        return ~(len(self.leaves) - 1)

    def _cuts(
        self, rows: Ints, projections: Floats, shares: Floats, fraction: float
    ) -> tuple[list[tuple[float, float]], Floats]:
        """Cut each group so that about `fraction` of its weight goes to the lower side.

        `projections` and `shares` have one entry for each of `rows`. Returns the result of `_cut` for each group, and
        the fraction of each point that goes to the lower side.
        """
        groups = self.groups[rows]
        totals, sizes = np.bincount(groups, shares), np.bincount(groups, self.copies[rows])
        cuts, lower = [(0.0, 0.0)] * self.group_count, np.zeros(len(rows))
        # The smallest group can be divided least finely, so it is cut first. The other groups then aim for the same
        # share on the lower side as it actually reached.
        wanted = totals * fraction
        for g in np.argsort(sizes, kind="stable"):
            in_group = groups == g
            cuts[g] = threshold, share = _cut(
                projections[in_group], shares[in_group], self.copies[rows[in_group]], wanted[g]
            )
            lower[in_group] = np.where(
                projections[in_group] == threshold, share, projections[in_group] < threshold
            )
            if g == sizes.argmin():
                wanted = shares[in_group] @ lower[in_group] + (totals - totals[g]) * fraction
        return cuts, lower


def _cut(projections: Floats, shares: Floats, copies: Ints, wanted: float) -> tuple[float, float]:
    """Find the threshold on one group's `projections` below which the `shares` sum most nearly to `wanted`.

    Returns the threshold, and the fraction of the rows exactly on it that go to the lower side. The threshold lies on a
    projection only if several rows share that projection and have to be divided. Otherwise it lies halfway between two
    projections, and the fraction is 0.
    """
    distinct, index = np.unique(projections, return_inverse=True)
    masses = np.bincount(index, shares)
    k = min(int(np.searchsorted(np.cumsum(masses), wanted)), len(distinct) - 1)
    part = float(np.clip((wanted - masses[:k].sum()) / masses[k], 0, 1))
    if copies[index == k].sum() > 1 and 1e-9 < part < 1 - 1e-9:
        return float(distinct[k]), part
    padded = np.r_[distinct[0] - 1, distinct, distinct[-1] + 1]
    return float(padded[k + round(part) : k + round(part) + 2].mean()), 0.0


def _main_axis(points: Floats, groups: Ints, shares: Floats) -> Floats:
    """Return a unit direction along which to split `points`, which have shape (n_points, n_coordinates).

    Each group is first centred on its weighted mean. Power iteration then finds the first principal axis. Finally, a
    few steps split every group at its median, and turn the axis toward the line between the means of the two halves.
    """
    step, centred = len(points) // _AXIS_ROWS + 1, points.astype(float)
    for in_group in (groups == g for g in np.unique(groups)):
        centred[in_group] -= shares[in_group] @ centred[in_group] / shares[in_group].sum()
    centred, groups, shares = centred[::step], groups[::step], shares[::step]
    axis = centred[(centred**2).sum(axis=1).argmax()]
    for k in range(_POWER_STEPS + _HALVING_STEPS):
        projections = centred @ axis
        if k >= _POWER_STEPS:
            for in_group in (groups == g for g in np.unique(groups)):
                projections[in_group] = np.sign(projections[in_group] - np.median(projections[in_group]))
        axis = (projections * shares) @ centred
        axis /= np.linalg.norm(axis) or 1
    return axis.astype(np.float32)

"""The certified map: a partition tree whose leaves hold the same share of every group, and the step that applies it.

The step replaces each row with a privileged row from the same leaf. The public API and the map file call a leaf a
*cell*.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import bdtrc

from fairmap.arrays import Floats, Ints
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.strata import Strata
from fairmap.encoding.variables import Variable, encode
from fairmap.randomness import Keys, RowGenerator, value_keys
from fairmap.stored import stored
from fairmap.transport.step import Batch, Step
from fairmap.transport.trees import BoostedTrees

_BLOCK_ROWS = 4096  # rows embedded at a time, which bounds the memory


@stored("cell_space")
class CellSpace:
    """The space in which the tree splits the rows.

    The first coordinate is the expected label, or 0 if there is no `score`. Each number then contributes its rank, and
    each category its one-hot encoding.
    """

    score: BoostedTrees | None  # predicts the label from the variables' codes, followed by the group
    score_scale: float  # multiplies the predicted label
    # The distance from a number's lowest value to its highest. For comparison, two different categories are 1 apart.
    rank_length: float = 1.1

    def points(self, variables: Sequence[Variable], values: Floats, groups: Ints) -> Floats:
        """Turn `values` with shape (n_rows, n_variables) into points with shape (n_rows, n_coordinates)."""
        codes = encode(variables, values)
        blocks = [
            self.score_scale * self.score.predict(np.column_stack([codes, groups]))
            if self.score
            else 0.0 * groups
        ]
        for j, variable in enumerate(variables):
            if variable.is_label:
                continue
            if isinstance(variable.encoder, Discretiser):
                blocks.append(self.rank_length * np.nan_to_num(variable.encoder.rank(values[:, j]), nan=0.5))
                if variable.blank_share:
                    blocks.append(np.isnan(values[:, j]))
            else:
                blocks.append((codes[:, j, None] == np.arange(variable.encoder.size)) / np.sqrt(2))
        return np.column_stack(blocks).astype(np.float32)


def along(points: Floats, directions: Floats) -> Floats:
    """Project points onto one direction, or each point onto a separate direction. Returns shape (n_rows,).

    The result is rounded so that a row that lies exactly on a threshold does so on every machine.
    """
    return np.asarray((points.astype(float) * directions).sum(axis=1).round(9))


@stored("cell_tree")
class CellTree:
    """A binary tree with one root for each stratum.

    A split projects the rows onto one direction, and compares the projection with a threshold that depends on the row's
    group. A node is referred to by an integer: k >= 0 is split k, and ~c = -1 - c is leaf c.
    """

    space: CellSpace
    strata: Strata
    roots: Ints  # shape (n_strata,): the root node of each stratum
    children: Ints  # shape (n_splits, 2): the lower and the upper child node
    directions: Floats  # shape (n_splits, n_coordinates)
    thresholds: Floats  # shape (n_splits, n_groups)
    # Shape (n_splits, n_groups): the probability that a row exactly on the threshold goes to the lower child. This
    # divides a block of equal rows between the two sides. It is the only random part of finding a leaf.
    lower_shares: Floats

    @property
    def size(self) -> int:
        """The number of leaves."""
        return len(self.children) + len(self.roots)

    def cells(
        self, variables: Sequence[Variable], values: Floats, groups: Ints, row_rng: RowGenerator
    ) -> Ints:
        """Return the leaf of each row, with shape (n_rows,). `values` has shape (n_rows, n_variables)."""
        nodes = self.roots[self.strata.assign(variables, values)]
        points = self.space.points(variables, values, groups)
        depth = 0
        while len(rows := np.flatnonzero(nodes >= 0)):
            chances = self._lower_chances(points[rows], groups[rows], nodes[rows])
            goes_upper = row_rng[rows].uniform("side", depth) > chances
            nodes[rows] = self.children[nodes[rows], goes_upper.astype(int)]
            depth += 1
        return ~nodes

    def masses(self, variables: Sequence[Variable], values: Floats, groups: Ints, weights: Floats) -> Floats:
        """Return the expected total weight of each group in each leaf, with shape (n_groups, n_leaves).

        `values` has shape (n_rows, n_variables), and `groups` and `weights` have shape (n_rows,). Nothing is drawn at
        random: the weight of a row on a threshold is divided between the two children.
        """
        _, first, index = np.unique(value_keys(np.column_stack([values, groups])), True, True)
        values, groups, weights = values[first], groups[first], np.bincount(index, weights).astype(float)
        leaf_masses = np.zeros((self.thresholds.shape[1], self.size))
        for start in range(0, len(values), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            block_groups = groups[block]
            points = self.space.points(variables, values[block], block_groups)
            rows, masses = np.arange(len(block_groups)), weights[block]
            nodes = self.roots[self.strata.assign(variables, values[block])]
            while len(rows):
                at_leaf = nodes < 0
                np.add.at(leaf_masses, (block_groups[rows[at_leaf]], ~nodes[at_leaf]), masses[at_leaf])
                rows, nodes, masses = rows[~at_leaf], nodes[~at_leaf], masses[~at_leaf]
                chances = self._lower_chances(points[rows], block_groups[rows], nodes)
                child_masses = np.column_stack([chances, 1 - chances]) * masses[:, None]
                is_reached = child_masses > 0
                rows = np.repeat(rows, 2)[is_reached.ravel()]
                nodes = self.children[nodes][is_reached]
                masses = child_masses[is_reached]
        return leaf_masses

    def _lower_chances(self, points: Floats, groups: Ints, nodes: Ints) -> Floats:
        """Return the probability that each point goes to the lower child of its node."""
        projections, thresholds = along(points, self.directions[nodes]), self.thresholds[nodes, groups]
        return np.where(projections == thresholds, self.lower_shares[nodes, groups], projections < thresholds)


@stored("fitted_rows")
class FittedRows:
    """32-bit hashes of the rows that a tree was fitted on.

    They let `certify` recognise training rows, which would make the bound for new rows look better than it is.
    """

    digests: Ints  # sorted, with duplicates kept

    @classmethod
    def of(cls, keys: Keys) -> "FittedRows":
        return cls(np.sort(keys.astype(np.uint32)))

    def holds(self, keys: Keys) -> bool | None:
        """Test whether the rows with these `keys`, which have shape (n_rows,), include training rows.

        New rows also match some training rows by chance, at a rate that is estimated from the duplicates among the
        training rows. Returns True if a binomial test finds significantly more matches than that, or if the rows are
        exactly the training rows. Returns None if the test is too weak to decide, because it would not even detect that
        half of the rows are training rows. Otherwise returns False.
        """
        digests = np.sort(keys.astype(np.uint32))
        counts = np.unique(self.digests, return_counts=True)[1]
        by_chance = min((counts[counts > 1].sum() + 1) / (len(self.digests) + 1) + 0.01, 1)
        # The observed number of matches, and the number to expect if half of the rows were training rows.
        matches = np.array([np.isin(digests, self.digests).sum(), int(len(keys) * (1 + by_chance) / 2)])
        is_significant, would_detect_half = bdtrc(matches - 1, len(keys), by_chance) < 1e-4
        if is_significant or np.array_equal(digests, self.digests):
            return True
        return False if would_detect_half else None


@stored("draw_from_cells", version=1)
class DrawFromCells(Step):
    """Replace every row, even a privileged one, with a *donor*: a real privileged row drawn from the same leaf."""

    tree: CellTree
    rows: Floats  # shape (n_privileged_rows, n_variables): the distinct privileged training rows
    donors: Ints  # indices into `rows`, sorted by leaf
    # For each donor, the index of its leaf plus the cumulative share of that leaf's weight up to and including the
    # donor. A search for (leaf + a uniform number) in this array therefore draws a donor from that leaf.
    ends: Floats
    fitted_rows: FittedRows

    @property
    def replaces_rows(self) -> bool:
        return True

    def apply(self, batch: Batch) -> Floats:
        leaves = self.tree.cells(batch.variables, batch.values, batch.groups, batch.row_rng)
        positions = leaves + batch.row_rng.uniform("donor").clip(1e-9, 1 - 1e-9)
        drawn = self.rows[self.donors[np.searchsorted(self.ends, positions)]]
        return np.where([variable.fixed for variable in batch.variables], batch.values, drawn)

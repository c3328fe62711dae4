"""A tree whose cells hold the same share of every group, and the step that redraws a row from its cell."""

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

_BLOCK_ROWS = 4096  # bounds the memory of their points


@stored("cell_space")
class CellSpace:
    """Rows as points: the expected label first, then each number's rank, and each category one-hot."""

    score: BoostedTrees | None  # of the codes, and then the group
    score_scale: float
    rank_length: float = 1.1  # from a number's lowest value to its highest; another category is 1 away

    def points(self, variables: Sequence[Variable], values: Floats, groups: Ints) -> Floats:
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
                blocks += [np.isnan(values[:, j])] * bool(variable.blank_share)
            else:
                blocks.append((codes[:, j, None] == np.arange(variable.encoder.size)) / np.sqrt(2))
        return np.column_stack(blocks).astype(np.float32)


def along(points: Floats, directions: Floats) -> Floats:
    """Rounded, so that a row on a threshold is found there on any machine."""
    return np.asarray((points.astype(float) * directions).sum(axis=1).round(9))


@stored("cell_tree")
class CellTree:
    """Each split cuts along one direction, and each group at a threshold of its own. A leaf is a cell."""

    space: CellSpace
    strata: Strata
    roots: Ints  # by stratum: a split's number, or ~c for the cell c
    children: Ints  # splits x (lower, upper), numbered likewise
    directions: Floats
    thresholds: Floats  # splits x groups
    lower_shares: Floats  # of the equal rows that lie on a threshold; no other row's cell is left to chance

    @property
    def size(self) -> int:
        return len(self.children) + len(self.roots)

    def cells(
        self, variables: Sequence[Variable], values: Floats, groups: Ints, row_rng: RowGenerator
    ) -> Ints:
        nodes, points = (
            self.roots[self.strata.assign(variables, values)],
            self.space.points(variables, values, groups),
        )
        depth = 0
        while len(rows := np.flatnonzero(nodes >= 0)):
            chances = self._lower_chances(points[rows], groups[rows], nodes[rows])
            nodes[rows] = self.children[
                nodes[rows], (row_rng[rows].uniform("side", depth) > chances).astype(int)
            ]
            depth += 1
        return ~nodes

    def masses(self, variables: Sequence[Variable], values: Floats, groups: Ints, weights: Floats) -> Floats:
        """Groups x cells: the weight that these rows are expected to put in each."""
        _, first, index = np.unique(value_keys(np.column_stack([values, groups])), True, True)
        values, groups, weights = values[first], groups[first], np.bincount(index, weights).astype(float)
        found = np.zeros((self.thresholds.shape[1], self.size))
        for start in range(0, len(values), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            points, own = self.space.points(variables, values[block], groups[block]), groups[block]
            rows, masses = np.arange(len(own)), weights[block]
            nodes = self.roots[self.strata.assign(variables, values[block])]
            while len(rows):
                done = nodes < 0
                np.add.at(found, (own[rows[done]], ~nodes[done]), masses[done])
                rows, nodes, masses = rows[~done], nodes[~done], masses[~done]
                chances = self._lower_chances(points[rows], own[rows], nodes)
                parts = np.column_stack([chances, 1 - chances]) * masses[:, None]
                rows, nodes, masses = (
                    np.repeat(rows, 2)[parts.ravel() > 0],
                    self.children[nodes][parts > 0],
                    parts[parts > 0],
                )
        return found

    def _lower_chances(self, points: Floats, groups: Ints, nodes: Ints) -> Floats:
        places, thresholds = along(points, self.directions[nodes]), self.thresholds[nodes, groups]
        return np.where(places == thresholds, self.lower_shares[nodes, groups], places < thresholds)


@stored("fitted_rows")
class FittedRows:
    """Short digests of the rows that a tree was grown on. They would flatter its bound for new rows."""

    digests: Ints  # sorted, with repeats

    @classmethod
    def of(cls, keys: Keys) -> "FittedRows":
        return cls(np.sort(keys.astype(np.uint32)))

    def holds(self, keys: Keys) -> bool | None:
        """Whether more of these rows are among them than new rows would be by chance.

        None where rows repeat so often that even half of these could have been fitted on, and not show.
        """
        digests = np.sort(keys.astype(np.uint32))
        counts = np.unique(self.digests, return_counts=True)[1]
        by_chance = min((counts[counts > 1].sum() + 1) / (len(self.digests) + 1) + 0.01, 1)
        matches = np.array([np.isin(digests, self.digests).sum(), int(len(keys) * (1 + by_chance) / 2)])
        is_found, would_show = bdtrc(matches - 1, len(keys), by_chance) < 1e-4
        if is_found or np.array_equal(digests, self.digests):
            return True
        return False if would_show else None


@stored("draw_from_cells", version=1)
class DrawFromCells(Step):
    """Every row, a privileged one too, becomes a real privileged row of its cell."""

    tree: CellTree
    rows: Floats
    donors: Ints  # places in `rows`, sorted by cell
    ends: Floats  # of each donor: its cell's number, plus the share of that cell up to and with it
    fitted_rows: FittedRows

    @property
    def replaces_rows(self) -> bool:
        return True

    def apply(self, batch: Batch) -> Floats:
        cells = self.tree.cells(batch.variables, batch.values, batch.groups, batch.row_rng)
        reached = cells + batch.row_rng.uniform("donor").clip(1e-9, 1 - 1e-9)
        drawn = self.rows[self.donors[np.searchsorted(self.ends, reached)]]
        return np.where([variable.fixed for variable in batch.variables], batch.values, drawn)

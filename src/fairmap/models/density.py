"""Fit the rough density that tells which rows have equals by chance."""

import numpy as np
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree

from fairmap.arrays import Floats, crosstab
from fairmap.encoding.association import associations
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.variables import encode
from fairmap.table.people import RARE_BELOW
from fairmap.transport.keying import RowDensity

# Equals that a row is expected to have in the training table. Rarer ones share their draws, which hardly shows.
_EXPECTED_EQUALS = 0.25
_PRIOR_ROWS = 10  # draw each distribution toward the variable's overall one


def fit_density(data: Dataset) -> RowDensity | None:
    read = [
        j for j, variable in enumerate(data.variables) if not variable.is_label and not variable.is_ending
    ]
    if not read:
        return None
    codes, sizes = encode(data.variables, data.values), [variable.encoder.size for variable in data.variables]
    strengths = associations([codes[:, j] for j in read])  # in place of mutual information, which is slower
    parents = breadth_first_order(minimum_spanning_tree(-1 - strengths), 0, directed=False)[1].clip(0)

    parent_of, tables = {j: read[k] for j, k in zip(read, parents, strict=True)}, {}
    for j, parent in parent_of.items():
        overall = (np.bincount(codes[:, j], minlength=sizes[j]) + 0.5) / len(codes)
        counts = crosstab(codes[:, parent], codes[:, j], (sizes[parent], sizes[j])) * (parent != j)
        # A pair that few rows have would store those rows, so its weight is spread like the prior's.
        common = counts * (counts >= RARE_BELOW)
        spare = (counts - common).sum(axis=1, keepdims=True) + _PRIOR_ROWS
        tables[j] = np.log((common + spare * overall) / (common.sum(axis=1, keepdims=True) + spare)).astype(
            np.float32
        )
    floors = {
        j: _log_floors(encoder) for j in read if isinstance(encoder := data.variables[j].encoder, Discretiser)
    }
    return RowDensity(parent_of, tables, float(np.log(_EXPECTED_EQUALS / len(data))), floors)


def _log_floors(discretiser: Discretiser) -> Floats:
    """By the number of values that each bin has room for."""
    ranks = np.column_stack([discretiser.rank_below, discretiser.rank_above]).ravel()
    widths = np.diff(np.interp(discretiser.edges, ranks, np.repeat(discretiser.support, 2)))
    return np.r_[
        -np.log1p(widths.clip(max=1e200) * 10.0 ** min(discretiser.places, 30) / discretiser.grain), 0
    ]

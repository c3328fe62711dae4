"""Fit a rough density of the rows, which predicts whether a row is likely to equal other rows by chance."""

import numpy as np
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree

from fairmap.arrays import Floats, crosstab
from fairmap.encoding.association import associations
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.variables import encode
from fairmap.table.people import RARE_BELOW
from fairmap.transport.keying import RowDensity

# Equal rows normally share their random numbers. A row gets a more specific random key if the training table is
# expected to hold more than this many rows equal to it by chance. For rarer rows, sharing has hardly any effect.
_EXPECTED_EQUALS = 0.25
_PRIOR_ROWS = 10  # pseudo-counts that shrink each conditional distribution toward the marginal one


def fit_density(data: Dataset) -> RowDensity | None:
    """Fit a Chow-Liu tree to the codes of all variables except a mapped label and endings.

    Returns None if there is no such variable.
    """
    modelled = [
        j for j, variable in enumerate(data.variables) if not variable.is_label and not variable.is_ending
    ]
    if not modelled:
        return None
    codes, sizes = encode(data.variables, data.values), [variable.encoder.size for variable in data.variables]
    # Chow and Liu use mutual information here, but this measure is faster to compute.
    strengths = associations([codes[:, j] for j in modelled])
    parents = breadth_first_order(minimum_spanning_tree(-1 - strengths), 0, directed=False)[1].clip(0)

    parent_of, tables = {j: modelled[k] for j, k in zip(modelled, parents, strict=True)}, {}
    for j, parent in parent_of.items():
        marginal = (np.bincount(codes[:, j], minlength=sizes[j]) + 0.5) / len(codes)
        # The root is its own parent. Its counts are zeroed, which leaves it with the marginal distribution.
        counts = crosstab(codes[:, parent], codes[:, j], (sizes[parent], sizes[j])) * (parent != j)
        # Storing a pair of codes that few rows have would disclose those rows. The counts of such pairs are added to
        # the prior's weight instead.
        common = counts * (counts >= RARE_BELOW)
        prior_weight = (counts - common).sum(axis=1, keepdims=True) + _PRIOR_ROWS
        tables[j] = np.log(
            (common + prior_weight * marginal) / (common.sum(axis=1, keepdims=True) + prior_weight)
        ).astype(np.float32)
    floors = {
        j: _log_floors(encoder)
        for j in modelled
        if isinstance(encoder := data.variables[j].encoder, Discretiser)
    }
    return RowDensity(parent_of, tables, float(np.log(_EXPECTED_EQUALS / len(data))), floors)


def _log_floors(discretiser: Discretiser) -> Floats:
    """Return -log(1 + the number of possible values in the bin) for each bin, followed by 0 for the blank."""
    ranks = np.column_stack([discretiser.rank_below, discretiser.rank_above]).ravel()
    widths = np.diff(np.interp(discretiser.edges, ranks, np.repeat(discretiser.support, 2)))
    return np.r_[
        -np.log1p(widths.clip(max=1e200) * 10.0 ** min(discretiser.places, 30) / discretiser.grain), 0
    ]

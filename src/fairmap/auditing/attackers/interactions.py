"""Find products of two or three columns that reveal the group, even where no single column does.

Greedy trees miss such interactions, of which an exclusive or is the simplest, because no first split gains anything.
"""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.features.feature import Feature

# A column gives at most this many factors, one for each code. A number with more codes is cut at its median instead.
_FEW_CODES = 5
# The most factors that are tried in pairs.
_MOST_FACTORS = 600
# The most factors that are tried in threes.
_MOST_IN_THREES = 64
# The most rows on which the products are tested.
_MOST_ROWS = 5000
# The most products that are returned.
_MOST_PRODUCTS = 6


def revealing_products(codes: Ints, features: Sequence[Feature], groups: Ints, rows: Mask) -> list[Feature]:
    """Return, as features, the products of two or three factors that are most correlated with being protected.

    A factor is a centred indicator of one column's code. `codes` has shape (n_features, n_rows). The products are
    chosen on the selected `rows` alone, and are returned for all rows. A product p must have a large

        z = |sum(y * p)| / sqrt(sum((y * p)^2))

    where y is the centred indicator of a protected row.
    """
    factors, factor_columns = _factors(codes, [feature.ordered for feature in features])
    tried = np.flatnonzero(rows)[:: rows.sum() // _MOST_ROWS + 1]
    x = factors[tried]
    y = ((groups[tried] > 0) - np.mean(groups[tried] > 0)).astype(np.float32)
    n_in_threes = min(len(factor_columns), _MOST_IN_THREES)
    # The largest of n standard normal scores seldom exceeds sqrt(2 log n), where n is the number of products tried.
    threshold = np.sqrt(2 * np.log(len(factor_columns) ** 2 / 2 + n_in_threes**3 / 6 + 2)) + 0.5
    candidates = []
    # An empty `first` tests all pairs. Otherwise `first` holds one factor, which is multiplied by each later pair.
    for first in [(), *((k,) for k in range(n_in_threes))]:
        others = (
            np.flatnonzero(
                (factor_columns[:n_in_threes] != factor_columns[first]) & (np.arange(n_in_threes) > first[0])
            )
            if first
            else np.arange(len(factor_columns))
        )
        part = x[:, others]
        weighted = part * (y * x[:, first].prod(axis=1))[:, None]
        z = np.abs(weighted.T @ part) / np.sqrt((weighted**2).T @ part**2 + 1e-6)
        z *= np.triu(factor_columns[others][:, None] != factor_columns[others])
        candidates += [
            (z[i, j], (*first, others[i], others[j]))
            for i, j in np.argwhere(z > max(threshold, 0.9 * z.max(initial=0)))
        ]
    best = sorted(candidates, reverse=True)[:_MOST_PRODUCTS]
    return [
        Feature(
            "interaction",
            tuple(features[factor_columns[k]].columns[0] for k in members),
            factors[:, members].prod(axis=1).astype(float),
        )
        for _, members in best
    ]


def _factors(codes: Ints, ordered: Sequence[bool]) -> tuple[Floats, Ints]:
    """Return the factors, with shape (n_rows, n_factors), and the index of the column that each one comes from.

    The columns with the fewest codes come first, so those are the ones that the limits on factors keep.
    """
    blocks, order = [], np.argsort(codes.max(axis=1), kind="stable")
    for k in order:
        column, size = codes[k][:, None], int(codes[k].max()) + 1
        if ordered[k] and size > _FEW_CODES:
            blocks.append(column > np.median(column))
        else:
            blocks.append(column == np.arange(min(size if size > 2 else size - 1, _FEW_CODES)))
    factors = np.hstack(blocks)[:, :_MOST_FACTORS].astype(np.float32)
    factor_columns = np.repeat(order, [block.shape[1] for block in blocks])
    return factors - factors.mean(axis=0), factor_columns[:_MOST_FACTORS]

"""Products of two or three columns that tell the group where none does alone. Greedy trees miss these."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.features.feature import Feature

_FEW_CODES = 5  # each is a factor of its own; a number with more is cut at its median
_MOST_FACTORS, _MOST_IN_THREES = 600, 64
_MOST_ROWS = 5000
_MOST_PRODUCTS = 6


def revealing_products(codes: Ints, features: Sequence[Feature], groups: Ints, rows: Mask) -> list[Feature]:
    """`codes` is features x rows. The products are chosen on `rows`, and given for all."""
    factors, owners = _factors(codes, [feature.ordered for feature in features])
    tried = np.flatnonzero(rows)[:: rows.sum() // _MOST_ROWS + 1]
    x, y = factors[tried], ((groups[tried] > 0) - np.mean(groups[tried] > 0)).astype(np.float32)
    few = min(len(owners), _MOST_IN_THREES)
    # The largest of this many normal scores seldom passes the bar.
    bar = np.sqrt(2 * np.log(len(owners) ** 2 / 2 + few**3 / 6 + 2)) + 0.5
    found = []
    for first in [(), *((k,) for k in range(few))]:
        others = (
            np.flatnonzero((owners[:few] != owners[first]) & (np.arange(few) > first[0]))
            if first
            else np.arange(len(owners))
        )
        part = x[:, others]
        weighted = part * (y * x[:, first].prod(axis=1))[:, None]
        z = np.abs(weighted.T @ part) / np.sqrt((weighted**2).T @ part**2 + 1e-6)
        z *= np.triu(owners[others][:, None] != owners[others])
        found += [
            (z[i, j], (*first, others[i], others[j]))
            for i, j in np.argwhere(z > max(bar, 0.9 * z.max(initial=0)))
        ]
    best = sorted(found, reverse=True)[:_MOST_PRODUCTS]
    return [
        Feature(
            "interaction",
            tuple(features[owners[k]].columns[0] for k in members),
            factors[:, members].prod(axis=1).astype(float),
        )
        for _, members in best
    ]


def _factors(codes: Ints, ordered: Sequence[bool]) -> tuple[Floats, Ints]:
    """Centred indicators, those of the features with fewest codes first, and each one's feature."""
    blocks, order = [], np.argsort(codes.max(axis=1), kind="stable")
    for k in order:
        column, size = codes[k][:, None], int(codes[k].max()) + 1
        if ordered[k] and size > _FEW_CODES:
            blocks.append(column > np.median(column))
        else:
            blocks.append(column == np.arange(min(size if size > 2 else size - 1, _FEW_CODES)))
    factors = np.hstack(blocks)[:, :_MOST_FACTORS].astype(np.float32)
    owners = np.repeat(order, [block.shape[1] for block in blocks])
    return factors - factors.mean(axis=0), owners[:_MOST_FACTORS]

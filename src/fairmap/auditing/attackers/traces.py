"""What a careless map leaves behind, and what the order of the rows gives away."""

import numpy as np
from scipy.stats import chi2_contingency

from fairmap.arrays import Floats, Ints
from fairmap.table.cells import Cells

TRACES = ("recurrence", "length", "decimals")
_CHANCE = 1e-4  # for each of a few tests


def cell_traces(cells: Cells) -> Floats:
    """Rows x `TRACES`."""
    texts = [
        cell if isinstance(cell, str) else text for cell, text in zip(cells.objects, cells.texts, strict=True)
    ]
    decimals = [
        len(text) - mark if (mark := max(text.rfind("."), text.rfind(","))) >= 0 else 0 for text in texts
    ]
    return np.column_stack([cells.counts, list(map(len, texts)), decimals]).astype(np.float32)[cells.index]


def order_reveals(positions: Ints, groups: Ints) -> bool:
    """Whether groups come in stretches, in turns, or next to their own."""
    order = np.argsort(positions)
    positions, groups = positions[order], groups[order]
    place, adjacent = np.arange(len(groups)), np.flatnonzero(np.diff(positions) == 1)
    pairs = [(positions % 12, groups), (groups[adjacent], groups[adjacent + 1])]
    pairs += [(place * bins // len(groups), groups) for bins in (2, 10, 100) if len(groups) >= 5 * bins]
    return any(_related(*pair) for pair in pairs)


def _related(first: Ints, second: Ints) -> bool:
    rows, columns = (np.unique(codes, return_inverse=True)[1] for codes in (first, second))
    if not len(rows):
        return False
    counts = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(counts, (rows, columns), 1)
    return bool(chi2_contingency(counts, correction=False).pvalue < _CHANCE)

"""How much a map changed, and what it kept."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import pdist

from fairmap.arrays import Floats, Mask, differs
from fairmap.auditing.data import AuditData
from fairmap.auditing.metrics.estimates import Z95, Estimate, evenly_by_weight, ratio, weighted_share
from fairmap.encoding.variables import distances
from fairmap.randomness import Keys, value_keys

_PAIRED_ROWS = 1000  # half a million pairs


@dataclass(frozen=True)
class Change:
    """Within one set of rows."""

    rows: int
    untouched: int
    cells_changed: float  # as a share
    moved: Estimate  # mean change a cell: 1 for another category, the share of rows passed for a number
    fidelity: float  # equation 20 of Fair Mapping


@dataclass(frozen=True)
class ColumnChange:
    column: str
    categorical: bool
    changed_protected: float
    changed_privileged: float
    moved_protected: float
    moved_privileged: float


@dataclass(frozen=True)
class Cost:
    all: Change
    privileged: Change
    protected: Change
    moved_if_shuffled: float  # the mean change a cell, were rows paired at random
    columns: list[ColumnChange]
    diversity_before: float  # equation 23
    diversity_after: float
    diversity_ratio: float | None  # of mapped protected rows, over that of the less varied original side
    copies_before: Estimate | None  # protected rows equal to a real privileged row
    copies_after: Estimate | None


def measure_cost(data: AuditData, after: Floats, real_privileged: Keys) -> Cost:
    before, protected = data.before.values, data.protected
    changed, moved = (
        differs(before, after) | data.respelled,
        distances(data.original.variables, before, after),
    )
    old, new = data.scales.boxed(before), data.scales.boxed(after)
    errors = ((old - new) ** 2).mean(axis=1)

    def change(rows: Mask) -> Change:
        means, weights = moved[rows].mean(axis=1), data.weights[rows] / data.weights[rows].sum()
        margin = Z95 * np.linalg.norm(weights * (means - weights @ means))
        return Change(
            rows=len(means),
            untouched=int((~changed[rows].any(axis=1)).sum()),
            cells_changed=float(weights @ changed[rows].mean(axis=1)),
            moved=Estimate.around(weights @ means, margin),
            fidelity=float(1 - weights @ errors[rows]),
        )

    def spread(points: Floats, rows: Mask) -> float:
        return diversity(points[rows][evenly_by_weight(data.weights[rows], _PAIRED_ROWS)])

    def copies(values: Floats) -> Estimate | None:
        return weighted_share(
            np.isin(value_keys(values[protected]), real_privileged), data.weights[protected]
        )

    means = [
        np.average(table[rows], 0, data.weights[rows]).tolist()
        for table in (changed, moved)
        for rows in (protected, ~protected)
    ]
    return Cost(
        change(protected | True),
        change(~protected),
        change(protected),
        float(distances(data.original.variables, before, np.random.default_rng(0).permutation(after)).mean()),
        [
            ColumnChange(*figures)
            for figures in zip(data.before.names, data.before.categorical.tolist(), *means, strict=True)
        ],
        spread(old, protected | True),
        spread(new, protected | True),
        ratio(spread(new, protected), min(spread(old, protected), spread(old, ~protected))),
        copies(before),
        copies(after),
    )


def diversity(points: Floats) -> float:
    """The mean distance between two rows, over the root of the dimension."""
    return float(pdist(points).mean() / points.shape[1] ** 0.5) if len(points) > 1 else 0.0

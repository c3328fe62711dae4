"""The cost of a map: how much it changed the rows, and how much of their variety it kept."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import pdist

from fairmap.arrays import Floats, Mask, differs
from fairmap.auditing.data import AuditData
from fairmap.auditing.metrics.estimates import Z95, Estimate, evenly_by_weight, ratio, weighted_share
from fairmap.auditing.views import values_of
from fairmap.encoding.variables import distances
from fairmap.randomness import value_keys

# The most rows from which diversity is computed. They make half a million pairs.
_PAIRED_ROWS = 1000


@dataclass(frozen=True)
class Change:
    """How much one set of rows changed."""

    rows: int
    untouched: int  # the rows in which no value changed
    cells_changed: float  # the share of the values that changed
    # The mean distance that a value moved. A change of category counts as 1. A change of number counts as the share of
    # the rows that lie between the old and the new number.
    moved: Estimate
    fidelity: float  # 1 minus the mean squared change of the scaled values (equation 20 of Fair Mapping)


@dataclass(frozen=True)
class ColumnChange:
    """For one column, the share of the values that changed and the mean distance moved, as in `Change`."""

    column: str
    categorical: bool
    changed_protected: float
    changed_privileged: float
    moved_protected: float
    moved_privileged: float


@dataclass(frozen=True)
class Cost:
    """How much the map changed the table: overall, in privileged and in protected rows, and by column."""

    all: Change
    privileged: Change
    protected: Change
    moved_if_shuffled: float  # what `moved` would be if original and mapped rows were paired at random
    columns: list[ColumnChange]
    diversity_before: float  # see `diversity`
    diversity_after: float
    # The diversity of the mapped protected rows, divided by the lower of the original protected rows' diversity and the
    # original privileged rows'.
    diversity_ratio: float | None
    copies_before: Estimate | None  # the share of protected rows that equal a real privileged row
    copies_after: Estimate | None  # the same share after mapping


def measure_cost(data: AuditData) -> Cost:
    """Compare the mapped values with the original ones."""
    tables, before, after, protected = data.tables, data.before.values, data.written.values, data.protected
    originals = values_of(tables.before.values(), len(tables.original.table))
    real_privileged = value_keys(originals[tables.original.members == 0])
    every_row = np.full(len(protected), True)
    # The texts show changes that the parsed values do not, as when two spellings of one category were merged.
    changed = differs(before, after) | np.column_stack(
        [
            differs(column.spellings[data.rows], tables.after[name].spellings[data.partners])
            for name, column in tables.before.items()
        ]
    )
    moved = distances(data.variables, before, after)
    old, new = data.scales.boxed(before), data.scales.boxed(after)
    errors = ((old - new) ** 2).mean(axis=1)

    def change(rows: Mask) -> Change:
        """Summarise the change in the selected rows, using their weights."""
        means = moved[rows].mean(axis=1)
        weights = data.weights[rows] / data.weights[rows].sum()
        margin = Z95 * np.linalg.norm(weights * (means - weights @ means))
        return Change(
            rows=len(means),
            untouched=int((~changed[rows].any(axis=1)).sum()),
            cells_changed=float(weights @ changed[rows].mean(axis=1)),
            moved=Estimate.around(weights @ means, margin),
            fidelity=float(1 - weights @ errors[rows]),
        )

    def diversity_of(points: Floats, rows: Mask) -> float:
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
        change(every_row),
        change(~protected),
        change(protected),
        float(distances(data.variables, before, np.random.default_rng(0).permutation(after)).mean()),
        [
            ColumnChange(*figures)
            for figures in zip(data.before.names, data.before.categorical.tolist(), *means, strict=True)
        ],
        diversity_of(old, every_row),
        diversity_of(new, every_row),
        ratio(diversity_of(new, protected), min(diversity_of(old, protected), diversity_of(old, ~protected))),
        copies(before),
        copies(after),
    )


def diversity(points: Floats) -> float:
    """Return the mean Euclidean distance between two rows, divided by sqrt(n_columns) (Fair Mapping's equation 23)."""
    return float(pdist(points).mean() / points.shape[1] ** 0.5) if len(points) > 1 else 0.0

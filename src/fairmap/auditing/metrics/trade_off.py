"""Protection against cost as the amount of repair grows."""

from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats
from fairmap.auditing.attackers.cross_validation import out_of_fold_predictions
from fairmap.auditing.data import AuditData
from fairmap.auditing.metrics.use_cases import DownstreamModel
from fairmap.encoding.variables import distances
from fairmap.randomness import RowGenerator
from fairmap.transport.partial import PARTIALS, PartialRepair
from fairmap.transport.step import Batch

_AMOUNTS = (0.0, 0.25, 0.5, 0.75, 1.0)
_MOST_CELLS = 80_000  # for each of eight attacks


@dataclass(frozen=True)
class Point:
    partial: str
    amount: float
    ber: float  # of the trees alone, on a smaller sample than the headline's
    moved_protected: float
    accuracy: float | None  # of a model of the original table
    parity_gap: float | None


def measure_trade_off(data: AuditData, repaired: Floats, downstream: DownstreamModel | None) -> list[Point]:
    before, variables, ideal = data.before.values, data.original.variables, data.chance
    rows = slice(None, None, len(before) // max(_MOST_CELLS // before.shape[1], 2000) + 1)
    groups = data.groups[rows]
    batch = Batch(variables, before, repaired, data.groups, RowGenerator.numbered(0, len(before)))
    figures: dict[tuple[float, str], tuple[float, float, float | None, float | None]] = {}
    points = []
    for partial in PARTIALS:
        for amount in _AMOUNTS:
            # At either end the two kinds of repair are the same.
            if (key := (amount, partial if 0 < amount < 1 else "")) not in figures:
                values = PartialRepair(amount, partial).apply(batch) if amount else before
                guessed = out_of_fold_predictions(
                    "trees",
                    values[rows],
                    data.before.categorical,
                    groups,
                    data.folds_for(data.written)[rows],
                    data.weights[rows],
                )
                rates = downstream.rates(values) if downstream else None
                moved = distances(variables, before, values).mean(axis=1)
                figures[key] = (
                    ideal - abs(ideal - data.balanced_error(guessed, rows)),
                    float(np.average(moved[data.protected], weights=data.weights[data.protected])),
                    rates.accuracy.value if rates and rates.accuracy else None,
                    rates.parity_gap.value if rates and rates.parity_gap else None,
                )
            points.append(Point(partial, amount, *figures[key]))
    return points

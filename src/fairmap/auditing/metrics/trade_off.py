"""The trade-off between protection and cost, as the amount of repair grows from none to full."""

from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats
from fairmap.auditing.attackers.cross_validation import out_of_fold_predictions
from fairmap.auditing.data import AuditData
from fairmap.auditing.label_model import LabelModel
from fairmap.encoding.variables import distances
from fairmap.randomness import RowGenerator
from fairmap.transport.partial import PARTIALS, PartialRepair
from fairmap.transport.step import Batch

_AMOUNTS = (0.0, 0.25, 0.5, 0.75, 1.0)
# The sample has about this many values (rows times columns). It is small because eight attacks are made on it.
_MOST_VALUES = 30_000


@dataclass(frozen=True)
class Point:
    """The figures for one kind and amount of partial repair."""

    partial: str  # the kind of partial repair
    amount: float
    ber: float  # the mirrored balanced error of the "trees" attacker, on a smaller sample than the headline's
    moved_protected: float  # the mean distance that a protected row's value moved
    # The accuracy and the parity gap, on the partly repaired rows, of a model that was trained on the original table.
    accuracy: float | None
    parity_gap: float | None


def measure_trade_off(data: AuditData, repaired: Floats, model: LabelModel | None) -> list[Point]:
    """Return a point for each kind and amount of partial repair.

    `repaired` has the fully repaired rows, with shape (n_rows, n_columns). The partial repairs are made from those and
    the original rows, so the map itself is not needed.
    """
    before, variables, chance = data.before.values, data.variables, data.chance
    rows = slice(None, None, len(before) // max(_MOST_VALUES // before.shape[1], 2000) + 1)
    groups = data.groups[rows]
    batch = Batch(variables, before, repaired, data.groups, RowGenerator.numbered(0, len(before)))
    figures: dict[tuple[float, str], tuple[float, float, float | None, float | None]] = {}
    points = []
    for partial in PARTIALS:
        for amount in _AMOUNTS:
            # At amounts 0 and 1, both kinds of partial repair give the same rows, so those are measured only once.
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
                rates = model.rates(model.decide(values)) if model else None
                moved = distances(variables, before, values).mean(axis=1)
                figures[key] = (
                    chance - abs(chance - data.balanced_error(guessed, rows)),
                    float(np.average(moved[data.protected], weights=data.weights[data.protected])),
                    rates.accuracy.value if rates and rates.accuracy else None,
                    rates.parity_gap.value if rates and rates.parity_gap else None,
                )
            points.append(Point(partial, amount, *figures[key]))
    return points

"""How far a small edit to a record moves the prediction that is made from its mapped row."""

from dataclasses import replace

import numpy as np

from fairmap.auditing.label_model import LabelModel
from fairmap.messages import quietly
from fairmap.transport.fitted_map import FittedMap

# The most protected rows that are edited, which gives the share to within about two points.
_MOST_ROWS = 600
# A prediction counts as moved if it changes by more than this many of the predictions' standard deviations.
_MOVED = 0.25


def measure_unsteadiness(model: LabelModel, fitted: FittedMap) -> float | None:
    """Return the share of protected rows whose prediction moves when one of their numbers is raised to the next value.

    The predictions are those of a model that is trained on the mapped rows. The columns take turns at being edited.
    Returns None if there is no column of numbers.
    """
    data, names = model.data, [column.name for column in fitted.schema.columns]
    places, numbers = (
        [names.index(name) for name in data.before.names],
        np.flatnonzero(~data.before.categorical),
    )
    if not len(numbers):
        return None
    rows, table = np.flatnonzero(data.protected), data.tables.original.table
    rows = rows[:: len(rows) // _MOST_ROWS + 1]
    retrained, predictions = model.trained(data.written.values, model.label), []
    with quietly():
        parsed = fitted.schema.parse(table.like(table.frame.iloc[data.rows[rows]]))
        edited = parsed.values.copy()
        for turn, j in enumerate(numbers):
            # `unique` puts the blank last. A row with the highest value, or with a blank, keeps it.
            ladder, own = np.unique(data.before.values[:, j]), edited[turn :: len(numbers), places[j]]
            own[:] = np.fmax(own, np.r_[ladder, np.nan][np.searchsorted(ladder, own, "right")])
        for values in (parsed.values, edited):
            mapped = data.written.values.copy()
            mapped[rows] = fitted.map_parsed(replace(parsed, values=values)).values[:, places]
            predictions.append(retrained.predict(mapped)[rows])
    is_moved = np.abs(predictions[1] - predictions[0]) > _MOVED * retrained.predictions.std()
    return float(np.average(is_moved, weights=data.weights[rows]))

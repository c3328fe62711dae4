"""Compare an audited table with the one that a map was fitted on."""

import numpy as np

from fairmap.auditing.metrics.shifts import Shift, measure_shifts
from fairmap.auditing.preparation import Tables
from fairmap.messages import notice
from fairmap.methods.map_estimator import MapEstimator
from fairmap.table.groups import people_of


def shifts_since_fitting(fitted: MapEstimator, tables: Tables) -> list[Shift] | None:
    """Return the columns whose distribution in some group has shifted since the map was fitted.

    Returns None, with a notice, if the map has no summary of its training table to compare with.
    """
    schema, table, profile = fitted.schema_, tables.original, fitted.fitted_map_.profile
    if profile is None:
        notice(
            "Shifts are not measured, because this map file has no summary of the table that it was fitted on. "
            "Fit the map again to measure them."
        )
        return None
    parsed = schema.parse(table)
    # `measure_shifts` takes a column of infinities to mean that the table lacks that column.
    values = np.where([reading is None for reading in parsed.readings], np.inf, parsed.values)
    groups, people = schema.groups.assign(table), people_of(table, tables.roles)
    return measure_shifts(
        profile, schema.columns, values, schema.groups.names, groups, people, tables.row_weights
    )

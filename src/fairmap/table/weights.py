"""A survey's weights: how many people each row stands for."""

import numpy as np

from fairmap.arrays import Floats
from fairmap.messages import FairmapError, quoted
from fairmap.table.columns import NumberColumn
from fairmap.table.kinds import learn_column
from fairmap.table.roles import Roles
from fairmap.table.table import Table

#: Names the column that holds weights which were passed beside a table, and are no part of its file.
GIVEN_WEIGHT = "(sample_weight)"


def numbers_in(table: Table, name: str, purpose: str) -> Floats:
    """A column that must hold numbers, with NaN for a blank."""
    cells = table.cells(name, purpose)
    column = learn_column(name, cells, table.conventions, "numeric")
    if not isinstance(column, NumberColumn):
        raise FairmapError(f"Column {quoted(name)} is {purpose}, so it must hold numbers.")
    return column.read(cells, table.conventions).values


def weights_of(table: Table, roles: Roles) -> Floats:
    if roles.weight is None or not len(table):
        return np.ones(len(table))
    return checked_weights(numbers_in(table, roles.weight, "the `weight`"), f"Column {quoted(roles.weight)}")


def checked_weights(weights: Floats, source: str) -> Floats:
    if (bad := ~(weights >= 0) | np.isinf(weights)).any():
        found = "a blank" if np.isnan(weights[bad][0]) else f"{weights[bad][0]:g}"
        raise FairmapError(
            f"{source} has {found} in data row {bad.argmax() + 1:,}, and a weight is a number from 0 up. Correct it."
        )
    return weights


def effective_rows(weights: Floats) -> float:
    """Kish's: as many unweighted rows would give a mean as precisely."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0

"""Count the cells that lie outside what a map was fitted on."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats
from fairmap.messages import FairmapError, listed, notice, quoted
from fairmap.schema.columns import CategoryColumn, Column

_FEWEST_ROWS = 20  # fewer cannot show drift


def count_outside(columns: Sequence[Column], values: Floats, *, allow_drift: bool) -> dict[str, int]:
    """Counts by column of new categories and of numbers out of range. Raises on plain drift."""
    counts = {column.name: int(column.outside(values[:, j]).sum()) for j, column in enumerate(columns)}
    drifted = []
    for j, column in enumerate(columns):
        usual = column.rare_share if isinstance(column, CategoryColumn) else 0
        filled = int((~np.isnan(values[:, j])).sum())
        if filled >= _FEWEST_ROWS and counts[column.name] / filled > (1 + usual) / 2:
            drifted.append(column.name)
    if drifted and not allow_drift:
        raise FairmapError(
            f"This table has drifted from the one that the map was fitted on: most values of {listed(drifted)} "
            "are new or out of range, so the map would not hide the groups. Check their units and spelling, "
            "or fit again. --allow-drift maps the table anyway."
        )
    if outside := {name: count for name, count in counts.items() if count}:
        by_column = ", ".join(f"{quoted(name)} {count:,}" for name, count in outside.items())
        notice(f"Cells that are rare, new or outside the fitted range, of {len(values):,} rows: {by_column}.")
    return outside

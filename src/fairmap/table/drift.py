"""Count the cells that lie outside what a map was fitted on."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats
from fairmap.messages import FairmapError, listed, notice, quoted
from fairmap.table.columns import CategoryColumn, Column

_FEWEST_ROWS = 20  # fewer cannot show drift


class Outside:
    """A running count, by column, of new categories and of numbers out of range."""

    def __init__(self, columns: Sequence[Column], values: Floats | None = None) -> None:
        values = np.zeros((0, len(columns))) if values is None else values
        self.names, self.rows = [column.name for column in columns], len(values)
        self.usual = np.array([c.rare_share if isinstance(c, CategoryColumn) else 0 for c in columns])
        self.counts = np.array([column.outside(values[:, j]).sum() for j, column in enumerate(columns)])
        self.filled = (~np.isnan(values)).sum(axis=0)

    def add(self, other: "Outside") -> None:
        self.rows += other.rows
        self.counts += other.counts
        self.filled += other.filled

    def refuse_drift(self) -> None:
        drifted = (self.filled >= _FEWEST_ROWS) & (self.counts > self.filled * (1 + self.usual) / 2)
        if drifted.any():
            raise FairmapError(
                "This table has drifted from the one that the map was fitted on: most values of "
                f"{listed(np.array(self.names)[drifted])} are new or out of range, so the map would not "
                "hide the "
                "groups. Check their units and spelling, or fit again. --allow-drift maps the table anyway."
            )

    def report(self) -> None:
        if found := [f"{quoted(name)} {n:,}" for name, n in zip(self.names, self.counts, strict=True) if n]:
            more = f" and {len(found) - 12} more columns" * (len(found) > 12)
            notice(
                f"Cells that are rare, new or outside the fitted range, of {self.rows:,} rows: "
                f"{', '.join(found[:12])}{more}."
            )

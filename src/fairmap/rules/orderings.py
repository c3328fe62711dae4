"""One column that never exceeds another, such as a start and an end."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Mask, differs, rounded
from fairmap.encoding.discretiser import Discretiser
from fairmap.messages import quoted
from fairmap.randomness import RowGenerator
from fairmap.rules.rule import Rule
from fairmap.stored import stored


@stored("ordering")
class Ordering(Rule):
    """The column `target` stays at or above the column `anchor` if `side` is 1, and at or below it if `side` is -1."""

    target: int
    anchor: int
    side: int
    strict: bool  # If True, the target and anchor columns are never equal.
    # If True, methods map the difference target - anchor instead of the target. This suits columns that lie close
    # together.
    as_gap: bool
    discretiser: Discretiser  # The discretiser of the target column.
    # If mapping breaks the order, the target gets a random value on the correct side of the anchor column's value.
    # Clipping would instead make the two columns equal in too many rows. `reach` is the furthest that the new value may
    # lie from the anchor's, in ranks from 0 to 1. With 0, a broken order is detected but not corrected in this way.
    reach: float = 0.05

    @property
    def columns(self) -> list[int]:
        return [self.target, self.anchor]

    @property
    def targets(self) -> list[int]:
        return [self.target] if self.as_gap or self.reach else []

    def describe(self, names: Sequence[str]) -> str:
        low, high = (quoted(names[j]) for j in [self.anchor, self.target][:: self.side])
        return f"{low} {'<' if self.strict else '<='} {high}"

    def gap(self, values: Floats) -> Floats:
        return rounded(values[:, self.target] - values[:, self.anchor], self.discretiser.places)

    def fold(self, values: Floats, folded: Floats) -> None:
        if self.as_gap:
            folded[:, self.target] = self.gap(values)

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        anchor, gap = after[:, self.anchor], after[:, self.target]
        if self.as_gap:
            moved = differs(before[:, self.anchor], anchor) | differs(self.gap(before), gap)
            after[:, self.target] = np.where(
                moved, self.discretiser.snap(anchor + gap), before[:, self.target]
            )
        if self.reach and (rows := self.newly_broken(before, after)).any():
            bound = self.discretiser.rank(anchor[rows], tie_break=float((self.side > 0) == self.strict))
            room = np.minimum(1 - bound if self.side > 0 else bound, self.reach)
            ranks = bound + self.side * room * row_rng[rows].uniform("reach")
            after[rows, self.target] = self.discretiser.value_at(ranks, row_rng[rows])

    def broken(self, after: Floats) -> Mask:
        gap = self.side * (after[:, self.target] - after[:, self.anchor])
        return gap <= 0 if self.strict else gap < 0

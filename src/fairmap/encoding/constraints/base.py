"""What every kind of constraint offers, and what its finder is given."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.discretiser import Discretiser
from fairmap.randomness import RowGenerator
from fairmap.table.columns import Column, RangedColumn


class Constraint(ABC):
    """Matrices here have one column for each column of the schema."""

    @property
    @abstractmethod
    def columns(self) -> list[int]: ...

    @abstractmethod
    def describe(self, names: Sequence[str]) -> str: ...

    def fold(self, values: Floats, folded: Floats) -> None:  # noqa: B027
        """Write into `folded` the variable, if any, that methods move in place of a column."""

    @abstractmethod
    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        """Bring the constraint's columns of `after` back into line with its moved variables."""

    def broken(self, after: Floats) -> Mask:
        """The rows in which restoring failed."""
        return np.zeros(len(after), bool)


@dataclass
class ConstraintSearch:
    """The training values, and the fate that the finders have given each column so far."""

    values: Floats
    people: Ints
    columns: Sequence[Column]
    shapes: dict[int, Discretiser]  # of the columns
    discretisers: dict[int, Discretiser]  # of their variables
    fixed: set[int]
    free: list[int]  # the columns that may still join a constraint
    derived: set[int] = field(default_factory=set)  # need no variable
    unordered: set[int] = field(default_factory=set)  # their variable is a category, whatever the column

    def take(self, column: int, *, derived: bool = True) -> None:
        self.free.remove(column)
        if derived:
            self.derived.add(column)

    def ranged(self) -> dict[int, RangedColumn]:
        return {j: column for j in self.free if isinstance(column := self.columns[j], RangedColumn)}

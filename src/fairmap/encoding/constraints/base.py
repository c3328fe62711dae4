"""What every kind of constraint offers, and what its finder is given."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fairmap.arrays import Floats, Ints, Mask, differs
from fairmap.encoding.binning import learn_discretiser, rare_numbers
from fairmap.encoding.discretiser import Discretiser, rounded
from fairmap.randomness import RowGenerator
from fairmap.table.columns import Column, NumberColumn, RangedColumn
from fairmap.table.text.numbers import NumberStyle


class Constraint(ABC):
    """Matrices here have one column for each column of the schema, and then one for each part.

    A part is something that is read off the columns and moved like one of them, such as a timestamp's time of day.
    """

    @property
    @abstractmethod
    def columns(self) -> list[int]: ...

    @abstractmethod
    def describe(self, names: Sequence[str]) -> str: ...

    @property
    def parts(self) -> dict[int, tuple[int, str]]:
        """The parts that it adds: for each, the column that it is read off, and a word for it."""
        return {}

    def measure(self, values: Floats) -> None:  # noqa: B027
        """Fill in its parts."""

    def fold(self, values: Floats, folded: Floats) -> None:  # noqa: B027
        """Write into `folded` the variable, if any, that methods move in place of a column."""

    @abstractmethod
    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        """Bring the constraint's columns of `after` back into line with its moved variables."""

    def broken(self, after: Floats) -> Mask:
        """The rows in which restoring failed."""
        return np.zeros(len(after), bool)

    def changed(self, before: Floats, after: Floats) -> Mask:
        return np.asarray(differs(before[:, self.columns], after[:, self.columns]).any(axis=1))


@dataclass
class ConstraintSearch:
    """The training values, and the fate that the finders have given each column so far."""

    values: Floats
    people: Ints
    groups: Ints
    columns: list[Column]
    shapes: dict[int, Discretiser]  # of the columns
    discretisers: dict[int, Discretiser]  # of their variables
    fixed: set[int]
    free: list[int]  # the columns that may still join a constraint
    hides_rare: bool = False  # no discretiser may hold a value that only a few people have
    derived: set[int] = field(default_factory=set)  # need no variable
    unordered: set[int] = field(default_factory=set)  # their variable is a category, whatever the column
    computed: set[int] = field(default_factory=set)  # by a formula, though they may have a variable
    days: set[int] = field(default_factory=set)  # the parts that count days since 1970
    owners: dict[int, int] = field(
        default_factory=dict
    )  # of each part: the schema's column that it comes from

    def take(self, column: int, *, derived: bool = True) -> None:
        self.free.remove(column)
        if derived:
            self.derived.add(column)

    def ranged(self) -> dict[int, RangedColumn]:
        return {
            j: column
            for j in self.free
            if isinstance(column := self.columns[j], RangedColumn) and j in self.shapes
        }

    def storable(self, values: Floats) -> Floats:
        """One value for each row, with NaN in place of those that a map must not hold."""
        if not self.hides_rare:
            return values
        return np.where(np.isin(values, rare_numbers(values, self.people)), np.nan, values)

    def fold_to(self, column: int, values: Floats) -> None:
        """Let the column's variable be these other amounts, which have its precision."""
        places = self.shapes[column].places
        self.discretisers[column] = learn_discretiser(
            rounded(values, places), places, people=self.people, hides_rare=self.hides_rare
        )

    def add_parts(self, constraint: Constraint, *, ordered: bool) -> None:
        """Parts are whole numbers, and take the next places. Ordered ones may join further constraints."""
        self.values = np.pad(self.values, ((0, 0), (0, len(constraint.parts))))
        constraint.measure(self.values)
        for j, (source, word) in constraint.parts.items():
            values, name = self.values[:, j], part_name(self.columns[source].name, word)
            self.columns.append(
                NumberColumn(
                    name, float(np.nanmin(values)), float(np.nanmax(values)), 0, None, "", NumberStyle()
                )
            )
            self.owners[j] = self.owners.get(source, source)
            if ordered:
                self.shapes[j] = self.discretisers[j] = learn_discretiser(
                    values, 0, people=self.people, hides_rare=self.hides_rare
                )
                self.free.append(j)
            else:
                self.unordered.add(j)


def part_name(column: str, word: str) -> str:
    return f"{column} ({word})"

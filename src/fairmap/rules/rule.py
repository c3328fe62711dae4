"""The interface that every kind of rule implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from fairmap.arrays import Floats, Mask, differs
from fairmap.randomness import RowGenerator


class Rule(ABC):
    """Base class for a constraint that real rows obey and mapped rows must obey too, such as total = price * quantity.

    The matrices that a rule is given have shape (n_rows, n_columns + n_parts), with NaN for a blank. A *part* is an
    extra column that a rule reads off the table's columns, such as a timestamp's time of day. Methods move a part as
    they move any column.
    """

    #: Whether a row that still breaks the rule gets its original values back in the rule's columns.
    is_strict: ClassVar[bool] = True

    @property
    @abstractmethod
    def columns(self) -> list[int]:
        """All the columns and parts that the rule reads or writes."""

    @property
    def targets(self) -> list[int]:
        """The columns that this rule recomputes after mapping. The list is empty if the rule only checks rows."""
        return self.columns[:1]

    @property
    def parts(self) -> dict[int, tuple[int, str]]:
        """The extra columns that the rule derives, as {index: (index of the original column, short name)}."""
        return {}

    @abstractmethod
    def describe(self, names: Sequence[str]) -> str:
        """The rule in words, given the name of each column and part."""

    def measure(self, values: Floats) -> None:  # noqa: B027
        """Fill in the rule's parts, in place."""

    def fold(self, values: Floats, folded: Floats) -> None:  # noqa: B027
        """Write the rule's residual, if any, into the target column of `folded`, so that methods map it instead."""

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:  # noqa: B027
        """Compute the targets of `after` in place, from its moved sources and residual.

        `before` holds the original rows. A row in which nothing moved must keep its original targets.
        """

    def broken(self, after: Floats) -> Mask:
        """The rows that break the rule even after `restore`."""
        return np.zeros(len(after), bool)

    def changed(self, before: Floats, after: Floats) -> Mask:
        """The rows in which any of the rule's columns changed."""
        return np.asarray(differs(before[:, self.columns], after[:, self.columns]).any(axis=1))

    def newly_broken(self, before: Floats, after: Floats) -> Mask:
        """Return a mask of the rows that break the rule, leaving out those in which none of its columns changed."""
        rows = self.broken(after)
        return rows & self.changed(before, after) if rows.any() else rows


def part_name(column_name: str, part: str) -> str:
    return f"{column_name} ({part})" if part else column_name

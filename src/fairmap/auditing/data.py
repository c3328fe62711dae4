"""What is audited: a table before and after, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.attackers.space import Space
from fairmap.encoding.categories import Levels
from fairmap.encoding.discretiser import Ladder
from fairmap.encoding.variables import Variable


@dataclass(frozen=True)
class View:
    """Some columns of one table."""

    names: list[str]
    values: Floats
    categorical: Mask
    traces: Floats  # rows x columns x kinds of trace
    repeats: Ints  # how often each whole row occurs

    def __getitem__(self, rows: Ints) -> "View":
        return replace(self, values=self.values[rows], traces=self.traces[rows], repeats=self.repeats[rows])

    def columns(self, names: Sequence[str]) -> "View":
        kept = [self.names.index(name) for name in names]
        return View(
            list(names), self.values[:, kept], self.categorical[kept], self.traces[:, kept], self.repeats
        )

    def beside(self, other: "View") -> "View":
        return View(
            self.names + other.names,
            np.hstack([self.values, other.values]),
            np.r_[self.categorical, other.categorical],
            np.hstack([self.traces, other.traces]),
            self.repeats,
        )

    def with_rows(self, rows: Mask, other: "View") -> "View":
        """With `other`'s cells in some rows."""
        return replace(
            self,
            values=np.where(rows[:, None], other.values, self.values),
            traces=np.where(rows[:, None, None], other.traces, self.traces),
        )


@dataclass(frozen=True)
class Subject:
    """Rows correspond throughout. Group 0 is the privileged one."""

    group_names: list[str]
    groups: Ints
    folds: Ints
    before: View  # the columns that a map may change
    after: View | None
    paired: bool  # `after` has the columns of `before`, read in the same way
    carried: View  # the other columns of the file as it is written, and each row's position
    roles: list[str]  # of each carried column
    outcome: Floats | None  # 1 for the favourable label in the original, NaN for a blank

    @property
    def protected(self) -> Mask:
        return self.groups > 0

    @cached_property
    def space(self) -> Space:
        return Space.learn(self.before.values, self.before.categorical)

    @cached_property
    def variables(self) -> list[Variable]:
        variables = []
        for j, (name, column) in enumerate(zip(self.before.names, self.before.values.T, strict=True)):
            unordered = self.before.categorical[j] or np.isnan(column).all()
            coder = Levels.learn(column) if unordered else Ladder.learn(column, _places(column))
            variables.append(
                Variable(name, j, coder, None, None, has_blanks=True, fixed=False, is_label=False)
            )
        return variables

    @cached_property
    def fixed(self) -> View:
        names = zip(self.carried.names, self.roles, strict=True)
        return self.carried.columns([name for name, role in names if role == "fixed"])


def _places(column: Floats) -> int:
    return next((k for k in range(12) if np.array_equal(column.round(k), column, equal_nan=True)), 15)

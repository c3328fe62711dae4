"""Yes-or-no columns of which at most one is on: they are moved as a single category."""

from collections.abc import Iterator, Sequence

import numpy as np

from fairmap.arrays import Floats
from fairmap.encoding.constraints.base import Constraint, ConstraintSearch
from fairmap.messages import listed
from fairmap.randomness import RowGenerator
from fairmap.stored import stored
from fairmap.table.columns import CategoryColumn

_SURE = 10  # rows that would have had two columns on, were the columns unrelated


@stored("dummies")
class Dummies(Constraint):
    """The variable, held in the first member's place, is the member that is on, or -1 for none."""

    members: list[int]
    off: Floats
    on: Floats

    @property
    def columns(self) -> list[int]:
        return self.members

    def describe(self, names: Sequence[str]) -> str:
        return f"{listed(names[j] for j in self.members)} are one category"

    def _variable(self, values: Floats) -> Floats:
        on = values[:, self.members] == self.on
        variable = np.where(on.any(axis=1), on.argmax(axis=1), -1.0)
        return np.where(
            (on.sum(axis=1) > 1) | np.isnan(values[:, self.members]).any(axis=1), np.nan, variable
        )

    def fold(self, values: Floats, folded: Floats) -> None:
        folded[:, self.members[0]] = self._variable(values)

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        old, new = self._variable(before)[:, None], after[:, self.members[:1]]
        cells = np.where(
            np.isnan(new), np.nan, np.where(new == np.arange(len(self.members)), self.on, self.off)
        )
        stays = (old == new) | (np.isnan(old) & np.isnan(new))
        after[:, self.members] = np.where(stays, before[:, self.members], cells)


def find_dummies(search: ConstraintSearch) -> Iterator[Dummies]:
    truths = {j: pair for j in search.free if j not in search.fixed and (pair := _truth(search, j))}
    columns = list(truths)
    on = np.array([search.values[:, j] == truths[j][1] for j in columns], float).reshape(
        -1, len(search.values)
    )
    blank = np.isnan(search.values[:, columns]).T
    counts, filled = on.sum(axis=1), (~blank).sum(axis=1)
    same_blanks = blank.astype(float) @ (~blank).T.astype(float) == 0
    apart = (on @ on.T == 0) & same_blanks & same_blanks.T
    left = list(range(len(columns)))

    def grown(first: int, candidates: Sequence[int], *, adjacent: bool) -> list[int]:
        members = [first]
        for k in candidates:
            if apart[k, members].all():
                members.append(k)
            elif adjacent:
                break
        return members

    # Full sets that stand side by side go first, so that no rare column is taken by the wrong set.
    for adjacent in (True, False):
        for first in list(left) if adjacent else sorted(left, key=lambda k: -counts[k]):
            if first not in left:
                continue
            others = [k for k in left if k > first] if adjacent else sorted(left, key=lambda k: -counts[k])
            members = sorted(grown(first, others, adjacent=adjacent))
            total = counts[members].sum()
            overlap = (total**2 - (counts[members] ** 2).sum()) / 2 / filled[first]
            if len(members) > 1 and (total == filled[first] or (not adjacent and overlap >= _SURE)):
                left = [k for k in left if k not in members]
                tied = [columns[k] for k in members]
                for j in tied:
                    search.take(j, derived=j != tied[0])
                search.unordered.add(tied[0])
                yield Dummies(tied, *np.array([truths[j] for j in tied], float).T)


def _truth(search: ConstraintSearch, j: int) -> tuple[float, float] | None:
    column = search.columns[j]
    if isinstance(column, CategoryColumn):
        return column.truth
    return (0, 1) if column.kind == "integer" and (column.low, column.high) == (0, 1) else None

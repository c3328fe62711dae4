"""Pairs of columns whose real rows keep to few combinations: divisions in departments, homes in towns.

No cell is derived from these. A mapped row that has a new combination is drawn again.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from fairmap.arrays import Floats, Ints, Mask, crosstab, differs
from fairmap.encoding.association import associations
from fairmap.messages import quoted
from fairmap.stored import stored
from fairmap.table.columns import CategoryColumn, Column
from fairmap.table.people import RARE_BELOW, count_people

_FAMILIAR_SHARE = 0.7  # of the rows have a value that several people share, for exact values to be paired
_GRIDS = (16, 24, 32, 48, 64, 96)  # cells across an amount's range
_MOST_TRIED, _MOST_KEPT, _MOST_CELLS = 150, 40, 1_000_000
# Shares of real rows that have a new combination, under one rule and under all. Mapped rows will have none.
_MOST_NOVELTY, _MOST_NOVELTY_IN_ALL = 0.02, 0.03
_LEAST_LIFT, _LEAST_GRID_LIFT = 3, 25  # new combinations among unrelated rows, over those among real ones
_FEWEST_ROWS = 15  # of unrelated ones would have had a new combination


@stored("pair_levels")
class PairLevels:
    """A column's familiar values, or the cells of an even grid over its range."""

    column: int
    points: Floats  # the values, or the cells' bounds; infinity is the blank
    is_grid: bool

    def of(self, values: Floats) -> Ints:
        """-1 for a value that has no level."""
        cells = np.where(np.isnan(values[:, self.column]), np.inf, values[:, self.column])
        places = np.searchsorted(self.points, cells, "right") - 1
        is_known = places < len(self.points) - 1 if self.is_grid else self.points[places] == cells
        return np.where(is_known, places, -1)


@stored("known_pairs")
class KnownPairs:
    first: PairLevels
    second: PairLevels
    seen: Mask  # the first's levels x the second's

    def describe(self, names: Sequence[str]) -> str:
        return f"{quoted(names[self.first.column])} with {quoted(names[self.second.column])}"

    def broken(self, before: Floats, after: Floats) -> Mask:
        first, second, columns = (
            self.first.of(after),
            self.second.of(after),
            [self.first.column, self.second.column],
        )
        is_new = (first >= 0) & (second >= 0) & ~self.seen[first, second]
        return np.asarray(is_new & differs(before[:, columns], after[:, columns]).any(axis=1))


class _Candidate(NamedTuple):
    pairs: KnownPairs
    novelty: float  # Good and Turing's chance that a real row has a new combination
    lift: float


def find_known_pairs(
    columns: Sequence[Column], values: Floats, people: Ints, read: Sequence[int]
) -> list[KnownPairs]:
    """Among the columns at the places `read`."""
    options = {j: found for j in read if (found := list(_levels(columns[j], j, values, people)))}
    if len(options) < 2:
        return []
    codes = {levels: levels.of(values) for found in options.values() for levels in found}
    strengths = associations([codes[found[0]] + 1 for found in options.values()])
    tried = sorted(combinations(enumerate(options), 2), key=lambda pair: -strengths[pair[0][0], pair[1][0]])
    candidates: list[_Candidate] = []
    for (_, i), (_, j) in tried[:_MOST_TRIED]:
        alike = [(a, b) for a in options[i] for b in options[j] if a.is_grid == b.is_grid]
        fits = (
            _candidate(a, b, codes, people)
            for a, b in alike
            if not a.is_grid or len(a.points) == len(b.points)
        )
        candidates += list(filter(None, fits))[-1:]  # the finest
    kept, novelty = [], 0.0
    for candidate in sorted(candidates, key=lambda each: -each.lift)[:_MOST_KEPT]:
        if novelty + candidate.novelty <= _MOST_NOVELTY_IN_ALL:
            kept.append(candidate.pairs)
            novelty += candidate.novelty
    return kept


def _levels(column: Column, j: int, values: Floats, people: Ints) -> Iterator[PairLevels]:
    cells = np.where(np.isnan(values[:, j]), np.inf, values[:, j])
    distinct, index = np.unique(cells, return_inverse=True)
    familiar = count_people(index, people) >= RARE_BELOW
    if isinstance(column, CategoryColumn):
        familiar &= distinct != column.rare
    if familiar[index].mean() >= _FAMILIAR_SHARE:
        yield from [PairLevels(j, distinct[familiar], False)] * bool(familiar.sum() > 1)
    elif not isinstance(column, CategoryColumn) and np.isfinite(column.high - column.low):
        yield from (PairLevels(j, np.linspace(column.low, column.high, size + 1), True) for size in _GRIDS)


def _candidate(
    first: PairLevels, second: PairLevels, codes: dict[PairLevels, Ints], people: Ints
) -> _Candidate | None:
    a, b, shape = codes[first], codes[second], (len(first.points), len(second.points))
    if shape[0] * shape[1] > _MOST_CELLS or not (rows := (a >= 0) & (b >= 0)).any():
        return None
    counts = crosstab(a[rows], b[rows], shape)
    lone = np.flatnonzero(count_people(a[rows] * shape[1] + b[rows], people[rows]) == 1)
    novel, by_chance = (
        counts.ravel()[lone].sum(),
        counts.sum(axis=1) @ (counts == 0) @ counts.sum(axis=0) / rows.sum(),
    )
    lift = by_chance / (novel + 1)
    if (
        novel > _MOST_NOVELTY * len(a)
        or by_chance < _FEWEST_ROWS
        or lift < (_LEAST_GRID_LIFT if first.is_grid else _LEAST_LIFT)
    ):
        return None
    return _Candidate(KnownPairs(first, second, counts > 0), novel / len(a), lift)

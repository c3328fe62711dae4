"""One column that never exceeds another, such as a start and an end."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fairmap.arrays import Floats, Mask, differs
from fairmap.encoding.constraints.base import Constraint, ConstraintSearch
from fairmap.encoding.constraints.calendars import dates_of, is_timestamp
from fairmap.encoding.discretiser import Discretiser, rounded
from fairmap.messages import quoted
from fairmap.randomness import RowGenerator
from fairmap.stored import stored

_SURE = 15  # rows that would have been out of order, were the columns unrelated
_LONGEST_CHAIN = 10  # of columns whose means are out of their order


@stored("ordering")
class Ordering(Constraint):
    """`target` stays on one `side` of `anchor`: 1 for at or above it, -1 for at or below it."""

    target: int
    anchor: int
    side: int
    strict: bool
    as_gap: bool  # the two run close together, so the variable is the target's distance from the anchor
    discretiser: Discretiser
    # In ranks: how far past its bound a mended value may land, so that none pile up on it. With 0, none is mended.
    reach: float = 0.05

    @property
    def columns(self) -> list[int]:
        return [self.target, self.anchor]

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
        rows = self.broken(after) & self.changed(before, after) & (self.reach > 0)
        bound = self.discretiser.rank(anchor[rows], tie=float((self.side > 0) == self.strict))
        room = np.minimum(1 - bound if self.side > 0 else bound, self.reach)
        ranks = bound + self.side * room * row_rng[rows].uniform("reach")
        after[rows, self.target] = self.discretiser.value_at(ranks, row_rng[rows])

    def broken(self, after: Floats) -> Mask:
        gap = self.side * (after[:, self.target] - after[:, self.anchor])
        return gap <= 0 if self.strict else gap < 0


def find_orderings(search: ConstraintSearch, computed: list[int]) -> Iterator[Ordering]:
    """One that has a `computed` column is only checked."""
    columns = [j for j in search.ranged() if j not in search.unordered and not is_timestamp(search, j)]
    for ordering in _orderings(search, columns + computed):
        if set(ordering.columns) & set(computed):
            yield replace(ordering, as_gap=False, reach=0.0)
            continue
        if ordering.as_gap:
            search.fold_to(ordering.target, ordering.gap(search.values))
        yield ordering


def find_orderings_of_timestamps(search: ConstraintSearch) -> Iterator[Ordering]:
    """One that is hours after another is moved as that gap. Otherwise each keeps its own day and time of day."""
    ticks_a_day = {j: ticks for j, ticks, _ in dates_of(search) if is_timestamp(search, j)}
    for ordering in _orderings(search, list(ticks_a_day)):
        gap = ordering.gap(search.values)
        if ordering.as_gap and np.nanmedian(np.abs(gap)) < ticks_a_day[ordering.target] / 2:
            search.fold_to(ordering.target, gap)
            search.take(ordering.target, derived=False)
            yield ordering
        else:
            yield replace(ordering, as_gap=False, reach=0.0)


def _orderings(search: ConstraintSearch, columns: list[int]) -> Iterator[Ordering]:
    values, shapes = search.values, search.shapes
    columns.sort(key=lambda j: np.nanmean(values[:, j]))
    pairs = _ordered_pairs(values, columns)
    # Means alone would mislead where blanks are not at random, as the ends of the latest stays are not.
    depths = dict.fromkeys(columns, 0)
    for low, high in pairs * min(len(columns), _LONGEST_CHAIN):
        depths[high] = max(depths[high], depths[low] + 1)
    columns.sort(key=depths.__getitem__)
    used: set[int] = set()
    # Lowest first, each against its nearest bound first, so that no mend undoes an earlier one.
    for low, high in sorted(pairs, key=lambda pair: (columns.index(pair[1]), -columns.index(pair[0]))):
        anchor, target, side = (high, low, -1) if high in search.fixed else (low, high, 1)
        if target in search.fixed:
            continue
        gap = values[:, target] - values[:, anchor]
        as_gap = bool(
            target not in used
            and not shapes[target].spikes.any()
            and shapes[anchor].places <= shapes[target].places
            and (np.isnan(gap) == np.isnan(values[:, target])).all()
            and np.nanstd(gap) < 0.7 * np.nanstd(values[:, target])
        )
        used |= {anchor, target}
        yield Ordering(target, anchor, side, not (gap == 0).any(), as_gap, shapes[target])


def _ordered_pairs(values: Floats, columns: list[int]) -> list[tuple[int, int]]:
    """Two columns that are equal wherever both are filled keep the order of `columns`."""
    glance, found = values[:: len(values) // 200 + 1][:, columns], dict[tuple[int, int], None]()
    for k, low in enumerate(columns):
        for high in np.array(columns)[~(glance[:, [k]] > glance).any(axis=0)].tolist():
            if high != low and (high, low) not in found and _is_ordered(values[:, low], values[:, high]):
                found[low, high] = None
    return list(found)


def _is_ordered(low: Floats, high: Floats) -> bool:
    both = ~np.isnan(low) & ~np.isnan(high)
    low, high = low[both], high[both]
    if not both.any() or (low > high).any():
        return False
    return bool(np.searchsorted(np.sort(high), low).mean() >= _SURE)

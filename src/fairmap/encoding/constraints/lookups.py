"""A column that another determines: a code and its name, a town and its region, an age and its band."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import entr

from fairmap.arrays import Floats, Ints, differs
from fairmap.encoding.binning import FEW_VALUES, learn_discretiser
from fairmap.encoding.constraints.base import Constraint, ConstraintSearch
from fairmap.messages import quoted
from fairmap.randomness import RowGenerator
from fairmap.stored import stored
from fairmap.table.columns import CategoryColumn
from fairmap.table.people import RARE_BELOW, once_per_person

_SURE = 15.0  # nats that the table must save over its own cost
_GLANCE = 300  # rows that rule out nearly every pair


@stored("lookup")
class Lookup(Constraint):
    target: int
    source: int
    starts: Floats  # the source's value from which each result applies; a blank counts as infinity
    results: Floats

    @property
    def columns(self) -> list[int]:
        return [self.target, self.source]

    def describe(self, names: Sequence[str]) -> str:
        return f"{quoted(names[self.target])} follows from {quoted(names[self.source])}"

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        rows = differs(before[:, self.source], after[:, self.source])
        keys = np.nan_to_num(after[rows, self.source], nan=np.inf, posinf=np.inf)
        after[rows, self.target] = self.results[np.searchsorted(self.starts[1:], keys, "right")]


def find_lookups(search: ConstraintSearch) -> Iterator[Lookup]:
    values = np.where(np.isnan(search.values), np.inf, search.values)
    codes = np.column_stack([np.unique(column, return_inverse=True)[1] for column in values.T])
    sizes = codes.max(axis=0) + 1
    glance = codes[:: len(codes) // _GLANCE + 1]

    def precedence(j: int) -> tuple[bool, int, bool]:
        return j not in search.fixed, -sizes[j], j in search.discretisers

    for source in sorted(search.free, key=precedence):
        if source not in search.free:
            continue
        seen = glance[np.argsort(glance[:, source])]
        steps = seen[1:] != seen[:-1]
        plausible = ~steps[~steps[:, source]].any(axis=0)
        if _seldom_repeats(sizes[source], len(codes)):
            plausible &= steps.mean(axis=0) < 0.5
        for target in [j for j in search.free if plausible[j] and j != source and j not in search.fixed]:
            if lookup := _lookup(search, values, codes, source, target):
                search.take(target)
                _restrict_source(search, lookup, sizes[source])
                yield lookup


def _lookup(search: ConstraintSearch, values: Floats, codes: Ints, source: int, target: int) -> Lookup | None:
    source_column, target_column = search.columns[source], search.columns[target]
    rare_source, rare_target = (
        values[:, j] == column.rare if isinstance(column, CategoryColumn) else np.full(len(values), False)
        for j, column in ((source, source_column), (target, target_column))
    )
    # Rows with a rare source keep their target, which must not give their group away.
    if (rare_target & ~rare_source).any() or (rare_source & ~rare_target).mean() > 0.01:
        return None
    # Counted by rows, a birth date would seem to determine all else about its person.
    rows = np.flatnonzero(~rare_source & once_per_person(search.people, codes[:, source], codes[:, target]))
    rows = rows[np.argsort(codes[rows, source], kind="stable")]
    changes = np.diff(codes[rows, target]) != 0
    if not changes.any() or (changes & (np.diff(codes[rows, source]) == 0)).any():
        return None
    starts = np.r_[0, np.flatnonzero(changes) + 1]
    # Any column follows from values that seldom repeat. There only bands count, each with several rows.
    if (
        _seldom_repeats(codes[:, source].max() + 1, len(rows))
        and np.diff(np.r_[starts, len(rows)]).min() < RARE_BELOW
    ):
        return None
    shares = np.bincount(codes[rows, target]) / len(rows)
    table_cost = -np.log(shares[codes[rows[starts], target]]).sum()
    places_cost = len(starts) * (1 + np.log((codes[:, source].max() + 1) / len(starts)))
    if (
        len(rows) * entr(shares).sum() < table_cost + places_cost + _SURE
        or len(starts) > len(rows) / RARE_BELOW
    ):
        return None
    if not isinstance(target_column, CategoryColumn):
        # A result that few people have is left out of the table. Their rows keep it unless the source moves.
        rows = rows[~differs(search.values[rows, target], search.storable(search.values[:, target])[rows])]
        starts = np.flatnonzero(np.diff(codes[rows, target], prepend=-1))
        if len(starts) < 2:
            return None
    first = values[rows[starts], source]
    last = values[rows[np.maximum(starts - 1, 0)], source]
    middles = np.where(np.isinf(first), np.finfo(float).max, (first + last) / 2)
    return Lookup(target, source, middles, search.values[rows[starts], target])


def _seldom_repeats(distinct: int, rows: int) -> bool:
    return distinct > rows / 2


def _restrict_source(search: ConstraintSearch, lookup: Lookup, distinct: int) -> None:
    """A number that names other columns' values is a code: it takes no new values, and may have no order."""
    discretiser = search.discretisers.get(lookup.source)
    if discretiser is None or _seldom_repeats(distinct, len(search.values)):
        return
    steps = np.diff(lookup.results[~np.isnan(lookup.results)])
    in_order = lookup.target in search.discretisers and ((steps > 0).all() or (steps < 0).all())
    results = len(np.unique(search.values[:, lookup.target]))  # with the rare ones, which the table may lack
    banded = len(np.unique(lookup.results)) == len(lookup.results) and results <= distinct / 2
    if distinct <= 2 * FEW_VALUES and not in_order and not banded:
        search.unordered.add(lookup.source)
    elif not banded:
        if search.hides_rare:  # a point that stands in for a rare value is no code
            storable = search.storable(search.values[:, lookup.source])
            discretiser = (
                discretiser
                if np.isnan(storable).all()
                else learn_discretiser(storable, discretiser.places, people=search.people, hides_rare=True)
            )
        search.discretisers[lookup.source] = replace(
            discretiser, empty_gaps=np.ones_like(discretiser.empty_gaps)
        )
        if search.hides_rare:  # with no gap left, no ending is sought that would move a code off its list
            search.shapes[lookup.source] = search.discretisers[lookup.source]

"""Exact matching: give every person a real privileged row, so that the rows are independent of the groups.

1. Make one slot for each person, and fill the slots with the privileged people's rows, as evenly as possible.
2. Deal the slots to the groups by lot.
3. Within each group, assign the people to that group's slots at the least total cost.

Step 3 only reorders the rows inside a group. Which rows a group receives is therefore decided by the lot alone,
whatever rules the table has. A *donor* is the privileged person whose row fills a slot.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from fairmap.arrays import Floats, Ints
from fairmap.cores import on_all_cores
from fairmap.randomness import value_keys

#: The most people in one assignment problem. Its time grows faster than the square of this.
BATCH_PEOPLE = 2000


@dataclass(frozen=True)
class Points:
    """Rows as the cost sees them: the sum of the gaps in `amounts`, plus 1 for each category that differs."""

    amounts: Floats  # shape (n_rows, n_amounts)
    categories: Floats  # shape (n_rows, n_categories); codes, without NaN

    def of_people(self, rows: Ints) -> "Points":
        """One point for each person. `rows` has shape (n_people, rows_per_person), and those go side by side."""
        return Points(self.amounts[rows].reshape(len(rows), -1), self.categories[rows].reshape(len(rows), -1))

    def costs(self, other: "Points") -> Floats:
        """The cost of moving each of these points to each of the other's, with shape (n_rows, n_other_rows)."""
        costs = cdist(self.amounts, other.amounts, "cityblock")
        if width := self.categories.shape[1]:
            costs += width * cdist(self.categories, other.categories, "hamming")
        return costs


class _Batch(NamedTuple):
    """Two arrays of row numbers, each with shape (n_people, rows_per_person)."""

    people: Ints
    slots: Ints


def match(
    points: Points, groups: Ints, weights: Floats, people: Ints, strata: Ints, rng: np.random.Generator
) -> Ints:
    """For each row, the number of the privileged row that replaces it.

    Every array has one entry for each row. Group 0 is the privileged one, and needs a person with some weight.
    `people` is equal for rows that must be replaced together: a person then gets all the rows of one donor,
    in order. `strata` is equal for rows that may replace each other.
    """
    donors, batches = np.arange(len(groups)), list[_Batch]()
    for hand in _dealt(_People.of(people, groups, weights, strata), rng):
        batches += _in_batches(hand, rng)

    def solved(batch: _Batch) -> Ints:
        costs = points.of_people(batch.people).costs(points.of_people(batch.slots))
        return batch.slots[linear_sum_assignment(costs)[1]]

    for batch, slots in zip(batches, on_all_cores("Matching", solved, batches), strict=True):
        donors[batch.people] = slots
    return donors


def draw_slots(weights: Floats, slots: int, rng: np.random.Generator) -> Ints:
    """The donor of each slot, in random order. A donor's number of slots is within one of their weight's share.

    This is systematic sampling, so with equal weights the donors are repeated as evenly as possible.
    """
    order = rng.permutation(len(weights))
    ends = np.cumsum(weights[order]) * slots / weights.sum()
    places = np.searchsorted(ends, np.arange(slots) + rng.random(), "right")
    return rng.permutation(order[places.clip(max=len(order) - 1)])


@dataclass(frozen=True)
class _People:
    """Each array but `order` has one entry for each person."""

    order: Ints  # the row numbers, sorted by person
    starts: Ints  # where the person's rows start in `order`
    sizes: Ints
    weights: Floats
    can_donate: Ints
    strata: Ints  # equal for people with as many rows, in the same strata
    hands: Ints  # equal for people who share one hand of slots: those of one group and of similar weight

    @classmethod
    def of(cls, people: Ints, groups: Ints, weights: Floats, strata: Ints) -> "_People":
        order = np.argsort(people, kind="stable")
        _, starts, sizes = np.unique(people[order], return_index=True, return_counts=True)
        places = np.arange(len(order)) - np.repeat(starts, sizes)

        def sequences(values: Ints) -> Ints:
            keys = value_keys(1.0 * np.column_stack([places, values[order]]))
            return np.unique(np.add.reduceat(keys, starts), return_inverse=True)[1]

        means = np.add.reduceat(weights[order], starts) / sizes
        can_donate = (np.maximum.reduceat(groups[order], starts) == 0) & (means > 0)
        hand_keys = value_keys(np.column_stack([sequences(groups), _weight_bands(means)]))
        hands = np.unique(hand_keys, return_inverse=True)[1]
        return cls(order, starts, sizes, means, np.flatnonzero(can_donate), sequences(strata), hands)

    def rows(self, people: Ints, size: int) -> Ints:
        """Their first `size` rows, with shape (n_people, size). A person with fewer rows starts over."""
        return self.order[self.starts[people, None] + np.arange(size) % self.sizes[people, None]]


def _weight_bands(weights: Floats) -> Floats:
    """Bands within which the weights differ by at most a factor of two.

    People keep their own weights, so the assignment could give heavier people other rows than lighter ones, and
    the groups' weighted means would differ. Dealing each band its own hand prevents that.
    """
    with np.errstate(divide="ignore"):
        return np.rint(np.log2(weights / np.median(weights[weights > 0])))


def _dealt(people: _People, rng: np.random.Generator) -> Iterator[_Batch]:
    """Steps 1 and 2 within each stratum. Yields each hand: some people, and as many slots."""
    for members, donors in _strata_with_donors(people):
        size = int(people.sizes[members[0]])
        slots = donors[draw_slots(people.weights[donors], len(members), rng)]
        dealt = 0
        for hand in _split_by(members, people.hands):
            yield _Batch(people.rows(hand, size), people.rows(slots[dealt : dealt + len(hand)], size))
            dealt += len(hand)


def _strata_with_donors(people: _People) -> Iterator[tuple[Ints, Ints]]:
    """The people of each stratum, and their donors.

    People whose stratum has no privileged person draw on the donors of all strata. They take those with as many
    rows as they have, or else with the nearest number, and more rows rather than fewer.
    """
    everyone, donors = np.arange(len(people.sizes)), people.can_donate
    has_donors = np.isin(people.strata, people.strata[donors])
    yield from zip(
        _split_by(everyone[has_donors], people.strata), _split_by(donors, people.strata), strict=True
    )
    sizes = np.unique(people.sizes[donors])
    for members in _split_by(everyone[~has_donors], people.sizes):
        nearest = sizes[min(np.searchsorted(sizes, people.sizes[members[0]]), len(sizes) - 1)]
        yield members, donors[people.sizes[donors] == nearest]


def _split_by(people: Ints, keys: Ints) -> list[Ints]:
    """One array for each value that `keys` has for these people, in the order of the values."""
    ordered = people[np.argsort(keys[people], kind="stable")]
    return np.split(ordered, np.flatnonzero(np.diff(keys[ordered])) + 1) if len(people) else []


def _in_batches(hand: _Batch, rng: np.random.Generator) -> list[_Batch]:
    """The assignment problems of one hand, without the people whose own row was dealt to it.

    Those people keep their row. The cost obeys the triangle inequality, so no cheaper assignment is lost.
    """
    _, kept, taken = np.intersect1d(hand.people[:, 0], hand.slots[:, 0], return_indices=True)
    people, slots = rng.permutation(np.delete(hand.people, kept, 0)), np.delete(hand.slots, taken, 0)
    if not len(people):
        return []
    count = -(-len(people) // BATCH_PEOPLE)
    return list(map(_Batch, np.array_split(people, count), np.array_split(rng.permutation(slots), count)))

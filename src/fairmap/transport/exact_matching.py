"""Exact matching: deal rows to the groups by lot, so that the rows are independent of the groups.

1. Make one slot for each person, and fill the slots with the donors' rows, as evenly as possible.
2. Distribute the slots among the groups at random.
3. Within each group, assign the people to that group's slots at the least total cost.

Step 3 only reorders the rows inside a group. Which rows a group receives is therefore decided by chance alone,
whatever rows fill the slots. A *donor* is the person whose row fills a slot. `match` fills them with privileged rows,
and `match_onto_new` with new rows.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from fairmap.arrays import Floats, Ints
from fairmap.cores import on_all_cores, one_thread
from fairmap.randomness import value_keys
from fairmap.transport.assignment import cheapest_assignment

#: The largest number of people in one assignment problem. The solver's time grows faster than the square of this.
BATCH_PEOPLE = 2000
# New rows are further from their holders than a privileged person's own row is, so in a short table it is worth solving
# larger problems: up to this many people, while people times problem size stays under the second number. On 24 real
# tables that made the change 5% smaller.
_LARGEST_BATCH, _MOST_COSTS = 5000, 30_000_000


@dataclass(frozen=True)
class Points:
    """The coordinates from which the cost of replacing one row with another is computed.

    The cost is the L1 distance between the `amounts`, plus 1 for each of the `categories` that differs.
    """

    amounts: Floats  # shape (n_rows, n_amounts)
    categories: Floats  # shape (n_rows, n_categories); codes, without NaN

    def of_people(self, rows: Ints) -> "Points":
        """Concatenate each person's rows into one point. `rows` holds row indices: (n_people, rows_per_person)."""
        return Points(self.amounts[rows].reshape(len(rows), -1), self.categories[rows].reshape(len(rows), -1))

    def costs(self, other: "Points") -> Floats:
        """Return the cost between each of these points and each point of `other`, with shape (n_rows, n_other_rows)."""
        costs = cdist(self.amounts, other.amounts, "cityblock")
        # Comparing narrow integers is several times as fast as SciPy's Hamming distance on floats.
        differences = np.zeros(costs.shape, np.min_scalar_type(self.categories.shape[1]))
        for column in np.vstack([self.categories, other.categories]).T:
            codes = np.unique(column, return_inverse=True)[1].astype(np.min_scalar_type(len(column)))
            differences += (codes[: len(costs), None] != codes[len(costs) :]).view(np.uint8)
        costs += differences
        return costs


class _Batch(NamedTuple):
    """People and equally many slots to assign them to. Both hold row indices: (n_people, rows_per_person)."""

    people: Ints
    slots: Ints


def match(
    points: Points,
    groups: Ints,
    weights: Floats,
    people: Ints,
    strata: Ints,
    rng: np.random.Generator,
    allotments: Ints | None = None,
) -> Ints:
    """Return, for each row, the index of the privileged row that replaces it.

    `groups`, `weights`, `people`, `strata` and the result have shape (n_rows,). Group 0 is the privileged group, and
    must contain a person with a positive weight. Rows with the same value in `people` are replaced together: such a
    person gets all the rows of one donor, in order. Rows with the same value in `strata` may replace each other.
    `allotments` divides the rows into the sets that are each dealt their own slots. By default those are the groups.
    """
    everyone = _People.of(people, groups, weights, strata, groups if allotments is None else allotments)
    slots = (
        (members, everyone.rows(donors[draw_slots(everyone.weights[donors], len(members), rng)], size))
        for members, donors in _strata_with_donors(everyone)
        for size in [int(everyone.sizes[members[0]])]
    )
    return _assigned(points, everyone, slots, BATCH_PEOPLE, rng)


def match_onto_new(
    points: Points, weights: Floats, people: Ints, strata: Ints, allotments: Ints, rng: np.random.Generator
) -> Ints:
    """Return, for each real row, the index of the new row that replaces it. Every new row is used once.

    `points` has the real rows, followed by as many new ones. New row i has the stratum of real row i, and new rows
    form people as the real ones do. The other arguments are those of `match`.
    """
    size = len(people)
    everyone = _People.of(people, np.zeros(size, int), weights, strata, allotments)
    slots = (
        (members, size + everyone.rows(rng.permutation(members), int(everyone.sizes[members[0]])))
        for members in _split_by(np.arange(len(everyone.sizes)), everyone.strata)
    )
    batch = int(np.clip(_MOST_COSTS / size, BATCH_PEOPLE, _LARGEST_BATCH))
    return _assigned(points, everyone, slots, batch, rng) - size


def _assigned(
    points: Points,
    people: "_People",
    strata: Iterable[tuple[Ints, Ints]],
    most: int,
    rng: np.random.Generator,
) -> Ints:
    """Carry out steps 2 and 3, and return the index in `points` of the row that replaces each real row.

    Each of the `strata` has some people, and as many slots in random order, with shape (n_people, rows_per_person).
    An assignment problem has at most `most` people.
    """
    donors, batches = np.arange(len(people.order)), list[_Batch]()
    for members, slots in strata:
        start = 0
        for recipients in _split_by(members, people.allotments):
            allotment = _Batch(
                people.rows(recipients, slots.shape[1]), slots[start : start + len(recipients)]
            )
            start += len(recipients)
            if len(recipients) == 1:
                donors[allotment.people] = allotment.slots
            else:
                batches += _in_batches(allotment, most, rng)

    def solved(batch: _Batch) -> Ints:
        costs = points.of_people(batch.people).costs(points.of_people(batch.slots))
        return batch.slots[cheapest_assignment(costs)]

    # More BLAS threads would round differently, and could break a tie between equally cheap assignments another way.
    with one_thread("blas"):
        for batch, slots in zip(batches, on_all_cores("Matching", solved, batches), strict=True):
            donors[batch.people] = slots
    return donors


def draw_slots(weights: Floats, slots: int, rng: np.random.Generator) -> Ints:
    """Return the donor of each of `slots` slots, as an index into the donors' `weights`, in random order.

    This is systematic sampling: a donor's number of slots is within one of slots * weight / sum(weights). With equal
    weights, the donors are therefore repeated as evenly as possible.
    """
    order = rng.permutation(len(weights))
    ends = np.cumsum(weights[order]) * slots / weights.sum()
    positions = np.searchsorted(ends, np.arange(slots) + rng.random(), "right")
    return rng.permutation(order[positions.clip(max=len(order) - 1)])


@dataclass(frozen=True)
class _People:
    """The rows of a table, grouped by person. All arrays but `order` and `can_donate` have shape (n_people,)."""

    order: Ints  # all row indices, sorted by person
    starts: Ints  # where the person's rows start in `order`
    sizes: Ints  # the person's number of rows
    weights: Floats  # the mean weight of the person's rows
    can_donate: Ints  # the indices of the people who have only privileged rows and a positive weight
    strata: Ints  # equal for people whose rows have the same sequence of strata
    # Equal for people who receive their slots as one allotment: those of the same group and the same weight band.
    allotments: Ints

    @classmethod
    def of(cls, people: Ints, groups: Ints, weights: Floats, strata: Ints, sets: Ints) -> "_People":
        """Group the rows by person. Every argument has shape (n_rows,)."""
        order = np.argsort(people, kind="stable")
        _, starts, sizes = np.unique(people[order], return_index=True, return_counts=True)
        row_in_person = np.arange(len(order)) - np.repeat(starts, sizes)

        def sequences(values: Ints) -> Ints:
            """Number the people so that two get the same number if their rows have the same sequence of `values`."""
            keys = value_keys(1.0 * np.column_stack([row_in_person, values[order]]))
            return np.unique(np.add.reduceat(keys, starts), return_inverse=True)[1]

        mean_weights = np.add.reduceat(weights[order], starts) / sizes
        can_donate = (np.maximum.reduceat(groups[order], starts) == 0) & (mean_weights > 0)
        allotment_keys = value_keys(np.column_stack([sequences(sets), _weight_bands(mean_weights)]))
        allotments = np.unique(allotment_keys, return_inverse=True)[1]
        return cls(
            order, starts, sizes, mean_weights, np.flatnonzero(can_donate), sequences(strata), allotments
        )

    def rows(self, people: Ints, size: int) -> Ints:
        """Return the first `size` row indices of each person, cycling through the rows of anyone who has fewer.

        The result has shape (n_people, size).
        """
        return self.order[self.starts[people, None] + np.arange(size) % self.sizes[people, None]]


def _weight_bands(weights: Floats) -> Floats:
    """Return a band for each weight, such that the weights in one band differ by at most a factor of two.

    Where people keep their original weights, the assignment could give systematically different rows to people with
    large and small weights, and the groups' weighted means would differ. Giving each band a separate random allotment
    of slots prevents that.
    """
    with np.errstate(divide="ignore"):
        return np.rint(np.log2(weights / np.median(weights[weights > 0])))


def _strata_with_donors(people: _People) -> Iterator[tuple[Ints, Ints]]:
    """Yield the people of each stratum and the donors that they may draw on, both as arrays of person indices.

    People whose stratum has no privileged person draw on the donors of all strata. They use the donors who have the
    same number of rows as they do. Failing that, they use those with the next larger number, or else the largest.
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
    """Split `people` into one array for each value of `keys[people]`, in increasing order of that value."""
    ordered = people[np.argsort(keys[people], kind="stable")]
    return np.split(ordered, np.flatnonzero(np.diff(keys[ordered])) + 1) if len(people) else []


def _in_batches(allotment: _Batch, most: int, rng: np.random.Generator) -> list[_Batch]:
    """Split one group's people and slots at random into linear assignment problems of at most `most` people each.

    A person whose original row fills one of the allotment's slots keeps that row, and is left out of the problems. The
    cost obeys the triangle inequality, so this never rules out a cheaper assignment.
    """
    _, kept, taken = np.intersect1d(allotment.people[:, 0], allotment.slots[:, 0], return_indices=True)
    people = rng.permutation(np.delete(allotment.people, kept, 0))
    slots = np.delete(allotment.slots, taken, 0)
    if not len(people):
        return []
    count = -(-len(people) // most)
    return list(map(_Batch, np.array_split(people, count), np.array_split(rng.permutation(slots), count)))

"""Sample one variable for the new rows without replacement, from the real rows in the same leaf of a regression tree.

This is CART synthesis, except that each real value is used exactly once. The real row that supplies it is the *donor*.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.tree import DecisionTreeRegressor

from fairmap.arrays import Floats, Ints
from fairmap.table.people import has_repeats

#: The fewest people in a leaf. With fewer, a new row would too often be pieced together from one person's values.
LEAF_PEOPLE = 10
# In a pruned tree, a split must remove this many times one row's noise variance. The best of many useless splits
# seldom does.
_LEAST_GAIN = 12
_MOST_TREE_ROWS = 10_000  # a tree is grown on at most this many rows, which bounds its time
_BLOCK_ROWS = 200  # the leftover rows are assigned in blocks of about this many


class Leaves(NamedTuple):
    """The leaves of a tree, numbered so that neighbours in the tree have neighbouring numbers."""

    real: Ints  # the leaf of each real row
    new: Ints  # the leaf of each new row
    predictions: Floats  # shape (n_leaves, n_targets): the mean target of the leaf's real rows


def grow_leaves(
    real_inputs: Floats,
    new_inputs: Floats,
    targets: Floats,
    people: Ints,
    rng: np.random.Generator,
    *,
    prunes: bool = False,
) -> Leaves:
    """Grow a tree that predicts the real rows' `targets` from their inputs, and drop both sets of rows through it.

    An overfitted tree leaks: a reader who knows someone's exact salary finds it in a new row whose other values are
    close to that person's. With `prunes`, a split is made only if it reduces the error by clearly more than chance.
    """
    rows = rng.permutation(len(targets))[:_MOST_TREE_ROWS]
    model = DecisionTreeRegressor(min_samples_leaf=LEAF_PEOPLE, random_state=0)
    inputs = np.asfortranarray(real_inputs[rows])  # The tree reads one column at a time.
    tree = model.fit(inputs, targets[rows], check_input=False).tree_
    if prunes:
        noise = np.average(tree.impurity, weights=tree.n_node_samples * (tree.children_left < 0))
        model.set_params(min_impurity_decrease=_LEAST_GAIN * max(noise, 0) / len(rows))
        tree = model.fit(inputs, targets[rows], check_input=False).tree_
    real, new = tree.apply(np.ascontiguousarray(real_inputs)), tree.apply(np.ascontiguousarray(new_inputs))
    if has_repeats(people):
        merged = _with_enough_people(tree.children_left, tree.children_right, real, people)
        real, new = merged[real], merged[new]
    numbers = np.cumsum(np.bincount(real) > 0) - 1
    real, new = numbers[real], numbers[new]
    sums = np.column_stack([np.bincount(real, target) for target in targets.T])
    return Leaves(real, new, sums / np.bincount(real)[:, None])


def _with_enough_people(left: Ints, right: Ints, leaves: Ints, people: Ints) -> Ints:
    """Return, for each node of a tree, the leaf that takes its rows, so that every leaf has `LEAF_PEOPLE` people.

    A leaf with too few people is merged with the nearest leaf under its parent. `left` and `right` have each node's
    children, or -1 for a leaf. `leaves` and `people` have one entry for each real row.
    """
    members: dict[int, set[int]] = {}
    for leaf, person in zip(leaves.tolist(), people.tolist(), strict=True):
        members.setdefault(leaf, set()).add(person)
    merged, leaves_under = np.arange(len(left)), {leaf: [leaf] for leaf in members}
    # Children have higher numbers than their parent, so this visits them first.
    for node in np.flatnonzero(left >= 0)[::-1].tolist():
        first, second = leaves_under.pop(left[node]), leaves_under.pop(right[node])
        if min(len(members[first[-1]]), len(members[second[0]])) < LEAF_PEOPLE:
            members[first[-1]] |= members[second[0]]
            merged[merged == second.pop(0)] = first[-1]
        leaves_under[node] = first + second
    return merged


def hand_out(leaves: Leaves, rng: np.random.Generator) -> Ints:
    """Return a donor for each new row, such that every real row is the donor of exactly one.

    Donors are drawn at random within each leaf. A leaf seldom has as many new rows as real ones, so the rows that are
    left over are assigned to the leftover donors whose leaves have the nearest predictions.
    """
    sizes = [np.bincount(side, minlength=len(leaves.predictions)) for side in (leaves.real, leaves.new)]
    paired, left_over = [], []
    for side, size in zip((leaves.real, leaves.new), sizes, strict=True):
        order = shuffled_by(side, rng)
        place_in_leaf = np.arange(len(side)) - np.repeat(np.cumsum(size) - size, size)
        is_paired = place_in_leaf < np.minimum(*sizes)[side[order]]
        paired.append(order[is_paired])
        left_over.append(order[~is_paired])
    donors = np.zeros(len(leaves.new), int)
    donors[paired[1]] = paired[0]

    # Sorting along the predictions' main axis solves the assignment for one target, and forms its blocks for several.
    centred = leaves.predictions - leaves.predictions.mean(axis=0)
    along = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
    spare, waiting = (
        rows[shuffled_by(along[side[rows]], rng)]
        for side, rows in zip((leaves.real, leaves.new), left_over, strict=True)
    )
    donors[waiting] = spare
    if centred.shape[1] > 1:
        blocks = len(spare) // _BLOCK_ROWS + 1
        for offered, rows in zip(np.array_split(spare, blocks), np.array_split(waiting, blocks), strict=True):
            costs = cdist(centred[leaves.new[rows]], centred[leaves.real[offered]], "sqeuclidean")
            donors[rows] = offered[linear_sum_assignment(costs)[1]]
    return donors


def shuffled_by(keys: Ints | Floats, rng: np.random.Generator) -> Ints:
    """Return the indices that sort `keys`, with equal keys in random order."""
    order = rng.permutation(len(keys))
    # NumPy's stable sort is several times faster on 16-bit integers.
    narrow = keys.astype(np.uint16) if keys.dtype.kind == "i" and keys.max(initial=0) < 2**16 else keys
    return order[np.argsort(narrow[order], kind="stable")]

"""Match the groups' rows by exact optimal transport.

A plan is a list of atoms, each a mass and one row of every group. For two groups these are the pairs with
gamma_ij > 0. Every row's atoms add up to its mass, so whatever is made of an atom has one distribution in all groups.
"""

import warnings
from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.embedding import squared_distances
from fairmap.messages import FairmapError, tracked
from fairmap.pot import import_pot

_MOST_SWEEPS = 2  # each solves one plan for every group
_MOST_SWEPT_GROUPS, _LEAST_GAIN = 8, 0.03  # past those, a sweep is not worth its time
_MOST_BYTES = 4e9  # what a laptop can spare
_BYTES_A_PAIR = 50  # the cost, the plan and the solver's graph

Part = tuple[Ints, Floats]  # some rows of one group, and their masses
Plan = tuple[Ints, Floats]  # atoms x groups, and each atom's mass


def match(
    points: Floats,
    members: Sequence[Ints],
    weights: Floats,
    batch_rows: int,
    most_steps: int,
    rng: np.random.Generator,
) -> tuple[Plan, int]:
    """The plan, and the number of random batches that it was solved in. With one, it is the exact plan."""
    batches = -(-sum(map(len, members)) // batch_rows)
    members = [rng.permutation(rows) for rows in members]
    plans = [
        _glued(
            points,
            [_part(rows, k, batches, batch_rows // (4 * len(members))) for rows in members],
            weights,
            most_steps,
        )
        for k in tracked("Transporting", range(batches))
    ]
    atoms, masses = (
        np.vstack([plan[0] for plan in plans]),
        np.concatenate([plan[1] for plan in plans]) / batches,
    )
    for rows, picked in zip(members, atoms.T, strict=True):
        if not np.allclose(np.bincount(picked, masses, len(points))[rows] * len(rows), 1, atol=1e-5):
            raise FairmapError(
                "The transport plan lost some rows' mass, so no map was made. Try another `random_state`."
            )
    return (atoms, masses), batches


def _part(rows: Ints, batch: int, batches: int, fewest: int) -> Part:
    """A batch's window on a group, in which a row at either edge may count in part. A small group's overlap."""
    width = int(np.clip(-(-fewest * batches // len(rows)), 1, batches))
    start, end = batch * len(rows), (batch + width) * len(rows)
    places = np.arange(start // batches, -(-end // batches))
    inside = np.minimum((places + 1) * batches, end) - np.maximum(places * batches, start)
    return rows[places % len(rows)], inside / inside.sum()


def _glued(points: Floats, parts: Sequence[Part], weights: Floats, most_steps: int) -> Plan:
    """Match each group to the mean of those before it; then, past two groups, again to the mean of the rest."""
    atoms, masses = np.repeat(parts[0][0][:, None], len(parts), axis=1), parts[0][1]

    def rematch(group: int, others: Floats) -> None:
        nonlocal atoms, masses
        atoms[:, group] = atoms[:, np.flatnonzero(others)[0]]
        atoms, index = np.unique(atoms, axis=0, return_inverse=True)
        centres = sum(
            weight * points[picked] for weight, picked in zip(others / others.sum(), atoms.T, strict=True)
        )
        rows, demand = parts[group]
        old, new, masses = _exact(
            np.bincount(index.ravel(), masses).astype(float),
            demand,
            np.asarray(centres),
            points[rows],
            most_steps,
        )
        atoms = atoms[old]
        atoms[:, group] = rows[new]

    def spread() -> float:
        centres = sum(weight * points[picked] for weight, picked in zip(weights, atoms.T, strict=True))
        return sum(
            w * masses @ ((points[picked] - centres) ** 2).sum(axis=1)
            for w, picked in zip(weights, atoms.T, strict=True)
        )

    # A group of weight 0 pulls nothing toward itself, but must still be matched.
    pulls, numbers = weights + 1e-9, np.arange(len(parts))
    for group in range(1, len(parts)):
        rematch(group, pulls * (numbers < group))
    for _ in range(_MOST_SWEEPS if 2 < len(parts) <= _MOST_SWEPT_GROUPS and weights.max() < 1 else 0):
        before = spread()
        for group in range(len(parts)):
            rematch(group, pulls * (numbers != group))
        if spread() > (1 - _LEAST_GAIN) * before:
            break
    return atoms, masses


def _exact(
    supply: Floats, demand: Floats, first: Floats, second: Floats, most_steps: int
) -> tuple[Ints, Ints, Floats]:
    ot = import_pot()
    if (needed := len(first) * len(second) * _BYTES_A_PAIR) > _MOST_BYTES:
        raise FairmapError(
            f"A plan of this size needs about {needed / 1e9:,.0f} GB. "
            "Solve it in smaller batches, as in `batch_rows=3000`."
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the outcome is checked below
        plan, log = ot.emd(supply, demand, squared_distances(first, second), most_steps, log=True)
    if log["result_code"] != 1:
        raise FairmapError(
            f"The transport solver did not converge in {most_steps:,} steps, so no map was made. "
            f"Allow more, as in `max_iter={10 * most_steps}`."
        )
    old, new = np.nonzero(plan > 1e-13)
    return old, new, plan[old, new]

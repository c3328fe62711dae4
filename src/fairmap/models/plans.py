"""Match the rows of the groups by exact optimal transport, and measure any map's transport cost.

A plan is a list of *atoms*. Each atom consists of one row of every group and a probability mass. For two groups, the
atoms are the pairs (i, j) with gamma_ij > 0 in the transport matrix gamma.

The masses of the atoms that contain a row add up to the mass of that row. Any function of the atom, such as the average
of its rows, therefore has the same distribution in every group.
"""

import warnings
from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.embedding import Embedding, squared_distances
from fairmap.messages import FairmapError, tracked
from fairmap.pot import import_pot
from fairmap.randomness import RowGenerator
from fairmap.transport.step import Batch, Step, apply_steps

_MOST_SWEEPS = 2  # refinement passes; each one solves a transport problem for every group
# _MOST_SWEPT_GROUPS: with more groups than this, refinement passes take too long and are skipped.
# _LEAST_GAIN: refinement stops once a pass lowers the cost by less than this fraction.
_MOST_SWEPT_GROUPS, _LEAST_GAIN = 8, 0.03
_MOST_BYTES = 4e9  # the memory limit for one transport problem: what a laptop can spare
_BYTES_A_PAIR = 50  # memory for each pair of rows: the cost matrix, the plan and the solver's graph
_COSTED_ROWS = 1000  # the sample size of `transport_cost`, which is enough to estimate the mean to about 5%

Part = tuple[Ints, Floats]  # the indices of some rows of one group, and their masses
Plan = tuple[Ints, Floats]  # row indices with shape (n_atoms, n_groups), and the mass of each atom


def match(
    points: Floats,
    members: Sequence[Ints],
    weights: Floats,
    batch_rows: int,
    most_steps: int,
    rng: np.random.Generator,
) -> tuple[Plan, int]:
    """Compute a transport plan between the groups, and return it with the number of batches that it took.

    `points` has shape (n_rows, n_coordinates). `members` holds the row indices of each group, and `weights` holds each
    group's weight in the barycenter. `most_steps` is the solver's iteration limit.

    More than `batch_rows` rows are split into random batches that are solved separately, which makes the plan
    approximate.
    """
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
                "The transport solver returned a plan that does not fully match every row, so no map was made. "
                "Try again with another `random_state`."
            )
    return (atoms, masses), batches


def _part(rows: Ints, batch: int, batches: int, fewest: int) -> Part:
    """Return the rows of one group that take part in batch number `batch`, and their masses, which sum to 1.

    Each batch takes a window of len(rows) / batches rows, so a row at the edge of a window may count only in part. If
    that is less than `fewest` rows, the windows are widened, up to the whole group. They then overlap and wrap around.
    """
    width = int(np.clip(-(-fewest * batches // len(rows)), 1, batches))
    start, end = batch * len(rows), (batch + width) * len(rows)
    positions = np.arange(start // batches, -(-end // batches))
    overlaps = np.minimum((positions + 1) * batches, end) - np.maximum(positions * batches, start)
    return rows[positions % len(rows)], overlaps / overlaps.sum()


def _glued(points: Floats, parts: Sequence[Part], weights: Floats, most_steps: int) -> Plan:
    """Build the plan for one batch from two-group problems. `parts` holds each group's rows and masses.

    Each group in turn is matched to the weighted mean of the groups before it. With more than two groups, refinement
    passes then match each group again, to the weighted mean of all the others.
    """
    atoms, masses = np.repeat(parts[0][0][:, None], len(parts), axis=1), parts[0][1]

    def rematch(group: int, others: Floats) -> None:
        """Match one group to the atoms' weighted means. `others` holds the groups' weights, with 0 for `group`."""
        nonlocal atoms, masses
        # Overwrite this group's previous match, so that atoms which differ only in that match are merged.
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
        """Return the plan's cost: the weighted mean squared distance from an atom's rows to their mean."""
        centres = sum(weight * points[picked] for weight, picked in zip(weights, atoms.T, strict=True))
        return sum(
            w * masses @ ((points[picked] - centres) ** 2).sum(axis=1)
            for w, picked in zip(weights, atoms.T, strict=True)
        )

    # A group of weight 0 does not affect the barycenter, but must still be matched. The tiny extra weight keeps the
    # weighted means defined.
    positive_weights, group_indices = weights + 1e-9, np.arange(len(parts))
    for group in range(1, len(parts)):
        rematch(group, positive_weights * (group_indices < group))
    for _ in range(_MOST_SWEEPS if 2 < len(parts) <= _MOST_SWEPT_GROUPS and weights.max() < 1 else 0):
        before = spread()
        for group in range(len(parts)):
            rematch(group, positive_weights * (group_indices != group))
        if spread() > (1 - _LEAST_GAIN) * before:
            break
    return atoms, masses


def _exact(
    supply: Floats, demand: Floats, first: Floats, second: Floats, most_steps: int
) -> tuple[Ints, Ints, Floats]:
    """Solve optimal transport under squared distance, from the points `first` to the points `second`.

    `supply` and `demand` are the masses of those points. Returns the nonzero entries of the plan as three arrays of
    equal length: the index in `first`, the index in `second`, and the mass.
    """
    ot = import_pot()
    if (needed := len(first) * len(second) * _BYTES_A_PAIR) > _MOST_BYTES:
        raise FairmapError(
            f"Matching {len(first):,} rows to {len(second):,} rows at once needs about {needed / 1e9:,.0f} GB of "
            "memory. Use smaller batches, for example `batch_rows=3000`."
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # POT warns if it does not converge; that is checked below
        plan, log = ot.emd(supply, demand, squared_distances(first, second), most_steps, log=True)
    if log["result_code"] != 1:
        raise FairmapError(
            f"The transport solver did not converge in {most_steps:,} steps, so no map was made. "
            f"Raise the limit, for example with `max_iter={10 * most_steps}`."
        )
    old, new = np.nonzero(plan > 1e-13)
    return old, new, plan[old, new]


def transport_cost(steps: Sequence[Step], data: Dataset, seed: int) -> float:
    """Return the mean squared distance by which `steps` move a sample of the rows, measured in an `Embedding`.

    The mean is taken within each group, and the groups are then weighted by their shares of the table.
    """
    embedding = Embedding.learn(data.variables, data.values)
    data = data.as_effective_sample().at_most(_COSTED_ROWS, np.random.default_rng(0))
    # If no step needs the groups, every row is passed as group 0, just as when the map is applied.
    groups = data.groups * any(step.needs_groups for step in steps)
    mapped = apply_steps(
        steps, Batch(data.variables, data.values, data.values, groups, RowGenerator.numbered(seed, len(data)))
    )
    before, after = (embedding.points(data.variables, values) for values in (data.values, mapped))
    costs = np.bincount(data.groups, ((before - after) ** 2).sum(axis=1)) / np.bincount(data.groups)
    return float(data.shares @ costs)

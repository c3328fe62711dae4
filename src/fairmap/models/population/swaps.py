"""Exchange donors between pairs of new rows, to mend broken rules and to match the real rows' covariances.

A swap keeps every real value in use exactly once, so it never changes the variable's distribution.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.models.population.leaves import Leaves, shuffled_by

# Balancing stops when no covariance is further than this many standard errors from the real one.
_TOLERANCE = 0.3
# The most rounds of swaps. On 24 real tables, more than twice as many changed no figure beyond its noise.
_MENDING_ROUNDS, _BALANCING_ROUNDS = 12, 8
_TRIED_PAIRS = 2000  # about this many pairs of rows are tried in one round
# A round of balancing picks swaps this many times, each time among the best few.
_PICKS_A_ROUND, _SHORTLIST = 6, 64


@dataclass(frozen=True)
class Draw:
    """One variable's donors, which swaps change in place, and the means to try other donors."""

    donors: Ints  # shape (n_rows,)
    leaves: Leaves
    # Takes some new rows and a donor for each. Returns those rows as they would be, and how many faults each has.
    tried: Callable[[Ints, Ints], tuple[Floats, Ints]]

    def swap(self, first: Ints, second: Ints) -> None:
        self.donors[first], self.donors[second] = self.donors[second], self.donors[first]

    def misfit(self, rows: Ints, holders: Ints) -> Floats:
        """Return how far the prediction for each row is from that for the donor of its counterpart in `holders`."""
        real, new, predictions = self.leaves
        return ((predictions[new[rows]] - predictions[real[self.donors[holders]]]) ** 2).sum(axis=1)


def mend(draw: Draw, rng: np.random.Generator) -> None:
    """Swap donors so that the new rows have fewer faults, preferring the swaps that suit both rows' leaves."""
    donors = draw.donors
    faults = draw.tried(np.arange(len(donors)), donors)[1]
    for attempt in range(_MENDING_ROUNDS):
        if not len(broken := np.flatnonzero(faults)):
            return
        # A row that stays broken gets more partners to try in each round.
        first = np.repeat(broken, np.clip(2 * _TRIED_PAIRS // len(broken), 4, 64 << attempt))
        second = _partners(draw, first, rng)
        after_first = draw.tried(first, donors[second])[1]
        helps = after_first < faults[first]
        first, second, after_first = first[helps], second[helps], after_first[helps]
        after_second = draw.tried(second, donors[first])[1]
        change = after_first + after_second - faults[first] - faults[second]
        misfit = draw.misfit(first, second) + draw.misfit(second, first) - draw.misfit(second, second)
        order = np.lexsort([misfit, change])
        # Every other round may pass a fault on to the partner, since some faults need a chain of swaps.
        order = order[change[order] < attempt % 2]
        best = order[np.sort(np.unique(first[order], return_index=True)[1])]
        chosen = best[_share_no_row(first[best], second[best])]
        draw.swap(first[chosen], second[chosen])
        faults[first[chosen]], faults[second[chosen]] = after_first[chosen], after_second[chosen]


def _partners(draw: Draw, rows: Ints, rng: np.random.Generator) -> Ints:
    """Draw a partner for each row: mostly one whose donor is in or near the row's leaf, and sometimes any other."""
    real, new, _ = draw.leaves
    sizes, leaves = np.bincount(real), new[rows]
    middles = np.cumsum(sizes) - sizes / 2
    reach = sizes[leaves] * (len(real) / sizes[leaves]) ** rng.random(len(rows)) ** 2
    places = (middles[leaves] + reach * rng.uniform(-1, 1, len(rows))).astype(int) % len(real)
    holders = np.zeros_like(draw.donors)
    holders[draw.donors] = np.arange(len(holders))
    return holders[np.argsort(real, kind="stable")[places]]


def _share_no_row(first: Ints, second: Ints) -> Mask:
    """Return which pairs of rows have no row in common with an earlier pair."""
    is_first_use = np.zeros(2 * len(first), bool)
    is_first_use[np.unique(np.column_stack([first, second]), return_index=True)[1]] = True
    return np.asarray(is_first_use.reshape(-1, 2).all(axis=1))


def balance(
    draw: Draw,
    earlier: Floats,
    terms_of: Callable[[Floats], Floats],
    wanted: Floats,
    rng: np.random.Generator,
    *,
    are_copied: bool,
) -> None:
    """Swap donors within leaves, without adding faults, until the new rows have the real rows' cross-products.

    `earlier` has the new rows' terms of the known columns, with shape (n_rows, p). `terms_of` gives the q terms of the
    columns that are being drawn, and `wanted` has the real cross-products, with shape (p, q). All terms are
    standardised, so an entry's standard error is sqrt(n_rows). The swaps shrink the norm of

        gap = earlier.T @ terms - wanted

    `are_copied` says that a row's terms depend on its donor alone, so that a swap just exchanges two rows' terms.
    """
    donors, leaves, size = draw.donors, draw.leaves.new, len(draw.donors)
    rows, faults = draw.tried(np.arange(size), donors)
    terms = terms_of(rows)
    gap, allowed = earlier.T @ terms - wanted, _TOLERANCE * size**0.5
    # Single precision is enough to choose among swaps, and takes half the time.
    gap, earlier = gap.astype(np.float32), earlier.astype(np.float32)
    for _ in range(_BALANCING_ROUNDS):
        if np.abs(gap).max(initial=0) <= allowed:
            return
        pairs = shuffled_by(leaves, rng)[: size // 2 * 2].reshape(-1, 2)
        first, second = pairs.T
        is_useful = (leaves[first] == leaves[second]) & (terms[first] != terms[second]).any(axis=1)
        # From here on, arrays start with the axes (the two rows of a pair, the pairs).
        pairs = rng.permutation(pairs[is_useful])[:_TRIED_PAIRS].T
        if not pairs.size:
            return
        rows, new_faults = draw.tried(pairs.ravel(), donors[pairs[::-1].ravel()])
        new_faults = new_faults.reshape(pairs.shape)
        is_harmless = new_faults.sum(axis=0) <= faults[pairs].sum(axis=0)
        if are_copied:
            changes = terms[pairs[::-1]] - terms[pairs]
            # The two rows' changes are opposite, so a swap adds one outer product to the gap instead of two.
            left, right = earlier[pairs[:1]] - earlier[pairs[1:]], changes[:1]
        else:
            changes = terms_of(rows).reshape(*pairs.shape, -1) - terms[pairs]
            left, right = earlier[pairs], changes
        chosen = _best_swaps(gap, left, right.astype(np.float32), is_harmless, allowed)
        terms[pairs[:, chosen]] += changes[:, chosen]
        faults[pairs[:, chosen]] = new_faults[:, chosen]
        draw.swap(*pairs[:, chosen])


def _best_swaps(gap: Floats, earlier: Floats, changes: Floats, is_open: Mask, allowed: float) -> Mask:
    """Choose among the swaps `is_open` those that together shrink `gap`, and update `gap` in place.

    Swap i adds D_i = sum over a of outer(earlier[a, i], changes[a, i]) to the gap. A set of swaps changes
    the squared norm by sum_i (2 <gap, D_i> + |D_i|^2) + 2 sum_{i<j} <D_i, D_j>.
    """
    chosen, parts = np.zeros_like(is_open), len(earlier)
    squares = (np.vecdot(earlier[:, None], earlier) * np.vecdot(changes[:, None], changes)).sum(axis=(0, 1))
    for _ in range(_PICKS_A_ROUND):
        alone = 2 * np.einsum("aiq,aiq->i", earlier @ gap, changes) + squares
        helpful = np.flatnonzero(is_open & ~chosen & (alone < 0))
        best = helpful[np.argsort(alone[helpful], kind="stable")[:_SHORTLIST]]
        if not len(best) or np.abs(gap).max() <= allowed:
            break
        left, right = (part[:, best].reshape(parts * len(best), -1) for part in (earlier, changes))
        overlaps = ((left @ left.T) * (right @ right.T)).reshape(parts, len(best), parts, -1).sum(axis=(0, 2))
        together = np.cumsum(alone[best] + 2 * np.tril(overlaps, -1).sum(axis=1))
        best = best[: together.argmin() + 1]
        gap += np.einsum("aip,aiq->pq", earlier[:, best], changes[:, best])
        chosen[best] = True
    return chosen

"""For a column whose rare values recur within a group but not across groups, as survey weights do.

Such a value names its group to anyone who has seen it before, and how often it recurs tells how large
that group is. So the other groups' values give way: each becomes a close value of the privileged group's,
or a new one, in the proportion that makes them recur as often as that group's do.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from fairmap.arrays import Floats, Ints
from fairmap.encoding.discretiser import Ladder
from fairmap.randomness import Draws
from fairmap.stored import stored

_RARE_COUNT = 8
_REACH = 12  # values of the privileged group, to either side, among which a value finds its host
_MOST_ROWS = 40_000


@stored
class Mingling:
    known: Floats  # the other groups' training values
    hosts: Floats  # the privileged group's rare values
    frequent: Floats  # these stay
    #: Groups x (unseen, known): the share of values that join a host. If negative, that share of rows
    #: parts from its equals.
    joining: Floats
    parting: float  # the share of rows that part from their equals in any case

    def mingled(
        self, ladder: Ladder, originals: Floats, values: Floats, groups: Ints, draws: Draws
    ) -> Floats:
        """`values` are what the map has made of `originals`."""
        rows = np.flatnonzero((groups > 0) & ladder.is_amount(values) & ~np.isin(values, self.frequent))
        own, known = values[rows], np.isin(values[rows], self.known)
        share = self.joining[groups[rows], known.astype(int)]
        # A new row that the map moved has left its equals behind, and a host makes up for them.
        share[(own != originals[rows]) & ~np.isin(originals[rows], self.known) & (share > 0)] = 1
        parts = draws[rows].uniform("part") < np.maximum(-share, self.parting)
        # Keyed by the value, so that equal values stay equal.
        by_value = draws.for_values(own)
        shared = replace(draws, keys=np.where(parts, draws[rows].keys, by_value.keys))
        offset = np.floor((2 * shared.uniform("host") - 1) * _REACH).astype(int)
        hosts = self.hosts[np.clip(np.searchsorted(self.hosts, own) + offset, 0, len(self.hosts) - 1)]
        alone = np.where(known | parts, ladder.new_value_near(own, shared), own)
        result = values.copy()
        result[rows] = np.where(shared.uniform("join") < share, hosts, alone)
        return result


def learn_mingling(ladder: Ladder, values: Floats, groups: Ints) -> Mingling | None:
    """None unless rows that share a rare value also share a group far more often than neighbours do."""
    filled = np.flatnonzero(~np.isnan(values))[:: len(values) // _MOST_ROWS + 1]
    values, groups = values[filled], groups[filled]
    if not _keeps_to_groups(values, groups):
        return None
    draws, members = Draws.numbered(0, len(values)), groups > 0

    def mismatch(mingling: Mingling) -> float:
        counts = _counts(mingling.mingled(ladder, values, values, groups, draws)).clip(max=_RARE_COUNT)
        laws = [
            np.bincount(counts[side], minlength=_RARE_COUNT + 1) / side.sum() for side in (members, ~members)
        ]
        return float(np.abs(laws[0] - laws[1]).sum())

    return min((_fitted(ladder, values, groups, parting) for parting in (0.0, 0.5, 1.0)), key=mismatch)


def _fitted(ladder: Ladder, values: Floats, groups: Ints, parting: float) -> Mingling:
    whole, held = _unfitted(values, groups), np.arange(len(values)) % 3 == 0
    part, joining = _unfitted(values[~held], groups[~held]), whole.joining.copy()
    # Rows seen in training and new rows need different shares, so each is set on rows of its kind.
    for known, mingling, rows in ((1, whole, slice(None)), (0, part, held)):
        for group in list(range(1, len(joining))) * min(len(joining) - 1, 2):
            trial = replace(mingling, joining=joining, parting=parting)
            joining[group, known] = _level(trial, ladder, values[rows], groups[rows], (group, known))
    return replace(whole, joining=joining, parting=parting)


def _counts(values: Floats) -> Ints:
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[index]


def _keeps_to_groups(values: Floats, groups: Ints) -> bool:
    rare = np.flatnonzero(_counts(values) <= _RARE_COUNT)
    order = rare[np.lexsort([Draws.numbered(0, len(rare)).uniform(), values[rare]])]
    equal, alike = np.diff(values[order]) == 0, np.diff(groups[order] == 0) == 0
    if min(equal.sum(), (~equal).sum(), (groups[rare] == 0).sum()) < 50:
        return False
    excess = alike[equal].mean() - alike[~equal].mean()
    error = 0.5 * np.sqrt(1 / equal.sum() + 1 / (~equal).sum())
    return bool(excess > 5 * error and excess * equal.sum() > 0.03 * len(values))


def _unfitted(values: Floats, groups: Ints) -> Mingling:
    rare = _counts(values) <= 3 * _RARE_COUNT
    known, hosts = np.unique(values[rare & (groups > 0)]), np.unique(values[rare & (groups == 0)])
    return Mingling(known, hosts, np.unique(values[~rare]), np.zeros((groups.max() + 1, 2)), 0)


def _level(mingling: Mingling, ladder: Ladder, values: Floats, groups: Ints, entry: tuple[int, int]) -> float:
    """The entry of `joining` at which a group's values are as often alone as the privileged group's."""
    own, draws = groups == entry[0], Draws.numbered(0, len(values))

    def surplus(share: float) -> float:
        mingling.joining[entry] = share
        rarity = 1 / _counts(mingling.mingled(ladder, values, values, groups, draws))
        return float(rarity[groups == 0].mean() - rarity[own].mean())

    if not own.any() or surplus(-1) >= 0:
        return -1.0
    return 1.0 if surplus(1) <= 0 else brentq(surplus, -1, 1, xtol=0.01)

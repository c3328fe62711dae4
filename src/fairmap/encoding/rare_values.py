"""For a column whose rare values recur within a group but not across groups, as survey weights do.

Such a value names its group to anyone who has seen it before, and how often it recurs tells how large
that group is. So the other groups' values give way: each becomes a close value of the privileged group's,
or a new one, in the proportion that makes them recur as often as that group's do.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.discretiser import Discretiser
from fairmap.randomness import RowGenerator, value_keys
from fairmap.stored import stored
from fairmap.table.people import RARE_BELOW

_RARE_COUNT = 8  # rows; a value with more is modelled by group within its bin
_MOST_ATTEMPTS = 4  # at a free value for a donor; one that finds none is left out
_MOST_LIFTS, _PRIOR_EQUALS = 3, 20
_MOST_ROWS = 40_000  # the shares are found by trying, at a sort each
# Mixing changes nearly every protected cell, so the excess of equal values within groups must be sure, and must
# concern enough rows to show in a balanced error.
_FEWEST_PAIRS, _LEAST_Z, _LEAST_SHARE = 50, 5, 0.03


@stored("rare_value_mixer", added={"lifts": {"pairs": []}, "own_equals": 0.0})
class RareValueMixer:
    known: Floats  # the other groups' training values
    donors: Floats  # the privileged group's rare values, with the likelier ones repeated
    frequent: Floats  # these stay
    #: Groups x (unseen, known): the share of values that join a donor. If negative, that share of rows
    #: parts from its equals.
    joining: Floats
    parting: float  # the share of rows that part from their equals in any case
    # For some variables: how much more often the privileged rows of each code have equals. Joining follows that.
    lifts: dict[int, Floats]
    own_equals: float = 0.4  # what a group's own equal values add, in units of `joining`
    reach: int = 12  # donors to either side that a value picks among; fewer would crowd those beside a gap

    def mixed(
        self,
        discretiser: Discretiser,
        originals: Floats,
        values: Floats,
        groups: Ints,
        row_rng: RowGenerator,
        codes: Ints | None = None,
    ) -> Floats:
        """`values` are what the map has made of `originals`, and `codes` the mapped rows."""
        rows = np.flatnonzero((groups > 0) & discretiser.is_amount(values) & ~np.isin(values, self.frequent))
        rare, known = values[rows], np.isin(values[rows], self.known)
        share = self.joining[groups[rows], known.astype(int)]
        # A moved value no longer equals those of similar rows, so it takes a donor's, to recur as often as real ones.
        moved = (rare != originals[rows]) & (share > 0)
        share[moved] = np.where(
            np.isin(originals[rows][moved], self.known), share[moved] + self.own_equals / 2, 1
        )
        for lift in [] if codes is None else [lifts[codes[rows, j]] for j, lifts in self.lifts.items()]:
            share += (share + self.own_equals).clip(0) * (lift - 1)
        row_rng = row_rng[rows]
        parts = row_rng.uniform("part") < np.maximum(-share, self.parting)
        # Keyed by the value, so that equal values stay equal.
        by_value = row_rng.for_values(rare)
        shared = replace(row_rng, keys=np.where(parts, row_rng.keys, by_value.keys))
        offset = np.floor((2 * shared.uniform("host") - 1) * self.reach).astype(int)
        donors = self.donors[np.clip(np.searchsorted(self.donors, rare) + offset, 0, len(self.donors) - 1)]
        alone = np.where(known | parts, discretiser.new_value_near(rare, shared), rare)
        result = values.copy()
        result[rows] = np.where(shared.uniform("join") < share, donors, alone)
        return result


def learn_mixer(
    discretiser: Discretiser,
    values: Floats,
    groups: Ints,
    partners: Mapping[int, tuple[Ints, int]],
    *,
    hides_rare: bool,
) -> RareValueMixer | None:
    """None unless rows that share a rare value also share a group far more often than neighbours do.

    With `hides_rare`, the mixer holds no value that under five people have.
    """
    filled = np.flatnonzero(~np.isnan(values))[:: len(values) // _MOST_ROWS + 1]
    values, groups = values[filled], groups[filled]
    if not _keeps_to_groups(values, groups):
        return None
    row_rng, members = RowGenerator.numbered(0, len(values)), groups > 0

    def mismatch(mixer: RareValueMixer) -> float:
        counts = _counts(mixer.mixed(discretiser, values, values, groups, row_rng)).clip(max=_RARE_COUNT)
        distributions = [
            np.bincount(counts[side], minlength=_RARE_COUNT + 1) / side.sum() for side in (members, ~members)
        ]
        return float(np.abs(distributions[0] - distributions[1]).sum())

    hidden = np.unique(values[_counts(values) < RARE_BELOW * hides_rare])
    best = min(
        (_fitted(discretiser, values, groups, hidden, parting) for parting in (0.0, 0.5, 1.0)), key=mismatch
    )
    rows = (groups == 0) & (_counts(values) <= 3 * _RARE_COUNT)
    contexts = {j: (codes[filled][rows], size) for j, (codes, size) in partners.items()}
    return replace(best, lifts=_lifts(_counts(values[rows]).clip(max=_RARE_COUNT) - 1, contexts))


def _lifts(equals: Ints, contexts: Mapping[int, tuple[Ints, int]]) -> dict[int, Floats]:
    """Factors on the mean number of equals, for the variables that most surely change it."""
    expected, found = np.full(len(equals), equals.mean() + 1e-9), dict[int, Floats]()

    def fit(j: int) -> tuple[float, int, Floats]:
        seen, wanted = (
            np.bincount(contexts[j][0], each, contexts[j][1]) + _PRIOR_EQUALS for each in (equals, expected)
        )
        # Equal rows count each other, so the variance is several times a Poisson's.
        excess = ((seen - wanted) ** 2 / wanted).sum() / (2 * equals.var() / expected.mean() + 1)
        return excess - contexts[j][1], j, seen / wanted

    while len(found) < _MOST_LIFTS and len(found) < len(contexts):
        excess, j, lifts = max(fit(j) for j in contexts if j not in found)
        if excess < _LEAST_Z**2:
            break
        found[j], expected = lifts, expected * lifts[contexts[j][0]]
    return found


def _fitted(
    discretiser: Discretiser, values: Floats, groups: Ints, hidden: Floats, parting: float
) -> RareValueMixer:
    whole, held = _unfitted(discretiser, values, groups, hidden), np.arange(len(values)) % 3 == 0
    part, joining = _unfitted(discretiser, values[~held], groups[~held], hidden), whole.joining.copy()
    # Rows seen in training and new rows need different shares, so each is set on rows of its kind.
    for known, mixer, rows in ((1, whole, slice(None)), (0, part, held)):
        for group in list(range(1, len(joining))) * min(len(joining) - 1, 2):
            trial = replace(mixer, joining=joining, parting=parting)
            joining[group, known] = _level(trial, discretiser, values[rows], groups[rows], (group, known))
    return replace(whole, joining=joining, parting=parting)


def _counts(values: Floats) -> Ints:
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[index]


def _keeps_to_groups(values: Floats, groups: Ints) -> bool:
    rare = np.flatnonzero(_counts(values) <= _RARE_COUNT)
    order = rare[np.lexsort([RowGenerator.numbered(0, len(rare)).uniform(), values[rare]])]
    equal, alike = np.diff(values[order]) == 0, np.diff(groups[order] == 0) == 0
    if min(equal.sum(), (~equal).sum(), (groups[rare] == 0).sum()) < _FEWEST_PAIRS:
        return False
    excess = alike[equal].mean() - alike[~equal].mean()
    error = 0.5 * np.sqrt(1 / equal.sum() + 1 / (~equal).sum())
    return bool(excess > _LEAST_Z * error and excess * equal.sum() > _LEAST_SHARE * len(values))


def _unfitted(discretiser: Discretiser, values: Floats, groups: Ints, hidden: Floats) -> RareValueMixer:
    rare = _counts(values) <= 3 * _RARE_COUNT
    known = np.setdiff1d(values[rare & (groups > 0)], hidden)
    donors, counts = np.unique(values[rare & (groups == 0)], return_counts=True)
    if len(hidden):
        # No privileged row will equal a made-up donor, so the other groups share so few donors that a row has as many
        # equals as a privileged row does.
        rows_a_donor = max(counts @ (counts - 1) / counts.sum(), 1e-9)
        needed = (rare & (groups > 0)).sum() / rows_a_donor / len(donors)
        is_kept = RowGenerator.numbered(0, 1).for_values(donors).uniform() < needed
        donors = _made_up(discretiser, donors[is_kept] if is_kept.any() else donors, hidden)
    return RareValueMixer(
        known,
        donors,
        np.unique(values[~rare]),
        np.zeros((groups.max() + 1, 2)),
        0,
        {},
    )


def _made_up(discretiser: Discretiser, donors: Floats, hidden: Floats) -> Floats:
    """The donors, with each hidden one replaced by a value that nobody has, a few donors' distance away."""
    row_rng = RowGenerator.numbered(int(value_keys(donors[:, None]).sum()), len(donors)).for_values(donors)
    made_up, is_left = donors.copy(), np.isin(donors, hidden)
    for attempt in range(_MOST_ATTEMPTS):
        shifts = RARE_BELOW * (2 * row_rng.uniform(attempt) - 1) / max(len(donors), 1)
        ranks = (discretiser.rank(donors) + shifts).clip(1e-9, 1 - 1e-9)
        made_up[is_left] = discretiser.value_at(ranks, row_rng)[is_left]
        is_left = np.isin(made_up, hidden)
    return np.sort(made_up[~is_left]) if not is_left.all() else discretiser.snap(discretiser.support)


def _level(
    mixer: RareValueMixer, discretiser: Discretiser, values: Floats, groups: Ints, entry: tuple[int, int]
) -> float:
    """The entry of `joining` at which a group's values are as often alone as the privileged group's."""
    from scipy.optimize import brentq  # slow to import, and only fitting needs it

    members, row_rng = groups == entry[0], RowGenerator.numbered(0, len(values))

    def surplus(share: float) -> float:
        mixer.joining[entry] = share
        rarity = 1 / _counts(mixer.mixed(discretiser, values, values, groups, row_rng))
        return float(rarity[groups == 0].mean() - rarity[members].mean())

    if not members.any() or surplus(-1) >= 0:
        return -1.0
    return 1.0 if surplus(1) <= 0 else brentq(surplus, -1, 1, xtol=0.01)

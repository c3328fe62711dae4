"""Test whether a column's rare values reveal the group, and if so fit a `RareValueMixer` to replace them.

`fairmap.encoding.rare_values` defines the terms donor, equals, joining and parting.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.rare_values import RareValueMixer
from fairmap.encoding.settings import RareValueMixerSettings
from fairmap.randomness import RowGenerator, value_keys
from fairmap.table.people import RARE_BELOW

# The most rows that a `RareValueMixer` is fitted on. Fitting is slow, because it sorts the rows in each of many trials.
_MOST_ROWS = 40_000
# A privileged value that is too rare to store is replaced by a random nearby value. This is the number of draws allowed
# for finding one that may be stored, after which the value is left out.
_MOST_ATTEMPTS = 4


def learn_mixer(
    discretiser: Discretiser,
    values: Floats,
    groups: Ints,
    partners: Mapping[int, tuple[Ints, int]],
    settings: RareValueMixerSettings,
    *,
    hides_rare: bool,
) -> RareValueMixer | None:
    """Fit a mixer for one variable, or return None if its rare values do not reveal the group.

    `values` and `groups` have shape (n_rows,). `partners` maps each candidate partner variable to its codes in those
    rows and its number of codes. With `hides_rare`, the mixer stores no value that under `RARE_BELOW` people have.
    """
    filled = np.flatnonzero(~np.isnan(values))[:: len(values) // _MOST_ROWS + 1]
    values, groups = values[filled], groups[filled]
    if not _recurs_within_groups(values, groups, settings):
        return None
    row_rng, is_protected = RowGenerator.numbered(0, len(values)), groups > 0
    most_rows = settings.most_rare_rows

    def mismatch(mixer: RareValueMixer) -> float:
        """The L1 distance between protected and privileged rows in how often their values occur after mixing."""
        counts = _occurrences(mixer.mixed(discretiser, values, values, groups, row_rng)).clip(max=most_rows)
        protected, privileged = (
            np.bincount(counts[side], minlength=most_rows + 1) / side.sum()
            for side in (is_protected, ~is_protected)
        )
        return float(np.abs(protected - privileged).sum())

    hidden = np.unique(values[_occurrences(values) < RARE_BELOW]) if hides_rare else values[:0]
    best = min(
        (_fit_joining(discretiser, values, groups, hidden, parting, settings) for parting in (0.0, 0.5, 1.0)),
        key=mismatch,
    )
    rows = (groups == 0) & (_occurrences(values) <= settings.most_mixed_rows)
    partners = {j: (codes[filled][rows], size) for j, (codes, size) in partners.items()}
    equals = _occurrences(values[rows]).clip(max=most_rows) - 1
    return replace(best, lifts=_fit_lifts(equals, partners, settings))


def _occurrences(values: Floats) -> Ints:
    """Return, for each row, the number of rows that have its value, including itself."""
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[index]


def _recurs_within_groups(values: Floats, groups: Ints, settings: RareValueMixerSettings) -> bool:
    """Test whether rows that share a rare value also share a group more often than rows with neighbouring values do.

    Only two groups are distinguished: privileged and protected. The rows are sorted by value, and each is paired with
    the next. Comparing with neighbours allows for the groups having different distributions.
    """
    rare = np.flatnonzero(_occurrences(values) <= settings.most_rare_rows)
    order = rare[np.lexsort([RowGenerator.numbered(0, len(rare)).uniform(), values[rare]])]
    equal, same_side = np.diff(values[order]) == 0, np.diff(groups[order] == 0) == 0
    if min(equal.sum(), (~equal).sum(), (groups[rare] == 0).sum()) < settings.fewest_pairs:
        return False
    excess = same_side[equal].mean() - same_side[~equal].mean()
    standard_error = 0.5 * np.sqrt(1 / equal.sum() + 1 / (~equal).sum())
    return bool(
        excess > settings.least_z * standard_error
        and excess * equal.sum() > settings.least_share * len(values)
    )


def _fit_joining(
    discretiser: Discretiser,
    values: Floats,
    groups: Ints,
    hidden: Floats,
    parting: float,
    settings: RareValueMixerSettings,
) -> RareValueMixer:
    """Return a mixer with the given `parting`, and with `joining` solved for each protected group.

    `hidden` holds the values that must not be stored. The entries for known values are solved on the training rows.
    Those for unseen values are solved on a third of the rows, with a mixer that was built from the other two thirds.
    """
    full = _initial_mixer(discretiser, values, groups, hidden, settings)
    joining, held = full.joining.copy(), np.arange(len(values)) % 3 == 0
    reduced = _initial_mixer(discretiser, values[~held], groups[~held], hidden, settings)
    for is_known, mixer, rows in ((1, full, slice(None)), (0, reduced, held)):
        # All protected groups draw from the same replacement values and so affect each other. With several groups, each
        # group's probability is therefore solved for a second time.
        for group in list(range(1, len(joining))) * min(len(joining) - 1, 2):
            trial = replace(mixer, joining=joining, parting=parting)
            joining[group, is_known] = _solve_joining(
                trial, discretiser, values[rows], groups[rows], (group, is_known)
            )
    return replace(full, joining=joining, parting=parting)


def _initial_mixer(
    discretiser: Discretiser, values: Floats, groups: Ints, hidden: Floats, settings: RareValueMixerSettings
) -> RareValueMixer:
    """Return a mixer whose lists of values exclude the `hidden` ones, and whose probabilities are still zero."""
    is_mixed = _occurrences(values) <= settings.most_mixed_rows
    known = np.setdiff1d(values[is_mixed & (groups > 0)], hidden)
    donors, counts = np.unique(values[is_mixed & (groups == 0)], return_counts=True)
    if len(hidden):
        # The replacement values (donors) are synthetic here, so a protected row can share its value only with other
        # protected rows. The donors are thinned until protected rows share values about as often as privileged rows do.
        mean_equals = max(counts @ (counts - 1) / counts.sum(), 1e-9)
        kept_share = (is_mixed & (groups > 0)).sum() / mean_equals / len(donors)
        is_kept = RowGenerator.numbered(0, 1).for_values(donors).uniform() < kept_share
        donors = _made_up_donors(discretiser, donors[is_kept] if is_kept.any() else donors, hidden)
    return RareValueMixer(
        known,
        donors,
        frequent=np.unique(values[~is_mixed]),
        joining=np.zeros((groups.max() + 1, 2)),
        parting=0,
        lifts={},
    )


def _made_up_donors(discretiser: Discretiser, donors: Floats, hidden: Floats) -> Floats:
    """Return the sorted replacement values (donors), with each one in `hidden` swapped for a random nearby value."""
    row_rng = RowGenerator.numbered(int(value_keys(donors[:, None]).sum()), len(donors)).for_values(donors)
    made_up, is_hidden = donors.copy(), np.isin(donors, hidden)
    for attempt in range(_MOST_ATTEMPTS):
        shifts = RARE_BELOW * (2 * row_rng.uniform(attempt) - 1) / max(len(donors), 1)
        ranks = (discretiser.rank(donors) + shifts).clip(1e-9, 1 - 1e-9)
        made_up[is_hidden] = discretiser.value_at(ranks, row_rng)[is_hidden]
        is_hidden = np.isin(made_up, hidden)
    return np.sort(made_up[~is_hidden]) if not is_hidden.all() else discretiser.snap(discretiser.support)


def _solve_joining(
    mixer: RareValueMixer, discretiser: Discretiser, values: Floats, groups: Ints, entry: tuple[int, int]
) -> float:
    """Return the value of `mixer.joining[entry]` at which a group's values recur as often as the privileged group's.

    `entry` is (group, is_known). Recurrence is measured by the mean of 1 / (rows with the same value). The result lies
    between -1 and 1. The search overwrites that entry of the mixer.
    """
    from scipy.optimize import brentq  # It is slow to import, and only fitting needs it.

    in_group, row_rng = groups == entry[0], RowGenerator.numbered(0, len(values))

    def rarity_gap(share: float) -> float:
        mixer.joining[entry] = share
        rarity = 1 / _occurrences(mixer.mixed(discretiser, values, values, groups, row_rng))
        return float(rarity[groups == 0].mean() - rarity[in_group].mean())

    if not in_group.any() or rarity_gap(-1) >= 0:
        return -1.0
    return 1.0 if rarity_gap(1) <= 0 else brentq(rarity_gap, -1, 1, xtol=0.01)


def _fit_lifts(
    equals: Ints, partners: Mapping[int, tuple[Ints, int]], settings: RareValueMixerSettings
) -> dict[int, Floats]:
    """Greedily choose the variables that predict `equals`: how many other privileged rows share each row's value.

    Returns, for each chosen partner, the factor by which each of its codes multiplies the expected number.
    """
    expected, lifts = np.full(len(equals), equals.mean() + 1e-9), dict[int, Floats]()

    def fit(j: int) -> tuple[float, int, Floats]:
        """Return variable j's chi-squared minus its number of codes, the index j, and a factor for each code."""
        observed, predicted = (
            np.bincount(partners[j][0], by_row, partners[j][1]) + settings.prior_equals
            for by_row in (equals, expected)
        )
        # Rows that share a value all count one another, so the variance is several times that of a Poisson count.
        chi_squared = ((observed - predicted) ** 2 / predicted).sum() / (
            2 * equals.var() / expected.mean() + 1
        )
        return chi_squared - partners[j][1], j, observed / predicted

    while len(lifts) < settings.most_partners and len(lifts) < len(partners):
        excess, j, factors = max(fit(j) for j in partners if j not in lifts)
        if excess < settings.least_z**2:
            break
        lifts[j], expected = factors, expected * factors[partners[j][0]]
    return lifts

"""Detect distribution shift, by group and column, between the table that a map was fitted on and a new table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import chi2

from fairmap.arrays import Floats, Ints
from fairmap.encoding.profile import FEWEST_PEOPLE, ColumnProfile, Profile, effective_people, median
from fairmap.table.columns import Column

# The smallest distance that is reported. A smaller shift lowers an attacker's balanced error by under 0.04.
_LEAST_DISTANCE = 0.08
# The significance level over all groups and columns together: the share of unshifted tables that may raise an alarm.
_FALSE_ALARMS = 0.01


@dataclass(frozen=True)
class Shift:
    """A shift in one group's distribution of one column."""

    group: str
    column: str
    distance: float  # the Kolmogorov-Smirnov distance on coarse bins, or the total variation for categories
    what: str  # the statistic that illustrates the shift, such as "median" or "share of blanks"
    before: str  # that statistic when the map was fitted
    after: str  # that statistic in the new table


def measure_shifts(
    profile: Profile,
    columns: Sequence[Column],
    values: Floats,
    names: Sequence[str],
    groups: Ints,
    people: Ints,
    weights: Floats,
) -> list[Shift]:
    """Return the shifts from the fitted `profile` that are both large and significant, with the largest first.

    `values` has shape (n_rows, n_columns), and is infinite throughout a column that the new table lacks. `names` are
    the groups' names. Significance is by a two-sample chi-squared test, with Bonferroni's correction. Groups with very
    few people are skipped.
    """
    shifts = []
    for g, name in enumerate(names):
        rows = groups == g
        size = effective_people(people[rows], weights[rows]) if rows.any() else 0
        if min(size, profile.sizes[g]) < FEWEST_PEOPLE / 3:
            continue
        for column, fitted, column_values in zip(columns, profile.columns, values[rows].T, strict=True):
            if np.isinf(column_values).all():
                continue
            old, new = fitted.shares[g], fitted.shares_of(column_values, weights[rows])
            gaps = new - old
            pooled = (old * profile.sizes[g] + new * size) / (profile.sizes[g] + size)
            statistic = (gaps**2 / np.maximum(pooled, 1e-3)).sum() / (1 / size + 1 / profile.sizes[g])
            corrected_p = chi2.sf(statistic, max((pooled > 0).sum() - 1, 1)) * len(columns) * len(names)
            distance = np.abs(np.cumsum(gaps)).max() if fitted.ordered else np.abs(gaps).sum() / 2
            if distance >= _LEAST_DISTANCE and corrected_p < _FALSE_ALARMS:
                change = _in_words(column, fitted, g, new, median(column_values, weights[rows]), distance)
                shifts.append(Shift(name, column.name, float(distance), *change))
    return sorted(shifts, key=lambda shift: -shift.distance)


def _in_words(
    column: Column, fitted: ColumnProfile, g: int, new: Floats, new_median: float, distance: float
) -> tuple[str, str, str]:
    """Choose a statistic that illustrates group `g`'s shift, and return its name, old value and new value as texts.

    `new` has the group's share in each bin of `fitted`, with the blanks last. The statistic is the share of blanks if
    that explains half of the `distance`. Otherwise it is the share of the category that changed most, or the median if
    that moved to another bin, or else the share below the cut at which the distributions differ most.
    """
    old, cuts = fitted.shares[g], fitted.points
    if abs(new[-1] - old[-1]) >= distance / 2:
        what, shares = "share of blanks", (old[-1], new[-1])
    elif not fitted.ordered:
        k = int(np.abs(new - old)[:-1].argmax())
        what, shares = (
            f"share of {column.label(cuts[k]) if k < len(cuts) else 'other values'}",
            (old[k], new[k]),
        )
    elif np.ptp(fitted.bins(np.array([fitted.medians[g], new_median]))) and not np.isnan(
        fitted.medians[g] + new_median
    ):
        return "median", column.label(fitted.medians[g]), column.label(new_median)
    else:
        k = int(np.abs(np.cumsum(new - old))[: len(cuts)].argmax())
        what, shares = f"share under {column.label(cuts[k])}", (old[: k + 1].sum(), new[: k + 1].sum())
    return what, f"{shares[0]:.0%}", f"{shares[1]:.0%}"

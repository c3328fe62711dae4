"""What has shifted, by group and column, between the table that a map was fitted on and another."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import chi2

from fairmap.arrays import Floats, Ints
from fairmap.encoding.profile import FEWEST_PEOPLE, ColumnProfile, Profile, effective_people, median
from fairmap.table.columns import Column

_LEAST_DISTANCE = 0.08  # a smaller shift costs an attacker's balanced error under 0.04
_FALSE_ALARMS = 0.01  # of tables that have not shifted


@dataclass(frozen=True)
class Shift:
    group: str
    column: str
    distance: float  # Kolmogorov and Smirnov's between coarse bins, or the total variation for categories
    what: str  # the median, or the share of a category or of blanks
    before: str
    after: str


def measure_shifts(
    profile: Profile,
    columns: Sequence[Column],
    values: Floats,
    names: Sequence[str],
    groups: Ints,
    people: Ints,
    weights: Floats,
) -> list[Shift]:
    """Those that are large and sure, the largest first. A column that the table lacks is all infinite."""
    found = []
    for g, name in enumerate(names):
        rows = groups == g
        size = effective_people(people[rows], weights[rows]) if rows.any() else 0
        if min(size, profile.sizes[g]) < FEWEST_PEOPLE / 3:
            continue
        for column, fitted, cells in zip(columns, profile.columns, values[rows].T, strict=True):
            if np.isinf(cells).all():
                continue
            old, new = fitted.shares[g], fitted.shares_of(cells, weights[rows])
            gaps, pooled = new - old, (old * profile.sizes[g] + new * size) / (profile.sizes[g] + size)
            statistic = (gaps**2 / np.maximum(pooled, 1e-3)).sum() / (1 / size + 1 / profile.sizes[g])
            luck = chi2.sf(statistic, max((pooled > 0).sum() - 1, 1)) * len(columns) * len(names)
            distance = np.abs(np.cumsum(gaps)).max() if fitted.ordered else np.abs(gaps).sum() / 2
            if distance >= _LEAST_DISTANCE and luck < _FALSE_ALARMS:
                change = _in_words(column, fitted, g, new, median(cells, weights[rows]), distance)
                found.append(Shift(name, column.name, float(distance), *change))
    return sorted(found, key=lambda shift: -shift.distance)


def _in_words(
    column: Column, fitted: ColumnProfile, g: int, new: Floats, middle: float, distance: float
) -> tuple[str, str, str]:
    old, cuts = fitted.shares[g], fitted.points
    if abs(new[-1] - old[-1]) >= distance / 2:
        what, shares = "share of blanks", (old[-1], new[-1])
    elif not fitted.ordered:
        k = int(np.abs(new - old)[:-1].argmax())
        what, shares = (
            f"share of {column.label(cuts[k]) if k < len(cuts) else 'other values'}",
            (old[k], new[k]),
        )
    elif np.ptp(fitted.bins(np.array([fitted.medians[g], middle]))) and not np.isnan(
        fitted.medians[g] + middle
    ):
        return "median", column.label(fitted.medians[g]), column.label(middle)
    else:
        k = int(np.abs(np.cumsum(new - old))[: len(cuts)].argmax())
        what, shares = f"share under {column.label(cuts[k])}", (old[: k + 1].sum(), new[: k + 1].sum())
    return what, f"{shares[0]:.0%}", f"{shares[1]:.0%}"

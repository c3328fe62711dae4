"""The means, totals and shares that mapping changed, which a reader of the published table will get wrong."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.auditing.pairing import SideBySide
from fairmap.table.columns import CategoryColumn, Column, NumberColumn
from fairmap.table.groups import BLANK
from fairmap.table.people import RARE_BELOW, count_people


@dataclass(frozen=True)
class Distortion:
    """One statistic of the whole table, in the original and in the published file."""

    column: str
    category: str | None  # the category whose share is given; None if the statistic is the column's mean
    before: float | str  # the category's share of the rows, or the mean; a mean date or time is given as text
    after: float | str
    total_before: float | None  # the number of rows in the category, or the sum; None for dates and times
    total_after: float | None
    size: float  # the difference in pooled standard deviations, which makes all columns comparable


def measure_distortions(file: SideBySide) -> list[Distortion]:
    """Return every mean and share of the mapped columns that changed, with the largest change first.

    Categories of under five people are left out, because the report may be published with the table.
    """
    distortions: list[Distortion] = []
    weights = np.array([file.weights_before, file.weights_after])
    for j in np.flatnonzero(file.is_mapped):
        column, before, after = file.columns[j], file.before[:, j], file.after[:, j]
        distortions += _shares(column, before, after, file.people, weights)
        if not isinstance(column, CategoryColumn):
            distortions += _mean(column, before, after, weights)
    return sorted((change for change in distortions if change.size > 0), key=lambda change: -change.size)


def _shares(
    column: Column, before: Floats, after: Floats, people: Ints, weights: Floats
) -> Iterator[Distortion]:
    """Yield the change in the column's share of blanks, and in the share of each category if it has categories.

    `before` and `after` hold the column's parsed values, with shape (n_rows,), and `weights` has a row for each.
    """
    names = [BLANK]
    if isinstance(column, CategoryColumn):
        names += map(column.label, range(column.rare + 1))
    # Code 0 is a blank. In a column without categories, all other values share code 1, which is not reported.
    codes = [
        np.where(np.isnan(values), 0, 1 + values if names[1:] else 1).astype(int)
        for values in (before, after)
    ]
    old, new = (np.bincount(*side, len(names)) for side in zip(codes, weights, strict=True))
    for code in np.flatnonzero(count_people(codes[0], people)[: len(names)] >= RARE_BELOW):
        shares = np.array([old[code], new[code]]) / weights.sum(axis=1)
        size = _standardised(shares, shares * (1 - shares))
        yield Distortion(column.name, names[code], shares[0], shares[1], old[code], new[code], size)


def _mean(column: Column, before: Floats, after: Floats, both_weights: Floats) -> Iterator[Distortion]:
    """Yield the change in the column's weighted mean, or nothing if either table has under five values in it."""
    moments = []
    for values, weights in zip((before, after), both_weights, strict=True):
        is_filled = ~np.isnan(values) & (weights > 0)
        if is_filled.sum() < RARE_BELOW:
            return
        with np.errstate(over="ignore", invalid="ignore"):
            total = values[is_filled] @ weights[is_filled]
            mean = total / weights[is_filled].sum()
            moments.append(
                [mean, np.average((values[is_filled] - mean) ** 2, weights=weights[is_filled]), total]
            )
    means, variances, totals = np.array(moments).T
    if not np.isfinite(variances).all():  # the numbers are too large to square
        return
    size = _standardised(means, variances)
    if isinstance(column, NumberColumn):
        yield Distortion(column.name, None, means[0], means[1], totals[0], totals[1], size)
    else:
        yield Distortion(column.name, None, column.label(means[0]), column.label(means[1]), None, None, size)


def _standardised(means: Floats, variances: Floats) -> float:
    """Return |mean after - mean before| / sqrt((variance before + variance after) / 2).

    The result is rounded, so that floating-point error in the sums is not reported as a change.
    """
    return round(float(np.ptp(means) / np.sqrt(variances.mean())), 9) if variances.mean() > 0 else 0.0

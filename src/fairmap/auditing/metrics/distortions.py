"""The means, totals and shares that a reader of the published table will get wrong."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.auditing.preparation import Tables
from fairmap.auditing.views import ParsedColumn
from fairmap.table.columns import CategoryColumn, Column, NumberColumn
from fairmap.table.groups import BLANK, people_of
from fairmap.table.people import RARE_BELOW, count_people


@dataclass(frozen=True)
class Distortion:
    """One statistic of the whole table, in the original and in the published file."""

    column: str
    category: str | None  # None for the column's mean
    before: float | str  # the share of rows in the category, or the mean; a mean date or time is text
    after: float | str
    total_before: float | None  # the rows in the category, or the column's sum; None for dates and times
    total_after: float | None
    size: float  # the difference in pooled standard deviations, which makes all columns comparable


def measure_distortions(tables: Tables) -> list[Distortion]:
    """Every mean and share of the mapped columns that changed, the largest change first.

    A category that under five people have is left out, since the report may be published beside the table.
    """
    people, distortions = people_of(tables.original, tables.roles), list[Distortion]()
    for column in tables.columns or []:
        before, after = (
            ParsedColumn.read(table, column).values for table in (tables.original, tables.written)
        )
        distortions += _shares(column, before, after, people, tables.row_weights)
        if not isinstance(column, CategoryColumn):
            distortions += _mean(column, before, after, tables.row_weights)
    return sorted((change for change in distortions if change.size > 0), key=lambda change: -change.size)


def _shares(
    column: Column, before: Floats, after: Floats, people: Ints, weights: Floats
) -> Iterator[Distortion]:
    """Of each category, and of the blanks of any column."""
    names = [BLANK]
    if isinstance(column, CategoryColumn):
        names += map(column.label, range(column.rare + 1))
    codes = [
        np.where(np.isnan(values), 0, 1 + values if names[1:] else 1).astype(int)
        for values in (before, after)
    ]
    old, new = (np.bincount(column_codes, weights, len(names)) for column_codes in codes)
    for code in np.flatnonzero(count_people(codes[0], people)[: len(names)] >= RARE_BELOW):
        shares = np.array([old[code], new[code]]) / weights.sum()
        size = _standardised(shares, shares * (1 - shares))
        yield Distortion(column.name, names[code], shares[0], shares[1], old[code], new[code], size)


def _mean(column: Column, before: Floats, after: Floats, weights: Floats) -> Iterator[Distortion]:
    moments = []
    for values in (before, after):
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
    """|mean after - mean before| / sqrt((variance before + variance after) / 2), rounded past summing errors."""
    return round(float(np.ptp(means) / np.sqrt(variances.mean())), 9) if variances.mean() > 0 else 0.0

"""Summaries of the groups' distributions before and after mapping, from which the report draws its charts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifier

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.data import AuditData
from fairmap.table.people import RARE_BELOW, count_people

# The most categories that get a bar of their own. The others share one.
_MOST_BARS = 6
# The approximate number of bins in the histogram of a number.
_BINS = 12
# The most points in the scatter plot. Every group gets an equal part of them.
_POINTS = 900


@dataclass(frozen=True)
class Distribution:
    """A histogram of one column for each group."""

    column: str
    ordered: bool
    labels: list[str]
    # Shape (n_tables, n_groups, n_labels). The original table comes first, and then the mapped one if there is one.
    shares: list[list[list[float]]]


@dataclass(frozen=True)
class Projection:
    """A sample of rows in two dimensions.

    The horizontal axis is the direction that best separates the original protected and privileged rows. The vertical
    axis is the first principal component of what remains.
    """

    groups: Ints
    # Shape (n_points, 2) each: the original rows, and then the mapped ones if there are any.
    points: list[Floats]


def distribution(data: AuditData, j: int, spell: Callable[[float], str]) -> Distribution:
    """Return the histograms of column `j`. `spell` turns a value into the text of its label.

    The report may be published, so no label shows a value that under five people have, and a group of under five people
    is left empty.
    """
    tables = [view.values[:, j] for view in (data.before, data.after if data.paired else None) if view]
    filled, people = ~np.isnan(tables[0]), data.people
    distinct, index = np.unique(tables[0][filled], return_inverse=True)
    counts = count_people(index, people[filled])
    ordered = not data.before.categorical[j] and len(distinct) > 0
    if ordered:
        starts = (
            distinct
            if len(distinct) <= _BINS and counts.min() >= RARE_BELOW
            else _bin_starts(tables[0][filled])
        )
        labels = list(map(spell, starts.tolist()))
        # Each value falls in the last bin that starts at or below it. Lower values join the first bin.
        codes = [np.maximum(np.searchsorted(starts, table, "right") - 1, 0) for table in tables]
    else:
        named = distinct[np.argsort(-counts, kind="stable")[: min(_MOST_BARS, (counts >= RARE_BELOW).sum())]]
        labels = [*map(spell, named.tolist()), "(others)"]
        codes = [
            np.column_stack([table[:, None] == named, table == table]).argmax(axis=1) for table in tables
        ]
    codes = [
        np.where(np.isnan(table), len(labels), coded) for table, coded in zip(tables, codes, strict=True)
    ]
    tallies = np.zeros((len(tables), len(data.group_names), len(labels) + 1))
    for tally, coded in zip(tallies, codes, strict=True):
        np.add.at(tally, (data.groups, coded), data.weights)
    tallies[:, np.flatnonzero(~_is_drawn(data))] = 0
    used = tallies.sum(axis=(0, 1)) > 0
    shares = tallies[:, :, used] / np.maximum(tallies.sum(axis=2, keepdims=True), 1e-300)
    kept = [label for label, is_used in zip([*labels, "(blank)"], used, strict=True) if is_used]
    return Distribution(data.before.names[j], ordered, kept, shares.tolist())


def _is_drawn(data: AuditData) -> Mask:
    """Return which groups have enough people to appear in a chart."""
    return count_people(data.groups, data.people) >= RARE_BELOW


def _bin_starts(values: Floats) -> Floats:
    """Return the lower edges of bins that cover the middle 98% of the values.

    The edges are multiples of a round step, so they do not disclose anybody's value.
    """
    low, high = np.quantile(values, [0.01, 0.99])
    least = max((high - low) / _BINS, float(not (values % 1).any())) or 1
    steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(least))
    step = steps[np.searchsorted(steps, least * 0.8)]
    return np.arange(low // step, high // step + 1) * step


def projection(data: AuditData) -> Projection | None:
    """Project a sample of the rows onto two axes, or return None if the rows vary too little for that.

    The axes are fitted on all folds but the first, and the points are taken from the first. Otherwise overfitting would
    make the groups look further apart than they are.
    """
    fit = data.folds > 0
    points = data.scales.smooth(data.before.values)
    if len(np.unique(data.protected[fit])) < 2 or (points[fit].std(axis=0) > 0).sum() < 2:
        return None
    horizontal = (
        RidgeClassifier(100, class_weight="balanced").fit(points[fit], data.protected[fit]).coef_.ravel()
    )
    horizontal = horizontal / (np.linalg.norm(horizontal) or 1)
    vertical = (
        PCA(1, random_state=0)
        .fit(points[fit] - np.outer(points[fit] @ horizontal, horizontal))
        .components_[0]
    )
    points_per_group = _POINTS // len(data.group_names)
    rows = np.concatenate(
        [
            np.flatnonzero(~fit & (data.groups == g))[:points_per_group]
            for g in np.flatnonzero(_is_drawn(data))
        ]
        or [np.zeros(0, int)]
    )
    rows = np.random.default_rng(0).permutation(rows)
    views = [view for view in (data.before, data.after if data.paired else None) if view]
    axes = np.column_stack([horizontal, vertical])
    return Projection(data.groups[rows], [data.scales.smooth(view.values[rows]) @ axes for view in views])

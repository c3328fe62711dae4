"""The groups' distributions before and after, summarised for drawing."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifier

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.data import AuditData
from fairmap.table.people import RARE_BELOW, count_people

_MOST_BARS = 6
_BINS = 12
_POINTS = 900


@dataclass(frozen=True)
class Distribution:
    column: str
    ordered: bool
    labels: list[str]
    shares: list[list[list[float]]]  # (before, after) x groups x labels


@dataclass(frozen=True)
class Projection:
    """Across: the direction that best parts the original groups. Up: the widest spread that remains."""

    groups: Ints
    points: list[Floats]  # before, after


def distribution(data: AuditData, j: int, spell: Callable[[float], str]) -> Distribution:
    """No label is a value that only a few people have, and a group of only a few is not drawn."""
    tables = [view.values[:, j] for view in (data.before, data.after if data.paired else None) if view]
    filled, people = ~np.isnan(tables[0]), data.original.people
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
        codes = [np.maximum(np.searchsorted(starts, table, "right") - 1, 0) for table in tables]
    else:
        shown = distinct[np.argsort(-counts, kind="stable")[: min(_MOST_BARS, (counts >= RARE_BELOW).sum())]]
        labels = [*map(spell, shown.tolist()), "(others)"]
        codes = [
            np.column_stack([table[:, None] == shown, table == table]).argmax(axis=1) for table in tables
        ]
    codes = [
        np.where(np.isnan(table), len(labels), coded) for table, coded in zip(tables, codes, strict=True)
    ]
    tallies = np.zeros((len(tables), len(data.original.group_names), len(labels) + 1))
    for tally, coded in zip(tallies, codes, strict=True):
        np.add.at(tally, (data.groups, coded), data.weights)
    tallies[:, np.flatnonzero(~_is_drawn(data))] = 0
    used = tallies.sum(axis=(0, 1)) > 0
    shares = tallies[:, :, used] / np.maximum(tallies.sum(axis=2, keepdims=True), 1e-300)
    kept = [label for label, is_used in zip([*labels, "(blank)"], used, strict=True) if is_used]
    return Distribution(data.before.names[j], ordered, kept, shares.tolist())


def _is_drawn(data: AuditData) -> Mask:
    return count_people(data.groups, data.original.people) >= RARE_BELOW


def _bin_starts(values: Floats) -> Floats:
    """Multiples of a round step across the middle 98%, which owe nothing to any one value."""
    low, high = np.quantile(values, [0.01, 0.99])
    least = max((high - low) / _BINS, float(not (values % 1).any())) or 1
    steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(least))
    step = steps[np.searchsorted(steps, least * 0.8)]
    return np.arange(low // step, high // step + 1) * step


def projection(data: AuditData) -> Projection | None:
    fit = data.folds > 0
    points = data.scales.smooth(data.before.values)
    if len(np.unique(data.protected[fit])) < 2 or (points[fit].std(axis=0) > 0).sum() < 2:
        return None
    across = RidgeClassifier(100, class_weight="balanced").fit(points[fit], data.protected[fit]).coef_.ravel()
    across = across / (np.linalg.norm(across) or 1)
    up = PCA(1, random_state=0).fit(points[fit] - np.outer(points[fit] @ across, across)).components_[0]
    each = _POINTS // len(data.original.group_names)
    rows = np.concatenate(
        [np.flatnonzero(~fit & (data.groups == g))[:each] for g in np.flatnonzero(_is_drawn(data))]
        or [np.zeros(0, int)]
    )
    rows = np.random.default_rng(0).permutation(rows)
    views = [view for view in (data.before, data.after if data.paired else None) if view]
    axes = np.column_stack([across, up])
    return Projection(data.groups[rows], [data.scales.smooth(view.values[rows]) @ axes for view in views])

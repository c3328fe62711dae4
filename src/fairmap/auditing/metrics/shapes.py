"""The groups' distributions before and after, summarised for drawing."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifier

from fairmap.arrays import Floats, Ints
from fairmap.auditing.data import Subject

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


def distribution(subject: Subject, j: int, spell: Callable[[float], str]) -> Distribution:
    tables = [
        view.values[:, j] for view in (subject.before, subject.after if subject.paired else None) if view
    ]
    distinct, counts = np.unique(tables[0][~np.isnan(tables[0])], return_counts=True)
    ordered = not subject.before.categorical[j] and len(distinct) > 0
    if ordered:
        ends = subject.space.known[j][(np.array([0.01, 0.99]) * len(subject.space.known[j])).astype(int)]
        steps = np.searchsorted(distinct, np.linspace(ends[0], ends[1], _BINS, endpoint=False))
        starts = distinct if len(distinct) <= _BINS else distinct[np.unique(steps)]
        labels = list(map(spell, starts.tolist()))
        codes = [np.maximum(np.searchsorted(starts, table, "right") - 1, 0) for table in tables]
    else:
        shown = distinct[np.argsort(-counts, kind="stable")[:_MOST_BARS]]
        labels = [*map(spell, shown.tolist()), "(others)"]
        codes = [
            np.column_stack([table[:, None] == shown, table == table]).argmax(axis=1) for table in tables
        ]
    codes = [np.where(np.isnan(table), len(labels), own) for table, own in zip(tables, codes, strict=True)]
    tallies = np.zeros((len(tables), len(subject.group_names), len(labels) + 1))
    for tally, own in zip(tallies, codes, strict=True):
        np.add.at(tally, (subject.groups, own), 1)
    used = tallies.sum(axis=(0, 1)) > 0
    shares = tallies[:, :, used] / np.maximum(tallies.sum(axis=2, keepdims=True), 1)
    kept = [label for label, own in zip([*labels, "(blank)"], used, strict=True) if own]
    return Distribution(subject.before.names[j], ordered, kept, shares.tolist())


def projection(subject: Subject) -> Projection | None:
    fit = subject.folds > 0
    points = subject.space.smooth(subject.before.values)
    if len(np.unique(subject.protected[fit])) < 2 or (points[fit].std(axis=0) > 0).sum() < 2:
        return None
    across = (
        RidgeClassifier(100, class_weight="balanced").fit(points[fit], subject.protected[fit]).coef_.ravel()
    )
    across = across / (np.linalg.norm(across) or 1)
    up = PCA(1, random_state=0).fit(points[fit] - np.outer(points[fit] @ across, across)).components_[0]
    each = _POINTS // len(subject.group_names)
    rows = np.concatenate(
        [np.flatnonzero(~fit & (subject.groups == g))[:each] for g in np.unique(subject.groups)]
    )
    rows = np.random.default_rng(0).permutation(rows)
    views = [view for view in (subject.before, subject.after if subject.paired else None) if view]
    axes = np.column_stack([across, up])
    return Projection(
        subject.groups[rows], [subject.space.smooth(view.values[rows]) @ axes for view in views]
    )

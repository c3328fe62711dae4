"""Fit Gaussian copulas to a table that has too few rows for a model of each of its many, related amounts."""

import numpy as np
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from fairmap.arrays import Floats
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.discretiser import Discretiser
from fairmap.randomness import RowGenerator
from fairmap.table.people import RARE_BELOW
from fairmap.transport.copulas import ClusteredCopula, CopulaMap, MatchCopulas, NormalScores, ranks_of

_FEWEST_COLUMNS, _MOST_COLUMNS = 25, 500  # the map grows with their square
_FEWEST_BINS, _MOST_BLANKS = 6, 0.01  # of a column
_FEW_ROWS_A_COLUMN, _FEWEST_ROWS = 20, 40  # of the largest protected group, and of the smallest group
_DIFFERING_SHARE = 0.25  # of the columns; where fewer differ, the chain moves only those
_LEAST_FACTOR = 3  # the largest eigenvalue, over that of unrelated columns
_ROWS_A_CLUSTER, _MOST_CLUSTERS = 125, 6
_PRIOR_ROWS = 100  # draw a cluster's correlations toward those of all
_MOST_KNOTS = 32


def fit_copulas(data: Dataset) -> MatchCopulas | None:
    """None where the chain does better."""
    members = [
        j
        for j, v in enumerate(data.variables)
        if isinstance(v.encoder, Discretiser) and v.encoder.bins >= _FEWEST_BINS
        if v.blank_share <= _MOST_BLANKS and not v.is_label
    ][:_MOST_COLUMNS]
    counts = np.bincount(data.groups)
    is_short = counts[1:].max() < _FEW_ROWS_A_COLUMN * len(members) and counts.min() >= _FEWEST_ROWS
    if (
        len(members) < _FEWEST_COLUMNS
        or not is_short
        or data.is_panel
        or any(v.fixed for v in data.variables)
    ):
        return None
    ranks = ranks_of(data.variables, members, data.values, RowGenerator.numbered(0, len(data)))
    target, *sources = (np.nan_to_num(ranks[data.groups == g], nan=0.5) for g in range(len(counts)))
    gaps = [
        (each.mean(axis=0) - target.mean(axis=0)) / np.sqrt((1 / len(each) + 1 / len(target)) / 12)
        for each in sources
    ]
    factor = np.linalg.eigvalsh(np.corrcoef(target.T))[-1] / (1 + np.sqrt(len(members) / len(target))) ** 2
    if np.mean((np.abs(gaps) > 3).any(axis=0)) < _DIFFERING_SHARE or factor < _LEAST_FACTOR:
        return None
    return MatchCopulas(members, [_clustered(source, target) for source in sources])


def _clustered(source: Floats, target: Floats) -> ClusteredCopula:
    """Real rows lie in clusters, which one copula would blur."""
    scores = _normal_scores(source)
    own, aim = scores.of(source), _normal_scores(target).of(target)
    for size in range(
        int(np.clip(min(len(source), len(target)) // _ROWS_A_CLUSTER, 1, _MOST_CLUSTERS)), 0, -1
    ):
        with threadpool_limits(1):
            kmeans = KMeans(size, n_init=3, random_state=0).fit(aim)
        directions = _transport(_correlations(own), _correlations(aim)) @ kmeans.cluster_centers_.T
        prices = _prices(own @ directions, np.bincount(kmeans.labels_, minlength=size) / len(aim))
        clusters = (own @ directions - prices).argmax(axis=1)
        sides = [
            [rows[labels == k] for k in range(size)]
            for rows, labels in ((source, clusters), (target, kmeans.labels_))
        ]
        if min(len(rows) for side in sides for rows in side) >= _FEWEST_ROWS / 2:
            break
    margins = [[_normal_scores(rows) for rows in side] for side in sides]
    shrunk = []
    for side, margin in zip(sides, margins, strict=True):
        normals = [each.of(rows) for each, rows in zip(margin, side, strict=True)]
        common = _PRIOR_ROWS * _correlations(np.vstack(normals))
        shrunk.append(
            [(len(rows) * _correlations(rows) + common) / (len(rows) + _PRIOR_ROWS) for rows in normals]
        )
    # The error of a fitted map grows with the root of its columns over its rows.
    noise = float(np.clip(1.3 * np.sqrt(source.shape[1] / len(source)), 0.3, 0.9))
    maps = [
        CopulaMap(first, np.sqrt(1 - noise**2) * _transport(old, new), noise * _power(new, 0.5), second)
        for first, second, old, new in zip(*margins, *shrunk, strict=True)
    ]
    return ClusteredCopula(scores, directions, prices, maps)


def _normal_scores(ranks: Floats) -> NormalScores:
    """The knots are means of several rows, and so nobody's own."""
    blocks = np.array_split(np.sort(ranks, axis=0), min(len(ranks) // RARE_BELOW, _MOST_KNOTS))
    sizes, means = np.array(list(map(len, blocks))), np.array([block.mean(axis=0) for block in blocks])
    ends = (1.5 * means[[0, -1]] - 0.5 * means[[1, -2]]).clip(0, 1)
    return NormalScores(
        np.vstack([ends[0], means, ends[1]]).T, np.r_[0, (np.cumsum(sizes) - sizes / 2) / len(ranks), 1]
    )


def _correlations(normals: Floats) -> Floats:
    """With a ridge that keeps them invertible where the rows are fewer than the columns."""
    ridge = min(0.05 * (normals.shape[1] / len(normals)) ** 2, 0.05) + 1e-4
    return (1 - ridge) * np.corrcoef(normals.T) + ridge * np.eye(normals.shape[1])


def _power(matrix: Floats, power: float) -> Floats:
    sizes, axes = np.linalg.eigh(matrix)
    return np.asarray((axes * sizes.clip(1e-12) ** power) @ axes.T)


def _transport(source: Floats, target: Floats) -> Floats:
    """The optimal map between two centred normals with these covariances."""
    root, inverse = _power(source, 0.5), _power(source, -0.5)
    return inverse @ _power(root @ target @ root, 0.5) @ inverse


def _prices(gains: Floats, shares: Floats) -> Floats:
    """Those under which each cluster is the best choice of its share of the rows."""
    prices = np.zeros(len(shares))
    for step in np.geomspace(1, 0.02, 200) * gains.std():
        prices += step * (
            np.bincount((gains - prices).argmax(axis=1), minlength=len(shares)) / len(gains) - shares
        )
    return prices

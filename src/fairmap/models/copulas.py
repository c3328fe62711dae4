"""Fit Gaussian copulas to a short, wide table, whose many correlated numbers cannot each be given a conditional model.

Arrays of ranks or normal scores have shape (n_rows, n_columns). The source is a protected group, and the target is the
privileged group.
"""

import numpy as np
from sklearn.cluster import KMeans

from fairmap.arrays import Floats
from fairmap.cores import one_thread
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.discretiser import Discretiser
from fairmap.models.settings import CopulaSettings
from fairmap.randomness import RowGenerator
from fairmap.table.people import RARE_BELOW
from fairmap.transport.copulas import ClusteredCopula, CopulaMap, MatchCopulas, NormalScores, ranks_of

# The most columns in a copula. The size of the map grows with their square.
_MOST_COLUMNS = 500
# The most interior points at which a column's distribution is stored, for each group and cluster.
_MOST_KNOTS = 32


def fit_copulas(data: Dataset, settings: CopulaSettings) -> MatchCopulas | None:
    """Return a step that moves the table's numeric variables together, or None if the chain suits the table better.

    Copulas are used if there are many such variables and few protected rows, the variables are correlated, and the
    groups differ in many of them. They are never used with fixed columns, or with several rows for each person.
    """
    members = [
        j
        for j, variable in enumerate(data.variables)
        if isinstance(variable.encoder, Discretiser) and variable.encoder.bins >= settings.fewest_bins
        if variable.blank_share <= settings.most_blanks and not variable.is_label
    ][:_MOST_COLUMNS]
    group_sizes = np.bincount(data.groups)
    if (
        not settings.enabled
        or len(members) < settings.fewest_columns
        or group_sizes[1:].max() >= settings.most_rows_a_column * len(members)
        or group_sizes.min() < settings.fewest_rows
        or data.is_panel
        or any(variable.fixed for variable in data.variables)
    ):
        return None
    ranks = ranks_of(data.variables, members, data.values, RowGenerator.numbered(0, len(data)))
    target, *sources = (np.nan_to_num(ranks[data.groups == g], nan=0.5) for g in range(len(group_sizes)))
    # Ranks are uniform, so their variance is 1/12.
    z_scores = [
        (source.mean(axis=0) - target.mean(axis=0)) / np.sqrt((1 / len(source) + 1 / len(target)) / 12)
        for source in sources
    ]
    # For independent columns, the largest eigenvalue is about (1 + sqrt(n_columns / n_rows))^2 (Marchenko-Pastur).
    eigenvalue_ratio = (
        np.linalg.eigvalsh(np.corrcoef(target.T))[-1] / (1 + np.sqrt(len(members) / len(target))) ** 2
    )
    if (
        np.mean((np.abs(z_scores) > settings.least_z).any(axis=0)) < settings.least_differing
        or eigenvalue_ratio < settings.least_eigenvalue_ratio
    ):
        return None
    return MatchCopulas(members, [_fit_clustered(source, target, settings) for source in sources])


def _fit_clustered(source: Floats, target: Floats, settings: CopulaSettings) -> ClusteredCopula:
    """Fit the map from one group's ranks to the target's, with a separate pair of copulas for each cluster.

    Real rows lie in clusters, which a single copula would blur. The target is clustered by k-means, and the source rows
    are assigned to those clusters in the same proportions. The number of clusters is lowered until none is too small.
    """
    scores = _fit_normal_scores(source)
    source_normals, target_normals = scores.of(source), _fit_normal_scores(target).of(target)
    most_clusters = min(min(len(source), len(target)) // settings.rows_a_cluster, settings.most_clusters)
    for size in range(max(most_clusters, 1), 0, -1):
        with one_thread():
            kmeans = KMeans(size, n_init=3, random_state=0).fit(target_normals)
        directions = (
            _optimal_map(_correlations(source_normals), _correlations(target_normals))
            @ kmeans.cluster_centers_.T
        )
        prices = _prices(
            source_normals @ directions, np.bincount(kmeans.labels_, minlength=size) / len(target)
        )
        clusters = (source_normals @ directions - prices).argmax(axis=1)
        # The ranks in each cluster, for the source and then for the target.
        sides = [
            [rows[labels == k] for k in range(size)]
            for rows, labels in ((source, clusters), (target, kmeans.labels_))
        ]
        if min(len(rows) for side in sides for rows in side) >= settings.fewest_rows / 2:
            break
    marginals = [[_fit_normal_scores(rows) for rows in side] for side in sides]
    correlations = []
    for side, side_marginals in zip(sides, marginals, strict=True):
        normals = [marginal.of(rows) for marginal, rows in zip(side_marginals, side, strict=True)]
        prior = settings.prior_rows * _correlations(np.vstack(normals))
        correlations.append(
            [
                (len(rows) * _correlations(rows) + prior) / (len(rows) + settings.prior_rows)
                for rows in normals
            ]
        )
    noise = float(
        np.clip(settings.noise_factor * np.sqrt(source.shape[1] / len(source)), *settings.noise_bounds)
    )
    # The mapped scores and the noise both have the target's correlations, and so does their weighted sum.
    maps = [
        CopulaMap(
            source_marginal,
            np.sqrt(1 - noise**2) * _optimal_map(source_correlations, target_correlations),
            noise * _matrix_power(target_correlations, 0.5),
            target_marginal,
        )
        for source_marginal, target_marginal, source_correlations, target_correlations in zip(
            *marginals, *correlations, strict=True
        )
    ]
    return ClusteredCopula(scores, directions, prices, maps)


def _fit_normal_scores(ranks: Floats) -> NormalScores:
    """Fit each column's distribution. A knot is the mean of `RARE_BELOW` or more rows, so it discloses none of them."""
    blocks = np.array_split(np.sort(ranks, axis=0), min(len(ranks) // RARE_BELOW, _MOST_KNOTS))
    sizes, means = np.array(list(map(len, blocks))), np.array([block.mean(axis=0) for block in blocks])
    # The minimum and maximum are extrapolated by half a block.
    ends = (1.5 * means[[0, -1]] - 0.5 * means[[1, -2]]).clip(0, 1)
    return NormalScores(
        np.vstack([ends[0], means, ends[1]]).T, np.r_[0, (np.cumsum(sizes) - sizes / 2) / len(ranks), 1]
    )


def _correlations(normals: Floats) -> Floats:
    """Return the correlation matrix, with a ridge that keeps it invertible even with fewer rows than columns."""
    ridge = min(0.05 * (normals.shape[1] / len(normals)) ** 2, 0.05) + 1e-4
    return (1 - ridge) * np.corrcoef(normals.T) + ridge * np.eye(normals.shape[1])


def _matrix_power(matrix: Floats, power: float) -> Floats:
    """Raise a symmetric positive definite matrix to a real power."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return np.asarray((eigenvectors * eigenvalues.clip(1e-12) ** power) @ eigenvectors.T)


def _optimal_map(source: Floats, target: Floats) -> Floats:
    """Return the optimal transport matrix from N(0, S) to N(0, T), which is S^-1/2 (S^1/2 T S^1/2)^1/2 S^-1/2."""
    root, inverse_root = _matrix_power(source, 0.5), _matrix_power(source, -0.5)
    return inverse_root @ _matrix_power(root @ target @ root, 0.5) @ inverse_root


def _prices(gains: Floats, shares: Floats) -> Floats:
    """Return a price for each cluster, such that argmax(gains - prices) gives the clusters these shares of the rows.

    `gains` has shape (n_rows, n_clusters). The prices are the dual potentials of semi-discrete optimal transport, found
    by repeatedly raising the price of each cluster that has too many rows.
    """
    prices = np.zeros(len(shares))
    for step in np.geomspace(1, 0.02, 200) * gains.std():
        prices += step * (
            np.bincount((gains - prices).argmax(axis=1), minlength=len(shares)) / len(gains) - shares
        )
    return prices

"""Choose the order of the chain, and each variable's parents."""

from collections.abc import Sequence

import numpy as np
from scipy.special import xlogy

from fairmap.arrays import Ints, Mask, crosstab
from fairmap.encoding.bases import middles
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.variables import NO_COLUMN
from fairmap.models.conditional.rows import CodedRows


def chain_order(rows: CodedRows, is_constant: Mask) -> list[int]:
    """The variables in the order in which they are mapped.

    Fixed variables come first and the label last. Variables that are constant within each person come before the
    others, so that they stay constant, and then comes the within-group rank.

    The rest go from the most alike across groups to the least. An early variable moves only by its own difference
    between the groups. A late one also makes up for the earlier moves, which costs least in one that must move anyway.
    """

    def distance(j: int) -> float:
        """How far the variable must move: the Wasserstein distance in ranks, or the total variation."""
        encoder = rows.variables[j].encoder
        counts = crosstab(rows.groups, rows.codes[:, j], (rows.group_count, encoder.size))
        shares = counts / counts.sum(axis=1, keepdims=True)
        gaps = shares - shares[0]
        by_group = np.abs(gaps).sum(axis=1) / 2
        if isinstance(encoder, Discretiser):
            by_group = np.abs(np.cumsum(gaps, axis=1)[:, :-2]) @ np.diff(middles(encoder)) + np.abs(
                gaps[:, -1]
            )
        return float(by_group @ counts.sum(axis=1))

    def place(j: int) -> tuple[float, ...]:
        variable = rows.variables[j]
        is_rank = variable.column == NO_COLUMN
        return (
            not variable.fixed,
            variable.is_label,
            not is_constant[j],
            not is_rank,
            variable.is_ending,
            distance(j),
        )

    return sorted(range(len(rows.variables)), key=place)


def choose_parents(rows: CodedRows, j: int, earlier: Sequence[int], most: int) -> list[int]:
    """The earlier variables on which variable j most clearly depends within groups, by the G-test."""
    # At a z-score of 2.5, about one unrelated variable in a hundred is chosen as a predictor by chance. The threshold
    # therefore rises when there are hundreds of candidates.
    least_z = max(2.5, np.log2(len(earlier) + 1) - 3)
    excess, own_spikes = {}, rows.in_spike(j)
    for i in rows.closest(j, earlier, 2 * most):
        excess[i] = _dependence(rows, rows.coarse[:, i], rows.coarse[:, j], least_z)
        # Having a common value, such as a round amount, may go with other columns although the value's size does not.
        # This second test is stricter, so that it adds next to no predictors by chance.
        if not excess[i] and (spikes := rows.in_spike(i)) is not None:
            codes = rows.coarse[:, j] if own_spikes is None else own_spikes
            excess[i] = _dependence(rows, spikes, codes, 3 * least_z)
    return sorted(sorted(filter(excess.get, excess), key=lambda i: -excess[i])[:most])


def _dependence(rows: CodedRows, parent: Ints, codes: Ints, least_z: float) -> float:
    """The G-statistic within groups, less its degrees of freedom. It is 0 unless its z-score is over `least_z`."""
    shape = rows.group_count, int(parent.max()) + 1, int(codes.max()) + 1
    counts = crosstab(rows.groups * shape[1] + parent, codes, (shape[0] * shape[1], shape[2])).reshape(shape)
    by_parent, by_code = counts.sum(axis=2, keepdims=True), counts.sum(axis=1, keepdims=True)
    expected = by_parent * by_code / by_parent.sum(axis=1, keepdims=True)
    statistic = 2 * xlogy(counts, counts / np.maximum(expected, 1e-12)).sum()
    freedom = (((by_parent > 0).sum(axis=1) - 1) * ((by_code > 0).sum(axis=2) - 1)).sum()
    # In a sparse table, a cell that expects less than one row adds less than one degree of freedom.
    freedom = min(freedom, np.minimum(expected, 1).sum())
    return float(statistic - freedom) if statistic - freedom > least_z * np.sqrt(2 * freedom) + 1 else 0.0

"""Choose the walking order and each variable's parents from tables of counts."""

from collections.abc import Sequence

import numpy as np
from scipy.special import xlogy

from fairmap.arrays import Ints, Mask, crosstab
from fairmap.encoding.bases import middles
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.variables import NO_COLUMN, Variable

_MOST_PARENTS = 20  # a network's time grows with them; the trend still reads every earlier number
_COARSE_BINS = 8  # their pairs then fill from a few hundred rows
_LEAST_Z = 2.5  # of the G statistic: about one unrelated variable in a hundred becomes a parent
#: Rows that a pair of codes would have had, were the variables unrelated. To see none then has probability e^-8.
SURELY_ABSENT = 8.0
_ROWS_A_PARTNER = 5  # of a code, for its list of partners to count as complete if none was seen just once


def walking_order(variables: Sequence[Variable], codes: Ints, groups: Ints, constant: Mask) -> list[int]:
    """Fixed variables first, the label last, and between them the most alike across groups first.

    Those that are `constant` within each person go before the others, so that under an id they stay so. A
    standing comes next.

    An early variable moves only by its own difference between the groups. A late one also makes up for
    the earlier ones, which costs least in a variable that has to move anyway.
    """

    def distance(j: int) -> float:
        encoder = variables[j].encoder
        counts = crosstab(groups, codes[:, j], (groups.max() + 1, encoder.size))
        distributions = counts / counts.sum(axis=1, keepdims=True)
        gaps = distributions - distributions[0]
        if isinstance(encoder, Discretiser):
            by_group = np.abs(np.cumsum(gaps, axis=1)[:, :-2]) @ np.diff(middles(encoder)) + np.abs(
                gaps[:, -1]
            )
        else:
            by_group = np.abs(gaps).sum(axis=1) / 2
        return float(by_group @ counts.sum(axis=1))

    return sorted(
        range(len(variables)),
        key=lambda j: (
            not variables[j].fixed,
            variables[j].is_label,
            not constant[j],
            variables[j].column != NO_COLUMN,
            variables[j].is_ending,
            distance(j),
        ),
    )


def coarse_codes(variables: Sequence[Variable], codes: Ints) -> Ints:
    """Neighbouring bins merged, so that a test of dependence has power in a short table."""
    coarse = codes.copy()
    for j, variable in enumerate(variables):
        if isinstance(discretiser := variable.encoder, Discretiser) and discretiser.bins > _COARSE_BINS:
            coarse[:, j] = np.r_[
                np.arange(discretiser.bins) * _COARSE_BINS // discretiser.bins, _COARSE_BINS
            ][codes[:, j]]
    return coarse


def choose_parents(j: int, earlier: Sequence[int], coarse: Ints, groups: Ints) -> list[int]:
    """The earlier variables on which variable j most clearly depends within groups, by the G-test."""
    size, surplus = int(coarse[:, j].max()) + 1, {}
    least_z = max(_LEAST_Z, np.log2(len(earlier) + 1) - 3)  # among hundreds, that would let in too many
    for i in earlier:
        other = int(coarse[:, i].max()) + 1
        shape = (int(groups.max() + 1) * other, size)
        counts = crosstab(groups * other + coarse[:, i], coarse[:, j], shape).reshape(-1, other, size)
        rows, columns = counts.sum(axis=2, keepdims=True), counts.sum(axis=1, keepdims=True)
        expected = rows * columns / rows.sum(axis=1, keepdims=True)
        statistic = 2 * xlogy(counts, counts / np.maximum(expected, 1e-12)).sum()
        freedom = min(
            (((rows > 0).sum(axis=1) - 1) * ((columns > 0).sum(axis=2) - 1)).sum(),
            np.minimum(expected, 1).sum(),
        )
        if statistic - freedom > least_z * np.sqrt(2 * freedom) + 1:
            surplus[i] = statistic - freedom
    return sorted(sorted(surplus, key=lambda i: -surplus[i])[:_MOST_PARENTS])


def never_together(given: Ints, codes: Ints, shape: tuple[int, int]) -> Mask:
    """The pairs of codes whose absence is no accident."""
    counts = crosstab(given, codes, shape)
    rows, shares = counts.sum(axis=1, keepdims=True), counts.sum(axis=0) / len(codes)
    absent = (counts == 0) & (rows * shares >= SURELY_ABSENT)
    # Where a code leaves room for only a few others, even rare ones are ruled out.
    certain = (rows >= _ROWS_A_PARTNER * (counts > 0).sum(axis=1, keepdims=True)) & ~(counts == 1).any(
        axis=1, keepdims=True
    )
    lacking = (rows * (counts == 0) * shares).sum(axis=1, keepdims=True) >= 2 * SURELY_ABSENT
    return absent | ((counts == 0) & certain & lacking)

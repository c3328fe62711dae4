"""Estimates with confidence intervals, and weighted statistics. An estimate that is undefined is None."""

from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.metrics.membership import Membership
from fairmap.table.people import has_repeats
from fairmap.table.weights import effective_rows

#: The half-width of a two-sided 95% normal interval, in standard errors.
Z95 = 1.959964


@dataclass(frozen=True)
class Estimate:
    """A value with its confidence interval, which is at 95% unless the code that makes it says otherwise."""

    value: float
    low: float | None
    high: float | None

    @classmethod
    def around(cls, value: float, margin: float, least: float = 0, most: float = 1) -> "Estimate":
        """Return the value with the interval value +/- margin, clipped to the range from `least` to `most`."""
        return cls(float(value), float(max(value - margin, least)), float(min(value + margin, most)))


def without_rounding_error(value: float) -> float:
    """Round to twelve significant digits, so that 0.6 / 0.75 meets a bound of 0.8, and 0.75 - 0.6 one of 0.15."""
    return float(f"{value:.12g}")


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def variance_of_share(hits: float, rows: float) -> float:
    """Return the Agresti-Coull variance of hits / rows, which stays positive even with no hits or no misses."""
    share = (hits + 2) / (rows + 4)
    return share * (1 - share) / (rows + 4)


def share(hits: float, rows: float) -> Estimate | None:
    return Estimate.around(hits / rows, Z95 * variance_of_share(hits, rows) ** 0.5) if rows else None


def gap(hits: Floats | Ints, rows: Floats | Ints) -> Estimate | None:
    """Return the highest group's rate, hits / rows, minus the lowest group's.

    The result is None if there are not two groups to compare, or if some group has no rows.
    """
    if len(rows) < 2 or not rows.all():
        return None
    ends = np.argsort(hits / rows)[[0, -1]]
    margin = Z95 * sum(variance_of_share(hits[g], rows[g]) for g in ends) ** 0.5
    return Estimate.around(np.ptp(hits / rows), margin)


def difference(hits: Floats, rows: Floats, group: int) -> Estimate | None:
    """Return one group's rate, hits / rows, minus that of group 0. None if either has no rows."""
    if not rows[[0, group]].all():
        return None
    margin = Z95 * sum(variance_of_share(hits[g], rows[g]) for g in (0, group)) ** 0.5
    return Estimate.around(hits[group] / rows[group] - hits[0] / rows[0], margin, least=-1)


def disparate_impact(
    favoured: float, rows: float, privileged_favoured: float, privileged_rows: float
) -> Estimate | None:
    """Return a group's favourable rate divided by the privileged group's, with the interval of Besse et al. (2018).

    The result is None if the ratio is undefined. A ratio of 0 has no interval.
    """
    if not rows or not privileged_favoured:
        return None
    if not favoured:
        return Estimate(0.0, None, None)
    impact = without_rounding_error(favoured * privileged_rows / (rows * privileged_favoured))
    relative_variance = 1 / favoured - 1 / rows + 1 / privileged_favoured - 1 / privileged_rows
    return Estimate.around(impact, Z95 * impact * max(relative_variance, 0) ** 0.5, most=np.inf)


def weighted_share(hits: Mask, weights: Floats) -> Estimate | None:
    """Return the weighted share of `hits`, with an interval based on Kish's effective number of rows."""
    rows = effective_rows(weights)
    return share(np.average(hits, weights=weights) * rows, rows) if rows else None


def effective_counts(
    hits: Mask,
    groups: Ints | Membership,
    weights: Floats,
    size: int,
    people: Ints | None = None,
    among: Mask | bool = True,
) -> tuple[Floats, Floats]:
    """Return each group's effective number of hits and of rows, both with shape (size,), for `size` groups.

    These are the counts in a sample of unweighted, independent rows that would give the same rates with the same
    precision. They allow for unequal `weights`, and with `people` for correlation between one person's rows. Only the
    rows that `among` marks are counted.
    """
    if isinstance(groups, Membership):
        return groups.effective_counts(hits, weights, np.broadcast_to(among, len(hits)), people)
    weights = weights * among
    totals, squares, weighted_hits = (
        np.bincount(groups, w, size) for w in (weights, weights**2, weights * hits)
    )
    scales = totals / np.where(squares > 0, squares, 1)
    if people is not None and has_repeats(people):
        errors = weights * (hits - (weighted_hits / np.where(totals > 0, totals, 1))[groups])
        # If all of a group's rows have the same outcome, the correlation cannot be estimated. Each person's rows are
        # then assumed to be perfectly correlated.
        is_uniform = (weighted_hits == 0) | (weighted_hits == totals)
        scales /= _design_effects(np.where(is_uniform[groups], weights, errors), groups, size, people)
    return weighted_hits * scales, totals * scales


def group_sums(groups: Ints | Membership, values: Floats | Mask, size: int) -> Floats:
    """Return the sum of the rows' `values` in each of `size` groups. With probabilities, it is the expected sum."""
    if isinstance(groups, Membership):
        return values @ groups.probabilities
    return np.bincount(groups, values, size).astype(float)


def _design_effects(errors: Floats, groups: Ints, size: int, people: Ints) -> Floats:
    """Return each group's design effect, which is at least 1.

    It is the variance of the sum of `errors` when they are clustered by person, divided by that for independent rows.
    """
    pairs, index = np.unique(people * size + groups, return_inverse=True)
    clustered = np.bincount(pairs % size, np.bincount(index, errors) ** 2, size)
    independent = np.bincount(groups, errors**2, size)
    return np.maximum(clustered / np.where(independent > 0, independent, 1), 1)


def evenly_by_weight(weights: Floats, most: int) -> Ints:
    """Return the indices of a systematic sample of at most `most` rows, drawn in proportion to their weights."""
    size = min(len(weights), most)
    return np.searchsorted(np.cumsum(weights), (np.arange(size) + 0.5) * weights.sum() / size)


def shares_up_to(values: Floats, weights: Floats, points: Floats) -> Floats:
    """Return the weighted empirical distribution function of `values` at each of `points`."""
    order = np.argsort(values)
    return (
        np.r_[0, np.cumsum(weights[order])][np.searchsorted(values[order], points, "right")] / weights.sum()
    )


def above_median(scores: Floats, weights: Floats) -> Mask:
    """Return the rows that score above the median, as in the scoring rate of New York City's Local Law 144.

    If the median is also the highest score, the rows that have that score are returned.
    """
    median = np.quantile(scores, 0.5, weights=weights, method="inverted_cdf")
    return np.asarray(scores > median if scores.max() > median else scores == median)


def top_share(scores: Floats, weights: Floats, share: float) -> Mask:
    """Return the best-scoring rows, with a total weight as near to `share` as keeping equal scores together allows."""
    return np.asarray(scores >= cut_offs_at(scores, weights, np.array([share]))[0])


def cut_offs_at(scores: Floats, weights: Floats, shares: Floats) -> Floats:
    """Return, for each share, the lowest score that `top_share` approves."""
    if np.ptp(weights):
        order = np.argsort(scores)[::-1]
        ranked, approved = scores[order], np.cumsum(weights[order]) / weights.sum()
    else:  # Sorting the scores alone is several times as fast.
        ranked, approved = np.sort(scores)[::-1], np.arange(1, len(scores) + 1) / len(scores)
    is_last_of_equals = np.r_[ranked[1:] != ranked[:-1], True]
    ranked, approved = ranked[is_last_of_equals], approved[is_last_of_equals]
    above = np.searchsorted(approved, shares).clip(max=len(approved) - 1)
    below = (above - 1).clip(0)
    return ranked[
        np.where(np.abs(approved[below] - shares) <= np.abs(approved[above] - shares), below, above)
    ]


def auc(is_positive: Mask, scores: Floats, weights: Floats) -> float:
    """Return the weighted area under the ROC curve, in which equal scores count a half."""
    order = np.argsort(scores)
    starts = np.flatnonzero(np.r_[True, np.diff(scores[order]) != 0])
    positive, negative = (
        np.add.reduceat((weights * side)[order], starts) for side in (is_positive, ~is_positive)
    )
    return float(positive @ (np.cumsum(negative) - negative / 2) / (positive.sum() * negative.sum()))

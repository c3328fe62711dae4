"""Estimates with confidence intervals, and weighted statistics. An estimate that is undefined is None."""

from dataclasses import astuple, dataclass
from itertools import permutations

import numpy as np
from scipy.special import betaincinv, ndtri
from sklearn.metrics import roc_auc_score

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.metrics.membership import Membership
from fairmap.table.people import has_repeats
from fairmap.table.weights import effective_rows

#: The half-width of a two-sided 95% normal interval, in standard errors.
Z95 = 1.959964
# With this many people of each outcome in both groups, a ratio of rates is close enough to normal.
_MANY = 100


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


def comparisons(groups: int) -> int:
    """Return the number of pairs of groups, among which the widest gap or the lowest ratio is chosen."""
    return max(groups * (groups - 1) // 2, 1)


def _limits(hits: float, rows: float, pairs: int = 1) -> tuple[float, float, float]:
    """Return the rate hits / rows with its Clopper-Pearson limits, which hold at any rate and size.

    The level is such that the intervals of this many `pairs` of rates all hold at 95% (Bonferroni).
    """
    hits, misses, tail = max(hits, 0), max(rows - hits, 0), 0.025 / pairs
    low = betaincinv(hits, misses + 1, tail) if hits > 1e-9 else 0.0
    high = betaincinv(hits + 1, misses, 1 - tail) if misses > 1e-9 else 1.0
    return float(hits / rows), float(low), float(high)


def share(hits: float, rows: float) -> Estimate | None:
    return Estimate(*_limits(hits, rows)) if rows else None


def _difference(
    first: tuple[float, float, float], second: tuple[float, float, float], least: float
) -> Estimate:
    """Subtract two rates that `_limits` gave, and combine their limits as Newcombe (1998) does."""
    (a, a_low, a_high), (b, b_low, b_high) = first, second
    low, high = a - b - np.hypot(a - a_low, b_high - b), a - b + np.hypot(a_high - a, b - b_low)
    return Estimate(a - b, float(max(low, least)), float(min(high, 1)))


def gap(hits: Floats | Ints, rows: Floats | Ints) -> Estimate | None:
    """Return the highest group's rate, hits / rows, minus the lowest group's.

    The result is None if there are not two groups to compare, or if some group has no rows.
    """
    if len(rows) < 2 or not rows.all():
        return None
    limits = [_limits(*counts, comparisons(len(rows))) for counts in zip(hits, rows, strict=True)]
    # Any pair may truly be the furthest apart, so the limits are the highest of all the pairs' limits.
    pairs = [astuple(_difference(first, second, 0)) for first, second in permutations(limits, 2)]
    return Estimate(*np.max(pairs, axis=0).tolist())


def difference(hits: Floats, rows: Floats, group: int) -> Estimate | None:
    """Return one group's rate, hits / rows, minus that of group 0. None if either has no rows."""
    if not rows[[0, group]].all():
        return None
    return _difference(_limits(hits[group], rows[group]), _limits(hits[0], rows[0]), -1)


def disparate_impact(
    favoured: float, rows: float, privileged_favoured: float, privileged_rows: float, pairs: int = 1
) -> Estimate | None:
    """Return a group's favourable rate divided by the privileged group's, or None if that is undefined.

    With many people of each outcome, the interval is that of Besse et al. (2018). It is too narrow near a rate of 0 or
    1, so there the two rates' exact limits are combined (Donner and Zou, 2012). `pairs` is as for `_limits`.
    """
    if not rows or not privileged_favoured:
        return None
    impact = without_rounding_error(favoured * privileged_rows / (rows * privileged_favoured))
    if min(favoured, rows - favoured, privileged_favoured, privileged_rows - privileged_favoured) >= _MANY:
        relative_variance = 1 / favoured - 1 / rows + 1 / privileged_favoured - 1 / privileged_rows
        z = Z95 if pairs == 1 else -ndtri(0.025 / pairs)
        return Estimate.around(impact, z * impact * relative_variance**0.5, most=np.inf)
    (a, a_low, a_high), (b, b_low, b_high) = (
        _limits(favoured, rows, pairs),
        _limits(privileged_favoured, privileged_rows, pairs),
    )

    def lower_limit(top: float, top_low: float, bottom: float, bottom_high: float) -> float:
        """Solve (top - r * bottom)^2 = (top - top_low)^2 + r^2 * (bottom_high - bottom)^2 for the ratio r."""
        square, product = top_low * (2 * top - top_low), top * bottom
        root = max(product**2 - square * bottom_high * (2 * bottom - bottom_high), 0) ** 0.5
        return square / (product + root) if square > 0 else 0.0

    inverse = lower_limit(b, b_low, a, a_high)
    return Estimate(
        impact, min(lower_limit(a, a_low, b, b_high), impact), max(1 / max(inverse, 1e-12), impact)
    )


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


def clustered_variance(values: Floats | Mask, weights: Floats, people: Ints) -> float:
    """Return the variance of the weighted mean of `values`, allowing for correlation between one person's rows."""
    shares = weights / weights.sum()
    by_person = np.bincount(people, shares * (values - shares @ values))
    return float(by_person @ by_person)


def balanced_gain(
    before: Mask, after: Mask, groups: Ints, people: Ints, weights: Floats
) -> tuple[float, float]:
    """Return the rise in balanced accuracy and its paired standard error, given which guesses were right."""
    changes, members = 1.0 * after - before, [groups == group for group in np.unique(groups)]
    # The second term keeps the error positive where no guess changed.
    variance = sum(clustered_variance(changes[m], weights[m], people[m]) + 1 / m.sum() ** 2 for m in members)
    return float(np.mean([np.average(changes[m], weights=weights[m]) for m in members])), variance**0.5 / len(
        members
    )


def evenly_by_weight(weights: Floats, most: int) -> Ints:
    """Return the indices of a systematic sample of at most `most` rows, drawn in proportion to their weights."""
    size = min(len(weights), most)
    return np.searchsorted(np.cumsum(weights), (np.arange(size) + 0.5) * weights.sum() / size)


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


def mid_ranks(values: Floats, weights: Floats, points: Floats) -> Floats:
    """Return the weighted share of `values` below each of `points`, where an equal value counts as a half."""
    order = np.argsort(values)
    ranked, totals = values[order], np.r_[0, np.cumsum(weights[order])]
    return (
        (totals[np.searchsorted(ranked, points)] + totals[np.searchsorted(ranked, points, "right")])
        / 2
        / totals[-1]
    )


def auc(is_positive: Mask, scores: Floats, weights: Floats) -> float:
    """Return the weighted area under the ROC curve, in which equal scores count a half."""
    return float(roc_auc_score(is_positive, scores, sample_weight=weights))


def auc_estimate(is_positive: Mask, scores: Floats, weights: Floats) -> Estimate | None:
    """Return the AUC with the interval of Hanley and McNeil (1982), or None unless there are labels of both kinds."""
    positive, negative = (effective_rows(weights[side]) for side in (is_positive, ~is_positive))
    if not positive or not negative:
        return None
    area = auc(is_positive, scores, weights)
    # The variance is taken at an area that is shrunk towards a half, since an area of 1 would give it none.
    a = (area * min(positive, negative) + 1) / (min(positive, negative) + 2)
    excess = (positive - 1) * (a / (2 - a) - a**2) + (negative - 1) * (2 * a**2 / (1 + a) - a**2)
    return Estimate.around(area, Z95 * ((a * (1 - a) + excess) / (positive * negative)) ** 0.5)


def auc_gain(scores: Floats, reference: Floats, is_good: Mask, weights: Floats, people: Ints) -> Estimate:
    """Return the AUC of `scores` minus that of `reference` on the same rows, with DeLong's paired interval.

    All arrays have shape (n_rows,). An AUC is the mean, over the rows of either outcome, of the share of the other
    outcome's rows that the row is correctly ranked against. So both passes of the loop compute the same gain, and each
    adds its own rows' contributions to the variance, which is clustered by person.
    """
    gain, errors = 0.0, np.zeros(len(scores))
    for rows, sign in ((is_good, 1), (~is_good, -1)):
        of_scores, of_reference = (
            mid_ranks(sign * ranking[~rows], weights[~rows], sign * ranking[rows])
            for ranking in (scores, reference)
        )
        shares = weights[rows] / weights[rows].sum()
        gain = float(shares @ (of_scores - of_reference))
        errors[rows] = shares * (of_scores - of_reference - gain)
    return Estimate.around(gain, Z95 * float(np.linalg.norm(np.bincount(people, errors))), least=-1)

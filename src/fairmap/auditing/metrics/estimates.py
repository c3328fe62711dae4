"""Figures with their intervals. A figure that cannot be worked out is None."""

from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.table.weights import effective_rows

Z95 = 1.959964


@dataclass(frozen=True)
class Estimate:
    """The interval is at 95% unless its maker says otherwise."""

    value: float
    low: float | None
    high: float | None

    @classmethod
    def around(cls, value: float, margin: float, least: float = 0, most: float = 1) -> "Estimate":
        return cls(float(value), float(max(value - margin, least)), float(min(value + margin, most)))


def without_rounding_error(value: float) -> float:
    """To twelve digits, so that 0.6 / 0.75 meets a bound of 0.8 and 0.75 - 0.6 one of 0.15."""
    return float(f"{value:.12g}")


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def variance_of_share(hits: float, rows: float) -> float:
    """After Agresti and Coull, so that none of a few rows is not taken for certainty."""
    share = (hits + 2) / (rows + 4)
    return share * (1 - share) / (rows + 4)


def share(hits: float, rows: float) -> Estimate | None:
    return Estimate.around(hits / rows, Z95 * variance_of_share(hits, rows) ** 0.5) if rows else None


def gap(hits: Floats | Ints, rows: Floats | Ints) -> Estimate | None:
    """The highest group's rate less the lowest's. It needs a rate for every group."""
    if not rows.all():
        return None
    ends = np.argsort(hits / rows)[[0, -1]]
    margin = Z95 * sum(variance_of_share(hits[g], rows[g]) for g in ends) ** 0.5
    return Estimate.around(np.ptp(hits / rows), margin)


def disparate_impact(
    favoured: float, rows: float, privileged_favoured: float, privileged_rows: float
) -> Estimate | None:
    """A group's favourable rate over the privileged group's, with the interval of Besse et al. (2018)."""
    if not rows or not privileged_favoured:
        return None
    if not favoured:
        return Estimate(0.0, None, None)
    impact = without_rounding_error(favoured * privileged_rows / (rows * privileged_favoured))
    spread = 1 / favoured - 1 / rows + 1 / privileged_favoured - 1 / privileged_rows
    return Estimate.around(impact, Z95 * impact * max(spread, 0) ** 0.5, most=np.inf)


def weighted_share(hits: Mask, weights: Floats) -> Estimate | None:
    """With Kish's effective number of rows."""
    rows = effective_rows(weights)
    return share(np.average(hits, weights=weights) * rows, rows) if rows else None


def effective_counts(
    hits: Mask, groups: Ints, weights: Floats, size: int, people: Ints | None = None
) -> tuple[Floats, Floats]:
    """Each group's hits and rows in a sample of unweighted, independent rows with the same rates and precision."""
    totals, squares, weighted_hits = (
        np.bincount(groups, w, size) for w in (weights, weights**2, weights * hits)
    )
    scales = totals / np.where(squares > 0, squares, 1)
    if people is not None:
        errors = weights * (hits - (weighted_hits / np.where(totals > 0, totals, 1))[groups])
        # Where a group's rows all fare alike, each person's rows are taken to go together.
        is_uniform = (weighted_hits == 0) | (weighted_hits == totals)
        scales /= _design_effects(np.where(is_uniform[groups], weights, errors), groups, size, people)
    return weighted_hits * scales, totals * scales


def _design_effects(errors: Floats, groups: Ints, size: int, people: Ints) -> Floats:
    """For each group, the variance of a sum of errors when a person's rows go together, over that when none do."""
    pairs, index = np.unique(people * size + groups, return_inverse=True)
    together, apart = (
        np.bincount(pairs % size, np.bincount(index, errors) ** 2, size),
        np.bincount(groups, errors**2, size),
    )
    return np.maximum(together / np.where(apart > 0, apart, 1), 1)


def evenly_by_weight(weights: Floats, most: int) -> Ints:
    """The places of a systematic sample."""
    size = min(len(weights), most)
    return np.searchsorted(np.cumsum(weights), (np.arange(size) + 0.5) * weights.sum() / size)


def shares_up_to(values: Floats, weights: Floats, points: Floats) -> Floats:
    """The weighted distribution function."""
    order = np.argsort(values)
    return (
        np.r_[0, np.cumsum(weights[order])][np.searchsorted(values[order], points, "right")] / weights.sum()
    )


def above_median(scores: Floats, weights: Floats) -> Mask:
    """The rows that Local Law 144's scoring rate counts. Where the median is the best score, those that have it."""
    median = np.quantile(scores, 0.5, weights=weights, method="inverted_cdf")
    return np.asarray(scores > median if scores.max() > median else scores == median)


def top_share(scores: Floats, weights: Floats, share: float) -> Mask:
    """The rows at or over the cut-off that approves most nearly this share. Equal scores fare alike."""
    distinct, index = np.unique(-scores, return_inverse=True)
    approved = np.cumsum(np.bincount(index, weights)) / weights.sum()
    return np.asarray(-scores <= distinct[np.abs(approved - share).argmin()])

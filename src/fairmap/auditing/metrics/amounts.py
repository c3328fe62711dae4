"""The fairness and accuracy of a regression model, for a numeric label such as a price or a salary."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from fairmap.arrays import Floats, Ints
from fairmap.auditing.attackers.cross_validation import CrossValidated
from fairmap.auditing.label_model import LabelModel
from fairmap.auditing.metrics.estimates import Estimate
from fairmap.auditing.metrics.impact import Breakdown
from fairmap.table.people import has_repeats
from fairmap.table.weights import effective_rows

#: The levels, from 5% to 95%, at which the quantiles of each group's predictions are kept for the report's chart.
QUANTILE_LEVELS = np.arange(1, 20) / 20
# The audit trains no model if fewer rows than this have a label. A smaller group gets no quantiles, because those
# would list its members' values.
_FEWEST_ROWS = 30


@dataclass(frozen=True)
class GroupAmounts:
    """One group's labels or predictions, and how they compare with those of the first group, the privileged one."""

    group: str
    rows: int
    mean: float
    mean_with_interval: Estimate
    mean_gap: float  # this group's mean minus the privileged group's
    ks: float  # the Kolmogorov-Smirnov distance between the two groups' distributions
    # The remaining figures are None for labels. An error is the prediction minus the label.
    mean_error: Estimate | None
    mean_absolute_error: Estimate | None
    quantiles: list[float] | None  # at each of `QUANTILE_LEVELS`


@dataclass(frozen=True)
class AmountGaps:
    """The differences between groups in one set of labels or predictions."""

    r2: float | None  # R squared against the original label; None if these are labels
    mean_gap: float  # the largest difference between two groups' means
    ks: float  # the largest Kolmogorov-Smirnov distance between two groups
    ks_with_interval: Estimate
    groups: list[GroupAmounts]


@dataclass(frozen=True)
class Amounts:
    """The differences between groups in a numeric label, and in a model's predictions of it.

    The model is the user's own if they gave its score. Otherwise it is boosted trees, which predict out of fold.
    """

    label: AmountGaps
    written_label: AmountGaps | None  # None unless mapping changed the label that the trees learn
    before: AmountGaps  # the predictions for the original rows
    after: (
        AmountGaps | None
    )  # the repaired scores, or the predictions of trees that learn from the mapped rows
    score: str | None = None  # the column with the user's predictions

    @property
    def written(self) -> AmountGaps:
        return self.after or self.before


def measure_amounts(model: LabelModel) -> Amounts | None:
    """Compare the groups' labels, and the out-of-fold predictions of them, before and after mapping.

    Returns None if too few rows have a label, or if those are all privileged or all protected.
    """
    data, label, written = model.data, model.label, model.written_label
    known = ~np.isnan(label) & ~np.isnan(written) & data.judged
    if known.sum() < _FEWEST_ROWS or not (data.groups[known] == 0).any():
        return None
    breakdown = Breakdown([], data.group_names, np.where(known, data.groups, -1), data.people)

    def gaps(amounts: Floats, truth: Floats | None = None) -> AmountGaps | None:
        return amount_gaps(amounts, truth, breakdown, data.group_names[0], data.weights)

    def modelled(trained: CrossValidated) -> AmountGaps | None:
        return gaps(trained.predictions, label)

    if not (of_label := gaps(label)) or not (before := modelled(model.original)):
        return None
    return Amounts(
        of_label,
        gaps(written) if (written != label)[known].any() else None,
        before,
        modelled(model.trained(data.written.values, written, data.donor_folds)) if data.paired else None,
    )


def measure_own_amounts(
    score: str,
    predictions: Sequence[Floats],
    label: Floats,
    breakdown: Breakdown,
    privileged: str,
    weights: Floats,
) -> Amounts | None:
    """Measure the user's `predictions`: the original ones, and then the repaired ones if there are any.

    Returns None unless some group has labels, and at least two have predictions.
    """
    of_label = amount_gaps(label, None, breakdown, privileged, weights, fewest_groups=1)
    before, *after = (amount_gaps(version, label, breakdown, privileged, weights) for version in predictions)
    return (
        Amounts(of_label, None, before, after[0] if after else None, score) if of_label and before else None
    )


def amount_gaps(
    amounts: Floats,
    label: Floats | None,
    breakdown: Breakdown,
    privileged: str,
    weights: Floats,
    fewest_groups: int = 2,
) -> AmountGaps | None:
    """Compare the categories' `amounts`, which are predictions if their `label` is given.

    Returns None if under `fewest_groups` categories have an amount.

    The arrays have shape (n_rows,), with NaN for a blank. Errors are measured on the rows that have a label, and all
    other figures on every row with an amount. Categories that are probabilities get the linear estimate.
    """
    order = np.flatnonzero(~np.isnan(amounts) & (breakdown.members >= 0) & (weights > 0))
    order = order[np.argsort(amounts[order])]
    amounts, members, weights = amounts[order], breakdown.members[order], weights[order]
    people = breakdown.people[order] if has_repeats(breakdown.people) else None
    errors = None if label is None else amounts - label[order]
    membership = breakdown.membership and breakdown.membership[order]
    sizes = membership.probabilities.sum(axis=0) if membership else np.bincount(members)
    present = sorted(np.flatnonzero(sizes).tolist(), key=lambda k: breakdown.names[k] != privileged)
    if len(present) < fewest_groups or (membership and not membership.tells_groups_apart):
        return None
    loadings = membership.loadings(weights) if membership else None
    is_last_of_equals = np.r_[amounts[1:] != amounts[:-1], True]
    distinct, envelope = amounts[is_last_of_equals], _Envelope(len(present))
    groups: list[GroupAmounts] = []
    for k in present:
        rows = np.flatnonzero(members == k) if loadings is None else np.arange(len(amounts))
        shares = weights * (members == k) if loadings is None else loadings[:, k]
        cdf = (np.cumsum(shares)[is_last_of_equals] / shares.sum()).clip(0, 1)
        shares, persons = shares[rows], None if people is None else people[rows]
        envelope.add(cdf, effective_rows(_by_person(shares, persons)))
        mean = _mean(amounts[rows], shares, persons)
        assert mean  # every row here has an amount
        if not groups:
            reference = cdf
        has_quantiles = errors is not None and sizes[k] >= _FEWEST_ROWS
        groups.append(
            GroupAmounts(
                group=breakdown.names[k],
                rows=round(sizes[k]),
                mean=mean.value,
                mean_with_interval=mean,
                mean_gap=mean.value - groups[0].mean if groups else 0.0,
                ks=float(np.abs(cdf - reference).max()),
                mean_error=None if errors is None else _mean(errors[rows], shares, persons),
                mean_absolute_error=None if errors is None else _mean(np.abs(errors[rows]), shares, persons),
                quantiles=distinct[np.searchsorted(np.maximum.accumulate(cdf), QUANTILE_LEVELS)].tolist()
                if has_quantiles
                else None,
            )
        )
    ks, r2 = envelope.widest_distance(), None if errors is None else _r2(amounts - errors, errors, weights)
    return AmountGaps(r2, float(np.ptp([group.mean for group in groups])), ks.value, ks, groups)


class _Envelope:
    """The highest and the lowest of several distribution functions at each point.

    The widest Kolmogorov-Smirnov distance between any two of them is the envelope's greatest width, so no pairs need be
    compared. Its interval comes from the Dvoretzky-Kiefer-Wolfowitz bands, which all hold together at 95%.
    """

    def __init__(self, n_groups: int) -> None:
        self._log_term = np.log(2 * n_groups / 0.05)
        # Three envelopes: of the functions themselves, of their bands' inner edges, and of the outer edges.
        self._highest: list[Floats] = [np.array(-np.inf)] * 3
        self._lowest: list[Floats] = [np.array(np.inf)] * 3

    def add(self, cdf: Floats, effective_size: float) -> None:
        band = np.sqrt(self._log_term / (2 * effective_size))
        for k, margin in enumerate((0, -band, band)):
            self._highest[k] = np.maximum(self._highest[k], cdf + margin)
            self._lowest[k] = np.minimum(self._lowest[k], cdf - margin)

    def widest_distance(self) -> Estimate:
        widths = (high - low for high, low in zip(self._highest, self._lowest, strict=True))
        return Estimate(*(float(np.clip(width.max(), 0, 1)) for width in widths))


def _by_person(values: Floats, people: Ints | None) -> Floats:
    """Return each person's sum of the values. Without `people`, every row is a different person."""
    return values if people is None else np.bincount(people, values).astype(float)


def _mean(values: Floats, weights: Floats, people: Ints | None) -> Estimate | None:
    """Return the weighted mean of the values that are not NaN, with Student's interval, or None if there are none.

    If `people` is given, the variance is clustered by person.
    """
    is_known = ~np.isnan(values)
    if (total := weights @ is_known) <= 0:
        return None
    shares, values = weights * is_known / total, np.where(is_known, values, 0)
    mean = float(shares @ values)
    terms = _by_person(shares * (values - mean), people)
    if (size := effective_rows(_by_person(shares, people))) < 1.5:  # one person says nothing about the spread
        return Estimate(mean, None, None)
    margin = stdtrit(size - 1, 0.975) * np.sqrt(terms @ terms * size / (size - 1))
    return Estimate.around(mean, margin, -np.inf, np.inf)


def _r2(label: Floats, errors: Floats, weights: Floats) -> float | None:
    """Return the share of the label's variance that is explained, or None if the label is blank or does not vary."""
    known = ~np.isnan(errors)
    label, errors, weights = label[known], errors[known], weights[known]
    if not known.any() or not (spread := weights @ (label - np.average(label, weights=weights)) ** 2):
        return None
    return float(1 - weights @ errors**2 / spread)

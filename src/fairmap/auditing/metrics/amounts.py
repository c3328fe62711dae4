"""The fairness and accuracy of a regression model, for a numeric label such as a price or a salary."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from sklearn.metrics import r2_score

from fairmap.arrays import Floats
from fairmap.auditing.attackers.cross_validation import CrossValidated
from fairmap.auditing.label_model import LabelModel
from fairmap.auditing.metrics.estimates import shares_up_to

# Nothing is measured if fewer rows than this have a label.
_FEWEST_ROWS = 30


@dataclass(frozen=True)
class GroupAmounts:
    """How one group's labels or predictions compare with those of the privileged group."""

    group: str
    mean: float
    mean_gap: float  # this group's mean minus the privileged group's
    ks: float  # the Kolmogorov-Smirnov distance between the two groups' distributions


@dataclass(frozen=True)
class AmountGaps:
    """The differences between groups in one set of labels or predictions."""

    r2: float | None  # out-of-fold R squared against the original label; None if these are labels
    mean_gap: float  # the largest difference between two groups' means
    ks: float  # the largest Kolmogorov-Smirnov distance between two groups
    groups: list[GroupAmounts]


@dataclass(frozen=True)
class Amounts:
    """The differences between groups in a numeric label, and in the predictions of boosted trees."""

    label: AmountGaps
    written_label: AmountGaps | None  # None unless mapping changed the label
    before: AmountGaps  # the predictions of trees that are trained and scored on the original rows
    after: AmountGaps | None  # the predictions of trees that are trained and scored on the mapped rows

    @property
    def written(self) -> AmountGaps:
        return self.after or self.before


def measure_amounts(model: LabelModel) -> Amounts | None:
    """Compare the groups' labels, and the out-of-fold predictions of them, before and after mapping.

    Returns None if too few rows have a label, or if those are all privileged or all protected.
    """
    data, label, written = model.data, model.label, model.written_label
    known = ~np.isnan(label) & ~np.isnan(written) & data.judged
    if known.sum() < _FEWEST_ROWS or not (data.groups[known] == 0).any() or not data.groups[known].any():
        return None
    groups, weights = data.groups[known], data.weights[known]

    def gaps(amounts: Floats, r2: float | None = None) -> AmountGaps:
        """Compare the groups' `amounts`, which has one entry for each row with a label."""
        members = {g: groups == g for g in np.unique(groups).tolist()}
        means = {g: float(np.average(amounts[rows], weights=weights[rows])) for g, rows in members.items()}
        cdfs = {g: shares_up_to(amounts[rows], weights[rows], amounts) for g, rows in members.items()}
        names = data.group_names
        return AmountGaps(
            r2,
            float(np.ptp(list(means.values()))),
            float(max(np.abs(a - b).max() for a, b in combinations(cdfs.values(), 2))),
            [
                GroupAmounts(names[g], means[g], means[g] - means[0], float(np.abs(cdfs[g] - cdfs[0]).max()))
                for g in means
            ],
        )

    def modelled(trained: CrossValidated) -> AmountGaps:
        predicted = trained.predictions[known]
        return gaps(predicted, float(r2_score(label[known], predicted, sample_weight=weights)))

    return Amounts(
        gaps(label[known]),
        gaps(written[known]) if (written != label)[known].any() else None,
        modelled(model.original),
        modelled(model.trained(data.written.values, written, data.donor_folds)) if data.paired else None,
    )

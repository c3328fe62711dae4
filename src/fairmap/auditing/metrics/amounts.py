"""Fairness and worth of a model of a numeric label, such as a price or a salary."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import r2_score

from fairmap.arrays import Floats, Ints
from fairmap.auditing.attackers.cross_validation import splits
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.auditing.data import AuditData
from fairmap.auditing.metrics.estimates import shares_up_to

_FEWEST_ROWS, _LARGE = 30, 2000  # with a label; and for early stopping


@dataclass(frozen=True)
class GroupAmounts:
    group: str
    mean: float
    mean_gap: float  # from the privileged group's
    ks: float  # the distance between its distribution and the privileged group's


@dataclass(frozen=True)
class AmountGaps:
    r2: float | None  # out of fold, against the original label; None for the label itself
    mean_gap: float  # the widest between two groups
    ks: float  # likewise
    groups: list[GroupAmounts]


@dataclass(frozen=True)
class Amounts:
    label: AmountGaps
    written_label: AmountGaps | None  # where it was mapped
    before: AmountGaps  # boosted trees' predictions from the original rows
    after: AmountGaps | None  # the same, fitted and scored on mapped rows

    @property
    def written(self) -> AmountGaps:
        return self.after or self.before


def measure_amounts(data: AuditData, label: Floats, written: Floats, mapped: Floats | None) -> Amounts | None:
    known = ~np.isnan(label) & ~np.isnan(written) & data.judged
    if known.sum() < _FEWEST_ROWS or not (data.groups[known] == 0).any() or not data.groups[known].any():
        return None
    groups, weights, fixed = data.groups[known], data.weights[known], data.carried_as("fixed")

    def gaps(amounts: Floats, r2: float | None = None) -> AmountGaps:
        members = {g: groups == g for g in np.unique(groups).tolist()}
        means = {g: float(np.average(amounts[rows], weights=weights[rows])) for g, rows in members.items()}
        curves = {g: shares_up_to(amounts[rows], weights[rows], amounts) for g, rows in members.items()}
        names = data.original.group_names
        return AmountGaps(
            r2,
            float(np.ptp(list(means.values()))),
            float(max(np.abs(a - b).max() for a, b in combinations(curves.values(), 2))),
            [
                GroupAmounts(
                    names[g], means[g], means[g] - means[0], float(np.abs(curves[g] - curves[0]).max())
                )
                for g in means
            ],
        )

    def modelled(values: Floats, target: Floats, donor_folds: Ints) -> AmountGaps:
        table, categorical = (
            np.hstack([values, fixed.values])[known],
            np.r_[data.before.categorical, fixed.categorical],
        )
        inputs, predicted = FeatureScales.learn(table, categorical).coded(table), np.zeros(len(table))
        for fit, held in splits(data.folds[known], donor_folds[known]):
            varied, is_long = np.ptp(np.nan_to_num(inputs[fit], nan=-1), axis=0) > 0, bool(fit.sum() > _LARGE)
            if not varied.any():
                predicted[held] = np.average(target[fit], weights=weights[fit])
                continue
            model = HistGradientBoostingRegressor(
                categorical_features=categorical[varied],
                early_stopping=is_long,
                max_depth=None if is_long else 3,
                random_state=0,
            )
            predicted[held] = model.fit(
                inputs[fit][:, varied], target[fit], weights[fit] / weights.mean()
            ).predict(inputs[held][:, varied])
        return gaps(predicted, float(r2_score(label[known], predicted, sample_weight=weights)))

    return Amounts(
        gaps(label[known]),
        gaps(written[known]) if (written != label)[known].any() else None,
        modelled(data.before.values, label[known], data.folds),
        None if mapped is None else modelled(mapped, written[known], data.donor_folds),
    )

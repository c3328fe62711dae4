"""Attack a continuous sensitive attribute, such as age, by regression."""

from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge

from fairmap.arrays import Floats, Ints
from fairmap.auditing.attackers.cross_validation import splits
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.auditing.data import AuditData, View
from fairmap.auditing.metrics.estimates import Z95, Estimate

#: A file fails if a regressor explains more than this share of the attribute's variance, and chance cannot explain it.
MOST_R2 = 0.02
_FEWEST_ROWS = 30  # A range of the attribute with fewer rows is not attacked.


@dataclass(frozen=True)
class Regression:
    """The out-of-fold R² of the strongest regressor of one continuous attribute."""

    column: str
    # The R² over the attribute's "whole range", and within its "lower half" and "upper half". The halves are attacked
    # separately, because opposite trends in them can cancel over the whole range.
    r2_by_range: dict[str, Estimate]

    @property
    def r2(self) -> Estimate:
        return max(self.r2_by_range.values(), key=lambda r2: r2.value, default=Estimate(0.0, 0.0, 1.0))


def strongest_r2(regressions: list[Regression]) -> Estimate | None:
    return max((regression.r2 for regression in regressions), key=lambda r2: r2.value, default=None)


def regress(data: AuditData, view: View) -> list[Regression]:
    """Attack each continuous attribute from the columns of `view`."""
    if not data.continuous:
        return []
    scales, folds = FeatureScales.learn(view.values, view.categorical), data.folds_for(view)
    regressions = []
    for name, amounts in data.continuous.items():
        is_known = ~np.isnan(amounts) & (folds >= 0)
        is_upper = amounts > np.median(amounts[is_known])
        ranges = {
            "whole range": is_known,
            "lower half": is_known & ~is_upper,
            "upper half": is_known & is_upper,
        }
        r2_by_range = {
            part: _best_r2(
                scales,
                view.values[rows],
                amounts[rows],
                folds[rows],
                data.weights[rows],
                data.original.people[rows],
            )
            for part, rows in ranges.items()
            if rows.sum() >= _FEWEST_ROWS and np.ptp(amounts[rows])
        }
        regressions.append(Regression(name, r2_by_range))
    return regressions


def _best_r2(
    scales: FeatureScales, values: Floats, amounts: Floats, folds: Ints, weights: Floats, people: Ints
) -> Estimate:
    """Predict `amounts` from `values`, and return the better out-of-fold R² of boosted trees and a ridge regression.

    `values` has shape (n_rows, n_columns), and the other arrays have shape (n_rows,). The R² is 0 if neither model
    beats the mean. Its interval is clustered by person.
    """
    # The amounts are winsorised at 0.5% in each tail, since a few huge ones would otherwise decide the R².
    amounts, weights = amounts.clip(*np.quantile(amounts, [0.005, 0.995])), weights / weights.mean()
    trees = HistGradientBoostingRegressor(
        max_iter=80,
        max_leaf_nodes=12,
        early_stopping=len(amounts) > 200,
        n_iter_no_change=5,
        categorical_features=scales.categorical,
        random_state=0,
    )
    models = [(trees, np.nan_to_num(scales.coded(values), nan=-1)), (Ridge(30), scales.smooth(values))]
    predictions = np.full((len(models) + 1, len(amounts)), np.average(amounts, weights=weights))
    for fit, held in splits(folds):
        if fit.sum() >= _FEWEST_ROWS / 3 and values.shape[1]:
            for k, (model, inputs) in enumerate(models):
                predictions[k, held] = model.fit(inputs[fit], amounts[fit], weights[fit]).predict(
                    inputs[held]
                )
    errors = weights * (predictions - amounts) ** 2
    gains = (errors[-1] - errors[errors.sum(axis=1).argmin()]) / (errors[-1].sum() or 1)
    by_person = np.bincount(people, gains - gains.sum() * weights / weights.sum())
    return Estimate.around(gains.sum(), Z95 * float(np.linalg.norm(by_person)))

"""Attack a continuous sensitive attribute, such as age, by regression."""

from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.auditing.attackers.cross_validation import CrossValidated
from fairmap.auditing.attackers.models import REGRESSORS
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.auditing.data import AuditData
from fairmap.auditing.metrics.estimates import Z95, Estimate
from fairmap.auditing.views import View
from fairmap.table.weights import numbers_in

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
    original, regressions = data.tables.original, []
    for name in original.roles.continuous:
        scales, folds = FeatureScales.learn(view.values, view.categorical), data.folds_for(view)
        amounts = numbers_in(original.table, name, "`continuous`")[data.rows]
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
                data.people[rows],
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
    predictions = [
        CrossValidated(recipe.regressor(scales), values, amounts, folds, weights).predictions
        for recipe in REGRESSORS.values()
    ]
    mean = np.full(len(amounts), np.average(amounts, weights=weights))
    errors = weights * (np.array([*predictions, mean]) - amounts) ** 2
    gains = (errors[-1] - errors[errors.sum(axis=1).argmin()]) / (errors[-1].sum() or 1)
    by_person = np.bincount(people, gains - gains.sum() * weights / weights.sum())
    return Estimate.around(gains.sum(), Z95 * float(np.linalg.norm(by_person)))

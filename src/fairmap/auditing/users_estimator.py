"""Use the user's own scikit-learn classifier as the audit's model of the label."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from fairmap.arrays import Floats, Mask
from fairmap.auditing.attackers.models import Learner, Predict
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.auditing.data import AuditData
from fairmap.messages import FairmapError
from fairmap.table.cells import Cells
from fairmap.table.roles import Roles
from fairmap.table.text.words import word_key


def learner_from(estimator: Any, data: AuditData, scales: FeatureScales, *, needs_scores: bool) -> Learner:
    """Return a learner of scores. The estimator is cloned for each fit, except that a frozen one is used as it is.

    A fitted model or a pipeline gets the user's own data frame, and a bare estimator gets encoded numbers. With
    `needs_scores`, the classifier must give scores that can be ranked. Without it, its predicted classes are used.
    """
    roles, is_frozen = data.tables.original.roles, isinstance(estimator, FrozenEstimator)

    def fit(inputs: Any, label: Floats, weights: Floats) -> Predict:
        model = estimator
        if not is_frozen:
            model = clone(estimator).fit(
                inputs, label.astype(int), **_weight_keywords(estimator, weights, roles)
            )

        def is_favourable(answers: Any) -> Mask:
            if is_frozen:
                return _is_favourable(answers, getattr(model, "classes_", answers), roles)
            return np.asarray(answers) == 1

        if not needs_scores:
            return lambda inputs: 1.0 * is_favourable(model.predict(inputs))
        if hasattr(model, "predict_proba"):
            return lambda inputs: model.predict_proba(inputs) @ is_favourable(model.classes_)
        if not hasattr(model, "decision_function"):
            raise FairmapError(
                f"`approve` needs scores to rank people by, but the estimator {type(model).__name__} has neither "
                "predict_proba nor decision_function. Choose another `estimator`, or leave out `approve`."
            )
        sign = 1 if is_favourable(model.classes_)[-1] else -1
        return lambda inputs: sign * model.decision_function(inputs)

    if not is_frozen and not any(
        isinstance(part, Pipeline) for part in [estimator, *estimator.get_params().values()]
    ):
        return Learner(scales.boxed, fit)
    names = [*data.before.names, *data.carried_as("fixed").names]
    return Learner(
        partial(_frame, data, list(getattr(estimator, "feature_names_in_", names)) if is_frozen else names),
        fit,
    )


def _weight_keywords(estimator: Any, weights: Floats, roles: Roles) -> dict[str, Floats]:
    """Return the keyword argument of `fit` that passes survey weights to an estimator, or a pipeline's last step."""
    if roles.weight is None:
        return {}
    name, last = estimator.steps[-1] if isinstance(estimator, Pipeline) else ("", estimator)
    if not has_fit_parameter(last, "sample_weight"):
        raise FairmapError(
            f"The estimator {type(last).__name__} cannot take weights, because its fit method has no sample_weight "
            "parameter. Choose another `estimator`, or leave out `weight`."
        )
    return {f"{name}__sample_weight".lstrip("_"): weights / weights.mean()}


def _frame(data: AuditData, names: list[str], values: Floats) -> pd.DataFrame:
    """Return the named columns of the user's frame at the audited rows, in their original types.

    The mapped columns are filled from `values`, whose first columns they are.
    """
    original = data.tables.original.table
    series = {name: original.cells(name, "which the estimator was fitted on").series for name in names}
    for j, (name, parsed) in enumerate(data.tables.before.items()):
        if name in series:
            column = parsed.values.copy()
            column[data.rows] = values[:, j]
            series[name] = parsed.column.read(original.cells(name), original.conventions).written(column)
    return pd.concat(series.values(), axis=1).iloc[data.rows]


def _is_favourable(predicted: Any, classes: Any, roles: Roles) -> Mask:
    """Return which of a fitted model's predictions are favourable.

    If the favourable label is not one of the model's `classes`, the model is taken to predict 1 or True for it.
    """

    def keys(values: Any) -> np.ndarray:
        cells = Cells(pd.Series(np.asarray(values)))
        words = map(word_key, cells.texts)
        return np.array([{"true": "1", "false": "0"}.get(word, word) for word in words])[cells.index]

    (favourable,) = keys([roles.favourable])
    return np.asarray(keys(predicted) == (favourable if favourable in keys(classes) else "1"))

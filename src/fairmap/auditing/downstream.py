"""Build the downstream model, which predicts the label in an audit. It is a built-in model or the user's own."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from fairmap.arrays import Floats, Mask
from fairmap.auditing.attackers.models import MODELS
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.auditing.metrics.use_cases import Decide, Learner
from fairmap.auditing.preparation import Prepared, Tables
from fairmap.messages import FairmapError
from fairmap.table.cells import Cells
from fairmap.table.roles import Roles
from fairmap.table.text.words import word_key


def learner_for(estimator: Any, prepared: Prepared, tables: Tables, *, needs_scores: bool) -> Learner:
    """Return a function that fits the downstream model on the mapped and the fixed columns.

    `estimator` is a key of `MODELS`, or a scikit-learn classifier. A classifier is cloned for each fit, except that a
    `FrozenEstimator` is used as it is. With `needs_scores`, the user's classifier must give scores that can be ranked.
    Without it, its predicted classes are used.
    """
    fixed = prepared.data.carried_as("fixed")
    weights = prepared.data.weights
    inputs = prepared.data.before.beside(fixed)
    scales = FeatureScales.learn(inputs.values, inputs.categorical)
    is_frozen = isinstance(estimator, FrozenEstimator)

    def matrix(values: Floats, rows: Mask) -> Floats:
        return np.hstack([values, fixed.values])[rows]

    def learn_built_in(values: Floats, rows: Mask, good: Mask) -> Decide:
        model = MODELS[estimator].fit(
            scales, matrix(values, rows), good[rows].astype(int), weights[rows], balanced=False
        )
        return lambda values, rows: model.probabilities(matrix(values, rows), 2)[:, 1]

    def estimator_input(values: Floats, rows: Mask) -> Any:
        """A fitted model or a pipeline gets the user's own data frame. A bare estimator gets encoded numbers."""
        if not is_frozen and not any(
            isinstance(part, Pipeline) for part in [estimator, *estimator.get_params().values()]
        ):
            return scales.boxed(matrix(values, rows))
        names = getattr(estimator, "feature_names_in_", None) if is_frozen else None
        return _frame(prepared, tables, inputs.names if names is None else list(names), values)[rows]

    def learn_users(values: Floats, rows: Mask, good: Mask) -> Decide:
        """Fit the user's classifier on `rows`, unless it is frozen, and return its scoring function."""
        model = estimator
        if not is_frozen:
            model = clone(estimator).fit(
                estimator_input(values, rows),
                good[rows].astype(int),
                **_weight_keywords(estimator, weights[rows], tables.roles),
            )

        def is_favourable(answers: Any) -> Mask:
            if is_frozen:
                return _is_favourable(answers, getattr(model, "classes_", answers), tables.roles)
            return np.asarray(answers) == 1

        if not needs_scores:
            return lambda values, rows: 1.0 * is_favourable(model.predict(estimator_input(values, rows)))
        if hasattr(model, "predict_proba"):
            return lambda values, rows: (
                model.predict_proba(estimator_input(values, rows)) @ is_favourable(model.classes_)
            )
        if not hasattr(model, "decision_function"):
            raise FairmapError(
                f"`approve` needs scores to rank people by, but the estimator {type(model).__name__} has neither "
                "predict_proba nor decision_function. Choose another `estimator`, or leave out `approve`."
            )
        sign = 1 if is_favourable(model.classes_)[-1] else -1
        return lambda values, rows: sign * model.decision_function(estimator_input(values, rows))

    return learn_built_in if isinstance(estimator, str) else learn_users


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


def _frame(prepared: Prepared, tables: Tables, names: list[str], values: Floats) -> pd.DataFrame:
    """Return the named columns of the user's frame at the audited rows, in their original types.

    The mapped columns are filled from `values`, which has shape (n_audited, n_mapped_columns).
    """
    original = tables.original
    series = {name: original.cells(name, "which the estimator was fitted on").series for name in names}
    for j, (name, parsed) in enumerate(prepared.before.items()):
        if name in series:
            column = parsed.values.copy()
            column[prepared.rows] = values[:, j]
            series[name] = parsed.column.read(original.cells(name), original.conventions).written(column)
    return pd.concat(series.values(), axis=1).iloc[prepared.rows]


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

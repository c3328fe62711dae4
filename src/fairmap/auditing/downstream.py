"""The model that decides in an audit's use cases: a built-in one, or the user's own."""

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
    fixed, weights = prepared.data.carried_as("fixed"), prepared.data.weights
    inputs = prepared.data.before.beside(fixed)
    scales, is_frozen = (
        FeatureScales.learn(inputs.values, inputs.categorical),
        isinstance(estimator, FrozenEstimator),
    )

    def matrix(values: Floats, rows: Mask) -> Floats:
        return np.hstack([values, fixed.values])[rows]

    def learn_built_in(values: Floats, rows: Mask, good: Mask) -> Decide:
        model = MODELS[estimator].fit(
            scales, matrix(values, rows), good[rows].astype(int), weights[rows], balanced=False
        )
        return lambda values, rows: model.probabilities(matrix(values, rows), 2)[:, 1]

    def shown(values: Floats, rows: Mask) -> Any:
        if not is_frozen and not any(
            isinstance(part, Pipeline) for part in [estimator, *estimator.get_params().values()]
        ):
            return scales.boxed(matrix(values, rows))
        names = getattr(estimator, "feature_names_in_", None) if is_frozen else None
        return _frame(prepared, tables, inputs.names if names is None else list(names), values)[rows]

    def learn_users(values: Floats, rows: Mask, good: Mask) -> Decide:
        model = estimator
        if not is_frozen:
            model = clone(estimator).fit(
                shown(values, rows),
                good[rows].astype(int),
                **_weighing(estimator, weights[rows], tables.roles),
            )

        def is_favourable(answers: Any) -> Mask:
            return _is_favourable(answers, tables.roles) if is_frozen else np.asarray(answers) == 1

        if not needs_scores:
            return lambda values, rows: 1.0 * is_favourable(model.predict(shown(values, rows)))
        if hasattr(model, "predict_proba"):
            return lambda values, rows: (
                model.predict_proba(shown(values, rows)) @ is_favourable(model.classes_)
            )
        if not hasattr(model, "decision_function"):
            raise FairmapError(
                "`approve` needs scores, and the estimator has no predict_proba or decision_function."
            )
        sign = 1 if is_favourable(model.classes_)[-1] else -1
        return lambda values, rows: sign * model.decision_function(shown(values, rows))

    return learn_built_in if isinstance(estimator, str) else learn_users


def _weighing(estimator: Any, weights: Floats, roles: Roles) -> dict[str, Floats]:
    """The keyword that gives a survey's weights to an estimator, or to a pipeline's last step."""
    if roles.weight is None:
        return {}
    name, last = estimator.steps[-1] if isinstance(estimator, Pipeline) else ("", estimator)
    if not has_fit_parameter(last, "sample_weight"):
        raise FairmapError(f"The estimator {type(last).__name__} cannot take weights. Choose another.")
    return {f"{name}__sample_weight".lstrip("_"): weights / weights.mean()}


def _frame(prepared: Prepared, tables: Tables, names: list[str], values: Floats) -> pd.DataFrame:
    """These columns of the user's own frame, in its types, with `values` in the mapped ones."""
    original = tables.original
    cells = {name: original.cells(name, "which the estimator was fitted on").series for name in names}
    for j, (name, parsed) in enumerate(prepared.before.items()):
        if name in cells:
            column = parsed.values.copy()
            column[prepared.rows] = values[:, j]
            cells[name] = parsed.column.read(original.cells(name), original.conventions).written(column)
    return pd.concat(cells.values(), axis=1).iloc[prepared.rows]


def _is_favourable(predicted: Any, roles: Roles) -> Mask:
    """A fitted model answers in the label's own words, or else with 1 or True for the favourable one."""
    cells, favourable = Cells(pd.Series(np.asarray(predicted))), word_key(str(roles.favourable))
    keys = [word_key(text) for text in cells.texts]
    wanted = [favourable] if favourable in ("0", "1", "false", "true") else [favourable, "1", "true"]
    return np.isin(keys, wanted)[cells.index]

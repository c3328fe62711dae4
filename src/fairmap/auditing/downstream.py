"""The model that decides in an audit's use cases: a built-in one, or the user's own."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from fairmap.arrays import Floats, Mask
from fairmap.auditing.attackers.models import MODELS
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.auditing.metrics.use_cases import Decide, Learner
from fairmap.auditing.preparation import Prepared, Tables
from fairmap.table.cells import Cells
from fairmap.table.roles import Roles
from fairmap.table.text.words import word_key


def learner_for(estimator: Any, prepared: Prepared, tables: Tables) -> Learner:
    fixed = prepared.data.carried_as("fixed")
    inputs = prepared.data.before.beside(fixed)
    scales, is_frozen = (
        FeatureScales.learn(inputs.values, inputs.categorical),
        isinstance(estimator, FrozenEstimator),
    )

    def matrix(values: Floats, rows: Mask) -> Floats:
        return np.hstack([values, fixed.values])[rows]

    def learn_built_in(values: Floats, rows: Mask, good: Mask) -> Decide:
        predict = MODELS[estimator].fit(scales, matrix(values, rows), good[rows].astype(int), balanced=False)
        return lambda values, rows: predict(matrix(values, rows)) == 1

    def shown(values: Floats, rows: Mask) -> Any:
        if not is_frozen and not any(
            isinstance(part, Pipeline) for part in [estimator, *estimator.get_params().values()]
        ):
            return scales.boxed(matrix(values, rows))
        names = getattr(estimator, "feature_names_in_", None) if is_frozen else None
        return _frame(prepared, tables, inputs.names if names is None else list(names), values)[rows]

    def learn_users(values: Floats, rows: Mask, good: Mask) -> Decide:
        if is_frozen:
            return lambda values, rows: _is_favourable(estimator.predict(shown(values, rows)), tables.roles)
        model = clone(estimator).fit(shown(values, rows), good[rows].astype(int))
        return lambda values, rows: np.asarray(model.predict(shown(values, rows))) == 1

    return learn_built_in if isinstance(estimator, str) else learn_users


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

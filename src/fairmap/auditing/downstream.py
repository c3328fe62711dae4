"""The model that decides in an audit's use cases: a built-in one, or the user's own."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from fairmap.arrays import Floats, Ints
from fairmap.auditing.attackers.models import MODELS, Predict
from fairmap.auditing.attackers.space import Space
from fairmap.auditing.metrics.use_cases import Learner
from fairmap.auditing.pairing import Pairing
from fairmap.auditing.views import own_columns
from fairmap.messages import quietly
from fairmap.table.columns import CategoryColumn
from fairmap.table.roles import Roles
from fairmap.table.table import Table


def learner_for(estimator: Any, pairing: Pairing, original: Table, roles: Roles) -> Learner:
    inputs = pairing.subject.before.beside(pairing.subject.fixed)
    space = Space.learn(inputs.values, inputs.categorical)
    if isinstance(estimator, str):
        return lambda values, classes: MODELS[estimator].fit(space, values, classes, balanced=False)
    with quietly():
        columns = pairing.columns + own_columns(original, pairing.subject.fixed.names, roles)

    def shown(values: Floats) -> Any:
        if not isinstance(estimator, Pipeline):
            return space.boxed(values)
        frame = pd.DataFrame(values, columns=inputs.names)
        for column in columns:
            if isinstance(column, CategoryColumn):
                frame[column.name] = frame[column.name].map(column.label, na_action="ignore")
        return frame

    def learn(values: Floats, classes: Ints) -> Predict:
        model = clone(estimator).fit(shown(values), classes)
        return lambda values: np.asarray(model.predict(shown(values)))

    return learn

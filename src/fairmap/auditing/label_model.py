"""The model that an audit trains to predict the label. Every metric of its fairness or its accuracy shares it."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.attackers.cross_validation import CrossValidated
from fairmap.auditing.attackers.models import MODELS, REGRESSORS, Learner
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.auditing.data import AuditData
from fairmap.auditing.metrics.decisions import Rates, rates
from fairmap.auditing.metrics.estimates import top_share
from fairmap.auditing.users_estimator import learner_from
from fairmap.table.learning import label_as_number
from fairmap.table.table import Table
from fairmap.table.text.words import word_key


class LabelModel:
    """Cross-validated models of the label, on any version of the mapped columns together with the fixed ones."""

    def __init__(self, data: AuditData, label: Floats, estimator: Any, approve: float | None) -> None:
        """`label` has 1, 0 or NaN for each audited row, or an amount if `data` has no favourable label.

        `estimator` is a key of `MODELS`, or a scikit-learn classifier. Its best-scoring share `approve` is approved, or
        by default the rows whose score is over 0.5.
        """
        self.data, self.label, self.estimator, self.approve = data, label, estimator, approve
        self._trained: dict[tuple[bytes, ...], CrossValidated] = {}

    @classmethod
    def of(cls, data: AuditData, estimator: Any, approve: float | None) -> "LabelModel | None":
        """Return the model of the table's label, or None unless that has a favourable value or is an amount."""
        if data.label is not None:
            return cls(data, data.label, estimator, approve)
        amounts = data.tables.original.amounts
        return None if amounts is None else cls(data, amounts[data.rows], estimator, approve)

    @cached_property
    def written_label(self) -> Floats:
        """The mapped table's label, coded like `label`. It is `label` if that table has none that can be read."""
        data, tables = self.data, self.data.tables
        if tables.mapped is None or (name := tables.original.roles.label) not in tables.carried:
            return self.label
        if tables.original.outcome is None:
            amounts = label_as_number(tables.mapped, tables.original.roles)
            return self.label if amounts is None else amounts[data.partners]
        # A written label means what the same text means in the original.
        meanings = (
            pd.Series(tables.original.outcome, _keys(tables.original.table, name)).groupby(level=0).first()
        )
        written = meanings.reindex(_keys(tables.mapped, name)[data.partners]).to_numpy()
        return self.label if np.isnan(written).all() else written

    def trained(self, values: Floats, label: Floats, donor_folds: Ints | None = None) -> CrossValidated:
        """Return the models that are trained on these values and labels. No model is trained twice."""
        donor_folds = self.data.folds if donor_folds is None else donor_folds
        if (key := (values.tobytes(), label.tobytes(), donor_folds.tobytes())) not in self._trained:
            self._trained[key] = CrossValidated(
                self._learner, values, label, self.data.folds, self.data.weights, donor_folds
            )
        return self._trained[key]

    @cached_property
    def original(self) -> CrossValidated:
        return self.trained(self.data.before.values, self.label)

    def decide(self, values: Floats, model: CrossValidated | None = None) -> Mask:
        """Return which rows of `values` get a favourable decision from `model`, which by default is `original`."""
        scores = (model or self.original).predict(values)
        return scores > 0.5 if self.approve is None else top_share(scores, self.data.weights, self.approve)

    def rates(self, decisions: Mask) -> Rates:
        """Measure the audited rows' `decisions` against the original labels, on the rows that have a label."""
        data, known = self.data, ~np.isnan(self.label)
        return rates(
            decisions[known],
            self.label[known] == 1,
            data.groups[known],
            data.group_names,
            data.weights[known],
            data.people[known],
        )

    @cached_property
    def _learner(self) -> Learner:
        """The learner of each row's score or amount, from the values of the mapped columns."""
        fixed = self.data.carried_as("fixed")
        inputs = self.data.before.beside(fixed)
        scales = FeatureScales.learn(inputs.values, inputs.categorical)
        if self.data.label is None:
            encode, fit = REGRESSORS["trees"].regressor(scales)
        elif isinstance(self.estimator, str):
            encode, fit_classes = MODELS[self.estimator].classifier(scales, 2, balanced=False)

            def fit(inputs: Floats, label: Floats, weights: Floats) -> Any:
                probabilities = fit_classes(inputs, label, weights)
                return lambda inputs: probabilities(inputs)[:, 1]
        else:
            encode, fit = learner_from(
                self.estimator, self.data, scales, needs_scores=self.approve is not None
            )
        return Learner(lambda values: encode(np.hstack([values, fixed.values])), fit)


def labels_changed(data: AuditData) -> float | None:
    """Return the weighted share of the audited labels that differ, or None unless the mapped table has the label."""
    tables, name = data.tables, data.tables.original.roles.label
    if tables.mapped is None or name not in tables.carried:
        return None
    is_changed = _keys(tables.original.table, name)[data.rows] != _keys(tables.mapped, name)[data.partners]
    return float(np.average(is_changed, weights=data.weights))


def _keys(table: Table, name: str) -> np.ndarray:
    """Return each row's label as text, with its case and spacing normalised."""
    cells = table.cells(name)
    return np.array(list(map(word_key, cells.texts)), object)[cells.index]

"""The classifiers that attack a table or decide on its rows, by name."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.attackers.scales import FeatureScales

_LARGE = 2000  # rows that can spare some for early stopping
_MANY_CLASSES = 10  # each has trees of its own, and past this many too few rows for large ones


@contextmanager
def small_models() -> Iterator[None]:
    """The setting in which the audit's models are fitted.

    They get one thread, since they are small and OpenMP crawls when anything else shares the cores. Products of
    huge numbers may overflow, and then show nothing.
    """
    with threadpool_limits(1), np.errstate(over="ignore", invalid="ignore"):
        yield


def _trees(categorical: Mask, stops_early: bool, classes: int) -> Any:
    return HistGradientBoostingClassifier(
        categorical_features=categorical,
        early_stopping=stops_early,
        n_iter_no_change=8,
        max_leaf_nodes=31 if classes <= _MANY_CLASSES else 8,
        max_depth=None if stops_early else 3,
        max_iter=100 if stops_early else 60,
        random_state=0,
    )


@dataclass(frozen=True)
class Classifier:
    estimator: Any
    inputs: Callable[[Floats], Floats]

    def __call__(self, values: Floats) -> Ints:
        return self.estimator.predict(self.inputs(values))

    def probabilities(self, values: Floats, classes: int) -> Floats:
        """Rows x classes. A model that gives none is sure of its guess."""
        if not hasattr(self.estimator, "predict_proba"):
            return np.eye(classes)[self(values)]
        found = np.zeros((len(values), classes))
        found[:, self.estimator.classes_] = self.estimator.predict_proba(self.inputs(values))
        return found


@dataclass(frozen=True)
class ClassifierRecipe:
    view: Callable[[FeatureScales, Floats], Floats]
    build: Callable[[Mask, bool, int], Any]
    most_rows: int | None = None

    def fit(
        self,
        scales: FeatureScales,
        values: Floats,
        classes: Ints,
        weights: Floats | None = None,
        *,
        balanced: bool,
    ) -> Classifier:
        step = len(values) // self.most_rows + 1 if self.most_rows else 1
        inputs, classes = self.view(scales, values[::step]), classes[::step]
        counts = np.unique(classes, return_counts=True)[1]
        varied = np.fmax.reduce(inputs, axis=0, initial=-np.inf) > np.fmin.reduce(
            inputs, axis=0, initial=np.inf
        )
        varied |= np.isnan(inputs).any(axis=0) & ~np.isnan(inputs).all(axis=0)
        if len(counts) < 2 or not varied.any():
            known = classes if len(classes) else np.zeros(1, int)
            return Classifier(
                DummyClassifier(strategy="most_frequent").fit(known, known), lambda values: values
            )
        categorical = scales.categorical[varied] if self.view is FeatureScales.coded else varied
        estimator = self.build(categorical, bool(len(inputs) > _LARGE and counts.min() >= 10), len(counts))
        weights = np.ones(len(classes)) if weights is None else weights[::step] + 1e-12
        weights = weights / np.bincount(classes, weights)[classes] if balanced else weights
        weights = weights / weights.mean() if np.ptp(weights) else None
        with warnings.catch_warnings():
            # A model that has not quite converged is still a fair attacker.
            warnings.simplefilter("ignore", ConvergenceWarning)
            estimator.fit(inputs[:, varied], classes, sample_weight=weights)
        return Classifier(estimator, lambda values: self.view(scales, values)[:, varied])


MODELS = {
    "trees": ClassifierRecipe(FeatureScales.coded, _trees),
    "linear": ClassifierRecipe(
        FeatureScales.smooth, lambda *_: LogisticRegression(C=0.3, max_iter=150, tol=1e-3)
    ),
    # The rest have the settings of Table 8 of Fair Mapping, except that the network stops early on a long table.
    "boosting": ClassifierRecipe(FeatureScales.boxed, lambda *_: GradientBoostingClassifier(random_state=0)),
    "svm": ClassifierRecipe(FeatureScales.boxed, lambda *_: SVC(), most_rows=6000),
    "mlp": ClassifierRecipe(
        FeatureScales.boxed, lambda _, large, __: MLPClassifier(early_stopping=large, random_state=0)
    ),
    "tree": ClassifierRecipe(FeatureScales.boxed, lambda *_: DecisionTreeClassifier(random_state=0)),
    "logistic": ClassifierRecipe(FeatureScales.boxed, lambda *_: LogisticRegression(max_iter=200)),
}
#: "traces" is the attacker who knows the field, and sees the signs of a made-up row.
PANELS = {
    "fast": ("trees", "linear", "traces"),
    "comparison": ("boosting", "svm"),
    "fairness": ("mlp", "tree", "logistic"),
}

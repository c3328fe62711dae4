"""The built-in classifiers, by name. They serve as attackers, and as models that predict the label."""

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

# With more training rows than this, a model can spare some of them for early stopping.
_LARGE = 2000
# Boosting grows separate trees for each class. With more classes than this, each has too few rows for large trees.
_MANY_CLASSES = 10


@contextmanager
def small_models() -> Iterator[None]:
    """Limit the enclosed code to one thread and silence overflow warnings, for fitting the audit's models.

    The models are small, and OpenMP becomes very slow when anything else shares the cores. A product of huge numbers
    may overflow, which only makes that feature uninformative.
    """
    with threadpool_limits(1), np.errstate(over="ignore", invalid="ignore"):
        yield


def _trees(categorical: Mask, stops_early: bool, classes: int) -> Any:
    """Return unfitted boosted trees. Without early stopping they are shallower and fewer, to limit overfitting."""
    return HistGradientBoostingClassifier(
        categorical_features=categorical,
        early_stopping=stops_early,
        learning_rate=0.2,
        n_iter_no_change=4,
        max_leaf_nodes=31 if classes <= _MANY_CLASSES else 8,
        max_depth=None if stops_early else 3,
        max_iter=50 if stops_early else 30,
        random_state=0,
    )


@dataclass(frozen=True)
class Classifier:
    """A fitted classifier that takes parsed values with shape (n_rows, n_columns). Calling it predicts classes."""

    estimator: Any
    inputs: Callable[[Floats], Floats]  # turns parsed values into the estimator's input matrix

    def __call__(self, values: Floats) -> Ints:
        return self.estimator.predict(self.inputs(values))

    def probabilities(self, values: Floats, classes: int) -> Floats:
        """Return probabilities with shape (n_rows, classes). A model that has none gives 1 to its predicted class."""
        if not hasattr(self.estimator, "predict_proba"):
            return np.eye(classes)[self(values)]
        probabilities = np.zeros((len(values), classes))
        probabilities[:, self.estimator.classes_] = self.estimator.predict_proba(self.inputs(values))
        return probabilities


@dataclass(frozen=True)
class ClassifierRecipe:
    """How to build one kind of classifier, and how to encode its inputs."""

    view: Callable[[FeatureScales, Floats], Floats]  # the method of `FeatureScales` that encodes the inputs
    # Makes the unfitted estimator from: a mask of the categorical inputs, whether there are enough rows for early
    # stopping, and the number of classes.
    build: Callable[[Mask, bool, int], Any]
    most_rows: int | None = None  # a slow model is trained on at most this many evenly spaced rows

    def fit(
        self,
        scales: FeatureScales,
        values: Floats,
        classes: Ints,
        weights: Floats | None = None,
        *,
        balanced: bool,
    ) -> Classifier:
        """Fit a classifier to `values`, with shape (n_rows, n_columns), and `classes`, with shape (n_rows,).

        With `balanced`, every class gets the same total weight. Constant inputs are left out. If no input varies, or
        there is only one class, the result always predicts the commonest class.
        """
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
        if balanced:
            weights = weights / np.bincount(classes, weights)[classes]
        weights = weights / weights.mean() if np.ptp(weights) else None
        with warnings.catch_warnings():
            # A model that has not quite converged is still a useful attacker, so the user need not be warned.
            warnings.simplefilter("ignore", ConvergenceWarning)
            estimator.fit(inputs[:, varied], classes, sample_weight=weights)
        return Classifier(estimator, lambda values: self.view(scales, values)[:, varied])


MODELS = {
    "trees": ClassifierRecipe(FeatureScales.coded, _trees),
    "linear": ClassifierRecipe(
        FeatureScales.smooth, lambda *_: LogisticRegression(C=0.3, max_iter=150, tol=1e-3)
    ),
    # The remaining models have the settings of Table 8 of the Fair Mapping paper, except that the neural network stops
    # early on a long table.
    "boosting": ClassifierRecipe(FeatureScales.boxed, lambda *_: GradientBoostingClassifier(random_state=0)),
    "svm": ClassifierRecipe(FeatureScales.boxed, lambda *_: SVC(), most_rows=6000),
    "mlp": ClassifierRecipe(
        FeatureScales.boxed, lambda _, large, __: MLPClassifier(early_stopping=large, random_state=0)
    ),
    "tree": ClassifierRecipe(FeatureScales.boxed, lambda *_: DecisionTreeClassifier(random_state=0)),
    "logistic": ClassifierRecipe(FeatureScales.boxed, lambda *_: LogisticRegression(max_iter=200)),
}
#: Named sets of attackers. "traces" is not in `MODELS`: it is the attacker in `forensic.py`, which also sees the
#: attacker features.
PANELS = {
    "fast": ("trees", "linear", "traces"),
    "comparison": ("boosting", "svm"),
    "fairness": ("mlp", "tree", "logistic"),
}

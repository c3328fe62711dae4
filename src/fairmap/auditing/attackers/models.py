"""The built-in models, by name. They serve as attackers, and as models that predict the label."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.cores import one_thread

# With more training rows than this, a model can spare some of them for early stopping.
_LARGE = 2000
# A boosted tree has a leaf for this many training rows of each class, within these limits. On a few thousand rows,
# larger trees guess no better, and the time grows with the number of leaves.
_ROWS_A_LEAF, _FEWEST_LEAVES, _MOST_LEAVES = 200, 8, 31

#: A fitted model. It takes the encoded inputs of some rows, and returns a prediction for each.
Predict = Callable[[Any], Floats]


class Learner(NamedTuple):
    """A way to fit a model. Encoding is a step of its own, so that a table is encoded once for all its folds."""

    encode: Callable[[Floats], Any]  # turns parsed values into inputs, whose rows a mask can select
    fit: Callable[
        [Any, Floats, Floats], Predict
    ]  # takes the inputs, targets and weights of the training rows


@contextmanager
def small_models() -> Iterator[None]:
    """Prepare for fitting the audit's models: use one thread, and silence the warnings that do not concern the user.

    OpenMP becomes very slow on small models if anything shares the cores. A product of huge numbers may overflow, which
    only makes that feature uninformative. A model that has not quite converged is still a useful attacker.
    """
    with one_thread(), np.errstate(over="ignore", invalid="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield


def _stops_early(counts: Ints) -> bool:
    return bool(counts.sum() > _LARGE and counts.min() >= 10)


def _boosted(kind: type, categorical: Mask, counts: Ints) -> Any:
    """Return unfitted boosted trees. Without early stopping they are shallower and fewer, to limit overfitting."""
    stops_early = _stops_early(counts)
    return kind(
        categorical_features=categorical,
        early_stopping=stops_early,
        learning_rate=0.3 if stops_early else 0.4,
        n_iter_no_change=3,
        max_leaf_nodes=int(np.clip(counts.mean() // _ROWS_A_LEAF, _FEWEST_LEAVES, _MOST_LEAVES)),
        max_depth=None if stops_early else 3,
        max_iter=40 if stops_early else 14,
        random_state=0,
    )


@dataclass(frozen=True)
class ClassifierRecipe:
    """How to build one kind of model, and how to encode its inputs."""

    view: Callable[[FeatureScales, Floats], Floats]  # the method of `FeatureScales` that encodes the inputs
    # Makes the unfitted estimator from a mask of the categorical inputs, and the training rows of each class.
    build: Callable[[Mask, Ints], Any]
    most_rows: int | None = None  # a slow model is trained on at most this many evenly spaced rows

    def classifier(self, scales: FeatureScales, n_classes: int, *, balanced: bool) -> Learner:
        """Return a learner of probabilities, with shape (n_rows, n_classes).

        With `balanced`, every class gets the same total weight. A model that has no probabilities gives 1 to its
        predicted class, and one that has nothing to learn from gives 1 to the commonest class.
        """

        def fit(inputs: Floats, target: Floats, weights: Floats) -> Predict:
            kept = slice(None, None, len(inputs) // self.most_rows + 1 if self.most_rows else 1)
            classes, weights = target[kept].astype(int), weights[kept] + 1e-12
            counts = np.bincount(classes, minlength=n_classes)
            if balanced:
                weights = weights / np.bincount(classes, weights)[classes]
            model, varied = self._fitted(scales, inputs[kept], classes, weights, counts[counts > 0])

            def probabilities(inputs: Floats) -> Floats:
                if not hasattr(model, "predict_proba"):
                    guesses = (
                        [counts.argmax()] * len(inputs) if model is None else model.predict(inputs[:, varied])
                    )
                    return np.eye(n_classes)[guesses]
                result = np.zeros((len(inputs), n_classes))
                result[:, model.classes_] = model.predict_proba(inputs[:, varied])
                return result

            return probabilities

        return Learner(partial(self.view, scales), fit)

    def regressor(self, scales: FeatureScales) -> Learner:
        """Return a learner of amounts. A model that has nothing to learn from predicts the mean."""

        def fit(inputs: Floats, target: Floats, weights: Floats) -> Predict:
            model, varied = self._fitted(scales, inputs, target, weights, np.array([len(target)]))
            if model is None:
                return lambda inputs: np.full(len(inputs), target @ weights / (weights.sum() or 1))
            return lambda inputs: model.predict(inputs[:, varied])

        return Learner(partial(self.view, scales), fit)

    def fit(
        self, scales: FeatureScales, values: Floats, classes: Ints, *, balanced: bool
    ) -> Callable[[Floats], Ints]:
        """Fit one classifier to all of `values`, and return the function that predicts the classes of other values."""
        encode, fit = self.classifier(scales, classes.max(initial=0) + 1, balanced=balanced)
        with small_models():
            predict = fit(encode(values), 1.0 * classes, np.ones(len(classes)))
        return lambda values: predict(encode(values)).argmax(axis=1)

    def _fitted(
        self, scales: FeatureScales, inputs: Floats, target: Any, weights: Floats, counts: Ints
    ) -> tuple[Any, Mask]:
        """Return the estimator fitted on the inputs that vary, and a mask of those. It is None if nothing varies."""
        filled = np.nan_to_num(
            inputs, nan=-1
        )  # only the trees' inputs have blanks, and their codes start at 0
        varied = (filled != filled[:1]).any(axis=0)
        if not varied.any() or not np.ptp(target):
            return None, varied
        model = self.build(scales.categorical[varied] if self.view is FeatureScales.coded else varied, counts)
        with config_context(skip_parameter_validation=True):
            model.fit(
                inputs[:, varied], target, sample_weight=weights / weights.mean() if np.ptp(weights) else None
            )
        return model, varied


MODELS = {
    "trees": ClassifierRecipe(FeatureScales.coded, partial(_boosted, HistGradientBoostingClassifier)),
    "linear": ClassifierRecipe(
        FeatureScales.smooth, lambda *_: LogisticRegression(C=0.3, max_iter=150, tol=1e-3)
    ),
    # The remaining models have the settings of Table 8 of the Fair Mapping paper, except that the neural network stops
    # early on a long table.
    "boosting": ClassifierRecipe(FeatureScales.boxed, lambda *_: GradientBoostingClassifier(random_state=0)),
    "svm": ClassifierRecipe(FeatureScales.boxed, lambda *_: SVC(), most_rows=6000),
    "mlp": ClassifierRecipe(
        FeatureScales.boxed,
        lambda _, counts: MLPClassifier(early_stopping=_stops_early(counts), random_state=0),
    ),
    "tree": ClassifierRecipe(FeatureScales.boxed, lambda *_: DecisionTreeClassifier(random_state=0)),
    "logistic": ClassifierRecipe(FeatureScales.boxed, lambda *_: LogisticRegression(max_iter=200)),
}
#: The models of an amount: a numeric label, or a continuous sensitive attribute.
REGRESSORS = {
    "trees": ClassifierRecipe(FeatureScales.coded, partial(_boosted, HistGradientBoostingRegressor)),
    "linear": ClassifierRecipe(FeatureScales.smooth, lambda *_: Ridge(30)),
}
#: Named sets of attackers. "traces" is not in `MODELS`: it is the attacker in `forensic.py`, which also sees the
#: attacker features.
PANELS = {
    "fast": ("trees", "linear", "traces"),
    "comparison": ("boosting", "svm"),
    "fairness": ("mlp", "tree", "logistic"),
}

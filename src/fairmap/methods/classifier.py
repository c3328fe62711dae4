"""`FairClassifier`: a scikit-learn classifier whose decisions are corrected by a `DecisionRepair`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, fields
from itertools import combinations
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from scipy.special import softmax
from scipy.stats import ks_2samp
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import accuracy_score
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, assert_all_finite, get_tags, indexable
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from fairmap.arrays import Floats, Ints
from fairmap.auditing.deciding import is_reversed
from fairmap.auditing.metrics.estimates import auc_estimate
from fairmap.messages import FairmapError, listed, quoted
from fairmap.methods.decision import DecisionRepair
from fairmap.methods.decision_classes import ClassRepair
from fairmap.methods.estimator import Name, Names
from fairmap.models.decisions.problem import CRITERION_NAMES
from fairmap.table.frames import to_pandas
from fairmap.table.roles import Header, as_list
from fairmap.transport.explanation import Explanation

_SCORE, _LABEL, _DECISION = "(score)", "(label)", "(decision)"
# The folds' models count as unlike each other if a test of their scores' distributions gives a p-value under this.
_UNLIKE_P = 0.003
# Equal rows count as copies if there are more distinct rows than this, and at most this share of those has both labels.
_FEWEST_DISTINCT, _MOST_MIXED = 100, 0.02


@dataclass(eq=False, repr=False)
class FairClassifier(MetaEstimatorMixin, ClassifierMixin, BaseEstimator):
    """A classifier that makes the most accurate fair decisions from another classifier's scores.

    It takes the place of Fairlearn's ``ThresholdOptimizer``. The estimator is fitted on all the rows, and the
    correction on its cross-validated scores, which behave like the scores of new people. Some estimators, such as a
    small tree or a perceptron, score on another scale in every fold. Those are fitted on one half of the rows, and the
    correction on the other. Copies of a row stay in one fold. The same record always gets the same prediction.

    With more than two classes, each class's rate is made equal in all groups, to within `tolerance`. Under "parity"
    that is the share of a group that gets the class, and under "opportunity" the share of the people with that label
    who get it. No class is then favourable, so the keywords that refer to approvals, and `explain`, cannot be used.

    Parameters
    ----------
    estimator : classifier
        It must have ``predict_proba`` or ``decision_function``. It is given `X` as it is, except that a blind
        classifier leaves out the `sensitive` columns.
    sensitive : str, int or list of them, optional
        The columns of `X` that hold the groups. Leave it out if you pass `sensitive_features` to `fit` instead.
    privileged, cut, group : optional
        How the groups are formed, as for `DecisionRepair`.
    favourable : value, optional
        The class that is the good outcome. The default is 1 or True. With other classes it must be named, unless the
        result does not depend on it: that is so for parity or odds, without `min_ratio`, `approve`, `cutoff` or
        `monotone`. The score is then that of ``classes_[1]``.
    criterion, tolerance, min_ratio, max_adjustment, blind, monotone, randomise, keep : optional
        The fairness to reach, and how, as for `DecisionRepair`.
    approve, cutoff : float, optional
        The share of people to approve, or a cut-off on the estimator's score. With neither, the cut-off is a
        calibrated probability of 0.5, which gives the highest accuracy.
    prefit : bool, default=False
        Use the estimator as it is, and fit only the correction. The rows should then be new to it. Wrapping it in
        scikit-learn's ``FrozenEstimator`` does the same, and also survives cloning, as in ``GridSearchCV``.
    cv : int or splitter, default=3
        The folds for the cross-validated scores.
    random_state : int, optional
        The seed, which only `randomise` uses.

    Attributes
    ----------
    estimator_ : classifier
        The fitted estimator.
    repair_ : DecisionRepair
        The fitted correction. Its ``held_out_`` has the accuracy and the gaps, and its score column is "(score)".
        With more than two classes it is a ``ClassRepair``, which has ``held_out_`` and ``unmet_`` too.
    classes_ : ndarray of shape (n_classes,)
    cutoff_ : float or None
        The cut-off on the corrected score, if there are two classes.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from fairmap import FairClassifier
    >>> from fairmap.datasets import make_loans
    >>> loans = make_loans(3000)
    >>> X, y, sex = loans[["age", "years_of_education", "hours"]], loans["approved"], loans["sex"]
    >>> fair = FairClassifier(LogisticRegression(), tolerance=0.02).fit(X, y, sensitive_features=sex)
    >>> rates = (fair.predict(X, sensitive_features=sex) == "yes").tolist()
    >>> bool(loans.assign(rate=rates).groupby("sex")["rate"].mean().std() < 0.03)
    True
    """

    estimator: Any
    _: KW_ONLY
    sensitive: Names = None
    privileged: Any = None
    cut: Mapping[Name, Any] | None = None
    group: Mapping[Name, Mapping[str, Any]] | None = None
    favourable: Any = None
    criterion: str = "parity"
    tolerance: float = 0.0
    min_ratio: float | None = None
    max_adjustment: float | None = None
    blind: bool = False
    monotone: Mapping[Name, int] | None = None
    randomise: bool = False
    keep: Names = None
    approve: float | None = None
    cutoff: float | None = None
    prefit: bool = False
    cv: Any = 3
    random_state: int | None = None

    # With metadata routing enabled, a Pipeline or a search passes `sensitive_features` on without being asked to.
    __metadata_request__fit = {"sensitive_features": True, "groups": True}  # noqa: RUF012
    __metadata_request__predict = {"sensitive_features": True}  # noqa: RUF012
    __metadata_request__score = __metadata_request__decision_function = {"sensitive_features": True}  # noqa: RUF012

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, sensitive_features: Any = None, groups: Any = None
    ) -> Self:
        """Fit the estimator and the correction.

        Parameters
        ----------
        X : table or array of shape (n_rows, n_columns)
        y : array of shape (n_rows,)
            The labels, of two or more classes.
        sample_weight : array, optional
            A weight for each row. The estimator must take it too.
        sensitive_features : array, series or table, optional
            Each row's group, in place of `sensitive` columns in `X`. A map inside the estimator is given it too.
        groups : array, optional
            Labels that keep related rows, such as one person's, in the same fold, as for ``GroupKFold``.

        Returns
        -------
        self
        """
        if y is None:
            raise FairmapError("FairClassifier requires y to be passed, but the target y is None.")
        y = column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        self._check_classes()
        if self.sensitive is None and sensitive_features is None:
            raise FairmapError(
                "Pass each row's group as `sensitive_features`, or name its column with `sensitive`."
            )
        rows, outputs = self._fit_estimator(self._features(X), y, sample_weight, groups, sensitive_features)
        validate_data(self, X, skip_check_array=True)
        shared = {f.name: getattr(self, f.name) for f in fields(self) if hasattr(DecisionRepair, f.name)}
        # The estimator has already accepted the rows, and a classifier is not expected to refuse unusual ones.
        repair = DecisionRepair(**shared, score=_SCORE, decision_column=_DECISION, allow_drift=True)
        if len(rows) < len(y):
            X, y, sample_weight, sensitive_features = (
                _at(part, rows) for part in (X, y, sample_weight, sensitive_features)
            )
        self.repair_: DecisionRepair | ClassRepair
        self.cutoff_: float | None = None
        if len(self.classes_) > 2:
            self.repair_ = ClassRepair.fit(
                repair, self._table(X, outputs), outputs, self.classes_, y, sample_weight, sensitive_features
            )
            return self
        is_good = y == self.classes_[self._good]
        table = self._table(X, outputs).assign(**{_LABEL: is_good})
        if is_reversed(auc_estimate(is_good, table[_SCORE].to_numpy(), np.ones(len(y))), 1.0 * is_good):
            raise FairmapError(
                "The estimator gives its higher scores to the wrong class. Check that it was trained on the same "
                "outcome as `y`."
            )
        repair.set_params(label=_LABEL, favourable=True)
        self.repair_ = repair.fit(table, sample_weight=sample_weight, sensitive_features=sensitive_features)
        self.cutoff_ = repair.cutoff_
        return self

    def _check_classes(self) -> None:
        """Raise `FairmapError` if the keywords do not suit `classes_`."""
        classes = self.classes_.tolist()
        if len(classes) < 2:
            raise FairmapError("A classifier needs at least two classes, and y has 1 class.")
        one_sided = [
            name for name in ("min_ratio", "approve", "cutoff", "monotone") if getattr(self, name) is not None
        ]
        if len(classes) > 2:
            binary = [name for name in ("favourable", "max_adjustment") if getattr(self, name) is not None]
            if binary := one_sided + binary + ["randomise"] * bool(self.randomise):
                raise FairmapError(
                    f"{listed(binary)} can be used only with two classes, and y has {len(classes)}. Leave that out, or "
                    "merge the classes into a good outcome and a bad one."
                )
        elif self.favourable is not None and self.favourable not in classes:
            raise FairmapError(f"`favourable` {quoted(self.favourable)} is not one of {listed(classes)}.")
        elif (
            self.favourable is None
            and classes != [0, 1]
            and (one_sided or CRITERION_NAMES.get(self.criterion) == "opportunity")
        ):
            raise FairmapError(
                f"Say which of the classes {listed(classes)} is the good outcome, with `favourable`."
            )

    def _fit_estimator(
        self, features: Any, y: Any, weights: Any, groups: Any, sensitive: Any
    ) -> tuple[Ints, Any]:
        """Set `estimator_`. Return the rows to fit the correction on, and outputs by a model that did not see them."""
        everyone = np.arange(len(y))
        if self.prefit or isinstance(self.estimator, FrozenEstimator):
            known = getattr(self.estimator, "classes_", self.classes_)
            if np.asarray(known).tolist() != self.classes_.tolist():
                raise FairmapError(
                    f"The fitted estimator has the classes {listed(known)}, but y has {listed(self.classes_)}. Pass "
                    "the outcomes in the coding that it was trained on."
                )
            self.estimator_ = self.estimator
            return everyone, self._outputs(self.estimator_, features, sensitive)

        def fitted_on(rows: Ints) -> Any:
            part, part_weights, part_sensitive = (
                _at(values, rows) for values in (features, weights, sensitive)
            )
            with _routing(self.estimator, part_sensitive) as routed:
                return clone(self.estimator).fit(
                    part, y[rows], **_weight_keyword(self.estimator, part_weights), **routed
                )

        def outputs_at(estimator: Any, rows: Ints) -> Any:
            return self._outputs(estimator, _at(features, rows), _at(sensitive, rows))

        if groups is None and isinstance(self.cv, Integral):
            groups = _copies(features, y)
        folds = self._folds(self.cv, features, y, groups)
        outputs = [outputs_at(fitted_on(training), rows) for training, rows in folds]
        # Out-of-fold scores represent a model refitted on all the rows only if they are alike in every fold.
        if _are_alike([values.reshape(len(values), -1)[:, -1] for values in outputs]):
            self.estimator_ = fitted_on(everyone)
            rows, firsts = np.unique(np.concatenate([rows for _, rows in folds]), return_index=True)
            return rows, np.concatenate(outputs)[firsts]
        training, rows = (self._folds(2, features, y, groups) if isinstance(self.cv, Integral) else folds)[0]
        self.estimator_ = fitted_on(training)
        return rows, outputs_at(self.estimator_, rows)

    @staticmethod
    def _folds(cv: Any, features: Any, y: Any, groups: Any) -> list[tuple[Ints, Ints]]:
        """Return the training rows and the held-out rows of each fold."""
        if isinstance(cv, Integral):
            # The rows are shuffled, since the folds of a sorted table would be unlike each other.
            cv = (StratifiedKFold if groups is None else StratifiedGroupKFold)(
                cv, shuffle=True, random_state=0
            )
        return list(check_cv(cv).split(features, y, groups))

    def _outputs(self, estimator: Any, features: Any, sensitive: Any) -> Any:
        with _routing(estimator, sensitive) as routed:
            outputs = np.asarray(getattr(estimator, self._method)(features, **routed))
        if len(self.classes_) == 2:
            return outputs
        known = np.asarray(getattr(estimator, "classes_", self.classes_))
        if outputs.shape[1:] != known.shape:
            raise FairmapError(
                "The estimator must give one score for each class, and not for each pair of classes."
            )
        # A fold may lack a rare class. Its model then gives that class no probability.
        probabilities = np.zeros((len(outputs), len(self.classes_)))
        probabilities[:, np.searchsorted(self.classes_, known)] = (
            outputs if self._method == "predict_proba" else softmax(outputs, axis=1)
        )
        return probabilities

    def predict(self, X: Any, *, sensitive_features: Any = None) -> Any:
        """Return each row's class. Unless the classifier is blind, it needs the groups, given as they were to `fit`."""
        table, outputs = self._scored(X, sensitive_features)
        if isinstance(self.repair_, ClassRepair):
            return self.classes_[self.repair_.scores(table, outputs, sensitive_features).argmax(axis=1)]
        approved = self.repair_.predict(table, sensitive_features=sensitive_features) == 1
        return self.classes_[np.where(approved, self._good, 1 - self._good)]

    def decision_function(self, X: Any, *, sensitive_features: Any = None) -> Any:
        """Return each row's distance from the cut-off. It is positive where `predict` gives ``classes_[1]``.

        With more than two classes, return the corrected scores, of shape (n_rows, n_classes). The highest wins.
        """
        table, outputs = self._scored(X, sensitive_features)
        if isinstance(self.repair_, ClassRepair):
            return self.repair_.scores(table, outputs, sensitive_features)
        mapped = self.repair_.mapper().map_frame(self.repair_.with_groups(table, sensitive_features))
        margins = mapped[_SCORE].to_numpy(float) - self.repair_.cutoff_
        # A score that is exactly at the cut-off is approved.
        return np.where(margins == 0, np.finfo(float).tiny, margins) * (1 if self._good else -1)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, sensitive_features: Any = None) -> float:
        """Return the accuracy of `predict`."""
        return float(
            accuracy_score(
                y, self.predict(X, sensitive_features=sensitive_features), sample_weight=sample_weight
            )
        )

    def explain(self, X: Any, *, sensitive_features: Any = None) -> Explanation:
        """Return the terms of the corrected score, for an `X` of one row."""
        table = self._scored(X, sensitive_features)[0]
        if isinstance(self.repair_, ClassRepair):
            raise FairmapError(
                "`explain` needs two classes. `decision_function` gives each class's corrected score."
            )
        return self.repair_.explain(table, sensitive_features=sensitive_features)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # Fairness costs accuracy where the classes follow the groups.
        tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        return tags

    @property
    def _good(self) -> int:
        """The index of the favourable class in `classes_`."""
        return 1 if self.favourable is None else int(self.classes_.tolist().index(self.favourable))

    @property
    def _method(self) -> str:
        return "predict_proba" if hasattr(self.estimator, "predict_proba") else "decision_function"

    def _features(self, X: Any) -> Any:
        """Return what the estimator is given: `X`, without the sensitive columns if the classifier is blind."""
        if not self.blind or self.sensitive is None:
            return X
        frame, rebuild = to_pandas(X)
        header = Header(frame)
        names = filter(None, map(header.find, as_list(self.sensitive)))
        return rebuild(frame.drop(columns=[header.labels[name] for name in names]))

    def _scored(self, X: Any, sensitive_features: Any) -> tuple[pd.DataFrame, Any]:
        check_is_fitted(self)
        outputs = self._outputs(self.estimator_, self._features(X), sensitive_features)
        return self._table(X, outputs), outputs

    def _table(self, X: Any, outputs: Any) -> pd.DataFrame:
        """Return the repair's input: the score for the favourable class, and `X` if the repair reads any of it.

        With more than two classes, the score is that of the second class, and serves only to order the rows.
        """
        scores = outputs[:, self._good] if outputs.ndim == 2 else outputs * (1 if self._good else -1)
        if not (self.blind or self.randomise) and self.sensitive is None:
            return pd.DataFrame({_SCORE: scores})
        return to_pandas(X)[0].assign(**{_SCORE: scores})


def _are_alike(samples: list[Floats]) -> bool:
    """Whether several samples could come from one distribution, by Kolmogorov-Smirnov tests. One alone cannot tell."""
    pairs = list(combinations(samples, 2))
    return bool(pairs) and all(
        ks_2samp(*pair, method="asymp").pvalue > _UNLIKE_P / len(pairs) for pair in pairs
    )


def _copies(features: Any, y: Any) -> Ints | None:
    """Number the distinct rows if the table holds copies, as after oversampling. A model would recognise a copy.

    Different people may have equal features too, but then their labels often differ.
    """
    if issparse(features):
        return None
    frame = pd.DataFrame(np.asarray(features).reshape(len(y), -1))
    numbers, distinct = pd.factorize(pd.util.hash_pandas_object(frame, index=False, categorize=False))
    if not _FEWEST_DISTINCT < len(distinct) < len(y):
        return None
    return numbers if (pd.Series(y).groupby(numbers).nunique() > 1).mean() <= _MOST_MIXED else None


def _at(values: Any, rows: Ints) -> Any:
    """Select rows of a table, an array or a dict of arrays. None stays None."""
    if isinstance(values, Mapping) and not issparse(values):  # one of SciPy's sparse formats is a dict
        return {name: _at(column, rows) for name, column in values.items()}
    return None if values is None else _safe_indexing(indexable(values)[0], rows)


@contextmanager
def _routing(estimator: Any, sensitive_features: Any) -> Iterator[dict[str, Any]]:
    """Yield the keyword that gives the groups to a map inside the estimator, if it has one, with routing enabled."""
    if sensitive_features is None or not _takes_groups(estimator):
        yield {}
        return
    with config_context(enable_metadata_routing=True):
        yield {"sensitive_features": sensitive_features}


def _takes_groups(estimator: Any) -> bool:
    try:
        return bool(get_routing_for_object(estimator).consumes("fit", ["sensitive_features"]))
    except NotImplementedError:
        # Some of scikit-learn's estimators, such as AdaBoost, do not support routing.
        return False


def _weight_keyword(estimator: Any, sample_weight: Any) -> dict[str, Any]:
    """Return the keyword that gives the weights to the estimator's `fit`. A pipeline's go to its last step."""
    if sample_weight is None:
        return {}
    needs_prefix = isinstance(estimator, Pipeline) and not get_config()["enable_metadata_routing"]
    return {f"{estimator.steps[-1][0]}__sample_weight" if needs_prefix else "sample_weight": sample_weight}

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from fairlearn.postprocessing import ThresholdOptimizer
from scipy.optimize import linprog
from scipy.sparse import eye, kron
from scipy.special import softmax
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from support import applicants

from fairmap import FairClassifier, FairmapError


def parts(rows, seed):
    table = applicants(rows, seed)
    X = table[["income", "debt", "score"]].fillna(0).assign(income=np.log(table["income"]) - 11)
    return X, table["repaid"].map({True: "repaid", False: "unpaid"}), table["group"]


def parity_gap(predictions, groups):
    return np.ptp((groups.notna() & (predictions == "repaid")).groupby(groups).mean())


def test_it_is_as_accurate_as_fairlearns_threshold_optimizer():
    (X, y, groups), (new_X, new_y, new_groups) = parts(8000, 0), parts(20_000, 1)
    ours = FairClassifier(LogisticRegression(), favourable="repaid").fit(X, y, sensitive_features=groups)
    theirs = ThresholdOptimizer(estimator=LogisticRegression()).fit(
        X, y == "repaid", sensitive_features=groups
    )
    their_accuracy = (
        theirs.predict(new_X, sensitive_features=new_groups, random_state=0) == (new_y == "repaid")
    ).mean()
    assert ours.cutoff_ == 0.5
    assert ours.score(new_X, new_y, sensitive_features=new_groups) > their_accuracy - 0.002
    assert parity_gap(ours.predict(new_X, sensitive_features=new_groups), new_groups) < 0.03


@pytest.mark.parametrize("estimator", [LogisticRegression(), RidgeClassifier()])
def test_a_blind_classifier_needs_no_group_to_predict(estimator):
    X, y, groups = parts(6000, 0)
    fair = FairClassifier(estimator, sensitive="group", blind=True).fit(X.assign(group=groups), y)
    predictions = fair.predict(X)
    assert parity_gap(predictions, groups) < 0.03
    np.testing.assert_array_equal(fair.decision_function(X) > 0, predictions == fair.classes_[1])


def test_it_is_tuned_in_a_pipeline_with_routed_groups():
    X, y, groups = parts(3000, 0)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), FairClassifier(LogisticRegression()))
        search = GridSearchCV(pipeline, {"fairclassifier__tolerance": [0.0, 0.3]}, cv=2, error_score="raise")
        search.fit(X, y, sensitive_features=groups)
    assert search.best_params_ == {"fairclassifier__tolerance": 0.3}


def test_it_is_tuned_with_the_groups_in_the_table_and_a_frozen_model():
    X, y, groups = parts(3000, 0)
    model = make_pipeline(make_column_transformer(("passthrough", list(X))), LogisticRegression())
    X = X.assign(group=groups)
    fair = FairClassifier(FrozenEstimator(model.fit(X, y)), sensitive="group")
    search = GridSearchCV(
        fair, {"tolerance": [0.0, 0.01]}, cv=2, scoring="accuracy", error_score="raise"
    ).fit(X, y)
    assert parity_gap(search.predict(X), groups) < 0.02


def test_missing_groups_are_refused():
    X, y, groups = parts(600, 0)
    with pytest.raises(FairmapError, match="sensitive_features"):
        FairClassifier(LogisticRegression()).fit(X, y)
    with pytest.raises(FairmapError, match="is the good outcome"):
        FairClassifier(LogisticRegression(), criterion="opportunity").fit(X, y, sensitive_features=groups)
    with pytest.raises(FairmapError, match="sensitive_features"):
        FairClassifier(LogisticRegression()).fit(X, y, sensitive_features=groups).predict(X)


def test_a_small_tree_in_a_weighted_pipeline_is_made_fair():
    table = applicants(12_000)
    X, groups = table.select_dtypes("number").drop(columns="score"), table["group"]
    tree = make_pipeline(DecisionTreeClassifier(max_depth=4, random_state=0))
    fair = FairClassifier(tree, randomise=True).fit(
        X, table["repaid"], np.ones(len(X)), sensitive_features=groups
    )
    assert np.ptp(pd.Series(fair.predict(X, sensitive_features=groups)).groupby(groups).mean()) < 0.025


def graded(rows, seed, classes=3):
    """Three groups that differ in the features, and so in how often they have each grade."""
    rng = np.random.default_rng(seed)
    groups = rng.choice(3, rows, p=[0.5, 0.3, 0.2])
    X = rng.normal(np.array([[0, 0, 0, 0], [-0.8, 0, 1.5, 0], [0, 0.8, 0, 1.5]])[groups])
    chances = softmax(X[:, :2] @ np.array([[0, 1.5, -1, 0.5], [0, 0.5, 1, -1.5]])[:, :classes], axis=1)
    grades = (rng.random((rows, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    return X, np.array(list("ABCD"))[grades], groups


def class_gap(predictions, y, groups, criterion, weights=1.0):
    def rate(grade, group):
        among = (groups == group) & ((y == grade) | (criterion == "parity"))
        return np.average(predictions == grade, weights=among * weights)

    return max(np.ptp([rate(grade, group) for group in range(3)]) for grade in set(y))


@pytest.mark.parametrize("blind", [False, True])
@pytest.mark.parametrize("criterion", ["parity", "opportunity"])
def test_each_of_several_classes_is_fair_for_new_people(criterion, blind):
    (X, y, groups), (new_X, new_y, new_groups) = graded(12_000, 0), graded(30_000, 1)
    fair = FairClassifier(LogisticRegression(), criterion=criterion, tolerance=0.01, blind=blind)
    fair.fit(X, y, sensitive_features=groups)
    predictions = fair.predict(new_X, sensitive_features=None if blind else new_groups)
    assert class_gap(fair.estimator_.predict(new_X), new_y, new_groups, criterion) > 0.2
    assert class_gap(predictions, new_y, new_groups, criterion) < (0.035 if criterion == "parity" else 0.06)
    assert np.mean(predictions == new_y) == pytest.approx(fair.repair_.held_out_["accuracy"], abs=0.015)
    assert fair.repair_.unmet_ is None


@pytest.mark.parametrize("classes", [2, 3, 4])
@pytest.mark.parametrize("criterion", ["parity", "opportunity"])
def test_the_optimum_is_that_of_a_linear_programme_over_all_the_rows(criterion, classes):
    rows, tolerance = 1500, 0.03
    X, _, groups = graded(rows, 0, classes)
    model = LogisticRegression().fit(*graded(20_000, 1, classes)[:2])
    chances, favourable = model.predict_proba(X), "B" if classes == 2 else None
    fair = FairClassifier(model, prefit=True, criterion=criterion, tolerance=tolerance, favourable=favourable)
    # Each row is given once with each label, weighted by its probability, so that the labels add no noise.
    copies = np.repeat(np.arange(rows), classes)
    fair.fit(X[copies], np.tile(model.classes_, rows), chances.ravel(), sensitive_features=groups[copies])
    chosen = (fair.predict(X, sensitive_features=groups)[:, None] == model.classes_).ravel()

    # The variables are each row's probability of getting each class.
    differences = []
    for k in [1] if classes == 2 else range(classes):
        members = np.eye(3)[groups].T * (1 if criterion == "parity" else chances[:, k])
        rates = np.kron(members / members.sum(axis=1, keepdims=True), np.eye(classes)[k])
        differences += [rates[a] - rates[b] for a, b in permutations(range(3), 2)]
    sums = kron(eye(rows), np.ones((1, classes)))
    best = linprog(-chances.ravel() / rows, differences, [tolerance] * len(differences), sums, np.ones(rows))
    assert -best.fun < chances.max(axis=1).mean() - 0.005
    assert chosen @ chances.ravel() / rows == pytest.approx(-best.fun, abs=0.0005)
    assert (differences @ chosen).max() < tolerance + 0.005


def test_several_classes_take_weights_and_scores_that_are_not_probabilities():
    X, y, groups = graded(4000, 0)
    weights = np.where(X[:, 0] > 0, 3.0, 1.0) * (np.arange(4000) % 7 > 0)
    fair = FairClassifier(RidgeClassifier()).fit(X, y, weights, sensitive_features=groups)
    predictions = fair.predict(X, sensitive_features=groups)
    assert class_gap(predictions, y, groups, "parity", weights) < 0.02
    assert (
        fair.classes_[fair.decision_function(X, sensitive_features=groups).argmax(1)] == predictions
    ).all()
    with pytest.raises(FairmapError, match="needs each row's group"):
        fair.predict(X)


def test_several_classes_say_when_equal_probabilities_keep_the_groups_apart():
    X, y, groups = graded(3000, 0)
    fair = FairClassifier(DecisionTreeClassifier(max_depth=1)).fit(X, y, sensitive_features=groups)
    gap = class_gap(fair.predict(X, sensitive_features=groups), y, groups, "parity")
    assert (fair.repair_.unmet_ is None) == (gap < 0.05)


@pytest.mark.parametrize("setting", [{"approve": 0.5}, {"max_adjustment": 0.1}, {"criterion": "odds"}])
def test_a_setting_for_two_classes_is_refused_with_more(setting):
    X, y, groups = graded(300, 0)
    with pytest.raises(FairmapError, match="two classes"):
        FairClassifier(LogisticRegression(), **setting).fit(X, y, sensitive_features=groups)

"""A table is prepared once, and no model is trained twice."""

from collections import Counter

import numpy as np
import pytest
from support import LOAN_ROLES

from fairmap import SequentialMap, audit, run
from fairmap.auditing.attackers import cross_validation
from fairmap.auditing.attackers.cross_validation import CrossValidated, out_of_fold_probabilities
from fairmap.auditing.attackers.models import MODELS, REGRESSORS, Learner
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.auditing.features.surprise import Surprise
from fairmap.workflows.publishing.attempt import Attempt

FOLDS = np.arange(900) % 3


@pytest.fixture
def trainings(monkeypatch):
    """Counts how often a model is cross-validated on the same inputs, targets, folds and weights."""
    counts, train = Counter(), CrossValidated.__init__

    def counted(self, learner, values, *arrays):
        counts[
            tuple(np.asarray(a).tobytes() for a in (learner.encode(values), *arrays) if a is not None)
        ] += 1
        train(self, learner, values, *arrays)

    monkeypatch.setattr(CrossValidated, "__init__", counted)
    return counts


def test_no_model_is_trained_twice(loan_map, new_loans, trainings):
    rows = new_loans[:900]
    audit(rows, loan_map.transform(rows), fitted_map=loan_map)
    assert set(trainings.values()) == {1}


def test_decisions_are_audited_without_any_model(new_loans, trainings):
    report = audit(new_loans, **LOAN_ROLES, score="credit_score", approve=0.5)
    assert report.headline["impact_ratio"] is not None
    assert report.headline["ber"] is report.findings.protection is None
    assert not trainings


def test_every_attempt_shares_what_the_attacker_knows_and_only_the_last_is_reported(
    loans, in_folder, monkeypatch
):
    lessons, learn = [], Surprise.learn
    monkeypatch.setattr(Surprise, "learn", lambda *args: lessons.append(1) or learn(*args))
    monkeypatch.setattr(Attempt, "objection", lambda self, _: self.breaches or "was refused")
    loans[:900].to_csv("in.csv", index=False)
    outcome = run("in.csv", SequentialMap(**LOAN_ROLES, random_state=0), "out")
    assert outcome.report.context.publication.way == "exact matching"
    assert lessons == [1]


def test_a_row_is_predicted_without_its_fold_or_copies_of_it():
    rows, donors = np.arange(900.0)[:, None], np.arange(900) // 300
    # This "model" remembers its training rows, and predicts how many of them share something with a row's fold.
    learner = Learner(
        lambda values: values[:, 0].astype(int),
        lambda seen, *_: lambda held: np.isin(FOLDS[held], [FOLDS[seen], donors[seen]]) + held,
    )
    model = CrossValidated(learner, rows, np.zeros(900), FOLDS, np.ones(900), donors)
    assert model.predictions.tolist() == model.predict(rows.copy()).tolist() == list(range(900))


def test_folds_side_by_side_give_the_same_probabilities(monkeypatch):
    rng = np.random.default_rng(0)
    groups = rng.integers(3, size=900)
    arguments = "trees", rng.normal(groups)[:, None], np.array([False]), groups, FOLDS, np.ones(900)
    in_turn = out_of_fold_probabilities(*arguments)
    monkeypatch.setattr(cross_validation, "_SIDE_BY_SIDE_ROWS", 1)
    assert np.array_equal(out_of_fold_probabilities(*arguments), in_turn)


@pytest.mark.parametrize("name", REGRESSORS)
def test_a_regressor_nears_the_best_possible_r2_and_skips_blank_targets(name):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(900, 2))
    amounts = 2 * values[:, 0] + rng.normal(size=900)
    learner = REGRESSORS[name].regressor(FeatureScales.learn(values, np.zeros(2, bool)))
    model = CrossValidated(learner, values, np.where(values[:, 1] > 1, np.nan, amounts), FOLDS, np.ones(900))
    assert 1 - np.var(amounts - model.predictions) / np.var(amounts) == pytest.approx(0.8, abs=0.06)


def test_a_model_with_nothing_to_learn_from_predicts_the_usual():
    values, target = np.ones((900, 1)), 1.0 * (np.arange(900) >= 180)
    scales = FeatureScales.learn(values, np.array([False]))
    learners = MODELS["trees"].classifier(scales, 2, balanced=False), REGRESSORS["trees"].regressor(scales)
    classes, amounts = (
        CrossValidated(each, values, target, FOLDS, np.ones(900)).predictions for each in learners
    )
    assert (classes == [0, 1]).all()
    assert amounts == pytest.approx(0.8)

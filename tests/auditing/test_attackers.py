import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

from fairmap.auditing.attackers.cross_validation import balanced_error, out_of_fold_predictions
from fairmap.auditing.attackers.models import MODELS
from fairmap.auditing.order import order_reveals
from fairmap.table.folds import stratified_group_folds


# A lone full-grown tree learns its rows by heart, and is not expected to come near.
@pytest.mark.parametrize("model", [name for name in MODELS if name != "tree"])
def test_an_attacker_nears_the_best_possible_error(model):
    rng = np.random.default_rng(0)
    groups = (rng.random(6000) < 0.2).astype(int)
    guessed = out_of_fold_predictions(
        model, rng.normal(2 * groups)[:, None], np.array([False]), groups, stratified_group_folds(groups, rng)
    )
    assert balanced_error(guessed, groups) == pytest.approx(1 - balanced_accuracy_score(groups, guessed))
    assert balanced_error(guessed, groups) == pytest.approx(0.1587, abs=0.04)  # Phi(-1)


def test_a_persons_rows_share_a_fold():
    people = np.random.default_rng(0).integers(50, size=400)
    folds = stratified_group_folds(people % 2, np.random.default_rng(0), people)
    assert len(set(zip(people, folds, strict=True))) == 50
    assert set(folds) == {0, 1, 2}


def test_the_order_of_rows():
    rng, positions = np.random.default_rng(0), np.arange(3000)
    for groups in (
        positions // 1500,
        positions % 2,
        positions % 7 // 4,
        rng.integers(2, size=1000).repeat(3),
    ):
        assert order_reveals(positions, groups)
        assert not order_reveals(positions, rng.permutation(groups))
    assert not order_reveals(positions, np.r_[2, 2, rng.integers(2, size=2998)])

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from fairmap.models.trees import Input, fit_trees


@pytest.mark.parametrize("rows", [400, 4000])
@pytest.mark.parametrize("is_binary", [True, False])
def test_the_tables_predict_what_scikit_learn_does(rows, is_binary):
    rng = np.random.default_rng(0)
    codes, new = rng.integers(12, size=(2, rows, 4))
    codes[:, 2] += codes[:, 2] == 4  # a category that only new rows have
    target = np.sin(codes[:, 2]) * codes[:, 1] + rng.normal(size=rows)
    target = 1.0 * (target > 0) if is_binary else target
    settings = {
        "max_iter": 30,
        "max_leaf_nodes": 16,
        "max_depth": 5,
        "learning_rate": 0.1,
        "l2_regularization": 1.0,
        "early_stopping": False,
    }
    model = (HistGradientBoostingClassifier if is_binary else HistGradientBoostingRegressor)(
        **settings, categorical_features=[2]
    ).fit(codes, target)
    trees = fit_trees(codes, [Input(j, 12, j != 2) for j in range(4)], target, **settings)
    assert trees.predict(new) == pytest.approx((model.decision_function if is_binary else model.predict)(new))


def test_categories_need_no_order_and_a_constant_needs_no_tree():
    rng = np.random.default_rng(0)
    codes, means = rng.integers(30, size=(6000, 1)), rng.normal(size=30)
    trees = fit_trees(codes, [Input(0, 30, False)], rng.normal(means[codes[:, 0]], 0.3))
    assert trees.predict(np.arange(30)[:, None]) == pytest.approx(means, abs=0.15)
    assert fit_trees(0 * codes, [Input(0, 30, False)], means[codes[:, 0]]).predict(
        codes[:2]
    ) == pytest.approx(means.mean(), abs=0.05)

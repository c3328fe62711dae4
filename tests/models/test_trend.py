import numpy as np
from sklearn.linear_model import RidgeCV

from fairmap.models.conditional.trend import ridge


def test_the_ridge_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 30))
    target = features @ rng.normal(0, 0.2, 30) + rng.normal(size=200)
    peer = RidgeCV(np.geomspace(0.1, 20_000, 10), fit_intercept=False).fit(features, target)
    weights, errors = ridge(features, target)
    np.testing.assert_allclose(weights, peer.coef_)
    np.testing.assert_allclose((errors**2).mean(), -peer.best_score_)

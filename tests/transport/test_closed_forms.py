"""On new rows, every transport method gives each group the target's distribution, and one column the quantile map."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import quick_map

ROWS = 4000
# Each shape is a function from a standard normal to a value with a deviation of about 1.
SHAPES = {
    "normal": lambda z: z,
    "skewed": lambda z: np.exp(0.7 * z),
    "two-peaked": lambda z: 0.3 * z + np.where(z > 0.3, 1.8, 0),
    "counted": lambda z: stats.poisson.ppf(stats.norm.cdf(z), 9) / 3,
}
# The shape, the number of groups, the shift from each group to the next, and the last group's relative spread.
CASES = [
    ("normal", 3, 5, 1),
    ("normal", 2, 0.2, 1),
    ("normal", 2, 20, 1),
    ("normal", 6, 1, 1),
    ("normal", 6, 20, 1),
    ("normal", 2, 0, 3),
    ("normal", 3, 2, 0.3),
    ("skewed", 3, 1, 1),
    ("skewed", 2, 20, 2),
    ("two-peaked", 4, 5, 1),
    ("two-peaked", 2, 1, 1),
    ("counted", 3, 1, 1),
    ("counted", 2, 20, 1),
]
METHODS = ["sequential", "dirm-om", "barycenter"]


def sample(seed, shape, n_groups, shift, spread, correlation=None):
    """A table, each row's group, and the values that its rows would have had in group 0."""
    rng = np.random.default_rng(seed)
    shares = np.array([0.7, 0.2, 0.1]) if n_groups == 3 else np.r_[2, np.ones(n_groups - 1)] / (n_groups + 1)
    groups, z = rng.choice(n_groups, ROWS, p=shares), rng.normal(size=(2, ROWS))
    ideal = {"x": SHAPES[shape](z[0])}
    if correlation is not None:
        ideal["y"] = SHAPES[shape](correlation * z[0] + (1 - correlation**2) ** 0.5 * z[1])
    spreads, unit = np.where(groups == n_groups - 1, spread, 1), 3 if shape == "counted" else 1
    table = pd.DataFrame({name: unit * (values * spreads + shift * groups) for name, values in ideal.items()})
    places = 0 if shape == "counted" else 4
    return table.round(places).assign(group=groups), groups, (unit * pd.DataFrame(ideal)).round(places)


def mapped(method, *case, trial=0):
    settings = {"target": "privileged"} if method == "barycenter" else {}
    fitted = quick_map(method, sensitive="group", privileged=0, store_rows=method != "sequential", **settings)
    new, groups, ideal = sample(2 * trial + 1, *case)
    return fitted.fit(sample(2 * trial, *case)[0]).transform(new), groups, ideal, new


def noise(groups, group):
    """The 99.9% point of the KS distance, for a group and its target that are each sampled in training and again."""
    return 1.95 * np.sqrt(2 / (groups == group).sum() + 2 / (groups == 0).sum())


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize("method", METHODS)
def test_one_column_gets_the_quantile_map(method, case):
    after, groups, ideal, new = mapped(method, *case)
    target = ideal["x"][groups == 0]
    for group in range(1, groups.max() + 1):
        values, wanted = after["x"][groups == group], ideal["x"][groups == group]
        # A value far beyond all the training rows is left as it is, in every group.
        is_outlier = (values == new["x"][groups == group]) & (values > 1.1 * target.max())
        assert is_outlier.sum() <= 2
        values, wanted = values[~is_outlier], wanted[~is_outlier]
        assert stats.ks_2samp(values, target).statistic < noise(groups, group)
        assert abs(values.mean() - wanted.mean()) < 0.15 * target.std()
        assert values.std() == pytest.approx(wanted.std(), rel=0.15)
        assert (values > target.quantile(0.9)).mean() == pytest.approx(
            (wanted > target.quantile(0.9)).mean(), abs=0.05
        )
        ranks = (stats.ecdf(target).cdf.evaluate(side) for side in (values, wanted))
        assert np.abs(np.subtract(*ranks)).mean() < 0.04


@pytest.mark.parametrize("case", [(2, 1, 1, 0.9), (3, 5, 1, 0.8), (2, 20, 2, -0.6), (6, 2, 1, 0.5)], ids=str)
@pytest.mark.parametrize("method", METHODS)
def test_a_correlated_pair_gets_the_targets_joint_distribution(method, case):
    trials = [mapped(method, "normal", *case, trial=trial) for trial in range(3)]
    after, groups, ideal, _ = trials[0]
    for group in range(1, groups.max() + 1):
        for direction in ([1, 0], [0, 1], [1, 1], [1, -1]):
            values, target = after[groups == group] @ direction, ideal[groups == 0] @ direction
            assert stats.ks_2samp(values, target).statistic < noise(groups, group)
        # A small group's correlation is noisy, so its mean over independent tables is held to a narrower margin.
        correlations = [rows[own == group].corr().iloc[0, 1] for rows, own, *_ in trials]
        margin = 1.3 * (1 - case[-1] ** 2) * noise(groups, group) / np.sqrt(len(trials))
        assert np.mean(correlations) == pytest.approx(case[-1], abs=margin)

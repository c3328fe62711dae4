"""Seeded properties of decisions and their figures, over scores of every shape, groups of every size, and weights."""

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics
from scipy.special import expit
from scipy.stats import binom, rankdata
from sklearn.ensemble import (
    AdaBoostClassifier,
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression, Perceptron, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from fairmap import DecisionRepair, FairClassifier, audit
from fairmap.auditing.metrics.estimates import disparate_impact, gap, share

SHAPES = {
    "plain": lambda z: z,
    "saturated": lambda z: expit(25 * z),
    "tied": np.round,
    "negative": lambda z: -np.exp(-z),
    "huge": lambda z: 1e15 * z,
    "tiny": lambda z: 1e-15 * z,
    "constant": lambda z: np.full(len(z), 0.3),
}
ROLES = {"sensitive": "group", "privileged": "g0", "score": "score", "weight": "weight", "random_state": 0}


def scored(seed, shape="plain"):
    """Two to four groups of unequal sizes. Even seeds have unequal weights."""
    rng = np.random.default_rng(seed)
    sizes = rng.choice([15, 60, 300, 1200], rng.integers(2, 5))
    groups = np.repeat(np.arange(len(sizes)), sizes)
    z = rng.normal(rng.normal(0, 0.7, len(sizes))[groups])
    return pd.DataFrame(
        {
            "group": [f"g{g}" for g in groups],
            "score": SHAPES[shape](z),
            "good": rng.random(len(z)) < expit(2 * z),
            "weight": 1 if seed % 2 else rng.integers(1, 6, len(z)),
        }
    )


def repaired(table, **settings):
    fitted = DecisionRepair(**ROLES, label="good", favourable=True, **settings).fit(table)
    return fitted.predict(table)


def parity_gap(table, decisions):
    weighted = (
        table.assign(approved=decisions * table["weight"]).groupby("group")[["approved", "weight"]].sum()
    )
    return np.ptp(weighted["approved"] / weighted["weight"])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shape", SHAPES)
def test_an_increasing_function_of_the_score_gives_the_same_decisions(shape, seed):
    table, approve = scored(seed, shape), [0.9, 0.5, 0.2, 0.7][seed]
    ranked = table.assign(score=rankdata(table["score"]))
    np.testing.assert_array_equal(repaired(table, approve=approve), repaired(ranked, approve=approve))


@pytest.mark.parametrize("seed", range(4, 8))
@pytest.mark.parametrize("shape", sorted(set(SHAPES) - {"constant"}))  # no cut-off divides a constant score
def test_a_repair_is_never_less_fair_than_none(shape, seed):
    table = scored(seed, shape)
    cutoff = table["score"].quantile([0.1, 0.5, 0.8, 0.3][seed % 4], "lower")
    after = parity_gap(table, repaired(table, cutoff=cutoff))
    assert after <= parity_gap(table, table["score"] >= cutoff) + 1e-9


def loans(rows, seed):
    rng = np.random.default_rng(seed)
    is_protected = rng.random(rows) < 0.4
    X = rng.normal(np.outer(is_protected, [-0.8, -0.5, 0, 0.3]))
    return X, 1 * (rng.random(rows) < expit(X @ [1.2, 0.8, 0.5, 0] + 0.5)), np.where(is_protected, "f", "m")


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(),
        RandomForestClassifier(40, random_state=0),
        ExtraTreesClassifier(40, random_state=0),
        HistGradientBoostingClassifier(max_iter=40),
        DecisionTreeClassifier(random_state=0),
        DecisionTreeClassifier(max_depth=4, random_state=0),
        KNeighborsClassifier(),
        GaussianNB(),
        LinearSVC(),
        AdaBoostClassifier(n_estimators=10),
        SGDClassifier(random_state=0),
        Perceptron(),
    ],
    ids=str,
)
def test_held_out_figures_agree_with_fresh_rows(model):
    (X, y, sex), (new_X, new_y, new_sex) = loans(3000, 0), loans(30_000, 1)
    fitted = FairClassifier(model, privileged="m").fit(X, y, sensitive_features=sex)
    decisions, stated = fitted.predict(new_X, sensitive_features=new_sex), fitted.repair_.held_out_
    fresh = {
        "impact_ratio": metrics.demographic_parity_ratio(new_y, decisions, sensitive_features=new_sex),
        "accuracy": np.mean(decisions == new_y),
    }
    for name, value in fresh.items():
        # The margin is the fresh rows' own sampling error.
        assert stated[f"{name}_low"] - 0.01 <= value <= stated[f"{name}_high"] + 0.01, name


@pytest.mark.parametrize("rows", [(11, 40), (30, 30), (5, 120)])
@pytest.mark.parametrize("rates", [(1, 0.8), (0, 0.5), (0.02, 0.97), (0.5, 0.5), (1, 1), (0.9, 0.3)])
def test_intervals_cover_at_their_stated_rate(rows, rates):
    """Coverage is summed exactly, over every outcome of two binomial samples."""
    covered, counted = np.zeros(3), np.zeros(3)
    chances = [binom.pmf(np.arange(n + 1), n, rate) for n, rate in zip(rows, rates, strict=True)]
    joint = np.outer(*chances)
    truths = [rates[0], abs(rates[0] - rates[1]), rates[0] / rates[1]]
    for a, b in zip(*np.nonzero(joint > 1e-6), strict=True):
        estimates = (
            share(a, rows[0]),
            gap(np.array([a, b]), np.array(rows)),
            disparate_impact(a, rows[0], b, rows[1]),
        )
        for k, (estimate, truth) in enumerate(zip(estimates, truths, strict=True)):
            if estimate:
                counted[k] += joint[a, b]
                covered[k] += joint[a, b] * (estimate.low - 1e-9 <= truth <= estimate.high + 1e-9)
    assert (covered / counted >= 0.95).all()


@pytest.mark.parametrize("seed", range(8))
def test_every_gap_equals_fairlearns_on_the_same_categories(seed):
    table = scored(seed).assign(approved=lambda t: t["score"] > 0).drop(columns="score")
    roles = {"sensitive": "group", "label": "good", "favourable": True, "weight": "weight"}
    report = audit(table, **roles, decision="approved")
    peers = {
        "parity_gap": (metrics.demographic_parity_difference, table),
        "tpr_gap": (metrics.true_positive_rate_difference, table[table["good"]]),
        "fpr_gap": (metrics.false_positive_rate_difference, table[~table["good"]]),
    }
    for name, (peer, rows) in peers.items():
        # Fairlearn takes a rate of nobody as 0. Here it is undefined, or its group is too small to count.
        if rows["group"].nunique() < table["group"].nunique() and report.headline[name] is None:
            continue
        expected = peer(
            rows["good"], rows["approved"], sensitive_features=rows["group"], sample_weight=rows["weight"]
        )
        assert report.headline[name] == pytest.approx(expected), name


@pytest.mark.parametrize("how", [{}, {"blind": True}, {"randomise": True}])
@pytest.mark.parametrize(("seed", "shape"), list(enumerate(SHAPES)))
def test_a_limit_keeps_every_decision_that_is_far_from_the_cut_off(seed, shape, how):
    table = scored(seed, shape)
    table["hint"] = np.random.default_rng(0).normal(table["group"].str[1:].astype(int))
    settings = {"label": "good", "favourable": True, "approve": 0.6, "max_adjustment": 0.05}
    fitted = DecisionRepair(**ROLES, **settings, **how).fit(table)
    scores, shares = table["score"].to_numpy(), table["weight"] / table["weight"].sum()
    ranks = np.heaviside(scores[:, None] - scores, 0.5) @ shares
    is_far = np.abs(ranks - shares @ (scores < fitted.cutoff_)) > 0.05 + 1e-9
    assert (fitted.predict(table) == (scores >= fitted.cutoff_))[is_far].all()

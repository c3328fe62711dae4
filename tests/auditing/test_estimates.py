"""Each estimate equals an independent library's, or covers the truth as often as it claims."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, mutual_info_score, roc_auc_score

from fairmap import audit
from fairmap.auditing.copies import Copies
from fairmap.auditing.metrics import estimates
from fairmap.auditing.metrics.transformation import sinkhorn_divergence
from fairmap.pot import import_pot


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("hits", "rows"), [(0, 20), (3, 20), (20, 20), (480, 1000)])
def test_a_share_has_the_exact_interval(hits, rows):
    share = estimates.share(hits, rows)
    assert (share.low, share.high) == pytest.approx(stats.binomtest(hits, rows).proportion_ci())


def test_whole_weights_count_as_repeated_rows(rng):
    scores, weights = rng.integers(30, size=200).astype(float), rng.integers(1, 4, 200)
    repeated, shares = scores.repeat(weights), np.array([0.1, 0.5, 0.85])
    assert estimates.mid_ranks(scores, weights, repeated) == pytest.approx(
        (stats.rankdata(repeated) - 0.5) / len(repeated)
    )
    assert np.array_equal(
        estimates.cut_offs_at(scores, weights, shares),
        estimates.cut_offs_at(repeated, np.ones(len(repeated)), shares),
    )


def test_repeating_a_person_adds_no_precision(rng):
    values, people = rng.normal(size=50), np.arange(50)
    once = estimates.clustered_variance(values, np.ones(50), people)
    assert once == pytest.approx(values.var() / 50)
    assert estimates.clustered_variance(values.repeat(4), np.ones(200), people.repeat(4)) == pytest.approx(
        once
    )


def test_the_gain_in_balanced_accuracy_and_its_error(rng):
    groups, gains, errors = np.repeat([0, 1], [300, 100]), [], []
    for _ in range(300):
        before, after = rng.random(400) < 0.5, rng.random(400) < 0.7
        gain, error = estimates.balanced_gain(before, after, groups, np.arange(400), np.ones(400))
        gains.append(gain)
        errors.append(error)
    old, new = (
        balanced_accuracy_score(groups, np.where(right, groups, 1 - groups)) for right in (before, after)
    )
    assert gain == pytest.approx(new - old)
    assert np.mean(errors) == pytest.approx(np.std(gains), rel=0.1)


def test_the_intervals_of_an_auc_and_of_its_gain_cover_the_truth(rng):
    good, ones, covered = np.arange(300) < 100, np.ones(300), []
    truth = stats.norm.cdf(1 / 2**0.5), stats.norm.cdf(1 / 2**0.5) - stats.norm.cdf(1 / 2)
    for _ in range(200):
        scores = rng.normal(good)
        noisier = scores + rng.normal(size=300)
        found = (
            estimates.auc_estimate(good, scores, ones),
            estimates.auc_gain(scores, noisier, good, ones, np.arange(300)),
        )
        covered.append([each.low < value < each.high for each, value in zip(found, truth, strict=True)])
    assert found[1].value == pytest.approx(roc_auc_score(good, scores) - roc_auc_score(good, noisier))
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.04)


def test_the_sinkhorn_divergence_equals_that_of_pots_plans(rng):
    ot, first, second = import_pot(), rng.random((40, 3)), rng.random((55, 3)) ** 2

    def cost(one, other):
        plan = ot.sinkhorn(ot.unif(len(one)), ot.unif(len(other)), ot.dist(one, other), 0.2)
        return (plan * (ot.dist(one, other) + 0.2 * np.log(plan * plan.size))).sum()

    expected = cost(first, second) - (cost(first, first) + cost(second, second)) / 2
    assert sinkhorn_divergence(first, second, 0.2) == pytest.approx(expected, abs=1e-4)
    assert sinkhorn_divergence(first, second + 1e4, 0.2) is None


def test_an_attack_on_one_category_has_its_closed_form(rng):
    groups = rng.integers(2, size=3000)
    says = np.where(rng.random(3000) < 0.8, groups, 1 - groups)
    found = audit(
        pd.DataFrame({"g": groups, "x": np.array(["u", "v"])[says]}), sensitive="g", privileged=0
    ).headline
    assert found["ber"] == pytest.approx(1 - balanced_accuracy_score(groups, says))
    assert found["sacc"] == pytest.approx(np.mean(groups == says))
    assert found["mi"] == pytest.approx(mutual_info_score(groups, says))
    assert found["identified"] == 0


def test_the_cost_of_a_known_change():
    rows = pd.DataFrame(
        {
            "g": ["a", "b"] * 200,
            "x": np.random.default_rng(0).integers(50, size=400),
            "c": ["u", "u", "v", "v"] * 100,
        }
    )
    mapped = rows.assign(c=np.where(rows["g"] == "b", "u", rows["c"])).drop(columns="g")
    cost = audit(rows, mapped, sensitive="g", privileged="a", attackers="linear").findings.cost
    assert (cost.privileged.untouched, cost.protected.untouched) == (200, 100)
    assert [
        cost.protected.cells_changed,
        cost.protected.moved.value,
        cost.all.cells_changed,
    ] == pytest.approx([0.25, 0.25, 0.125])
    assert cost.protected.fidelity == pytest.approx(
        1 - 0.5 * 2 / 3
    )  # two of three one-hot cells, in half the rows


def test_a_copy_leads_to_its_donor_and_a_new_row_to_nobody():
    real, rows = np.arange(6.0)[:, None], np.arange(6)
    copies = Copies.find(real, real[[0, 0, 2, 2, 4, 1]], is_known=False)
    assert copies.owners(rows, rows).tolist() == [0, 0, 2, 2, 4, 1]
    assert copies.donor_folds(rows % 3, rows, rows).tolist() == [0, 0, 2, 2, 1, 1]
    assert Copies.find(real, real + 0.5, is_known=False) is Copies.find(real, real, is_known=False) is None

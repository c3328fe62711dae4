import numpy as np
import pytest
from fairlearn import metrics

from fairmap.auditing.metrics.cost import diversity
from fairmap.auditing.metrics.decisions import rates
from fairmap.auditing.metrics.estimates import disparate_impact
from fairmap.auditing.metrics.transformation import sinkhorn_divergence


@pytest.mark.parametrize("size", [2, 5])
def test_group_metrics_agree_with_fairlearn(size):
    rng = np.random.default_rng(size)
    groups = rng.integers(size, size=900)
    truth = rng.random(900) < 0.6 - 0.1 * groups
    decisions = truth ^ (rng.random(900) < 0.1 + 0.05 * groups)
    found = rates(decisions, truth, groups, list("ABCDE")[:size])
    measures = {
        "parity": metrics.selection_rate,
        "true_positive": metrics.true_positive_rate,
        "false_positive": metrics.false_positive_rate,
    }
    frame = metrics.MetricFrame(metrics=measures, y_true=truth, y_pred=decisions, sensitive_features=groups)
    for name, difference in frame.difference().items():
        assert getattr(found, f"{name}_gap").value == pytest.approx(difference)
    assert np.allclose(
        [[g.rate, g.true_positive_rate, g.false_positive_rate] for g in found.groups], frame.by_group
    )
    assert found.disparate_impact.value == pytest.approx(
        metrics.demographic_parity_ratio(truth, decisions, sensitive_features=groups)
    )


def test_the_interval_of_disparate_impact():
    found = disparate_impact(1769, 16_192, 9918, 32_650)
    assert (found.value, found.low, found.high) == pytest.approx((0.359655, 0.342771, 0.376540), abs=1e-6)


def test_an_undefined_ratio_is_not_one():
    found = rates(np.zeros(4, bool), np.ones(4, bool), np.array([0, 0, 1, 1]), "AB")
    assert (found.disparate_impact, found.false_positive_gap, found.all_alike) == (None, None, True)


def test_diversity_is_equation_23():
    assert diversity(np.array([[0, 0], [3, 4], [3, 4]])) == pytest.approx(2 * (5 + 5 + 0) / (3 * 2 * 2**0.5))


def test_the_divergence_of_a_shifted_cloud_is_the_squared_shift():
    cloud = np.random.default_rng(0).normal(size=(100, 2))
    assert sinkhorn_divergence(cloud, cloud + np.array([1, 2]), 1) == pytest.approx(5, abs=0.02)


def test_a_favoured_group_does_not_make_up_for_another():
    groups = np.repeat([0, 1, 2], [100, 100, 400])
    decisions = np.r_[np.arange(100) < 50, np.arange(100) < 23, np.arange(400) < 200]
    assert rates(decisions, decisions, groups, "ABC").disparate_impact.value == pytest.approx(0.46)

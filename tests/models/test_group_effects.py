"""The additive fit of the groups' differences, and its shrinkage."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import multivariate_normal

from fairmap import SequentialMap
from fairmap.models.conditional.shrinkage import SCALES, Posterior, groups_differ


def test_the_posterior_is_that_of_a_normal_model():
    rng = np.random.default_rng(0)
    root, shape, estimate = rng.normal(size=(4, 4)), rng.normal(size=(4, 2)), rng.normal(size=4)
    information = root @ root.T + np.eye(4)
    noise = np.linalg.inv(information)
    posterior = Posterior.of((information @ estimate)[None], information[None], [shape])
    for k, scale in enumerate(SCALES):
        prior = scale**2 * shape @ shape.T
        densities = [multivariate_normal(cov=cov).logpdf(estimate) for cov in (noise + prior, noise)]
        assert posterior.evidence[0, k] == pytest.approx(densities[0] - densities[1], abs=1e-8)
        np.testing.assert_allclose(
            posterior.means[0, k, 0], prior @ np.linalg.solve(noise + prior, estimate), atol=1e-8
        )


@pytest.mark.parametrize(("z_score", "least_kept", "most_kept"), [(1, 0, 0.3), (10, 0.97, 1)])
def test_a_difference_is_kept_as_far_as_noise_cannot_explain_it(z_score, least_kept, most_kept):
    error = 0.1
    posterior = Posterior.of(np.array([[z_score / error]]), np.array([[[error**-2]]]), [np.eye(1)])
    assert least_kept < posterior.mean().item() / (z_score * error) < most_kept


def test_chance_differences_among_many_columns_move_nothing():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.choice(list("abcd"), (1000, 40))).assign(g=np.arange(1000) % 2)
    fitted = SequentialMap(sensitive="g", privileged=0, random_state=0).fit(table)
    assert fitted.transform(table).equals(table.drop(columns="g"))


def test_evidence_must_outweigh_the_number_of_variables():
    assert not groups_differ(np.r_[4.0, np.zeros(200)])
    assert groups_differ(np.r_[14.0, np.zeros(200)])
    assert groups_differ(np.full(20, 1.6))


def mapped_flags(shift):
    rng, groups = np.random.default_rng(0), np.arange(4000) % 2
    table = pd.DataFrame(rng.random((4000, 8)) < 0.5 + shift * groups[:, None]).add_prefix("x")
    mapped = SequentialMap(sensitive="g", privileged=0, walk="direct", random_state=0).fit_transform(
        table.assign(g=groups)
    )
    return mapped[groups == 1].mean() - mapped[groups == 0].mean(), (mapped != table).mean(axis=None)


def test_a_gap_in_rates_is_closed_with_the_least_change():
    gaps, changed = mapped_flags(0.1)
    assert gaps.to_numpy() == pytest.approx(0, abs=0.025)
    assert changed == pytest.approx(0.05, abs=0.01)


def test_a_gap_that_is_only_noise_is_left():
    assert mapped_flags(0)[1] == 0


def test_a_difference_in_slope_alone_is_removed():
    rng, is_protected = np.random.default_rng(0), np.arange(6000) % 2 == 1
    x = rng.normal(size=6000).round(2)
    table = pd.DataFrame({"x": x, "flag": rng.random(6000) < expit(np.where(is_protected, 0.2, 0.7) * x)})
    mapped = SequentialMap(sensitive="g", privileged=False, random_state=0).fit_transform(
        table.assign(g=is_protected)
    )
    before, after = (
        rows.groupby(is_protected).corr().iloc[::2, 1].diff().iloc[1] for rows in (table, mapped)
    )
    assert abs(after) < 0.05 < 0.15 < abs(before)

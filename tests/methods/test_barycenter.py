import numpy as np
import pandas as pd
import pytest
from scipy.linalg import sqrtm
from support import ONTO_B, attack, two_groups

from fairmap import BarycenterRepair, FairmapError, load


def normals(rng, rows, mean, covariance):
    return dict(zip("xy", rng.multivariate_normal(mean, covariance, rows).T, strict=True))


@pytest.mark.parametrize(("weights", "expected"), [(None, [30, 34, 38]), ({"A": 1, "B": 1}, [20, 24, 28])])
def test_weights_are_the_shares_unless_given(weights, expected):
    table = two_groups([0, 4, 8], [40, 44, 48] * 3)
    assert (
        BarycenterRepair(**ONTO_B, numeric="x", weights=weights).fit_transform(table)["x"].tolist()
        == expected * 4
    )


@pytest.mark.parametrize("dtype", ["int64", "float32", "float64"])
def test_any_type_of_number(dtype):
    fitted = BarycenterRepair(**ONTO_B, numeric="x")
    mapped = fitted.fit_transform(two_groups([0, 2], [10, 12]).astype({"x": dtype}))
    pd.testing.assert_series_equal(mapped["x"], pd.Series([5, 7, 5, 7], dtype=dtype, name="x"))
    assert fitted.transport_cost_ == pytest.approx(25 / 26)  # each moves 5, and the variance is 26
    assert fitted.risk_term_ == pytest.approx((25 / 26) ** 0.5)


@pytest.mark.parametrize("groups", [2, 3])
def test_one_dimension_is_the_average_of_quantile_functions(groups):
    rng = np.random.default_rng(0)
    samples = np.sort([rng.normal(0, 1, 80), rng.exponential(2, 80), rng.uniform(1, 5, 80)][:groups])
    table = pd.DataFrame({"group": np.repeat(list("ABC")[:groups], 80), "x": samples.ravel()})
    mapped = BarycenterRepair(**ONTO_B).fit_transform(table)["x"].to_numpy().reshape(groups, 80)
    assert np.allclose(mapped, samples.mean(axis=0))


def test_two_gaussians_reach_the_known_barycenter():
    rng, first, second = (
        np.random.default_rng(0),
        np.array([[2, 0.9], [0.9, 1]]),
        np.array([[1, -0.6], [-0.6, 2]]),
    )
    table, new = (
        two_groups(normals(rng, 1500, [0, 0], first), normals(rng, 1500, [1, -1], second)) for _ in range(2)
    )
    root = sqrtm(first)
    halfway = (np.eye(2) + np.linalg.inv(root) @ sqrtm(root @ second @ root) @ np.linalg.inv(root)) / 2
    fitted = BarycenterRepair(**ONTO_B).fit(table)
    for rows in (table, new):
        for _, own in fitted.transform(rows).groupby(rows["group"]):
            assert np.allclose(own.mean(), [0.5, -0.5], atol=0.1)
            assert np.allclose(own.cov(), halfway @ first @ halfway, atol=0.17)


def test_repair_a_averages_over_a_rows_matches():
    table = two_groups([0.0, 30.0], [60.0, 66.0, 90.0, 96.0])
    mapped = BarycenterRepair(**ONTO_B, numeric="x", repair="A").fit_transform(table)
    assert mapped["x"].tolist() == [42, 72, 40, 44, 70, 74]


@pytest.mark.parametrize("batch_rows", [3000, 200])
def test_split_rows_give_any_classifier_an_impact_of_one(batch_rows, loans):
    fitted = BarycenterRepair(sensitive="sex", label="approved", batch_rows=batch_rows, random_state=0).fit(
        loans[:700]
    )
    rows, weights = fitted.split_rows(loans[:700])
    assert pd.Series(weights).groupby(rows.index.to_numpy()).sum().tolist() == pytest.approx([1] * 700)
    male = (rows["sex"] == "male").to_numpy()
    for decisions in (
        rows["income"] > 30_000,
        (rows["job"] == "care") ^ (rows["age"] % 2 == 0),
        rows["credit_score"].isna(),
    ):
        rates = [np.average(decisions[side], weights=weights[side]) for side in (male, ~male)]
        assert rates[0] / rates[1] == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize("amount", [0.25, 0.5, 0.8])
def test_random_repair_scales_total_variation(amount):
    table = two_groups(["u"] * 1350 + ["v"] * 150, ["u"] * 300 + ["v"] * 1200)
    many = pd.concat([table] * 8, ignore_index=True)
    mapped = BarycenterRepair(**ONTO_B, amount=amount).fit(table).transform(many)
    assert np.ptp((mapped["x"] == "u").groupby(many["group"]).mean()) == pytest.approx(
        (1 - amount) * 0.7, abs=0.02
    )


def test_geometric_repair_leaves_distant_groups_apart_and_random_does_not():
    rng = np.random.default_rng(0)
    table = two_groups(rng.random(600), 10 + rng.random(600))
    fitted = BarycenterRepair(**ONTO_B, numeric="x", amount=0.5).fit(table)
    geometric = fitted.adjusted(partial="geometric").transform(table)["x"]
    assert geometric[:600].max() < geometric[600:].min()
    assert attack(fitted.transform(table), table["group"]) == pytest.approx(0.25, abs=0.05)


# With the privileged target only protected rows share anchors, and those near twins show a little.
@pytest.mark.parametrize(("target", "least"), [("barycenter", 0.44), ("privileged", 0.42)])
def test_new_rows_hide_their_group_and_copy_nobody(target, least, loans, new_loans):
    fitted = BarycenterRepair(sensitive="sex", privileged="male", target=target, random_state=0).fit(loans)
    mapped = fitted.transform(new_loans)
    assert attack(mapped, new_loans["sex"], recurrence=True) > least
    assert len(mapped[new_loans["sex"] == "female"].merge(loans)) < 10
    assert "approximate" in fitted.facts()["plan"]


def test_units_do_not_matter(loans):
    table = loans[["sex", "income", "hours", "job"]][:400]
    tables = (table, table.assign(hours=table["hours"] * 3600))
    costs = [
        BarycenterRepair(sensitive="sex", numeric="hours", random_state=0).fit(own).transport_cost_
        for own in tables
    ]
    assert costs[0] == pytest.approx(costs[1], rel=0.1)


def test_a_solver_that_stops_early_gives_no_table():
    rng = np.random.default_rng(0)
    with pytest.raises(FairmapError, match="did not converge"):
        BarycenterRepair(**ONTO_B, max_iter=1).fit(two_groups(rng.random(50), rng.random(50)))


def test_a_plan_too_large_is_refused_with_its_size():
    rng = np.random.default_rng(0)
    with pytest.raises(FairmapError, match="needs about 45 GB"):
        BarycenterRepair(**ONTO_B, batch_rows=400_000).fit(two_groups(*rng.integers(99, size=(2, 200_000))))


def test_saving_needs_consent(tmp_path):
    with pytest.raises(FairmapError, match="store_rows=True"):
        BarycenterRepair(**ONTO_B).fit(two_groups([0, 2], [10, 12])).save(tmp_path / "map")
    assert not list(tmp_path.iterdir())


def test_weights_of_crossed_groups_are_saved(loans, tmp_path):
    weights = {(sex, ethnicity): 1 for sex in ("male", "female") for ethnicity in ("majority", "minority")}
    BarycenterRepair(sensitive=["sex", "ethnicity"], weights=weights, store_rows=True).fit(loans[:200]).save(
        tmp_path / "map"
    )
    assert load(tmp_path / "map").weights == weights

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from support import LOAN_ROLES, ONTO_B, attack, changed, two_groups

from fairmap import SequentialMap
from fairmap.models.conditional.network import Examples, FlatParameters, log_likelihoods


def test_new_rows_hide_their_group(loan_map, new_loans):
    features = new_loans.columns.drop(["sex", "approved"])
    assert attack(new_loans[features], new_loans["sex"]) < 0.3
    assert attack(loan_map.transform(new_loans)[features], new_loans["sex"], recurrence=True) > 0.465


def test_any_group_may_be_the_target(loans, new_loans):
    fitted = SequentialMap(sensitive=["sex", "ethnicity"], privileged=("female", "minority"), random_state=0)
    mapped = fitted.fit(loans).transform(new_loans)
    medians = mapped.groupby([new_loans["sex"], new_loans["ethnicity"]])["income"].median()
    assert fitted.groups_[0] == ("female", "minority")
    assert np.allclose(
        medians, new_loans.query("sex == 'female' and ethnicity == 'minority'")["income"].median(), rtol=0.1
    )


def test_a_shift_is_undone_in_order():
    rng = np.random.default_rng(0)
    table = two_groups(rng.normal(0, 1, 4000), rng.normal(0.6, 1, 4000))
    mapped = SequentialMap(**ONTO_B).fit_transform(table)["x"][:4000]
    assert np.allclose(np.quantile(mapped, [0.1, 0.5, 0.9]), np.array([-1.28, 0, 1.28]) + 0.6, atol=0.08)
    assert spearmanr(table["x"][:4000], mapped).statistic > 0.98


def test_the_sparing_walk_moves_only_the_surplus():
    rng = np.random.default_rng(0)
    table = two_groups(rng.normal(0, 1, 6000), rng.normal(0.6, 1, 6000))
    mapped = SequentialMap(**ONTO_B, walk="sparing").fit_transform(table)["x"][:6000]
    total_variation = 0.2358  # 2 Phi(0.3) - 1
    assert (mapped != table["x"][:6000]).mean() == pytest.approx(total_variation, abs=0.03)
    assert (mapped.mean(), mapped.std()) == pytest.approx((0.6, 1), abs=0.06)


@pytest.mark.slow
def test_the_sparing_walk_is_chosen_where_it_changes_less(real_data):
    loans = pd.read_csv(real_data / "hmda.csv.gz").query("Race in ('White', 'Black')")
    table = loans.loc[:, "Loan Amount":"Product Type"].assign(
        group=np.where(loans["Race"] == "White", "B", "A")
    )
    auto, direct = (
        changed(table, SequentialMap(**ONTO_B, walk=walk).fit_transform(table)) for walk in ("auto", "direct")
    )
    assert auto.mean(axis=None) < 0.8 * direct.mean(axis=None)


def test_a_link_between_columns_is_repaired_though_the_margins_agree():
    rng = np.random.default_rng(0)
    a, b = (rng.multivariate_normal([0, 0], [[1, r], [r, 1]], 3000) for r in (0.7, -0.7))
    mapped = SequentialMap(**ONTO_B).fit_transform(
        two_groups(*({"x": p[:, 0], "y": p[:, 1]} for p in (a, b)))
    )
    assert mapped[:3000].corr().iloc[0, 1] == pytest.approx(-0.7, abs=0.07)


def test_groups_drawn_by_lot_are_left_alone(loans):
    # Not seed 0, which made the table: those lots would go with its columns.
    table = loans.assign(group=np.random.default_rng(99).choice(list("AB"), len(loans)))
    assert changed(table, SequentialMap(**ONTO_B).fit_transform(table)).mean(axis=None) < 0.003


def test_a_column_that_tells_nothing_is_left_alone():
    rng = np.random.default_rng(0)
    table = two_groups(*({"x": rng.normal(mean, 1, 8000), "noise": rng.random(8000)} for mean in (0, 2)))
    assert changed(table, SequentialMap(**ONTO_B).fit_transform(table))["noise"].mean() < 0.02


def test_idle_columns_do_not_outvote_a_telling_one():
    rng = np.random.default_rng(0)
    table = two_groups(
        *(
            dict(enumerate(rng.integers(4, size=(120, 450)))) | {"x": rng.normal(mean, 1, 450)}
            for mean in (0, 0.45)
        )
    )
    means = SequentialMap(**ONTO_B).fit_transform(table)["x"].groupby(table["group"]).mean()
    assert means["A"] == pytest.approx(means["B"], abs=0.12)


def test_fixed_columns_give_conditional_parity():
    rng = np.random.default_rng(0)
    senior = rng.random(6000) < np.repeat([0.2, 0.7], 3000)
    table = pd.DataFrame({"group": np.repeat(["A", "B"], 3000), "senior": senior})
    table["pay"] = rng.normal(10 + 10 * senior + 3 * (table["group"] == "B"))
    means = (
        SequentialMap(**ONTO_B, fixed="senior")
        .fit_transform(table)["pay"][:3000]
        .groupby(senior[:3000])
        .mean()
    )
    assert means.tolist() == pytest.approx([13, 23], abs=0.3)


def test_the_barycenter_target_meets_in_the_middle(loans, new_loans):
    mapped = (
        SequentialMap(sensitive="sex", target="barycenter", random_state=0).fit(loans).transform(new_loans)
    )
    before, after = (table["income"].groupby(new_loans["sex"]).median() for table in (new_loans, mapped))
    assert before["female"] * 1.1 < after["female"] < before["male"] / 1.1
    assert attack(mapped, new_loans["sex"]) > 0.465


def test_many_columns_driven_by_a_few_factors():
    rng = np.random.default_rng(0)
    groups = rng.random(2400) < 0.5
    values = (rng.normal(size=(2400, 3)) + groups[:, None]) @ rng.normal(size=(3, 40)) + rng.normal(
        size=(2400, 40)
    )
    table = pd.DataFrame(values.round(3)).assign(group=np.where(groups, "A", "B"))
    assert attack(table[1200:].drop(columns="group"), groups[1200:]) < 0.25
    maps = (SequentialMap(**ONTO_B, store_rows=store_rows).fit(table[:1200]) for store_rows in (True, False))
    exact, private = (
        attack(fitted.transform(table[1200:]), groups[1200:], recurrence=True) for fitted in maps
    )
    assert exact > 0.45
    assert private > exact - 0.03  # two standard errors


def test_a_sum_of_many_weak_effects_keeps_its_tightness():
    rng, is_a = np.random.default_rng(0), np.arange(1200) % 2 == 0
    parts = pd.DataFrame(rng.normal(size=(1200, 20)) + 0.3 * is_a[:, None] * (np.arange(20) < 4)).round(2)
    table = parts.assign(total=rng.normal(parts.sum(axis=1)).round(2), group=np.where(is_a, "A", "B"))
    mapped = SequentialMap(**ONTO_B).fit_transform(table)[is_a]
    errors = mapped["total"] - mapped[parts.columns].sum(axis=1)
    assert (errors.mean(), errors.std()) == pytest.approx((0, 1), abs=0.12)


def test_the_column_that_differs_makes_up_for_the_one_that_does_not():
    rng, is_a = np.random.default_rng(0), np.arange(8000) % 2 == 0
    years = rng.integers(5, size=8000)
    table = pd.DataFrame({"pay": rng.normal(years - 2 * is_a).round(2), "years": years})
    mapped = SequentialMap(**ONTO_B).fit_transform(table.assign(group=np.where(is_a, "A", "B")))
    assert changed(table, mapped)["years"].mean() < 0.005


def test_the_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    batch = Examples(*(rng.normal(size=(30, width)) for width in (5, 4, 4)), rng.integers(4, size=30))
    weights = FlatParameters(5, rng.normal(size=(4, 3)), 6)
    at, along = rng.normal(0, 0.3, (2, weights.size))
    high, low = (
        -log_likelihoods(batch.logits(weights.network(at + h * along)), batch.codes).mean()
        for h in (1e-6, -1e-6)
    )
    assert weights.gradient(at, batch) @ along == pytest.approx((high - low) / 2e-6, rel=1e-5)


def test_a_group_too_small_to_learn_has_some_cells_redrawn():
    rng = np.random.default_rng(0)
    table = two_groups(
        *(dict(enumerate(rng.normal(mean, 1, (12, rows)))) for mean, rows in ((0, 60), (1, 900)))
    )
    plain, redrawn = (
        SequentialMap(**ONTO_B, walk="direct", redraw=own).fit_transform(table) for own in (False, True)
    )
    assert (plain != redrawn)[:60].mean(axis=None) == pytest.approx(0.1, abs=0.04)
    assert not changed(table, redrawn)[60:].any(axis=None)


def test_the_number_of_cores_changes_nothing(loans, monkeypatch):
    def mapped(cores):
        monkeypatch.setattr("os.cpu_count", lambda: cores)
        fitted = SequentialMap(**LOAN_ROLES, random_state=0).fit(
            loans[["sex", "hours", "income", "approved"]][:500]
        )
        return fitted.transform(loans)

    pd.testing.assert_frame_equal(mapped(1), mapped(4))

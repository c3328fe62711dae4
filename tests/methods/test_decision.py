"""`DecisionRepair` meets its criterion on new people, and is the most accurate rule that does."""

import re
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate
from sklearn.linear_model import LogisticRegression
from support import SCORED, applicants, fairmap, read_text

from fairmap import DecisionRepair, FairmapError, load
from fairmap.methods.registry import describe
from fairmap.models.decisions.calibration import by_group
from fairmap.models.decisions.problem import Goal, Problem
from fairmap.models.decisions.thresholds import best_thresholds

RATES = {
    "parity": [selection_rate],
    "opportunity": [true_positive_rate],
    "odds": [true_positive_rate, false_positive_rate],
}


@pytest.fixture(scope="module")
def past():
    return applicants(20_000)


@pytest.fixture(scope="module")
def new():
    return applicants(20_000, seed=1)


def gap(table, decisions, criterion):
    metrics = {metric.__name__: metric for metric in RATES[criterion]}
    frame = MetricFrame(
        metrics=metrics, y_true=table["repaid"] * 1, y_pred=decisions, sensitive_features=table["group"]
    )
    return frame.difference().max()


def impact_ratio(table, decisions):
    rates = pd.Series(decisions, table.index).groupby(table["group"]).mean()
    return rates.min() / rates.max()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("groups", "rows"), [(2, 80), (3, 45)])
@pytest.mark.parametrize(("criterion", "tolerance"), [("parity", 0.1), ("opportunity", 0.2), ("odds", 0.3)])
def test_the_optimum_is_that_of_a_brute_force_search(criterion, tolerance, groups, rows, seed):
    table = applicants(rows, seed, groups).sort_values("score", ascending=False)
    scores, labels, numbers = (
        table["score"].to_numpy(),
        table["repaid"].to_numpy(float),
        table["group"].str[1:].to_numpy(int),
    )
    goal, is_small = Goal(criterion, tolerance, None, None, 0.5), np.full(groups, False)
    problem = Problem(goal, scores, labels, np.ones(rows), numbers, 1, is_small)
    gains = by_group(problem.calibration(scores), labels, problem.weights, numbers) - problem.break_even
    every_choice = np.array(list(product(*([2, *scores[numbers == g]] for g in range(groups)))))
    approved = scores >= np.vstack([every_choice, best_thresholds(problem)[0]])[:, numbers]
    low, high = problem.share_bounds
    is_allowed = (approved.mean(axis=1) >= low) & (approved.mean(axis=1) <= high)
    for among in {"parity": [labels >= 0], "opportunity": [labels == 1], "odds": [labels == 1, labels == 0]}[
        criterion
    ]:
        rates = [approved[:, among & (numbers == g)].mean(axis=1) for g in range(groups)]
        is_allowed &= np.ptp(rates, axis=0) <= tolerance + 1e-9
    assert is_allowed[-1]
    assert approved[-1] @ gains == pytest.approx((approved[is_allowed] @ gains).max())


@pytest.mark.parametrize("where", [{"approve": 0.6}, {"cutoff": 0.5}])
@pytest.mark.parametrize("criterion", RATES)
@pytest.mark.parametrize("how", [{"randomise": True}, {"blind": True}, {}])
def test_the_criterion_holds_for_new_people(how, criterion, where, past, new, caplog):
    fitted = DecisionRepair(**SCORED, **where, **how, criterion=criterion, tolerance=0.02).fit(past)
    decisions = fitted.predict(new.drop(columns="group") if "blind" in how else new)
    assert gap(new, decisions, criterion) < 0.055 < 0.09 < gap(new, new["score"] >= fitted.cutoff_, criterion)
    assert decisions.mean() == pytest.approx(where.get("approve", decisions.mean()), abs=0.015)
    assert (decisions == new["repaid"]).mean() == pytest.approx(fitted.held_out_["accuracy"], abs=0.015)
    assert "held-out rows" in caplog.text
    assert "95% interval" in caplog.text


def test_a_blind_correction_is_as_accurate_as_one_from_the_right_model_of_the_group(past, new):
    def features(table):
        return np.c_[np.log(table["income"]) - 11, table["debt"].fillna(0), pd.get_dummies(table["area"])]

    decisions = DecisionRepair(**SCORED, cutoff=0.5, blind=True, tolerance=0.02).fit(past).predict(new)
    chances = LogisticRegression().fit(features(past), past["group"]).predict_proba(features(new))[:, 1]
    rivals = [new["score"] + multiple * (chances - 0.5) > 0.5 for multiple in np.linspace(0, 0.8, 81)]
    rates = [rival.groupby(new["group"]).mean() for rival in [pd.Series(decisions), *rivals]]
    ours, *gaps = (rate["g0"] - rate["g1"] for rate in rates)
    rival = rivals[np.abs(np.array(gaps) - ours).argmin()]
    assert (decisions == new["repaid"]).mean() > (rival == new["repaid"]).mean() - 0.004


def test_parity_at_a_share_gives_each_group_its_own_quantile(past):
    mapped = DecisionRepair(**SCORED, approve=0.3).fit_transform(past)
    is_in_top = past.groupby("group")["score"].rank(pct=True) > 0.7
    assert (mapped["decision"] == is_in_top).mean() > 0.9995


@pytest.mark.parametrize("blind", [False, True])
def test_a_least_ratio_holds_on_most_new_samples(blind):
    ratios = []
    for seed in range(10):
        fitted = DecisionRepair(**SCORED, approve=0.5, min_ratio=0.85, blind=blind).fit(
            applicants(3000, seed)
        )
        new = applicants(3000, 100 + seed)
        ratios.append(impact_ratio(new, fitted.predict(new)))
    assert sum(ratio >= 0.85 for ratio in ratios) >= 8
    assert np.mean(ratios) < 0.94


def test_forty_groups_are_within_the_tolerance():
    table = applicants(20_000, groups=40)
    decisions = DecisionRepair(**SCORED, approve=0.7, tolerance=0.03).fit(table).predict(table)
    assert gap(table, decisions, "parity") <= 0.03 + 1e-9
    assert decisions.mean() == pytest.approx(0.7, abs=0.002)


@pytest.mark.parametrize("blind", [False, True])
def test_weighted_rates_are_made_equal(blind, past):
    weights = np.where((past["group"] == "g1") & (past["score"] < 0.4), 4.0, 1.0)
    decisions = (
        DecisionRepair(**SCORED, approve=0.5, blind=blind).fit(past, sample_weight=weights).predict(past)
    )
    rates = [np.average(decisions, weights=weights * (past["group"] == name)) for name in ("g0", "g1")]
    assert rates == pytest.approx([0.5, 0.5], abs=0.01)


@pytest.mark.parametrize("blind", [False, True])
def test_a_risk_gives_the_decisions_of_its_negative(blind, past, new):
    settings = SCORED | {"approve": 0.6, "blind": blind}
    as_risk = DecisionRepair(**settings, lower_is_better=True).fit(past.assign(score=-past["score"]))
    expected = DecisionRepair(**settings).fit(past).predict(new)
    np.testing.assert_array_equal(as_risk.predict(new.assign(score=-new["score"])), expected)


def test_fair_decisions_are_left_alone(past, caplog):
    mapped = DecisionRepair(**SCORED, cutoff=0.5, min_ratio=0.4).fit_transform(past)
    np.testing.assert_allclose(mapped["score"], past["score"], atol=1e-11)
    assert "already meets" in caplog.text


def test_coarse_scores_give_the_least_gap_and_say_so(past, caplog):
    table = past.assign(score=(3 * past["score"]).round(), id=range(len(past)))
    decisions = DecisionRepair(**SCORED, approve=0.5).fit(table).predict(table)
    assert "randomise=True" in caplog.text
    assert 0.2 < decisions.mean() < 0.8
    drawn = DecisionRepair(**SCORED, approve=0.5, randomise=True, id="id").fit(table)
    assert gap(table, drawn.predict(table), "parity") < 0.02
    np.testing.assert_array_equal(drawn.predict(table[::-1])[::-1], drawn.predict(table))


def test_a_monotone_column_moves_the_score_one_way(past, new):
    def corrections(monotone):
        fitted = DecisionRepair(**SCORED, approve=0.6, blind=True, monotone=monotone).fit(past)
        assert gap(new, fitted.predict(new), "parity") < 0.03
        grid = new.iloc[[0] * 200].assign(income=np.linspace(20_000, 110_000, 200))
        return np.diff(fitted.transform(grid)["score"])

    assert corrections(None).min() < 0
    assert corrections({"income": 1}).min() >= 0
    assert corrections({"income": "-"}).max() <= 0


def test_a_blind_correction_reads_no_copy_of_the_group_and_no_name(past):
    table = past[:3000].assign(code=past["group"].str.upper() + "x", name=[f"P{k}" for k in range(3000)])
    fitted = DecisionRepair(**SCORED, approve=0.6, blind=True, keep="area").fit(table)
    assert set(fitted.explain(table.iloc[0]).inputs) == {"income", "debt"}
    assert list(fitted.transform(table)) == [
        "income",
        "debt",
        "area",
        "score",
        "repaid",
        "code",
        "name",
        "decision",
    ]


def test_blanks_get_no_decision_and_no_correction(past):
    table = past.assign(
        score=past["score"].mask(past.index < 5), group=past["group"].mask(past.index % 50 == 7)
    )
    mapped = DecisionRepair(**SCORED, cutoff=0.5).fit_transform(table)
    assert mapped["decision"].isna().tolist() == table["score"].isna().tolist()
    np.testing.assert_allclose(mapped["score"][7::50], table["score"][7::50], atol=1e-11)


def test_the_commands_give_the_decisions_of_the_python_call(past, new, in_folder):
    table = new[:500].assign(score=(300 + 550 * new["score"]).round().astype(int))
    past.assign(score=(300 + 550 * past["score"]).round().astype(int)).to_csv("past.csv", index=False)
    table.drop(columns="repaid").to_csv("new.csv", index=False)
    words = ["--method", "decision", "--sensitive", "group", "--score", "score", "--cutoff", 620]
    fairmap("fit", "past.csv", *words, "--set", "min_ratio=0.9", "-o", "d.fairmap")
    fairmap("apply", "d.fairmap", "new.csv", "-o", "out.csv")
    written = read_text("out.csv")
    assert written["score"].str.isdecimal().all()
    assert (written["decision"] == np.where(written["score"].astype(int) >= 620, "1", "0")).all()
    assert written["decision"].astype(int).tolist() == load("d.fairmap").predict(table).tolist()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"approve": 70}, "between 0 and 1"),
        ({"approve": 0.5, "cutoff": 0.5}, "not both"),
        ({"cutoff": 620}, "same decision"),
        ({"label": None, "favourable": None}, "Say how many"),
        ({"label": None, "favourable": None, "approve": 0.5, "criterion": "odds"}, "needs a `label`"),
        ({"label": "area", "favourable": None}, "good outcome"),
        ({"min_ratio": 80}, "at most 1"),
        ({"min_ratio": 0.8, "criterion": "odds"}, "cannot be combined"),
        ({"monotone": {"income": 1}}, "blind=True"),
        ({"monotone": {"area": 1}, "blind": True}, "not a number"),
        ({"monotone": {"income": 2}, "blind": True}, r"takes \+ or -"),
        ({"lower_is_better": True}, "ranks unfavourable"),
        ({"decision_column": "income"}, "already has a column"),
        ({"score": "area"}, "not a number"),
    ],
)
def test_a_mistake_is_named(settings, message):
    with pytest.raises(FairmapError, match=message):
        DecisionRepair(**SCORED | settings).fit(applicants(600))


@pytest.mark.parametrize("approve", [0.02, 0.95])
@pytest.mark.parametrize("rows", [300, 8000])
def test_a_blind_correction_approves_the_wanted_share_however_extreme(approve, rows, new):
    fitted = DecisionRepair(**SCORED, approve=approve, blind=True).fit(applicants(rows))
    decisions = fitted.predict(new)
    assert decisions.mean() == pytest.approx(approve, abs=0.01 if rows > 300 else 0.04)
    if rows > 300:
        assert gap(new, decisions, "parity") < 0.015


def test_a_blank_score_gets_no_decision_in_any_container(past):
    fitted, row = DecisionRepair(**SCORED, approve=0.5).fit(past), past[:1].assign(score=np.nan)
    assert fitted.transform(row.iloc[0].to_dict())["decision"] is None
    assert fitted.transform(pl.from_pandas(row))["decision"].to_list() == [None]


def test_a_lottery_never_depends_on_the_position_of_a_row(past):
    coarse = past[["group", "repaid"]].assign(score=past["score"].round(1))
    with pytest.raises(FairmapError, match="identifies each person"):
        DecisionRepair(**SCORED, approve=0.5, randomise=True).fit(coarse)
    table = coarse.assign(branch=np.random.default_rng(0).integers(500, size=len(past)))
    fitted = DecisionRepair(**SCORED, approve=0.5, randomise=True).fit(table)
    assert (fitted.predict(table[::-1].reset_index(drop=True))[::-1] == fitted.predict(table)).all()


def test_labels_of_approved_people_alone_are_not_used(past):
    table = past.assign(repaid=past["repaid"].where(past["score"] >= 0.6))
    decisions = DecisionRepair(**SCORED, cutoff=0.6).fit(table).predict(past)
    assert decisions.mean() == pytest.approx((past["score"] >= 0.6).mean(), abs=0.03)
    assert gap(past, decisions, "parity") < 0.01
    with pytest.raises(FairmapError, match="approved and declined"):
        DecisionRepair(**SCORED, cutoff=0.6, criterion="opportunity").fit(table)


def test_every_fold_has_every_group():
    """The groups of this table are `default_rng(0).integers(3)`, which folds that are drawn by lot could repeat."""
    figures = DecisionRepair(**SCORED, approve=0.5).fit(applicants(3000, groups=3)).held_out_
    assert figures["parity_gap"] < 0.05 < 0.3 < figures["parity_gap_before"]


def test_the_stated_changes_on_refitting_are_like_those_of_real_refits(in_folder):
    table, settings = applicants(2000), SCORED | {"approve": 0.8, "blind": True}
    fitted = DecisionRepair(**settings).fit(table)
    fitted.save("d.fairmap")
    stated, approved = describe(load("d.fairmap")), fitted.predict(table)
    refits = [DecisionRepair(**settings).fit(table[table.index % 10 != k]) for k in range(3)]
    changes = np.mean([refit.predict(table) != approved for refit in refits], axis=0)
    assert stated["changed_on_refit"] == pytest.approx(changes.mean(), rel=0.5)
    assert stated["declines_changed_on_refit"] == pytest.approx(changes[approved == 0].mean(), rel=0.5)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("how", [{}, {"blind": True}, {"randomise": True}])
def test_no_rank_moves_further_than_the_limit(how, sign, past, new):
    past, new = (table.assign(score=sign * table["score"]) for table in (past[:6000], new))
    settings = SCORED | how | {"approve": 0.6, "lower_is_better": sign < 0}

    def moves(fitted):
        versions = new["score"], fitted.transform(new)["score"]
        return np.ptp([np.searchsorted(np.sort(past["score"]), scores) for scores in versions], axis=0) / 6000

    assert moves(DecisionRepair(**settings).fit(past)).max() > 0.11
    limited = DecisionRepair(**settings, max_adjustment=0.08).fit(past)
    assert 0.07 < moves(limited).max() <= 0.08 + 1e-3
    assert limited.predict(new).mean() == pytest.approx(0.6, abs=0.02)


@pytest.mark.parametrize("how", [{}, {"blind": True}, {"randomise": True}])
@pytest.mark.parametrize(("name", "value"), [("tolerance", 0.0), ("min_ratio", 0.9)])
def test_a_limit_that_is_too_tight_names_what_can_be_met(name, value, how, past):
    settings = SCORED | how | {"approve": 0.6, "max_adjustment": 0.03}
    unmet = DecisionRepair(**settings, **{name: value}).fit(past[:4000]).unmet_
    assert "no rank may move by more than 0.03" in unmet
    reachable = float(re.search(r"\(([\d.]+) can be met", unmet)[1])
    assert DecisionRepair(**settings, **{name: reachable}).fit(past[:4000]).unmet_ is None


def test_the_least_gap_within_a_limit_gives_all_the_open_places_to_one_group(past):
    ranks, is_behind = past["score"].rank(pct=True), past["group"] == "g1"
    decisions = DecisionRepair(**SCORED, approve=0.6, max_adjustment=0.03).fit(past).predict(past)
    best = (ranks > 0.43) | ((ranks > 0.37) & is_behind)
    assert gap(past, decisions, "parity") == pytest.approx(gap(past, best, "parity"), abs=0.01)


@pytest.mark.parametrize("how", [{}, {"blind": True}, {"randomise": True}])
@pytest.mark.parametrize("limit", [0, 1e-4, 1])
def test_the_extreme_limits_change_no_decision_or_forbid_none(limit, how, past):
    table, settings = past[:1500], SCORED | how | {"approve": 0.6, "random_state": 0}
    fitted = DecisionRepair(**settings, max_adjustment=limit).fit(table)
    free = DecisionRepair(**settings).fit(table).predict(table)
    assert (fitted.predict(table) == (free if limit == 1 else table["score"] >= fitted.cutoff_)).all()


def test_randomised_odds_spend_the_tolerance_on_the_rate_that_is_better_measured(past):
    """Few people of the second group repay here, so its true-positive rate is the noisier one."""
    table = past[(past["group"] == "g0") | ~past["repaid"] | (past.index % 12 == 0)]
    settings = {"cutoff": 0.5, "criterion": "odds", "tolerance": 0.02, "randomise": True}
    shifts = DecisionRepair(**SCORED, **settings).fit(table).fitted_map_.decider.scorer.shifts
    groups = (table["group"] == "g1").to_numpy(int)
    is_approved = table[["score"]].to_numpy() + shifts.amounts[groups] >= 0.5
    chances = pd.Series((is_approved * shifts.shares[groups]).sum(axis=1), table.index)
    gaps = chances.groupby([table["repaid"], groups]).mean().unstack().diff(axis=1)[1].abs()
    assert gaps[True] < 0.005 < gaps[False] <= 0.02 + 1e-9


def test_a_map_fitted_on_one_column_of_percentages_refuses_a_single_fraction(past):
    chances = np.random.default_rng(0).normal(np.where(past["group"] == "g1", 65, 35), 12).clip(2, 98)
    table = past[["score"]].assign(p=chances.round())[:3000]
    fitted = DecisionRepair(score="score", approve=0.5, group_probabilities={"g1": "p"}).fit(table)
    assert fitted.transform({"score": 0.5, "p": 70})["decision"] in (0, 1)
    with pytest.raises(FairmapError, match="Multiply them by 100"):
        fitted.transform({"score": 0.5, "p": 0.7})

"""The audit of one's own model, against SciPy and Fairlearn."""

import io

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, selection_rate
from scipy.stats import fisher_exact, ks_2samp
from sklearn.frozen import FrozenEstimator
from sklearn.tree import DecisionTreeClassifier
from support import fairmap

from fairmap import FairmapError, QuantileRepair, audit

QUICK = {"sensitive": ["sex", "race"], "privileged": ["m", "x"], "attackers": "linear"}


@pytest.fixture(scope="module")
def scored():
    rng = np.random.default_rng(0)
    sex, race = (
        rng.choice(["m", "f"], 1500),
        rng.choice(["x", "y", "=z", ""], 1500, p=[0.6, 0.35, 0.01, 0.04]),
    )
    income = rng.lognormal(10.5 - 0.3 * (sex == "f") - 0.2 * (race == "y"), 0.5).round()
    score = np.log(income) + rng.normal(0, 0.2, 1500)
    repaid = np.where(score + rng.normal(0, 0.4, 1500) > 9.8, "yes", "no")
    columns = {"sex": sex, "race": race, "income": income, "age": rng.integers(20, 70, 1500), "score": score}
    return pd.DataFrame(columns).assign(repaid=repaid, w=rng.integers(1, 5, 1500))


def table_of(report, sensitive):
    found = pd.read_csv(io.StringIO(report.to_csv()))
    return found[found["sensitive"] == sensitive].drop_duplicates("category").set_index("category")


def test_rates_ratios_and_p_values(scored):
    report = audit(scored.drop(columns=["repaid", "w"]), score="score", approve=0.8, **QUICK)
    approved, women = scored["score"] > scored["score"].quantile(0.2), scored["sex"] == "f"
    peer = MetricFrame(
        metrics=selection_rate, y_true=approved, y_pred=approved, sensitive_features=scored["sex"]
    )
    by_sex, by_race = table_of(report, "sex"), table_of(report, "race")
    np.testing.assert_allclose(by_sex["rate"], peer.by_group)
    assert by_sex.loc["f", "impact_ratio"] == pytest.approx(peer.ratio())
    assert by_sex.loc["f", "p_value"] == pytest.approx(fisher_exact(pd.crosstab(women, approved)).pvalue)
    assert by_sex.loc["f", "shortfall"] == pytest.approx(peer.difference() * women.sum())
    gap = scored["score"][women].mean() - scored["score"][~women].mean()
    assert by_sex.loc["f", "standardised_difference"] == pytest.approx(gap / scored["score"].std(ddof=0))
    assert by_race["small"].to_dict() == {"'=z": True, "x": False, "y": False}
    assert (by_race["unknown"] == (scored["race"] == "").sum()).all()
    assert report.headline["impact_ratio"] == pytest.approx(
        table_of(report, "sex & race").loc["f & y", "impact_ratio"]
    )


def test_whole_weights_are_repeated_rows(scored):
    roles = QUICK | {"label": "repaid", "favourable": "yes", "decision": "offer"}
    table = scored.assign(offer=np.where(scored["score"] > 10, "yes", "no"))[:400].drop(columns="score")
    plain = table.drop(columns="w")
    reports = [
        audit(table, weight="w", **roles),
        audit(plain, sample_weight=table["w"], **roles),
        audit(plain.loc[plain.index.repeat(table["w"])], **roles),
    ]
    offered = table["offer"] == "yes"
    peer = MetricFrame(
        metrics=selection_rate,
        y_true=offered,
        y_pred=offered,
        sensitive_features=table["sex"],
        sample_params={"sample_weight": table["w"]},
    )
    for report in reports:
        np.testing.assert_allclose(table_of(report, "sex")["rate"], peer.by_group)
        for name in ("accuracy", "accuracy_commonest", "impact_ratio"):
            assert report.headline[name] == pytest.approx(reports[2].headline[name])
    # Copies of a record are one person's, so they claim no more evidence than the weights do.
    weighted, repeated = (table_of(reports[k], "sex").loc["f", "ratio_low"] for k in (0, 2))
    assert repeated == pytest.approx(weighted, abs=0.001)


def test_the_command_compares_alternatives_at_the_cut_off(scored, in_folder):
    scored.drop(columns=["race", "w"]).assign(score=-scored["score"]).to_csv("in.csv", index=False)
    words = [
        "audit",
        "in.csv",
        "--sensitive",
        "sex",
        "--label",
        "repaid",
        "--favourable",
        "yes",
        "--score",
        "score",
    ]
    words += ["--approve", 0.5, "--alternatives", "-o", "out"]
    assert "--lower-is-better" in fairmap(*words, status=2).stderr
    fairmap(*words, "--lower-is-better", "--require", "impact_ratio>=0.8", status=1)
    report = pd.read_json("out/report.json", typ="series")
    found = {each["name"]: each for each in report["alternatives"]}
    own, told = found["Your score"], found["ScoreRepair of your score, given the group"]
    assert own["impact_ratio"]["value"] < 0.75 < 0.85 < told["impact_ratio"]["value"]
    assert found["Trees on the mapped table, amount 1"]["impact_ratio"]["value"] > 0.8
    assert (told["needs_group"], found["ScoreRepair of your score, blind to the group"]["needs_group"]) == (
        True,
        False,
    )
    assert report["answers"][0]["short"] == "They fail the four-fifths rule"
    assert len(pd.read_csv("out/adverse_impact.csv")) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score": "score", "approve": 640}, "share of people"),
        ({"score": "repaid"}, "not a number"),
        ({"decision": "age"}, "favourable_decision"),
        ({"decision": "offer", "label": "repaid", "favourable": "no"}, "favourable_decision"),
    ],
)
def test_what_cannot_be_meant_is_refused(scored, options, message):
    with pytest.raises(FairmapError, match=message):
        audit(scored.assign(offer=np.where(scored["score"] > 10, "yes", "no")), **QUICK, **options)


def test_a_table_of_only_groups_and_decisions(scored):
    table = scored[["sex", "race"]].assign(hired=(scored["score"] > 10.4).astype(int))
    assert 0.3 < audit(table, decision="hired", **QUICK).headline["impact_ratio"] < 0.7


def test_a_numeric_label(scored):
    table, roles = (
        scored[["sex", "income", "age", "score"]],
        {"sensitive": "sex", "privileged": "m", "label": "score"},
    )
    report = audit(table, QuantileRepair(**roles).fit_transform(table), attackers="linear", **roles)
    label, figures = report.findings.amounts.label, report.headline
    by_sex = [rows for _, rows in table.groupby("sex")["score"]]
    assert label.ks == pytest.approx(ks_2samp(*by_sex).statistic)
    assert label.mean_gap == pytest.approx(by_sex[1].mean() - by_sex[0].mean())
    assert figures["r2_before"] > 0.8 > figures["r2"] > 0.7
    assert figures["ks"] < 0.06 < 0.2 < figures["ks_before"]
    assert "A numeric label" in report.to_html()


def test_shifts_are_named_by_group_and_column(scored):
    table = scored[["sex", "income", "age", "repaid"]]
    fitted, new = QuantileRepair(sensitive="sex", privileged="m").fit(table[:800]), table[800:]

    def shifts(frame, **roles):
        report = audit(frame, fitted_map=fitted, attackers="linear", **roles)
        return {(shift.group, shift.column) for shift in report.findings.shifts}

    assert shifts(new) == set()
    assert shifts(new.assign(income=new["income"] * np.where(new["sex"] == "f", 0.7, 1))) == {("f", "income")}
    assert shifts(new.assign(income=new["income"] / 1000), privileged="f") == {
        ("f", "income"),
        ("m", "income"),
    }


def test_decisions_never_pass_for_want_of_a_second_group(scored):
    table, roles = (
        scored[["sex", "income", "score"]],
        {"sensitive": "sex", "privileged": "m", "attackers": "linear"},
    )
    unscored = table.assign(score=table["score"].where(table["sex"] == "m"))
    report = audit(unscored, score="score", require="impact_ratio>=0.8", **roles)
    assert report.failures
    assert report.to_dict()["answers"][1]["detail"] == "Nobody in 'f' has a decision."
    few = pd.concat([table[table["sex"] == "m"], table[table["sex"] == "f"].nsmallest(20, "score")])
    report = audit(few, score="score", **roles)
    assert report.headline["impact_ratio"] == 0
    assert report.to_dict()["title"] == "Your decisions fail the four-fifths rule"


def test_alternatives_decide_on_people_with_no_label_too(scored):
    approved = scored["score"] > scored["score"].median()
    label = np.where(scored["score"] + np.random.default_rng(1).normal(0, 0.3, 1500) > 10.6, "yes", "no")
    table = scored[["sex", "income", "score"]].assign(repaid=np.where(approved, label, ""))
    roles = {
        "sensitive": "sex",
        "privileged": "m",
        "label": "repaid",
        "favourable": "yes",
        "alternatives": True,
    }
    report = audit(table, score="score", approve=0.9, **roles)
    own = next(each for each in report.findings.alternatives if each.kind == "own")
    held_out = own.impact_ratio
    assert held_out.low < report.headline["impact_ratio"] < held_out.high < 0.99


def test_a_small_category_that_surely_fails_is_in_the_title():
    table = pd.DataFrame({"group": ["a", "b"] * 600 + ["c"] * 20, "hired": [1, 1, 0, 0] * 300 + [0] * 20})
    report = audit(table, sensitive="group", privileged="a", decision="hired", attackers="linear")
    assert report.headline["impact_ratio"] == 1
    assert report.to_dict()["title"].endswith("except for a small category")


def test_a_score_audit_trains_nothing_and_says_how_to_get_the_rest(scored):
    roles = {"sensitive": "sex", "score": "score", "label": "repaid", "favourable": "yes", "approve": 0.5}
    quick, full = audit(scored, **roles), audit(scored, **roles, attackers="linear")
    assert full.headline["ber"] < 0.45
    assert quick.headline["ber"] is None
    assert not quick.findings.alternatives
    assert quick.to_csv() == full.to_csv()
    assert all(option in quick.to_text() for option in ("alternatives", "attackers"))


def test_a_requirement_on_the_attackers_trains_them(scored):
    report = audit(scored, sensitive="sex", score="score", require="ber>=0.45")
    assert report.headline["ber"] < 0.45
    assert report.failures


def test_every_row_of_a_long_table_is_counted():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sex": rng.choice(["m", "f"], 400_000), "approved": rng.random(400_000) < 0.4})
    rates = table.groupby("sex")["approved"].mean()
    report = audit(table, sensitive="sex", decision="approved")
    assert report.headline["impact_ratio"] == pytest.approx(rates.min() / rates.max(), abs=1e-9)


@pytest.mark.parametrize("blank_share", [0.7, 1])
def test_a_decision_counts_though_its_score_is_blank(scored, blank_share):
    approved, is_f = scored["score"] > 10.2, scored["sex"] == "f"
    is_blank = is_f & (scored["score"].where(is_f).rank(pct=True) <= blank_share)
    table = scored.assign(approved=approved, score=scored["score"].mask(is_blank))
    report = audit(table, sensitive="sex", decision="approved", score="score")
    assert report.headline["impact_ratio"] == pytest.approx(approved[is_f].mean() / approved[~is_f].mean())
    means = {each.category: each.mean_score for each in report.findings.adverse_impact[0].categories}
    assert means["f"] == (None if blank_share == 1 else pytest.approx(table["score"][is_f].mean()))
    assert "nan" not in report.to_text().lower().split()
    assert "<html" in report.to_html()


def test_rows_with_a_blank_group_are_not_in_the_parity_gap():
    table = pd.DataFrame(
        {"sex": ["m"] * 200 + ["f"] * 200 + [""] * 100, "approved": [1, 0] * 200 + [0] * 100}
    )
    report = audit(table, sensitive="sex", decision="approved")
    assert (report.headline["parity_gap"], report.headline["impact_ratio"]) == (0, 1)
    assert "pass the four-fifths rule" in report.to_html()


def random_scores(groups="ab"):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"group": np.resize(list(groups), 600), "score": rng.random(600).round(3)})


@pytest.mark.parametrize("groups", ["ab", "abc"])
def test_a_group_without_decisions_leaves_the_gap_undefined(groups):
    table = random_scores(groups)
    table.loc[table["group"] == "b", "score"] = np.nan
    report = audit(table, sensitive="group", privileged="a", score="score", require=["parity_gap<=0.5"])
    assert report.headline["parity_gap"] is None
    assert report.failures


def test_changed_decisions_are_audited_even_if_the_scores_are_the_same():
    table = random_scores().assign(decision=np.resize([1, 1, 0, 0], 600))
    mapped = table.assign(decision=1 * (table["group"] == "a")).drop(columns="group")
    headline = audit(table, mapped, sensitive="group", score="score", decision="decision").headline
    assert (headline["parity_gap_before"], headline["parity_gap"]) == (0, 1)


@pytest.mark.parametrize(
    ("labels", "predictions"), [((1, 2), (1, 2)), ((0, 1), (False, True)), ((True, False), (1, 0))]
)
def test_a_fitted_models_classes_are_matched_to_the_favourable_label(labels, predictions):
    table = random_scores()
    is_good = 1 * (table["score"] > 0.5)
    model = DecisionTreeClassifier().fit(table[["score"]], np.take(predictions, is_good))
    roles = {"sensitive": "group", "label": "label", "favourable": labels[1]}
    report = audit(
        table.assign(label=np.take(labels, is_good)),
        **roles,
        estimator=FrozenEstimator(model),
        attackers="linear",
    )
    assert report.headline["accuracy_before"] == 1


def test_a_comma_that_could_separate_thousands_is_refused_in_a_requirement():
    with pytest.raises(FairmapError, match="decimal mark or a thousands separator"):
        audit(random_scores(), sensitive="group", score="score", require=["parity_gap<=5,000"])
    assert not audit(
        random_scores(), sensitive="group", score="score", require=["parity_gap<=0,500"]
    ).failures

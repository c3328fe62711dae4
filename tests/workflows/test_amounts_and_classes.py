"""Audits of a model that predicts an amount, and of one that chooses among classes."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import mean_absolute_error, r2_score, recall_score
from support import fairmap

from fairmap import ScoreRepair, audit

PRICED = {"sensitive": "group", "privileged": "b", "score": "predicted", "label": "price"}
GRADED = {"sensitive": "group", "privileged": "b", "decision": "given", "label": "grade"}


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    group = rng.choice(3, 3000, p=[0.3, 0.5, 0.2])
    price = rng.normal(100 + 8 * group, 20)
    predicted = (0.8 * price + rng.normal(20, 6 + 3 * group)).round()
    grade, given = (np.array(list("ABCD"))[np.digitize(x, [90, 105, 125])] for x in (price, predicted))
    columns = {"price": price, "predicted": predicted, "grade": grade, "given": given}
    return pd.DataFrame({"group": np.array(list("abc"))[group], **columns, "w": rng.integers(1, 4, 3000)})


@pytest.mark.parametrize("weight", [None, "w"])
def test_a_regression_audit_equals_fairlearn(table, weight):
    fairlearn = pytest.importorskip("fairlearn.metrics")
    metrics = {
        "mean": fairlearn.mean_prediction,
        "error": lambda label, predicted, sample_weight=None: np.average(
            predicted - label, weights=sample_weight
        ),
        "absolute": mean_absolute_error,
    }
    frame = fairlearn.MetricFrame(
        metrics=metrics,
        y_true=table["price"],
        y_pred=table["predicted"],
        sensitive_features=table["group"],
        sample_params=weight and {name: {"sample_weight": table["w"]} for name in metrics},
    )
    report = audit(table, **PRICED, weight=weight)
    groups = report.findings.amounts.before.groups
    assert [group.group for group in groups] == list("bac")
    for group in groups:
        figures = [group.mean, group.mean_error.value, group.mean_absolute_error.value]
        assert figures == pytest.approx(frame.by_group.loc[group.group].tolist(), rel=1e-10)
    assert report.headline["mean_gap"] == pytest.approx(frame.difference()["mean"], rel=1e-10)

    repeated = table.loc[table.index.repeat(table["w"])] if weight else table
    samples = [rows for _, rows in repeated.groupby("group")["predicted"]]
    widest = max(stats.ks_2samp(*pair, method="asymp").statistic for pair in combinations(samples, 2))
    assert report.headline["ks"] == pytest.approx(widest)
    assert report.headline["r2"] == pytest.approx(r2_score(repeated["price"], repeated["predicted"]))


def test_the_intervals_are_students_and_count_people(table):
    table = table.assign(price=table["price"].mask(table.index % 3 == 0), person=table.index)
    rows = table[table["group"] == "b"]
    for copies in (1, 4):
        group = audit(pd.concat([table] * copies), **PRICED, id="person").findings.amounts.before.groups[0]
        errors = (rows["predicted"] - rows["price"]).dropna()
        for estimate, values in ((group.mean_with_interval, rows["predicted"]), (group.mean_error, errors)):
            assert (estimate.low, estimate.high) == pytest.approx(
                stats.ttest_1samp(values, 0).confidence_interval()
            )


def test_certain_probabilities_give_the_same_amounts_and_classes(table):
    estimated = {"sensitive": None, "group_probabilities": {name: name for name in "abc"}}
    table = table.join(1.0 * pd.get_dummies(table["group"]))
    for roles in (PRICED, GRADED):
        report = audit(table, **roles | estimated)
        assert report.headline == pytest.approx(audit(table, **roles).headline)
        assert "linear estimates" in " ".join(report.to_text().split())


def test_a_regression_is_required_of_without_training_and_repaired(table, in_folder):
    table.to_csv("priced.csv", index=False)
    words = [word for name, value in PRICED.items() for word in (f"--{name}", value)]
    printed = fairmap("audit", "priced.csv", *words, "--require", "ks<=0.05", "-o", "out", status=1).stdout
    assert printed.startswith("The groups' predictions differ.")
    assert "ScoreRepair" in printed
    assert "balanced error" not in printed
    report = audit(table, fitted_map=ScoreRepair(**PRICED).fit(table), require=["ks<=0.05", "mean_gap<=1"])
    assert (report.failures, report.headline["ks_before"] > 0.2) == ([], True)


def test_predictions_need_no_label_in_every_group_but_every_group_needs_predictions(table):
    one_labelled = audit(table.assign(price=table["price"].where(table["group"] == "a")), **PRICED)
    assert one_labelled.headline["ks"] == audit(table, **PRICED).headline["ks"]
    assert "undefined" in one_labelled.to_html()
    unscored = table.assign(predicted=table["predicted"].mask(table["group"] == "c"))
    assert "undefined" in audit(unscored, **PRICED, require="ks<=1").failures[0]


def test_a_label_that_is_no_amount_gets_a_notice(table, caplog):
    assert audit(table, **PRICED | {"label": "grade"}).headline["ks"] is None
    assert "'grade' is not used" in caplog.text


def test_a_lower_amount_that_is_better_keeps_its_sign(table):
    assert (
        audit(table, **PRICED, lower_is_better=True).findings.amounts
        == audit(table, **PRICED).findings.amounts
    )


def test_each_class_has_its_rates_and_the_widest_gaps_are_the_headline(table):
    report = audit(table, **GRADED, require=["parity_gap<=0.05", "tpr_gap<=0.9"])
    shares = pd.crosstab(table["group"], table["given"], normalize="index")
    recalls = pd.DataFrame(
        {
            name: recall_score(rows["grade"], rows["given"], average=None)
            for name, rows in table.groupby("group")
        },
        list("ABCD"),
    ).T
    for name, rates in report.findings.classes.items():
        for group in rates.groups:
            expected = shares.loc[group.group, name], recalls.loc[group.group, name]
            assert (group.rate, group.true_positive_rate) == pytest.approx(expected)
    assert [report.headline[name] for name in ("parity_gap", "tpr_gap", "accuracy")] == pytest.approx(
        [
            np.ptp(shares, axis=0).max(),
            np.ptp(recalls, axis=0).max(),
            (table["grade"] == table["given"]).mean(),
        ]
    )
    assert [failure.split()[2] for failure in report.failures] == ["parity_gap"]


def test_a_favourable_class_gives_the_ordinary_audit(table):
    shares = (table["given"] == "D").groupby(table["group"]).mean()
    for naming in ({"favourable_decision": "D"}, {"label": "grade", "favourable": "D"}):
        report = audit(table, sensitive="group", decision="given", **naming)
        assert not report.findings.classes
        assert report.headline["impact_ratio"] == pytest.approx(shares.min() / shares.max())


def test_classes_are_matched_however_a_file_spells_them(table):
    numbers = {"A": 1, "B": 2, "C": 9, "D": 10}
    spelled = table.assign(given=table["given"].map(numbers).astype(str), grade=table["grade"].map(numbers))
    report = audit(spelled.assign(grade=spelled["grade"].astype(float).astype(str)), **GRADED)
    assert list(report.findings.classes) == ["1", "2", "9", "10"]
    assert report.headline == audit(table, **GRADED).headline


def test_a_group_without_classes_meets_no_requirement(table):
    report = audit(
        table.assign(given=table["given"].mask(table["group"] == "c")), **GRADED, require="parity_gap<=1"
    )
    assert "undefined" in report.failures[0]
    assert "no decisions" in report.to_html()


@pytest.mark.parametrize("roles", [PRICED, GRADED])
def test_a_mapped_table_is_compared_and_users_text_stays_text(table, roles):
    table = table[:400].replace({"a": "<script>$x", "A": "_<script>"})
    mapped = table.drop(columns="group").assign(predicted=table["predicted"] / 2 + 50, given=table["grade"])
    report = audit(table, mapped, **roles, attackers="linear")
    name = "mean_gap" if roles is PRICED else "tpr_gap"
    assert report.headline[name] < 0.6 * report.headline[f"{name}_before"]
    assert "<script>" not in report.to_html()
    assert report.to_json()

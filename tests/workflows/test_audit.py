import json

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from support import LOAN_ROLES, attack, changed, two_groups

from fairmap import FairmapError, SequentialMap, audit
from fairmap.table import sampling

pytestmark = pytest.mark.slow

GROUPS = {"sensitive": "group", "privileged": "B"}


def kinds(report):
    return {flag.kind for flag in report.flags}


@pytest.fixture(scope="module")
def rows(new_loans):
    return new_loans[["sex", "job", "hours", "income", "approved"]][:1500]


@pytest.fixture(scope="module")
def mapped(loan_map, new_loans, rows):
    return loan_map.transform(new_loans[:1500])[rows.columns[1:]]


def test_a_full_repair(loan_map, new_loans):
    mapped = loan_map.transform(new_loans)
    report = audit(new_loans, mapped, fitted_map=loan_map, trade_off=True)
    figures, text = report.headline, " ".join(report.to_text().split())
    assert (
        figures["ber_before"] < attack(new_loans.drop(columns=["sex", "approved"]), new_loans["sex"]) + 0.02
    )
    assert figures["ber_file"] < 0.45 < figures["ber"] == figures["ber_og"]
    assert figures["parity_gap"] < 0.05 < 0.15 < figures["parity_gap_before"]
    assert figures["cells_changed"] == pytest.approx(
        changed(new_loans, mapped.drop(columns="approved")).mean(axis=None)
    )
    for words in ("The labels are unchanged", "not anonymisation", "may be in-sample", "--map-label"):
        assert words in text
    privileged, protected = report.findings.fairness.flips
    assert (
        privileged.better
        == privileged.worse
        == privileged.unstable
        == 0
        < protected.unstable
        < protected.better
    )
    curve = [point.ber for point in report.findings.trade_off if point.partial == "random"]
    assert curve == sorted(curve)
    assert json.loads(report.to_json()) == report.to_dict()
    assert not report.flags


def test_a_raw_table_names_its_leaks(rows):
    report = audit(rows.assign(noise=np.arange(1500) % 5, copy=rows["approved"]), **LOAN_ROLES)
    leaks = [leak.column for leak in report.findings.protection.columns]
    assert (leaks[0], leaks[-1]) == ("job", "noise")
    assert report.findings.fairness.near_copies_of_label == ["copy"]
    assert report.findings.cost is None


def test_an_extra_decimal_is_caught():
    values = np.random.default_rng(0).normal(size=1200)
    table = two_groups(np.char.mod("%.2f", values[:600]), np.char.mod("%.2f", values[600:]))
    report = audit(
        table, table.assign(x=table["x"] + np.where(table["group"] == "A", "0", ""))[["x"]], **GROUPS
    )
    assert report.headline["ber"] < 0.01
    assert report.findings.protection.columns[0].through == "decimals"
    assert "worse" in kinds(report)
    assert report.failures


def test_one_repeated_row_is_a_collapse(rows):
    report = audit(rows, rows.iloc[[0] * len(rows), 1:], **LOAN_ROLES, require="ber>=0.4")
    assert "collapse" in kinds(report)
    assert report.failures
    assert "hidden" not in report.to_dict()["title"]


def test_a_model_that_gives_one_answer_is_a_collapse(rows):
    report = audit(rows, **LOAN_ROLES, estimator=DummyClassifier(strategy="constant", constant=0))
    assert "uniform" in kinds(report)
    assert report.headline["disparate_impact"] is None
    assert "undefined" in report.to_html()


@pytest.mark.parametrize(
    ("favourable", "ratio", "counts"), [("yes", "0.50", "3 of 10"), ("no", "1.75", "7 of 10")]
)
def test_the_direction_of_a_ratio_is_printed(favourable, ratio, counts):
    table = two_groups({"y": ["yes"] * 3 + ["no"] * 7}, {"y": ["yes"] * 6 + ["no"] * 4})
    report = audit(table, **GROUPS, label="y", favourable=favourable)
    text = " ".join(report.to_text().split())
    assert f"'{favourable}' goes to {counts} in the group 'A'" in text
    assert f"The first rate divided by the second is {ratio}" in text
    assert "small group" in kinds(report)
    assert "<table" in report.to_html()


def test_twins_explain_an_error_above_chance():
    twins = dict(enumerate(np.random.default_rng(0).random((6, 300))))
    report = audit(two_groups(twins, twins), **GROUPS, attackers="tree")
    assert "600 of 600 rows have an exact twin" in report.flags[0].text
    assert report.headline["ber"] < 0.3


def test_what_is_carried_is_measured(rows, mapped):
    order = np.argsort(rows["sex"], kind="stable")
    extra = {"key": rows["sex"].str[0] + rows.index.astype(str), "club": rows["sex"].str[:2]}
    report = audit(
        rows.assign(**extra), mapped.assign(**extra).iloc[order], **LOAN_ROLES, id="key", keep="club"
    )
    assert report.headline["ber_file"] < 0.01 < 0.44 < report.headline["ber"]
    assert report.headline["moved_priv"] == 0
    for remedy in ("new random ids", "kept column 'club'", "shuffle the rows"):
        assert remedy in " ".join(report.to_dict()["verdict"])


def test_rows_that_do_not_pair(rows, mapped):
    assert "unrelated" in kinds(audit(rows, mapped.sample(frac=1, random_state=0), **LOAN_ROLES))
    with pytest.raises(FairmapError, match="1,500 rows and the mapped table 1,499"):
        audit(rows, mapped[1:], **LOAN_ROLES)


def test_other_columns_get_only_protection(rows):
    report = audit(rows, pd.get_dummies(rows[["job", "hours"]]), **LOAN_ROLES)
    assert report.headline["ber"] < 0.35
    assert report.findings.cost is report.findings.transformation is report.headline["parity_gap"] is None
    assert "no mapped column in common" in report.to_html()


@pytest.mark.parametrize("panel", ["comparison", "fairness"])
def test_the_papers_panels(panel, rows):
    found = audit(rows[:500], sensitive="sex", drop="approved", attackers=panel).findings.protection.before
    assert len(found.ber_by_attacker) == {"comparison": 2, "fairness": 3}[panel]
    assert found.ber.value == pytest.approx(min(found.ber_by_attacker.values()))


def test_a_users_pipeline_is_given_frames(rows, mapped):
    pipeline = make_pipeline(make_column_transformer((OneHotEncoder(), ["job"])), LogisticRegression())
    assert 0.55 < audit(rows, mapped, **LOAN_ROLES, estimator=pipeline).headline["accuracy_before"] < 0.75


def test_a_huge_table_is_sampled_and_says_so(rows, mapped, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_ROWS", 600)
    report = audit(rows, mapped, **LOAN_ROLES)
    assert "a sample of 600 of 1,500 rows" in report.to_dict()["verdict"][-1]
    assert report.headline["moved_priv"] == 0


def test_a_sample_spares_a_small_group_at_the_end(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_ROWS", 1000)
    table = two_groups(range(20_000), range(50))
    drawn = sampling.draw_sample((table[k : k + 3000] for k in range(0, len(table), 3000)), GROUPS).frame
    assert (drawn["group"] == "B").sum() == 50
    assert drawn["x"].mean() == pytest.approx(10_000 * 0.95, rel=0.06)
    assert drawn.equals(sampling.draw_sample([table], GROUPS).frame)


def test_pooled_figures_are_weighted_back_to_the_table(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_ROWS", 600)
    rng = np.random.default_rng(0)
    table = two_groups(rng.integers(50, size=200), rng.integers(50, size=9800))
    report = audit(table, (table["x"] + (table["group"] == "A")).to_frame("x"), **GROUPS)
    assert report.headline["cells_changed"] == pytest.approx(0.02)


def test_a_maps_own_groups_stand(rows):
    table = rows[rows["sex"].eq("female") | (rows.index % 3 == 0)]
    fitted = SequentialMap(sensitive="sex", label="approved", random_state=0).fit(table)
    report = audit(table, fitted.transform(table), fitted_map=fitted, favourable="yes")
    assert report.findings.groups == ["female", "male"]
    assert report.headline["moved_priv"] == 0 < report.headline["moved_prot"]


def test_a_frozen_model_gets_the_users_frame(rows, mapped):
    encoder = make_column_transformer((OneHotEncoder(), ["job"]), ("passthrough", ["hours"]))
    model = make_pipeline(encoder, LogisticRegression(max_iter=500)).fit(
        rows[["hours", "job"]], rows["approved"]
    )
    figures = audit(rows, mapped, **LOAN_ROLES, estimator=FrozenEstimator(model)).headline
    for name, table in (("accuracy_before", rows), ("accuracy", mapped)):
        assert figures[name] == pytest.approx(model.score(table[["hours", "job"]], rows["approved"]))

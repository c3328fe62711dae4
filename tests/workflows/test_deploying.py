"""From an audit's alternatives to a map in production, and on to a later check of it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import SCORED, applicants, fairmap

from fairmap import DecisionRepair, audit, load

WORDS = [
    "--sensitive",
    "group",
    "--score",
    "score",
    "--label",
    "repaid",
    "--favourable",
    "True",
    "--approve",
    0.6,
]


@pytest.mark.slow
def test_every_alternative_is_a_map_that_decides_new_people_as_measured(in_folder):
    applicants(6000).to_csv("past.csv", index=False)
    (new := applicants(6000, seed=1)).drop(columns="repaid").to_csv("new.csv", index=False)
    requirement = ["--require", "tpr_gap<=0.06"]
    printed = fairmap(
        "audit", "past.csv", *WORDS, *requirement, "--alternatives", "-o", "out", status=1
    ).stdout
    own, *alternatives = json.loads(Path("out/report.json").read_text())["alternatives"]
    assert own["unmet"]
    assert sum(alternative["kind"] == "decision" for alternative in alternatives) == 4
    for alternative in alternatives:
        path = Path("out/alternatives", alternative["file"])
        fairmap("apply", path, "new.csv", "-o", "decided.csv", "--force")
        decisions = pd.read_csv("decided.csv")["decision"]
        rates = decisions.groupby(new["group"]).mean()
        assert load(path).needs_groups == alternative["needs_group"]
        assert decisions.mean() == pytest.approx(0.6, abs=0.04)
        assert (decisions == new["repaid"]).mean() == pytest.approx(alternative["accuracy"], abs=0.04)
        assert rates.min() / rates.max() == pytest.approx(alternative["impact_ratio"]["value"], abs=0.1)
    best = max((a for a in alternatives if not a["unmet"]), key=lambda a: a["accuracy"])
    assert f"{best['name']}: its held-out accuracy" in " ".join(printed.split())
    later = audit(new, fitted_map=load("out/alternatives/mapped-100.fairmap"))
    assert later.headline["impact_ratio"] > 0.85
    assert load("out/alternatives/trees.fairmap").explain(new.iloc[0]).changes[0].drivers


@pytest.mark.parametrize("blind", [False, True])
def test_a_later_audit_applies_the_map_and_finds_what_has_shifted(blind):
    fitted = DecisionRepair(**SCORED, approve=0.6, blind=blind).fit(applicants(6000))
    new = applicants(6000, seed=1)
    report = audit(new, fitted_map=fitted, require=["impact_ratio>=0.9", "shift<=0"])
    rates = pd.Series(fitted.predict(new)).groupby(new["group"]).mean()
    assert report.headline["impact_ratio"] == pytest.approx(rates.min() / rates.max())
    assert report.headline["impact_ratio_before"] < 0.75
    assert not report.failures
    assert audit(new, fitted.transform(new), fitted_map=fitted).headline == pytest.approx(report.headline)
    charts = len(report.context.correction) - blind  # The constant has no chart.
    assert report.to_html().count("Added to the score") == charts >= 1 + blind

    worse = new.assign(score=new["score"] * np.where(new["group"] == "g1", 0.7, 1)).drop(columns="repaid")
    report = audit(worse, fitted_map=fitted, require="impact_ratio>=0.9")
    assert report.failures
    assert [(shift.group, shift.column) for shift in report.findings.shifts] == [("g1", "score")]


def test_each_groups_error_rates_have_intervals():
    table = applicants(groups=3)
    report = audit(table, **SCORED, approve=0.6)
    approved = table["score"].rank(pct=True) > 0.4
    for label, name in ((True, "true_positive_gap"), (False, "false_positive_gap")):
        by_group = approved[table["repaid"] == label].groupby(table["group"])
        for group in report.findings.own_decisions[0].rates.groups[1:]:
            estimate, pair = getattr(group, name), ["g0", group.group]
            assert estimate.value == pytest.approx(by_group.mean()[pair].diff().iloc[1])
            assert estimate.high - estimate.value == pytest.approx(
                1.96 * np.hypot(*by_group.sem()[pair]), rel=0.03
            )
    assert "Error rates of 'score'" in report.to_text()


@pytest.mark.slow
def test_run_writes_the_decisions_and_their_report(in_folder):
    applicants(1500).to_csv("past.csv", index=False)
    fairmap("run", "past.csv", *WORDS, "--method", "decision", "-o", "out")
    assert pd.read_csv("out/mapped.csv")["decision"].mean() == pytest.approx(0.6, abs=0.03)
    assert "The correction" in Path("out/report.html").read_text("utf-8")

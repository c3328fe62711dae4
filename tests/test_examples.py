"""Each script in examples/ does what it claims. The scripts draw secret seeds, so the limits allow for chance."""

import re
import runpy
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(request, in_folder, capsys):
    """Run the script that the test is named after. Return its variables, and the decimal numbers on each line."""
    names = runpy.run_path(EXAMPLES / f"{request.node.name.removeprefix('test_')}.py")
    lines = capsys.readouterr().out.splitlines()
    return names, [[float(number) for number in re.findall(r"\d\.\d+", line)] for line in lines]


def test_every_script_has_a_test():
    assert all(f"test_{script.stem}" in globals() for script in EXAMPLES.glob("*.py"))


@pytest.mark.slow
def test_audit_and_repair_decisions(example):
    names, printed = example
    before, after = printed[0]
    assert before < 0.82
    assert after > 0.87
    repair, applicants = names["repair"], names["new"]
    decided = repair.transform(applicants)
    with closing(sqlite3.connect(":memory:")) as database:
        applicants.to_sql("applicants", database, index=False)
        in_sql = pd.read_sql(repair.to_sql("applicants", dialect="sqlite"), database)
    assert in_sql["decision"].tolist() == decided["decision"].tolist()
    assert decided["decision"].mean() == pytest.approx(0.3, abs=0.03)


@pytest.mark.slow
def test_from_aif360(example):
    names, ([ratio], [by_quantiles, _], [sequential, _]) = example
    rates = (names["test"]["hired"] == "yes").groupby(names["test"]["gender"]).mean()
    assert ratio == pytest.approx(rates["woman"] / rates["man"], abs=0.005)
    assert min(by_quantiles, sequential) > 0.42


@pytest.mark.slow
def test_from_fairlearn(example):
    _, (threshold_gaps, classifier_gaps, [decorrelated, _], [mapped, _]) = example
    for by_fairlearn, by_fairmap in (threshold_gaps, classifier_gaps):
        assert by_fairmap == pytest.approx(by_fairlearn, abs=0.0011)
        assert by_fairmap < 0.06
    # Removing the correlations leaves the group visible in the columns' spreads.
    assert decorrelated < 0.38
    assert mapped > 0.42


@pytest.mark.slow
def test_publish_a_table(example):
    names, ([before, after], _) = example
    assert before < 0.2
    assert after > 0.44
    assert names["figures"]["statistics_missed"] == 0
    assert {path.name for path in Path("published").iterdir()} == {
        "mapped.csv",
        "note.md",
        "report.html",
        "report.json",
    }
    original, published = pd.read_csv("applicants.csv"), pd.read_csv("published/mapped.csv")
    assert list(published) == ["hair_length", "work_experience", "hired"]
    assert all(sorted(published[name]) == sorted(original[name]) for name in published)


@pytest.mark.slow
def test_train_on_fair_rows(example):
    names, _ = example
    offers = names["offers"]
    gaps = offers.groupby("gender")[["plain", "fair"]].mean().diff().abs().iloc[-1]
    assert gaps["plain"] > 0.3
    assert gaps["fair"] < 0.07
    # The model is still of use: within each group, offers go to the more experienced.
    experience = offers.groupby(["gender", "fair"])["work_experience"].mean().unstack()
    assert (experience[True] > experience[False] + 3).all()

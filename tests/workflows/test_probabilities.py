"""Audits and repairs where each person's group is known only as probabilities."""

from io import StringIO

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from support import SCORED, applicants, fairmap

from fairmap import DecisionRepair, FairmapError, audit, load
from fairmap.table.probabilities import read_probabilities
from fairmap.table.table import Table

COLUMNS = {"White": "p_white", "Black": "p_black", "Asian": "p_asian"}
RATES = np.array([0.6, 0.3, 0.5])
ROLES = {"group_probabilities": COLUMNS, "privileged": "White"}
WORDS = [word for name, column in COLUMNS.items() for word in ("--group-probability", f"{name}={column}")]


def people(rows, seed=0):
    """Groups are drawn from the probabilities, so those are calibrated. Decisions depend on the group alone."""
    rng = np.random.default_rng(seed)
    probabilities = softmax(rng.normal([2, 0, -1], 2, (rows, 3)), axis=1)
    groups = (rng.random((rows, 1)) > probabilities.cumsum(axis=1)[:, :2]).sum(axis=1)
    score = expit(rng.normal(1 - (groups == 1), 1))
    return pd.DataFrame(probabilities, columns=list(COLUMNS.values())).assign(
        race=np.array(list(COLUMNS))[groups],
        approved=1 * (rng.random(rows) < RATES[groups]),
        score=score,
        income=rng.normal(50 - 10 * (groups == 1), 10).round(),
        repaid=rng.random(rows) < score,
    )


def black(report):
    return next(c for c in report.findings.adverse_impact[0].categories if c.category == "Black")


def test_the_linear_estimate_finds_the_true_ratio_and_the_weighted_one_understates():
    table = people(40_000)
    report = audit(table, **ROLES, decision="approved", require="impact_ratio>=0.6")
    probabilities = table[list(COLUMNS.values())].to_numpy()
    linear = np.linalg.lstsq(probabilities, table["approved"])[0]
    weighted = table["approved"].to_numpy() @ probabilities / probabilities.sum(axis=0)
    assert report.headline["impact_ratio"] == pytest.approx(linear[1] / linear[0])
    assert report.headline["impact_ratio_weighted"] == pytest.approx(weighted[1] / weighted[0])
    assert (
        abs(report.headline["impact_ratio"] - 0.5)
        < 0.04
        < 0.1
        < report.headline["impact_ratio_weighted"] - 0.5
    )
    assert report.failures


def test_the_interval_covers_the_true_ratio():
    ratios = [black(audit(people(4000, seed), **ROLES, decision="approved")).ratio for seed in range(100)]
    assert sum(ratio.low < 0.5 < ratio.high for ratio in ratios) >= 90
    assert np.mean([ratio.high - ratio.low for ratio in ratios]) < 5 * np.std(
        [ratio.value for ratio in ratios]
    )


def test_error_rates_are_those_of_the_true_groups():
    table, roles = people(60_000), {"score": "score", "approve": 0.6, "label": "repaid", "favourable": True}
    estimated, true = (
        audit(table, **ROLES, **roles).headline,
        audit(table, sensitive="race", **roles).headline,
    )
    for name in ("tpr_gap", "fpr_gap", "parity_gap"):
        assert estimated[name] == pytest.approx(true[name], abs=0.04)


@pytest.mark.parametrize("weight", [None, "w"])
def test_certain_probabilities_give_the_ordinary_audit(weight):
    table = applicants(groups=3).assign(w=np.random.default_rng(0).uniform(1, 4, 4000))
    roles = SCORED | {"approve": 0.6, "weight": weight}
    ordinary = audit(table, **roles)
    estimated = audit(
        table.join(1.0 * pd.get_dummies(table["group"])),
        **roles | {"sensitive": None, "group_probabilities": {name: name for name in ("g0", "g1", "g2")}},
    )
    assert estimated.headline == pytest.approx(ordinary.headline)
    expected, found = (
        pd.read_csv(StringIO(r.to_csv())).drop(columns="sensitive") for r in (ordinary, estimated)
    )
    pd.testing.assert_frame_equal(found[expected.columns], expected)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([["70%", "20%", "10%"], ["0%", "0%", "100%"]], [[0.7, 0.2, 0.1], [0, 0, 1]]),
        ([["70", "20", "10"], ["1", "", ""]], [[0.7, 0.2, 0.1], [np.nan] * 3]),
        ([["0.3", "0.3", "0.3"]], [[1 / 3] * 3]),
        (
            [["0.6", "", "0.4"], ["0.5", "", "0.2"], ["1", "", ""]],
            [[0.6, 0, 0.4], [0.5, 0.3, 0.2], [1, 0, 0]],
        ),
        ([["", "", ""], ["0.25", "", ""]], [[np.nan] * 3] * 2),
        ([["25"], [""], ["1"], ["100"]], [[0.25, 0.75], [np.nan] * 2, [0.01, 0.99], [1, 0]]),
        ([["0.25"], ["1.0000001"]], [[0.25, 0.75], [1, 0]]),
    ],
)
def test_probabilities_are_read_as_people_write_them(rows, expected):
    frame = pd.DataFrame(rows).add_prefix("p")
    np.testing.assert_allclose(read_probabilities(Table(frame), {name: name for name in frame}), expected)


@pytest.mark.parametrize("row", [[0.51, 0.21, 0.02], [0.9, 0.9, 0.1], [1.2, -0.2, 0], [0, 0, 0]])
def test_a_row_that_is_far_from_summing_to_one_is_named(row):
    table = people(200)
    table.loc[6, list(COLUMNS.values())] = row
    with pytest.raises(FairmapError, match="data row 7"):
        audit(table, **ROLES, decision="approved")


def test_known_rows_check_the_calibration_and_the_signs():
    table = people(20_000)
    table = table.assign(known=table["race"].where(table.index < 5000))

    def check(table):
        report = audit(table, **ROLES, sensitive="known", decision="approved")
        return next(c for c in report.findings.probabilities.checks if c.group == "Black"), report.to_text()

    sound, text = check(table)
    assert (sound.is_calibrated, sound.brackets) == (True, True)
    assert sound.gap.low < 0.3 - table["approved"][table["race"] != "Black"].mean() < sound.gap.high
    assert "appear calibrated" in " ".join(text.split())
    flat = table[list(COLUMNS.values())] ** 0.4
    assert not check(table.assign(**flat.div(flat.sum(axis=1), axis=0)))[0].is_calibrated
    boosted = table["approved"] | (np.random.default_rng(1).random(20_000) < 0.25 * table["p_black"])
    assert not check(table.assign(approved=boosted))[0].brackets


@pytest.mark.parametrize("blind", [False, True])
def test_a_repair_is_not_declared_fair_by_its_own_probabilities(blind, in_folder):
    past, new = (people(12_000, seed).drop(columns="approved") for seed in (0, 1))
    past.drop(columns="race").to_csv("past.csv", index=False)
    new.drop(columns="race").to_csv("new.csv", index=False)
    words = [
        "--method",
        "decision",
        "--score",
        "score",
        "--approve",
        0.6,
        "--set",
        f"blind={blind}",
        "--keep",
        "repaid",
    ]
    assert "not known" in fairmap("fit", "past.csv", *WORDS, *words, "-o", "d.fairmap").stderr
    checking = ["audit", "new.csv", "--map", "d.fairmap", "--require", "impact_ratio>=0.8", "-o", "out"]
    assert "cannot show whether" in " ".join(fairmap(*checking, status=1).stdout.split())

    fitted = load("d.fairmap")
    report = audit(new, fitted_map=fitted, sensitive="race")
    rates = (
        pd.Series(fitted.predict(new.drop(columns=list(COLUMNS.values()) if blind else [])))
        .groupby(new["race"])
        .mean()
    )
    estimated = report.findings.adverse_impact[1].categories
    assert min(category.ratio.value for category in estimated) > 0.88
    assert report.headline["impact_ratio"] == pytest.approx(rates.min() / rates.max())


@pytest.mark.parametrize("has_known", [False, True])
def test_alternatives_are_not_judged_by_the_probabilities_that_they_were_fitted_on(has_known, tmp_path):
    table = people(6000).drop(columns="approved")
    roles = {"score": "score", "approve": 0.6, "label": "repaid", "favourable": True, "alternatives": True}
    report = (
        audit(table, **ROLES, **roles, sensitive="race")
        if has_known
        else audit(table.drop(columns="race"), **ROLES, **roles)
    )
    own, trees, told, blind = report.findings.alternatives
    assert (own.judged_by, trees.judged_by, told.needs_group, blind.needs_group) == (
        *["estimate"] * 2,
        True,
        False,
    )
    for repair in (told, blind):
        assert repair.judged_by == ("known rows" if has_known else "nothing")
        assert bool(repair.impact_ratio) == has_known
        assert has_known or repair.unmet
    assert ("their fairness is not" in " ".join(report.to_text().split())) != has_known

    report.save_alternatives(tmp_path)
    assert "decision" in load(tmp_path / trees.file).transform(table[["income", "score", "repaid"]])
    if has_known:
        rates = pd.Series(load(tmp_path / told.file).predict(table)).groupby(table["race"]).mean()
        assert told.impact_ratio.low < rates.min() / rates.max() < told.impact_ratio.high


def test_a_fit_measures_itself_on_the_rows_whose_group_is_known():
    table = people(12_000).drop(columns="approved")
    fitted = DecisionRepair(**ROLES, sensitive="race", score="score", approve=0.6).fit(table)
    rates = pd.Series(fitted.predict(table)).groupby(table["race"]).mean()
    assert fitted.held_out_["impact_ratio"] == pytest.approx(rates.min() / rates.max(), abs=0.03)
    assert fitted.held_out_["impact_ratio"] < 0.9


def test_a_stray_value_or_an_unclear_known_group_is_named():
    table, roles = people(500), {"group_probabilities": {"Black": "p_black"}, "decision": "approved"}
    with pytest.raises(FairmapError, match="data row 1 "):
        audit(table.assign(p_black=table["p_black"].mask(table.index % 10 == 0, 99)), **roles)
    with pytest.raises(FairmapError, match="'Asian'"):
        audit(table, **roles, sensitive="race")
    merged = audit(table, **roles, sensitive="race", group={"race": {"Black": ["Black"]}})
    assert merged.findings.probabilities.known_rows == 500

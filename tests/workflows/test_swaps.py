"""The swap set of a repair, against the same figures from pandas."""

import json

import numpy as np
import pytest
from support import SCORED, applicants, fairmap, page_text

from fairmap import DecisionRepair, ScoreRepair, audit


@pytest.mark.parametrize("sign", [1, -1])
def test_the_swap_set_equals_a_count_by_hand(sign):
    past, new = (applicants(3000, seed).assign(score=lambda t: sign * t["score"].round(5)) for seed in (0, 1))
    fitted = DecisionRepair(**SCORED, approve=0.6, lower_is_better=sign < 0).fit(past)
    report, written = audit(new, fitted_map=fitted), fitted.transform(new)
    swaps, was, now = (
        report.findings.swaps,
        sign * new["score"] >= sign * fitted.cutoff_,
        written["decision"] == 1,
    )
    for group, side, rows in (("g1", "newly_approved", now & ~was), ("g0", "newly_declined", was & ~now)):
        swapped, people = getattr(next(g for g in swaps.groups if g.group == group), side), new[rows]
        assert swapped.rows == getattr(swaps.everyone, side).rows == len(people)
        assert (swapped.lowest_score, swapped.mean_score, swapped.highest_score) == pytest.approx(
            people["score"].agg(["min", "mean", "max"]).tolist()
        )
        assert swapped.bad_rate.value == pytest.approx(1 - people["repaid"].mean())
    figures = report.headline
    assert figures["bad_rate_before"] == pytest.approx(1 - new["repaid"][was].mean())
    assert figures["bad_rate"] == pytest.approx(1 - new["repaid"][now].mean())
    assert swaps.largest_score_change == pytest.approx((written["score"] - new["score"]).abs().max())
    moves = (written["score"].rank() - new["score"].rank()).abs() / len(new)
    assert figures["largest_adjustment"] == pytest.approx(moves.max())

    curve = {point.scale: point for point in swaps.curve}
    assert (curve[1].impact_ratio, curve[1].bad_rate) == pytest.approx(
        (figures["impact_ratio"], figures["bad_rate"])
    )
    unrepaired = audit(new, **SCORED, approve=float(now.mean()), lower_is_better=sign < 0).headline
    assert (curve[0].impact_ratio, curve[0].bad_rate) == pytest.approx(
        (unrepaired["impact_ratio"], unrepaired["bad_rate"])
    )


def test_a_score_repair_has_the_same_swap_set_from_its_map_and_from_its_table():
    table = applicants(600)
    fitted = ScoreRepair(**SCORED).fit(table)
    by_map = audit(table, fitted_map=fitted, approve=0.6)
    by_table = audit(table, fitted.transform(table), **SCORED, approve=0.6, attackers="linear")
    assert by_map.findings.swaps == by_table.findings.swaps
    assert by_map.findings.swaps.everyone.newly_approved.rows > 20
    assert "your repair" in by_map.to_html()


def test_outcomes_of_approved_people_alone_give_no_bad_rate_after_the_repair():
    table = applicants(2000)
    fitted = ScoreRepair(**SCORED).fit(table)
    table["repaid"] = table["repaid"].where(table["score"] > table["score"].quantile(0.4))
    report = audit(table, fitted_map=fitted, approve=0.6, require="bad_rate<=1")
    assert [flag.kind for flag in report.flags] == ["requirement", "unknown outcomes"]
    assert not report.findings.swaps.curve


def test_a_map_that_was_fitted_without_a_label_is_audited_with_one():
    table = applicants(600)
    fitted = ScoreRepair(sensitive="group", score="score").fit(table)
    assert audit(table, fitted_map=fitted, approve=0.6, label="repaid", favourable=True).headline["bad_rate"]


def test_a_few_swapped_people_are_only_counted():
    table = applicants(200)
    swaps = audit(table, fitted_map=ScoreRepair(**SCORED, amount=0.2).fit(table), approve=0.5).findings.swaps
    assert 0 < swaps.everyone.newly_approved.rows < 5
    assert (swaps.everyone.newly_approved.lowest_score, swaps.everyone.newly_approved.bad_rate) == (
        None,
        None,
    )


def test_run_reports_the_swap_set_and_refitting(in_folder):
    applicants(1500).to_csv("scored.csv", index=False)
    words = [word for name, value in SCORED.items() for word in (f"--{name}", value)]
    fairmap("run", "scored.csv", *words, "--method", "decision", "--approve", 0.6, "-o", "out")
    assert "fitted again" in page_text()
    swaps = json.loads((in_folder / "out/report.json").read_text())["swaps"]
    assert np.ptp([swaps["everyone"][side]["rows"] for side in ("newly_approved", "newly_declined")]) < 10

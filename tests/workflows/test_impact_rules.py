"""The audit of decisions gives the figures that the rules define."""

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import true_positive_rate_difference
from scipy.stats import fisher_exact
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from support import ONTO_B, quick_map, two_groups

from fairmap import FairmapError, audit, fliptest
from fairmap.auditing.metrics.estimates import auc_gain


def decisions(**counts):
    """For each group, how many are selected and of how many."""
    rows = [(group, k < selected) for group, (selected, total) in counts.items() for k in range(total)]
    return pd.DataFrame(rows, columns=["group", "selected"])


def audited(table, **options):
    return audit(table, sensitive="group", attackers="linear", **{"decision": "selected"} | options)


def test_exactly_four_fifths_passes():
    report = audited(decisions(a=(60, 100), b=(75, 100)), require=["impact_ratio>=0.8", "parity_gap<=0.15"])
    assert report.failures == []
    assert "pass the four-fifths rule" in report.to_dict()["title"]
    near_miss = audited(decisions(a=(6399, 8000), b=(7999, 8000)), require="impact_ratio>=0.8")
    assert "is 0.79997" in near_miss.failures[0]


def test_with_no_cut_off_the_scores_above_the_median_count():
    ratings = two_groups(*(np.repeat(range(1, 6), n) for n in ([15, 25, 20, 25, 15], [15, 25, 45, 10, 5])))
    assert audited(ratings, decision=None, score="x").headline["impact_ratio"] == 0.375


def test_only_a_group_under_two_percent_is_set_aside():
    assert audited(decisions(a=(50, 100), b=(45, 100), c=(20, 25))).headline["impact_ratio"] == 0.5625
    assert audited(decisions(a=(50, 100), b=(45, 100), c=(4, 4))).headline["impact_ratio"] == 0.9


def test_people_are_the_unit():
    people = decisions(a=(25, 60), b=(31, 60)).reset_index(names="person")
    once, repeated = (
        audited(table, id="person").findings.adverse_impact[0].categories[0]
        for table in (people, people.loc[people.index.repeat(12)])
    )
    assert repeated.p_value == pytest.approx(fisher_exact([[25, 35], [31, 29]]).pvalue)
    assert (repeated.ratio.low, repeated.ratio.high) == pytest.approx((once.ratio.low, once.ratio.high))


def test_ratios_are_also_given_against_the_chosen_group():
    report = audited(decisions(a=(30, 100), b=(50, 100), c=(80, 100)), privileged="b")
    ratios = [category.ratio_to_privileged for category in report.findings.adverse_impact[0].categories]
    assert [ratio and ratio.value for ratio in ratios] == [0.6, None, 1.6]
    assert "Against b" in report.to_text()
    assert report.to_csv().splitlines()[1].endswith(",0.6")


@pytest.fixture
def applicants():
    rng = np.random.default_rng(0)
    table = two_groups(*rng.normal([[0], [1]], size=(2, 600)).round(3)).assign(
        z=rng.normal(size=1200).round(3)
    )
    return table.assign(good=table["x"] + table["z"] + rng.normal(size=1200) > 0.5)


def test_the_first_card_and_the_true_positive_gap_are_about_the_users_score(applicants):
    table = applicants.assign(score=applicants["x"] + 0.1 * applicants["z"])
    report = audited(
        table, decision=None, score="score", label="good", favourable=True, approve=0.5, alternatives=True
    )
    approved = table["score"] > table["score"].median()
    gap = true_positive_rate_difference(table["good"], approved, sensitive_features=table["group"])
    assert report.headline["tpr_gap"] == pytest.approx(gap)
    assert "the audit&#39;s own model" not in report.to_html()
    own = next(alternative for alternative in report.findings.alternatives if alternative.kind == "own")
    card = report.to_dict()["answers"][2]["detail"]
    assert f"Your score has {own.auc:.3f} on the same rows, a difference of" in card
    assert "each person's group in order to decide" in card


def test_the_paired_interval_of_two_aucs_is_that_of_a_bootstrap(applicants):
    good, first, second = (
        applicants["good"].to_numpy(),
        applicants["x"].to_numpy(),
        applicants["z"].round().to_numpy(),
    )
    gain = auc_gain(first, second, good, np.ones(1200), np.arange(1200))
    assert gain.value == pytest.approx(roc_auc_score(good, first) - roc_auc_score(good, second))
    draws = np.random.default_rng(0).integers(1200, size=(200, 1200))
    gains = [
        roc_auc_score(good[rows], first[rows]) - roc_auc_score(good[rows], second[rows]) for rows in draws
    ]
    assert gain.high - gain.value == pytest.approx(1.96 * np.std(gains), rel=0.15)


def test_fliptest_takes_a_cut_off_prints_plain_numbers_and_ranks_no_tiny_set(applicants):
    table = applicants.assign(x=(applicants["x"] * 400_000).round())
    fitted = quick_map("dirm-om", **ONTO_B, label="good", favourable=True).fit(table)
    with pytest.raises(FairmapError, match="`approve`"):
        fliptest(lambda rows: rows["x"] / 7e6 + 0.5, fitted, table)
    cut_off = table["x"].nlargest(360).min()
    expected = fliptest(lambda rows: rows["x"] >= cut_off, fitted, table)
    for model in (lambda rows: rows["x"] / 7e6 + 0.5, LogisticRegression().fit(table[["x"]], table["good"])):
        assert fliptest(model, fitted, table, approve=0.3).groups == expected.groups
    assert "e+0" not in expected.to_text()
    (few,) = fliptest(lambda rows: rows["x"] > table["x"].nlargest(4).min(), fitted, table).groups
    assert 0 < len(few.disadvantaged.rows) < 10
    assert few.disadvantaged.by_change == []

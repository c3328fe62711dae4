"""A map keeps each person's within-group rank, and gives a record one mapped row."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from support import LOAN_ROLES, ONTO_B, attack, changed, two_groups

from fairmap import BlindMap, SequentialMap, audit


def applicants(seed, rows=2000):
    """A job decides much of the outcome, and the groups hold different jobs."""
    rng, parts = np.random.default_rng(seed), []
    for tilt in (-0.35, 0.35):
        odds = np.exp(tilt * np.array([3, -2, 2, -3, 0, 1, -1, 0.5]))
        job, years = rng.choice(8, rows, p=odds / odds.sum()), rng.normal(10 + tilt, 3, rows).round(2)
        merit = 0.5 * job + 0.3 * years
        noisy = (merit + rng.logistic(size=rows)).round(2)
        parts.append(
            {
                "job": np.array(list("abcdefgh"))[job],
                "years": years,
                "merit": merit,
                "grade": noisy,
                "hired": noisy > 4.7,
            }
        )
    return two_groups(*parts)


def merit_kept(fitted, table):
    mapped = fitted.transform(table[["job", "years", "group"]])
    merit, protected = 0.5 * (mapped["job"].map(ord) - 97) + 0.3 * mapped["years"], table["group"] == "A"
    assert attack(mapped, table["group"]) > 0.455
    return spearmanr(merit[protected], table["merit"][protected]).statistic


@pytest.mark.parametrize(
    ("cls", "settings", "least"),
    [
        (SequentialMap, {"label": "hired", "favourable": True}, 0.95),
        (SequentialMap, {"label": "hired"}, 0.95),
        (SequentialMap, {"label": "grade"}, 0.95),
        (SequentialMap, {"label": "hired", "target": "barycenter"}, 0.88),
        (BlindMap, {"label": "hired"}, 0.85),
    ],
)
def test_rank_within_the_group_is_kept(cls, settings, least):
    train, test = applicants(0)[["job", "years", "group", settings["label"]]], applicants(1)
    kept, ignored = (
        merit_kept(cls(**ONTO_B, **settings, keep_rank=keep).fit(train), test) for keep in (True, False)
    )
    assert ignored < least < kept


def test_a_mapped_label_follows_the_rank():
    table = applicants(0)[["job", "years", "hired", "group"]]
    mapped = SequentialMap(**ONTO_B, label="hired", map_label=True).fit_transform(table)
    assert mapped["hired"][:2000].mean() == pytest.approx(table["hired"][2000:].mean(), abs=0.03)
    assert (mapped["hired"] != table["hired"])[:2000].mean() < 0.12


def test_several_classes_need_the_favourable_one(caplog):
    table = applicants(0, 300)[["job", "years", "group"]].assign(result=list("xyz") * 200)
    assert SequentialMap(**ONTO_B, label="result").fit(table).fitted_map_.steps[0].rank is None
    assert "name the favourable class with `favourable`" in caplog.text


def test_groups_drawn_by_lot_are_left_alone(loans):
    # Not seed 0, which made the table: those lots would go with its columns.
    table = loans.assign(group=np.random.default_rng(99).choice(list("AB"), len(loans)))
    assert (
        changed(table, SequentialMap(**ONTO_B, label="approved").fit_transform(table)).mean(axis=None) < 0.003
    )


def test_fixed_columns_keep_conditional_parity():
    table = applicants(0)[["job", "years", "hired", "group"]]
    mapped = SequentialMap(**ONTO_B, label="hired", fixed="job").fit_transform(table)
    means = mapped["years"].groupby([table["group"], table["job"]]).mean()
    assert mapped["job"].equals(table["job"])
    assert (means["A"] - means["B"]).mean() == pytest.approx(0, abs=0.2)


def test_a_record_has_one_image_alone_and_in_any_batch(loan_map, new_loans):
    rows = new_loans[:300]
    mapped = loan_map.transform(rows)
    elsewhere = loan_map.transform(pd.concat([new_loans[900:950], rows[::-1], rows], ignore_index=True))
    assert not changed(mapped, elsewhere[350:].set_axis(rows.index)).any(axis=None)
    assert not changed(mapped, elsewhere[50:350][::-1].set_axis(rows.index)).any(axis=None)
    records = rows[:40].astype(object).where(rows[:40].notna(), None).to_dict("records")
    assert not changed(mapped[:40], pd.DataFrame(map(loan_map.transform, records))).any(axis=None)


def test_a_small_edit_seldom_redraws_the_rest_of_the_row(loan_map, new_loans):
    women = new_loans.query("sex == 'female' and savings > 0")
    before, after = (loan_map.transform(rows) for rows in (women, women.assign(savings=women["savings"] + 1)))
    assert changed(before, after).drop(columns="savings").any(axis=1).mean() < 0.05


def test_the_audit_measures_what_is_kept(loans, new_loans, loan_map):
    ignoring = SequentialMap(**LOAN_ROLES, keep_rank=False, random_state=0).fit(loans)
    kept, ignored = (
        audit(new_loans, fitted.transform(new_loans), fitted_map=fitted, attackers="linear").headline
        for fitted in (loan_map, ignoring)
    )
    assert kept["auc_before"] > kept["auc"] > ignored["auc"]
    assert kept["rank_kept"] > ignored["rank_kept"]
    assert 0 < kept["flips"] < ignored["flips"]
    same = audit(new_loans, new_loans, **LOAN_ROLES, attackers="linear").headline
    assert (same["auc"], same["rank_kept"], same["flips"]) == (same["auc_before"], pytest.approx(1), None)

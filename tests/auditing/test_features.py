"""Each repair here leaves every column's distribution alone, and marks the protected rows in one other way."""

import numpy as np
import pandas as pd
import pytest

from fairmap import CertifiedMap, audit, run
from fairmap.auditing.attackers.forensic import Screen, best_rule_odds
from fairmap.auditing.features.feature import Feature
from fairmap.auditing.metrics.attacks import identified_share

pytestmark = pytest.mark.slow

ROWS = 1500
GROUPS = {"sensitive": "group", "privileged": "B"}


def apart(rng, column):
    """The same values in other rows."""
    return rng.permutation(np.asarray(column))


def weekends(rng):
    days = pd.Series(rng.choice(pd.bdate_range("2010-01-01", "2020-01-01"), ROWS))
    return {"hired": days}, {"hired": days + pd.to_timedelta(rng.integers(7, size=ROWS), "D")}


def month_ends(rng):
    days = pd.Series(rng.choice(pd.date_range("1950-01-01", "2020-01-01", freq="ME"), ROWS))
    return {"closed": days}, {"closed": days - pd.to_timedelta(rng.integers(2, size=ROWS), "D")}


def price_endings(rng):
    prices = rng.integers(5, 900, ROWS) + 0.99
    return {"price": prices}, {"price": (prices - 0.01 * rng.integers(90, size=ROWS)).round(2)}


def converted_units(rng):
    inches = rng.integers(100, 400, ROWS)
    return {"cm": (2.54 * inches).round(1)}, {"cm": (2.54 * (inches + rng.random(ROWS))).round(1)}


def kinds_of_blank(rng):
    text = np.where(rng.random(ROWS) < 0.4, "", rng.integers(50, size=ROWS).astype(str))
    return {"score": text}, {"score": np.where(text == "", "N/A", text)}


def broken_pairs(rng):
    town = rng.integers(120, size=ROWS)
    real = {"town": np.char.mod("town %d", town), "county": np.char.mod("county %d", town % 15)}
    return real, {"county": apart(rng, real["county"])}


def broken_ordering(rng):
    start = rng.integers(0, 1000, ROWS)
    end = start + rng.integers(0, 30, ROWS)
    return {"start": start, "end": end}, {"end": end - rng.integers(0, 10, ROWS)}


def broken_product(rng):
    hours, rate = rng.integers(10, 60, ROWS), rng.uniform(10, 40, ROWS).round(2)
    pay = (hours * rate).round(2)
    return {"hours": hours, "rate": rate, "pay": pay}, {"pay": (pay + rng.normal(0, 2, ROWS)).round(2)}


def interaction(rng):
    a, b = rng.integers(2, size=(2, ROWS))
    return {"a": a, "b": b, "c": a ^ b}, {"c": 1 - (a ^ b)}


def far_from_real_rows(rng):
    x, y = (rng.random((30, 2))[rng.integers(30, size=ROWS)] + rng.normal(0, 0.004, (ROWS, 2))).round(4).T
    return {"x": x, "y": y}, {"y": apart(rng, y)}


def out_of_sequence(rng):
    born = np.sort(rng.integers(1940, 2000, ROWS))
    return {"born": born}, {"born": born + rng.choice([-3, 3], ROWS)}


def parted_twins(rng):
    salary = rng.integers(20_000, 90_000, ROWS)[rng.permutation(ROWS) // 2]
    return {"salary": salary, "grade": salary % 7}, {"salary": salary + 7 * rng.integers(99, size=ROWS)}


def broken_range(rng):
    a, b, c = rng.integers(200, 800, (3, ROWS))
    spread = np.ptp([a, b, c], axis=0)
    return {"a": a, "b": b, "c": c, "range": spread}, {"range": spread + rng.integers(-3, 4, ROWS)}


def check_digits(rng):
    accounts = 97 * rng.integers(10**6, 10**7, ROWS) + 1
    return {"account": accounts}, {"account": accounts + rng.integers(97, size=ROWS)}


def unix_times(rng):
    logins = 86_400 * rng.integers(18_000, 20_000, ROWS) + rng.integers(9 * 3600, 17 * 3600, ROWS)
    return {"login": logins}, {"login": logins + rng.integers(86_400, size=ROWS)}


def broken_ledger(rng):
    amounts = rng.normal(0, 300, ROWS).round(2)
    order = rng.permutation(ROWS)
    real = {"amount": amounts[order], "balance": amounts.cumsum().round(2)[order]}
    return real, {"amount": apart(rng, amounts)}


def miscounted_blanks(rng):
    answers = pd.DataFrame(rng.integers(1, 6, (ROWS, 8))).mask(rng.random((ROWS, 8)) < 0.2).add_prefix("q")
    answered = answers.count(axis=1)
    return {**answers, "answered": answered}, {
        "answered": (answered - (rng.random(ROWS) < 0.3)).clip(answered.min())
    }


def broken_decision_rule(rng):
    a, b, c, d = rng.integers(2, 8, (4, ROWS))
    real = {"a": a, "b": b, "c": c, "d": d, "plan": np.where(a > 4, (b > 4) ^ (c > 3), (d > 5) ^ (b > 3))}
    return real, {"plan": real["plan"] ^ (rng.random(ROWS) < 0.3)}


def packed_fields(rng):
    """Day, month and year in one number."""
    packed = (
        rng.integers(10, 29, ROWS) * 10**6
        + rng.integers(1, 13, ROWS) * 10**4
        + rng.integers(1950, 2000, ROWS)
    )
    return {"born": packed}, {"born": packed + 10**4 * rng.integers(30, size=ROWS)}


@pytest.mark.parametrize(
    "make",
    [
        *(
            weekends,
            month_ends,
            price_endings,
            converted_units,
            kinds_of_blank,
            broken_pairs,
            broken_ordering,
        ),
        *(broken_product, interaction, far_from_real_rows, out_of_sequence, parted_twins),
        *(broken_range, check_digits, unix_times, broken_ledger, miscounted_blanks),
        *(broken_decision_rule, packed_fields),
    ],
)
def test_a_made_up_row_is_caught(make):
    rng = np.random.default_rng(0)
    real, made_up = make(rng)
    table = pd.DataFrame(real).assign(group=rng.choice(["A", "B"], ROWS), other=rng.integers(9, size=ROWS))
    mapped = table.assign(
        **{name: table[name].where(table["group"] == "B", made_up[name]) for name in made_up}
    )
    figures = audit(table, mapped.drop(columns="group"), **GROUPS).headline
    assert figures["ber_before"] > 0.45
    assert figures["ber_file"] < 0.44
    assert figures["identified"] > 0.1


def test_a_sure_tell_on_a_few_rows_is_counted_by_its_rule():
    rng = np.random.default_rng(0)
    low = rng.integers(0, 1000, 6000)
    table = pd.DataFrame({"low": low, "high": low + rng.integers(50, size=6000), "group": ["A", "B"] * 3000})
    table = table.sample(frac=1, random_state=0, ignore_index=True)
    marked = (table["group"] == "A") & (rng.random(6000) < 0.05)
    report = audit(table, table[["low"]].assign(high=table["high"].mask(marked, table["low"] - 1)), **GROUPS)
    share = marked.sum() / 3000
    assert report.headline["ber"] > 0.45
    assert report.headline["identified"] == pytest.approx(share, abs=0.01)
    assert report.headline["impossible"] == pytest.approx(share, abs=0.005)
    assert report.findings.impossible.rules[0].rule == "'low' <= 'high'"
    assert "picks out" in report.to_dict()["title"]


def test_rules_that_each_pick_out_a_few_people_add_up():
    """Each of 30 columns marks 0.4% of the group, too few for a tree's leaf or for any test of one column."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.choice(["x", "y"], (6000, 30))).add_prefix("c")
    groups = rng.choice(["A", "B"], 6000)
    marked = rng.choice(np.flatnonzero(groups == "A"), 360, replace=False).reshape(30, 12)
    for name, rows in zip(table, marked, strict=True):
        table.loc[rows, name] = "z"
    screen = Screen([Feature("value", (name,), 1.0 * pd.factorize(table[name])[0], False) for name in table])
    members = (groups == "A").astype(int)
    odds = best_rule_odds(screen, members, np.arange(6000) % 3)
    assert identified_share(odds, members, np.arange(6000)) == pytest.approx(360 / members.sum(), abs=0.01)


def test_the_order_of_the_original_rows_is_no_feature_of_a_shuffled_file(in_folder):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"serial": np.sort(rng.random(ROWS)).round(6), "x": rng.integers(5, size=ROWS)})
    table = table.assign(group=np.where(rng.random(ROWS) < table["serial"], "A", "B"))
    table.assign(ref=[f"r{k:x}" for k in rng.permutation(ROWS)]).to_csv("in.csv", index=False)
    outcome = run("in.csv", CertifiedMap(**GROUPS, keep="ref", random_state=0), "out")
    assert outcome.report.headline["ber_file"] > 0.46


def test_what_varies_within_a_person_is_caught():
    rng = np.random.default_rng(0)
    person = rng.permutation(ROWS) // 5
    table = pd.DataFrame(
        {
            "person": person,
            "born": rng.integers(1950, 2000, ROWS)[person],
            "group": np.where(person % 2, "A", "B"),
        }
    )
    born = table["born"].mask(table["group"] == "A", apart(rng, table["born"]))
    assert (
        audit(table, table[["person"]].assign(born=born), **GROUPS, id="person").headline["ber_file"] < 0.05
    )


def test_groups_drawn_by_lot_are_not_called_leaking(new_loans):
    rng, rows = np.random.default_rng(0), new_loans[["job", "hours", "income"]][:400]
    titles = [
        audit(rows.assign(group=rng.choice(["A", "B"], 400)), **GROUPS).to_dict()["title"] for _ in range(20)
    ]
    assert titles.count("No attacker found the group") >= 19

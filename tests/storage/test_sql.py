"""An exported query gives what `transform` gives, for each kind of repair and on every tested database."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import SCORED, applicants, fairmap

from fairmap import DecisionRepair, FairmapError, QuantileRepair, ScoreRepair

ODD_NAMES = {"income": 'net "income"; --', "area": "owner's area", "score": "Select"}


def table_of(rows, seed):
    table, rng = applicants(rows, seed, groups=3), np.random.default_rng(seed)
    is_first = table["group"] == "g0"
    return table.assign(
        id=range(rows),
        group=table["group"].replace("g1", "O'Neil").mask(rng.random(rows) < 0.03),
        age=rng.integers(18, 80, rows),
        branch=rng.binomial(3, np.where(is_first, 0.3, 0.6)),
        owner=rng.random(rows) < np.where(is_first, 0.6, 0.3),
        area=table["area"].mask(rng.random(rows) < np.where(is_first, 0.02, 0.2)),
    )


CASES = {
    "told": (DecisionRepair, {"approve": 0.6}, None),
    "points": (DecisionRepair, {"cutoff": 600}, lambda score: (300 + 550 * score).round()),
    "risk": (DecisionRepair, {"cutoff": 0.4, "lower_is_better": True}, lambda score: (1 - score).round(2)),
    "bands": (
        DecisionRepair,
        {"approve": 0.6, "sensitive": ["group", "age"], "privileged": None, "cut": {"age": [30, 60]}},
        None,
    ),
    "merged": (DecisionRepair, {"approve": 0.6, "group": {"group": {"first": ["g0"]}}}, None),
    "boolean": (DecisionRepair, {"approve": 0.6, "sensitive": "owner", "privileged": True}, None),
    "blind": (DecisionRepair, {"approve": 0.6, "blind": True, "categorical": "branch"}, None),
    "limited": (DecisionRepair, {"approve": 0.6, "max_adjustment": 0.25}, lambda score: score.round(2)),
    "limited blind risk": (
        DecisionRepair,
        {"approve": 0.6, "blind": True, "max_adjustment": 0.25, "lower_is_better": True},
        lambda score: (100 - 100 * score).round(),
    ),
    "scores": (ScoreRepair, {}, None),
    "rounded scores": (
        ScoreRepair,
        {"target": "privileged", "keep_ties": True},
        lambda score: score.round(3),
    ),
    "half repaired": (ScoreRepair, {"amount": 0.37}, lambda score: score.round(5)),
}


@cache
def fitted_case(name):
    cls, settings, rescale = CASES[name]
    past, new = (table_of(rows, seed) for rows, seed in ((3600, 0), (500, 1)))
    past, new = (
        t.assign(score=(rescale or pd.Series)(t["score"])).rename(columns=ODD_NAMES) for t in (past, new)
    )
    fitted = cls(**SCORED | {"score": "Select", "id": "id"} | settings, allow_drift=True).fit(past)
    new = new.drop(columns="repaid")
    spellings = ["unseen", " NORTH ", "CÔTE D'OR", "", "n/a", "'; DROP TABLE x; --"]
    new.loc[: len(spellings) - 1, "owner's area"] = spellings
    new.loc[8:12, "group"] = ["\tg0\r\n", "g0\xa0", "G0 ", "o'neil", "unheard of"]
    new.loc[13:16, "Select"] = [np.nan, -5000, 5000, past["Select"][0]]
    new.loc[17:20, "age"] = [30, 31, 60, 61]
    new.loc[21, 'net "income"; --'] = np.nan
    if decider := fitted.fitted_map_.decider:
        new.loc[30:60, "Select"] = decider.cutoff
        if shifts := decider.scorer.shifts:
            new.loc[40:60, "Select"] = np.resize(decider.cutoff - shifts.amounts[:, 0], 21).round(10)
        for function in decider.scorer.functions:
            column = fitted.schema_.columns[function.bins.column].name
            if function.bins.ordered and new[column].dtype.kind == "f":
                new.loc[100 : 99 + len(function.bins.points), column] = function.bins.points
    return fitted, new


@pytest.mark.parametrize("case", CASES)
def test_the_query_gives_what_transform_gives(case, database):
    fitted, new = fitted_case(case)
    expected = database.check(fitted, new)
    assert (expected["Select"] != new["Select"]).mean() > 0.4


@pytest.mark.parametrize(
    ("unfitted", "message"),
    [
        (QuantileRepair(sensitive="group"), "This QuantileRepair cannot"),
        (ScoreRepair(**SCORED, blind=True), "ScoreRepair cannot.*blind"),
        (ScoreRepair(**SCORED), "keep_ties=True"),
        (ScoreRepair(**SCORED, fixed="area", keep_ties=True), "`fixed`"),
        (ScoreRepair(**SCORED, amount=0.5, partial="random"), "geometric"),
        (DecisionRepair(**SCORED, approve=0.5, randomise=True), "DecisionRepair cannot.*randomise"),
    ],
)
def test_a_map_without_a_query_says_why(unfitted, message):
    table = applicants(900)
    with pytest.raises(FairmapError, match=message):
        unfitted.fit(table.assign(score=table["score"].round(1))).to_sql("loans")


def test_the_command_prints_or_writes_the_query(in_folder):
    fitted = fitted_case("blind")[0]
    fitted.save("d.fairmap")
    words = ["export", "d.fairmap", "--table", "risk.loans", "--sql"]
    printed = fairmap(*words, "PostgreSQL").stdout
    fairmap(*words, "postgres", "-o", "query.sql")
    assert printed == Path("query.sql").read_text("utf-8") == fitted.to_sql("risk.loans", "postgres") + "\n"
    assert "FROM risk.loans" in printed
    assert "Name the database" in fairmap(*words, "excel", status=2).stderr


@pytest.mark.parametrize("name", ["loans; DROP TABLE x", "loans x", "read_csv('x')", "(SELECT 1)"])
def test_a_table_name_stays_a_name(name):
    assert f'FROM "{name}"' in fitted_case("told")[0].to_sql(name)

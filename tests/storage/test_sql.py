"""An exported query gives what `transform` gives, on DuckDB, SQLite and PostgreSQL."""

import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from support import SCORED, applicants, fairmap

from fairmap import DecisionRepair, FairmapError, QuantileRepair, ScoreRepair

ODD_NAMES = {"income": 'net "income"; --', "area": "owner's area", "score": "Select"}
TABLE = 'loans "2026"'


@pytest.fixture(scope="module")
def postgres_port():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not initdb:
        pytest.fail("PostgreSQL is not installed. `make test-postgres` installs it.")
    user = "nobody" if os.geteuid() == 0 else None  # The server refuses to run as root.
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        if user:
            shutil.chown(folder, user)
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()

        def run(program, *words):
            command = [Path(initdb).with_name(program), "-D", f"{folder}/data", *words]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "tester", "-A", "trust", "-E", "UTF8", "--locale", "C.UTF-8", "--no-sync")
        run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k ''")
        yield port
        run("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture(params=["duckdb", "sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def database(request):
    if request.param == "postgres":
        import psycopg

        port = request.getfixturevalue("postgres_port")
        connection = psycopg.connect(host="127.0.0.1", port=port, user="tester", dbname="postgres")
    else:
        connection = duckdb.connect() if request.param == "duckdb" else sqlite3.connect(":memory:")
    with closing(connection):
        yield request.param, connection


def selected(database, fitted, table):
    dialect, connection = database
    types = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN"}
    name, *columns = ('"' + text.replace('"', '""') + '"' for text in (TABLE, *table))
    kinds = (types.get(dtype.kind, "TEXT") for dtype in table.dtypes)
    connection.execute(f"CREATE TABLE {name} ({', '.join(map(' '.join, zip(columns, kinds, strict=True)))})")
    rows = table.astype(object).where(table.notna(), None).to_numpy()
    marks = ", ".join(["%s" if dialect == "postgres" else "?"] * len(columns))
    connection.execute(
        f"INSERT INTO {name} VALUES {', '.join([f'({marks})'] * len(rows))}", rows.ravel().tolist()
    )
    cursor = connection.execute(fitted.to_sql(TABLE, dialect=dialect))
    return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description])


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
    expected, found = fitted.transform(new), selected(database, fitted, new).sort_values("id")
    assert list(found) == list(expected)
    assert (expected["Select"] != new["Select"]).mean() > 0.4
    for name in {"Select", "decision"} & set(expected):
        np.testing.assert_allclose(
            found[name].astype(float), expected[name].astype(float), rtol=0, atol=1e-10
        )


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

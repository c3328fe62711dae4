"""These run where FAIRMAP_DATA names a folder with the public tables."""

import json
from pathlib import Path

import pytest
from support import attack, changed, fairmap, read_text

from fairmap import SequentialMap
from fairmap.datasets import load_adult


def test_adult(real_data):
    table = load_adult().sample(frac=1, random_state=0)
    train, test = table[:30_000], table[30_000:]
    mapped = (
        SequentialMap(sensitive="sex", privileged="Male", label="income", random_state=0)
        .fit(train)
        .transform(test)
    )
    assert attack(mapped.drop(columns="income"), test["sex"]) > 0.47
    assert not changed(test, mapped)[test["sex"] == "Male"].any(axis=None)
    assert len(mapped[["education", "education-num"]].drop_duplicates()) == 16


@pytest.mark.parametrize(
    ("name", "columns", "rows"),
    [
        ("adult.data", 15, 32_561),
        ("adult.test", 15, 16_281),
        ("german.data", 21, 1000),
        ("bank-additional-full.csv", 21, 41_188),
    ],
)
def test_each_file_is_read_as_it_is(name, columns, rows, real_data):
    names = [] if name.endswith(".csv") else ["--names", ",".join(f"c{k}" for k in range(columns))]
    text = fairmap("inspect", real_data / name, *names).stdout
    assert f"{rows:,} rows, {columns} columns" in text
    assert "left out" not in text


def test_credit_from_file_to_report(real_data, in_folder):
    roles = [
        "--sensitive",
        "SEX",
        "--privileged",
        1,
        "--label",
        "default payment next month",
        "--favourable",
        0,
    ]
    fairmap("run", real_data / "credit-default.csv", *roles, "--seed", 0, "-o", "out")
    report = json.loads(Path("out/report.json").read_text())
    assert report["context"]["shuffled"]
    assert report["headline"]["ber_before"] < 0.42 < 0.455 < report["headline"]["ber"]
    assert read_text("out/mapped.csv").shape == (30_000, 23)

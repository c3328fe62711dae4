"""These run where FAIRMAP_DATA names a folder with the public tables."""

import json
from pathlib import Path

import pytest
from support import attack, changed, fairmap, read_text

from fairmap import SequentialMap
from fairmap.datasets import load_adult

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("keep_rank", "least_error"), [(False, 0.47), (True, 0.455)])
def test_adult(keep_rank, least_error, real_data):
    table = load_adult().sample(frac=1, random_state=0)
    train, test = table[:30_000], table[30_000:]
    mapped = (
        SequentialMap(sensitive="sex", privileged="Male", label="income", keep_rank=keep_rank, random_state=0)
        .fit(train)
        .transform(test)
    )
    assert attack(mapped.drop(columns="income"), test["sex"]) > least_error
    # The exact survey weights reveal the group, so they are the only values that change for men.
    is_changed = changed(test, mapped)[test["sex"] == "Male"].any()
    assert list(is_changed.index[is_changed]) == ["fnlwgt"]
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


def test_adult_is_published_without_its_survey_weight(real_data, in_folder):
    """People who share a weight share their sex, race and age, which no map of women's rows alone can undo."""
    load_adult().to_csv("adult.csv", index=False)
    roles = ["--sensitive", "sex", "--privileged", "Male", "--label", "income", "--favourable", ">50K"]
    fairmap("run", "adult.csv", *roles, "--drop", "fnlwgt", "--store-rows", "--seed", 0, "-o", "out")
    report = json.loads(Path("out/report.json").read_text())
    assert report["context"]["publication"]["way"] == "sequential"
    assert report["headline"]["ber_before"] < 0.16 < 0.47 < report["headline"]["ber_file"]
    assert read_text("out/mapped.csv").shape == (45_222, 13)

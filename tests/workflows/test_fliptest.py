import json
from pathlib import Path

import pytest
from sklearn.linear_model import LogisticRegression
from support import fairmap, page_text

from fairmap import FairmapError, SequentialMap, fliptest
from fairmap.datasets import make_lipton

TABLE = make_lipton()
ROLES = {"sensitive": "gender", "privileged": "man", "label": "hired", "favourable": "yes"}


@pytest.fixture(scope="module")
def fitted():
    return SequentialMap(**ROLES, random_state=0).fit(TABLE)


def test_a_model_that_uses_hair_length_is_caught(fitted):
    report = fliptest(lambda rows: (rows["hair_length"] < 12) & (rows["work_experience"] > 0), fitted, TABLE)
    (women,) = report.groups
    assert len(women.disadvantaged.rows) > 400
    assert not women.advantaged.rows
    assert (TABLE["gender"][women.disadvantaged.rows] == "woman").all()
    assert women.disadvantaged.by_change[0].column == women.disadvantaged.by_sign[0].column == "hair_length"
    assert women.disadvantaged.by_sign[0].mean_sign == -1


def test_the_page_opens_with_the_flips(fitted, tmp_path):
    report = fliptest(lambda rows: rows["hair_length"] < 12, fitted, TABLE)
    (women,) = report.groups
    report.to_html(tmp_path / "page.html")
    top = page_text(tmp_path / "page.html").partition("Each row is compared")[0]
    assert (
        f"<h1>{len(women.disadvantaged.rows) + len(women.advantaged.rows)} of {women.rows:,} decisions" in top
    )
    assert f"<b>{len(women.disadvantaged.rows) / women.rows:.1%}</b>" in top
    assert "<svg" in top


def test_mapping_within_the_label_clears_a_model_with_nearly_equal_odds(fitted):
    model = LogisticRegression().fit(TABLE[["work_experience"]], TABLE["hired"])
    overall, within = (fliptest(model, fitted, TABLE, within_label=own).groups for own in (False, True))
    assert [group.label for group in within] == ["no", "yes"]
    assert (
        sum(len(group.disadvantaged.rows) for group in within) < 60 < 300 < len(overall[0].disadvantaged.rows)
    )


def test_the_favourable_decision_is_never_guessed(fitted):
    with pytest.raises(FairmapError, match="never decides 'yes'"):
        fliptest(lambda rows: (rows["hair_length"] < 12) * 1, fitted, TABLE)


def test_the_command_imports_the_users_model(in_folder):
    TABLE.to_csv("people.csv", index=False)
    Path("short_hair.py").write_text("def decide(rows):\n    return rows['hair_length'] < 12\n")
    words = [
        "fliptest",
        "people.csv",
        "--sensitive",
        "gender",
        "--privileged",
        "man",
        "--label",
        "hired",
        "--favourable",
        "yes",
    ]
    assert "hair_length" in fairmap(*words, "--model", "short_hair:decide", "-o", "out").stdout
    assert (
        json.loads(Path("out/fliptest.json").read_text())["groups"][0]["disadvantaged"]["by_change"][0][
            "column"
        ]
        == "hair_length"
    )
    assert "Cannot import" in fairmap(*words, "--model", "short_hair:absent", "-o", "other", status=2).stderr


def test_the_groups_can_be_given_apart_within_labels():
    table = make_lipton(400)
    X, gender = table.drop(columns="gender"), table["gender"]
    roles = {"privileged": "man", "label": "hired", "favourable": "yes", "random_state": 0}

    def model(rows):
        return rows["work_experience"] > table["work_experience"].median()

    apart = SequentialMap(**roles).fit(X, sensitive_features=gender)
    named = SequentialMap(sensitive="gender", **roles).fit(table)
    options = {"within_label": True, "favourable": True}
    expected = fliptest(model, named, table, **options).to_dict()["groups"]
    assert fliptest(model, apart, X, sensitive_features=gender, **options).to_dict()["groups"] == expected

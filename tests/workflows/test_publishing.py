"""`run`'s default, and what every method of `run` must get right for the table's readers."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import fairmap, page_text, read_text

from fairmap import PopulationMatching, run
from fairmap.files import source
from fairmap.files.formats import open_table, write_table
from fairmap.files.source import ReadOptions
from fairmap.methods import population
from fairmap.table import sampling

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_folder")]

WORDS = ["run", "in.csv", "--sensitive", "sex", "--seed", 0, "--force", "-o", "out"]
SEQUENTIAL, CERTIFIED = (["--privileged", "M", "--method", name] for name in ("sequential", "certified"))
EVERY_WAY = pytest.mark.parametrize("way", [[], SEQUENTIAL, CERTIFIED], ids=["population", "map", "matching"])


def staff(rows=1200, men=None):
    rng = np.random.default_rng(0)
    is_man = rng.random(rows) < 0.5 if men is None else rng.permutation(rows) < men
    return pd.DataFrame(
        {
            "sex": np.where(is_man, "M", "F"),
            "age": rng.integers(20, 55, rows) + 8 * is_man,
            "hours": rng.poisson(30 + 5 * is_man),
            "pay": rng.lognormal(10 + 0.3 * is_man, 0.3).round().astype(int),
        }
    )


def publish(table, *words, status=0):
    table.to_csv("in.csv", index=False)
    result = fairmap(*WORDS, *words, status=status)
    return json.loads(Path("out/report.json").read_text()), " ".join(result.output.split())


def test_the_default_tells_a_neighbour_nothing_and_gives_an_analyst_the_statistics():
    table = staff()
    report, printed = publish(table, "--known", "hours", "--known", "pay")
    figures, written = report["headline"], pd.read_csv("out/mapped.csv")
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "mapped.csv",
        "note.md",
        "report.html",
        "report.json",
    ]
    assert report["title"].startswith("The group is provably hidden")
    assert figures["lookup"] < 0.03 < figures["lookup_deleted"]
    assert figures["statistics_missed"] == 0
    assert figures["copies_unique"] == pytest.approx(len(written.merge(table)) / len(table))
    assert written.sum().equals(table.drop(columns="sex").sum())
    assert "If the sensitive column were only deleted" in page_text()
    assert len(printed) < 12 * 100
    assert "--method sequential" not in printed
    assert "Standard errors are too small where rows repeat" in Path("out/note.md").read_text("utf-8")
    assert "Each statistic in the original and in the written table" in Path("out/report.html").read_text(
        "utf-8"
    )


@pytest.mark.parametrize("way", [SEQUENTIAL, CERTIFIED])
def test_a_table_of_privileged_rows_says_whom_it_is_safe_from(way):
    report, printed = publish(staff(), *way)
    assert report["title"].startswith("Safe only from readers who know nobody in the table")
    assert report["headline"]["lookup"] > report["headline"]["lookup_deleted"] + 0.1
    assert {"'age'", "'pay'"} <= {statistic["name"] for statistic in report["statistics"]["worst"]}
    assert "--method population" in printed
    assert "do not quote their statistics" in Path("out/note.md").read_text("utf-8")


def test_the_file_does_not_depend_on_the_sensitive_column():
    table, files = staff(300), []
    for groups in (table["sex"], table["sex"].to_numpy()[::-1]):
        publish(table.assign(sex=groups), "--attackers", "linear")
        files.append(Path("out/mapped.csv").read_bytes())
    assert files[0] == files[1]


def test_privileged_alone_points_to_the_map_and_a_maps_option_means_it():
    quick = ["--privileged", "M", "--attackers", "linear"]
    report, printed = publish(staff(600), *quick)
    assert report["context"]["method"]["method"] == "population"
    assert printed.count("pass --method sequential") == 1
    for words in (["--amount", 0], ["--no-fallback"], ["--store-rows"], ["--set", "keep_rank=false"]):
        report, printed = publish(staff(600), *quick, *words, "--require", "ber>=0")
        assert report["context"]["method"]["method"] == "sequential"
    assert (
        "no setting 'amount'" in fairmap(*WORDS, "--method", "population", "--amount", 0.5, status=2).stderr
    )
    fitting = ["fit", "in.csv", "--sensitive", "sex", "--method", "population", "-o", "map"]
    assert "only `run` takes it" in fairmap(*fitting, status=2).stderr


def test_a_fault_in_the_lot_is_withheld(monkeypatch):
    monkeypatch.setattr(population.PopulationMatcher, "_new_rows", lambda _, table, *__: table.frame)
    monkeypatch.setattr(population, "match_onto_new", lambda _, weights, *__: np.arange(len(weights)))
    assert "the proof rules out" in publish(staff(), status=1)[1]
    assert sorted(path.name for path in Path("out").iterdir()) == ["report.html", "report.json"]


@pytest.mark.parametrize("words", [[], ["--id", "ref"]])
def test_a_long_file_is_made_in_batches_whatever_the_number_of_workers(words, monkeypatch):
    monkeypatch.setattr(source, "_CHUNK_CELLS", 8000)
    monkeypatch.setattr(sampling, "MOST_ROWS", 500)
    table = staff(3000).assign(ref=[f"r{k:x}" for k in np.random.default_rng(1).permutation(3000)])
    # Six people share one text and four another, and most of them are outside the sample.
    table["team"] = np.random.default_rng(2).permutation(["six"] * 6 + ["four"] * 4 + ["large"] * 2990)
    files = []
    for workers in ([], ["--workers", 2]):
        report, _ = publish(table.sort_values("sex"), "--attackers", "linear", *words, *workers)
        files.append(Path("out/mapped.csv").read_bytes())
    assert files[0] == files[1]
    written = pd.read_csv("out/mapped.csv")
    assert written["pay"].sum() == table["pay"].sum()
    assert written["team"].value_counts().to_dict() == {"large": 2990, "six": 6, "(other text)": 4}
    assert report["headline"]["statistics_missed"] == 0
    assert report["headline"]["moved_priv"] < 0.2


@pytest.mark.parametrize("ending", ["parquet", "jsonl", "xlsx", "dta", "sav", "csv.gz"])
def test_every_format_gets_its_own_values_back(ending):
    table = staff(200).assign(
        team=np.resize(["care", "sales", "IT"], 200), share=np.resize([0.1, np.nan, 2.5], 200)
    )
    table.to_parquet("first.parquet")
    first = open_table(Path("first.parquet"), ReadOptions())
    write_table(Path(f"in.{ending}"), first.chunks(), first)
    outcome = run(
        f"in.{ending}", PopulationMatching(sensitive="sex", random_state=0), "out", attackers="linear"
    )
    before, after = (
        open_table(path, ReadOptions()).read() for path in (Path(f"in.{ending}"), outcome.written[0])
    )
    assert outcome.fitted_map is None
    for name in table.columns[1:]:
        assert sorted(map(repr, after[name])) == sorted(map(repr, before[name]))


@EVERY_WAY
def test_rare_text_and_long_identifiers_are_never_published(way):
    table, rng = staff(600).sort_values("sex", ascending=False), np.random.default_rng(1)
    table["note"] = ["John Smith", "Please call after six", *["#NONE#"] * 598]
    table["answer"] = [*["web", "post"] * 298, "my cousin", "fax", "fax", "Fax"]
    table["SQ_APPLICANT"] = 120_000_600_000 + rng.choice(90_000, 600, replace=False)
    table["turnover"] = rng.lognormal(19, 1, 600).round().astype(int)
    _, printed = publish(table, *way)
    written = read_text("out/mapped.csv")
    assert set(written["note"]) <= {"#NONE#", "(other text)"}
    assert set(written["answer"]) <= {"web", "post", "(other text)"}
    assert list(written) == ["age", "hours", "pay", "note", "answer", "turnover"]
    assert "Left out 'SQ_APPLICANT' (long numbers that look like identifiers)" in printed
    assert not any("cousin" in path.read_bytes().decode("latin-1") for path in Path("out").iterdir())


@EVERY_WAY
def test_the_parts_of_an_id_are_read_beside_the_row(way):
    table = staff()
    table["pid"] = [f"{10_000 + 7 * k}-{2024 - age}" for k, age in enumerate(table["age"])]
    report, _ = publish(table, *way, "--id", "pid")
    assert report["title"].startswith("The id column 'pid (part 2)' reveals the group")
    assert "passed" not in report["way_and_cost"]


@EVERY_WAY
def test_a_median_of_items_holds(way):
    table, rng = staff(), np.random.default_rng(1)
    items = rng.normal(2.2 + 0.6 * (table[["sex"]] == "M"), 0.9, (len(table), 10)).round().clip(1, 4)
    table = table.join(pd.DataFrame(items).add_prefix("q"))
    publish(table.assign(mean=items.mean(axis=1), median=np.median(items, axis=1)), *way)
    written = pd.read_csv("out/mapped.csv")
    assert (written.filter(regex=r"q\d").median(axis=1) == written["median"]).all()


@pytest.mark.parametrize("men", [3, 12])
def test_a_few_privileged_people_give_a_usable_table_or_none(men):
    table = staff(600, men)
    publish(table)
    assert len(pd.read_csv("out/mapped.csv").drop_duplicates()) > 590
    for words in (CERTIFIED, SEQUENTIAL, [*SEQUENTIAL, "--no-fallback"]):
        report, _ = publish(table, *words, status=1)
        assert not Path("out/mapped.csv").exists()
        assert ", which passed" not in report["way_and_cost"]


def test_a_table_that_could_not_be_checked_has_not_passed():
    table = staff(600, 12).assign(sex=lambda rows: np.random.default_rng(3).permutation(rows["sex"]))
    report, _ = publish(table[["sex", "hours"]], *SEQUENTIAL, "--no-fallback", status=1)
    assert "unchecked" in [flag["kind"] for flag in report["flags"]]


def test_the_verdict_says_when_many_rows_could_not_be_real():
    table, rng = staff(), np.random.default_rng(1)
    table["code"] = rng.choice(np.arange(100, 900, 13), len(table)) + 39 * (table["sex"] == "M")
    report, _ = publish(
        table.assign(double=2 * table["pay"] + table["age"] % 2),
        "--method",
        "barycenter",
        "--numeric",
        "code",
    )
    assert report["headline"]["impossible"] > 0.1
    assert report["title"].endswith("of the protected rows could not be real")


def test_free_text_in_a_column_that_determines_another_breaks_no_rule():
    table, rng = staff(), np.random.default_rng(1)
    kind, is_free = rng.integers(4, size=len(table)), rng.random(len(table)) < 0.15
    table["job"] = np.where(is_free, [f"my own words {k}" for k in table.index], np.array(list("abcd"))[kind])
    report, _ = publish(table.assign(sector=np.array(["care", "shop", "road", "food"])[kind]), *CERTIFIED)
    assert report["headline"]["impossible"] == 0


@pytest.mark.parametrize("way", [[], CERTIFIED])
def test_rows_of_few_people_that_are_dealt_singly_fool_no_attacker(way):
    table = staff(36).assign(name=[f"Person {k}" for k in range(36)]).loc[np.repeat(range(36), 20)]
    report, _ = publish(table.assign(spent=np.random.default_rng(1).lognormal(3, 0.5, 720).round(2)), *way)
    assert report["headline"]["ber"] > 0.44
    assert report["flags"] == []


def test_a_table_of_only_a_label_gets_a_true_sentence():
    table = staff()
    table[["sex"]].assign(hired=table["age"] > 42).to_csv("in.csv", index=False)
    printed = fairmap(
        "audit", "in.csv", "--sensitive", "sex", "--label", "hired", "--favourable", "True", "-o", "out"
    ).stdout
    assert printed.startswith("The true labels in 'hired' reveal the group")
    assert "From the original columns" not in printed


def test_the_counts_are_the_files_and_not_the_held_out_thirds():
    table = staff(3300).assign(ref=[f"r{k:x}" for k in np.random.default_rng(1).permutation(3300)])
    table["hired"] = np.where(table["pay"] > 26_000, "yes", "no")
    _, printed = publish(table, *SEQUENTIAL, "--keep", "ref", "--label", "hired", "--favourable", "yes")
    # The options are for the person who ran the command, and the page is for other readers.
    assert "--method population" in printed
    assert not re.search(r" --[a-z]", page_text())
    women = table[table["sex"] == "F"]
    assert f"{(women['hired'] == 'yes').sum():,} of {len(women):,} in the group 'F'" in page_text()
    assert (
        f"{len(pd.read_csv('out/mapped.csv').merge(table)):,} of 3,300 written rows are unchanged"
        in page_text()
    )


def test_a_columns_name_is_text_in_the_note():
    publish(
        staff(300).assign(**{"<b>[x](y)": np.resize(["a", "b"], 300)}),
        "--keep",
        "<b>[x](y)",
        "--attackers",
        "linear",
    )
    assert r"\<b\>\[x\](y)" in Path("out/note.md").read_text("utf-8")


def test_an_attacker_learns_nothing_from_who_holds_a_new_row(in_folder):
    """A new row goes to the most similar person of its group, so in a large group it is often nearest to its holder."""
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.normal(size=(600, 5)).round(2), columns=list("abcde"))
    people = people.assign(
        person=[f"p{k}" for k in range(600)], group=rng.choice(["A", "B"], 600, p=[0.12, 0.88])
    )
    table = people.loc[people.index.repeat(7)].assign(pay=rng.normal(size=4200).round(2))
    table.to_csv("in.csv", index=False)
    report = run("in.csv", PopulationMatching(sensitive="group", random_state=0), "out").report
    assert report.headline["ber"] > 0.46

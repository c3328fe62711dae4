"""`run` publishes nothing from which the audit can tell the group."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import fairmap, payroll, read_text

from fairmap import SequentialMap, run
from fairmap.files.atomic import claiming
from fairmap.transport.chain_steps import RankKeepingChain

pytestmark = pytest.mark.slow

ROWS = 3000
WORDS = ["run", "in.csv", "--sensitive", "sex", "--privileged", "M", "--seed", 0, "-o", "out"]
WORDS += ["--method", "sequential"]
LABEL = ["--label", "hired", "--favourable", "yes"]


@pytest.fixture
def staff(in_folder):
    rng = np.random.default_rng(0)
    women = rng.random(ROWS) < 0.4
    pay = rng.lognormal(10.5 - 0.3 * women, 0.35).round().astype(int)
    return pd.DataFrame({"sex": np.where(women, "F", "M"), "age": rng.integers(20, 65, ROWS), "pay": pay})


def report():
    return json.loads(Path("out/report.json").read_text())


def test_without_the_fallback_a_leak_is_withheld_and_the_printed_commands_work(staff):
    # No map can keep a check digit, short of knowing its formula.
    staff = staff.rename(columns={"pay": "gross\npay"})
    staff.assign(**{"check\ndigit": staff["gross\npay"] % 10}).to_csv("in.csv", index=False)
    result = fairmap(*WORDS, "--no-fallback", status=1)
    assert sorted(path.name for path in Path("out").iterdir()) == ["report.html", "report.json"]
    assert "away" in report()["title"]
    dropping, matching = (
        shlex.split(line)[1:] for line in result.stderr.splitlines() if line.startswith("fairmap run")
    )
    for command, columns in ((dropping, 2), (matching, 3)):
        fairmap(*command)
        assert len(read_text("out/mapped.csv").columns) == columns


@pytest.mark.parametrize("choice", [["--require", "ber>=0.01"], ["--amount", 0.3], ["--method", "dirm"]])
def test_what_the_user_chose_is_reported_and_not_gated(choice, staff):
    staff.assign(seen=staff["pay"] % 10 + 3 * (staff["sex"] == "F"))[:900].to_csv("in.csv", index=False)
    fairmap(*WORDS, *choice)
    assert Path("out/mapped.csv").exists()
    assert report()["exposure"] is None


def test_the_label_is_mapped_unless_it_is_kept(staff):
    table = staff.assign(hired=np.where(staff["pay"] > 33_000, "yes", "no"))
    table.to_csv("in.csv", index=False)
    fairmap(*WORDS, *LABEL)
    rates = (read_text("out/mapped.csv")["hired"] == "yes").groupby(table["sex"]).mean()
    assert rates["F"] == pytest.approx(rates["M"], abs=0.04)

    fairmap(*WORDS, *LABEL, "--keep-label", "--force")
    assert read_text("out/mapped.csv")["hired"].tolist() == table["hired"].tolist()
    assert report()["title"].startswith("The true labels in 'hired' reveal the group")
    assert report()["headline"]["impossible"] > 0.1
    assert "hired" in report()["impossible"]["rules"][0]["columns"]


def test_ranks_are_given_up_where_keeping_them_would_show(staff, monkeypatch):
    walk = RankKeepingChain.apply
    monkeypatch.setattr(
        RankKeepingChain,
        "apply",
        lambda step, batch: batch.values.copy() if step.rank else walk(step, batch),
    )
    staff.assign(hired=np.where(staff["pay"] + 900 * staff["age"] > 70_000, "yes", "no")).to_csv(
        "in.csv", index=False
    )
    assert "Fitting again with --set keep_rank=False" in fairmap(*WORDS, *LABEL).stderr
    assert report()["context"]["method"]["keep_rank"] is False


def test_the_headline_names_the_leak_of_a_kept_column(staff):
    staff.assign(club=np.where(staff["sex"] == "F", "netball", "darts")).to_csv("in.csv", index=False)
    fairmap(*WORDS, "--keep", "club")
    assert report()["title"].startswith("The kept column 'club' reveals the group")


def test_kept_columns_that_leak_share_one_piece_of_advice(staff):
    women = staff["sex"] == "F"
    staff = staff.assign(club=np.where(women, "netball", "darts"), title=np.where(women, "Ms", "Mr"))
    staff.to_csv("in.csv", index=False)
    fairmap(*WORDS, "--keep", "club", "--keep", "title")
    (columns,) = re.findall("To stop the leak through each of (.*?), map the column", json.dumps(report()))
    assert sorted(columns.split(", ")) == ["'club'", "'title'"]


def test_a_sorted_file_is_shuffled(staff):
    staff.sort_values("pay").to_csv("in.csv", index=False)
    fairmap(*WORDS)
    assert abs(pd.read_csv("out/mapped.csv")["pay"].corr(pd.Series(range(ROWS)))) < 0.06


def test_free_text_and_a_copy_of_the_group_do_not_pass(staff):
    told = staff["sex"].map({"F": "She", "M": "He"}) + " called on case " + staff.index.astype(str)
    table = staff.assign(note=told.where(staff["age"] % 5 == 0, "ok"), GenderID=(staff["sex"] == "F") + 1)
    table.to_csv("in.csv", index=False)
    assert "'GenderID' (a copy of a sensitive column)" in fairmap(*WORDS).stderr
    mapped = read_text("out/mapped.csv")
    assert list(mapped) == ["age", "pay", "note"]
    assert mapped["note"].nunique() == 2


def test_a_table_has_not_drifted_from_itself(in_folder):
    payroll(120).to_csv("in.csv", index=False)
    fairmap(*WORDS, "--id", "number", "--require", "ber>=0.3")
    assert list(read_text("out/mapped.csv")) == ["number", "born", "diagnosis", "month", "pay"]


def test_every_row_of_a_short_table_is_audited(staff):
    staff[:118].to_csv("in.csv", index=False)
    outcome = run("in.csv", SequentialMap(sensitive="sex", random_state=0), "out")
    assert sum(outcome.report.findings.rows) == 118


@pytest.mark.parametrize("ending", ["parquet", "jsonl", "xlsx"])
def test_other_formats_are_judged_as_they_are_read_back(ending, staff):
    write = {"parquet": staff.to_parquet, "xlsx": staff.to_excel}.get(
        ending, lambda path, index: staff.to_json(path, orient="records", lines=True)
    )
    write(f"in.{ending}", index=False)
    outcome = run(f"in.{ending}", SequentialMap(sensitive="sex", random_state=0), "out")
    assert outcome.report.headline["ber_file"] > 0.46
    assert sorted(Path("out").iterdir()) == sorted(outcome.written)


def test_of_two_runs_into_one_folder_one_is_refused(staff):
    staff.to_csv("in.csv", index=False)
    with claiming([Path("out/report.json")], [], force=False):
        assert "Another command is writing" in fairmap(*WORDS, "--force", status=2).stderr
    assert not Path("out").exists()


def test_a_map_file_is_its_owners_alone(staff):
    staff.to_csv("in.csv", index=False)
    for _ in range(2):
        fairmap("fit", "in.csv", "--sensitive", "sex", "-o", "map", "--force")
        assert Path("map").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("blanks", "leaks"), [(1, False), (3, True), (40, True)])
def test_a_few_rows_of_another_group_do_not_sway_the_gate(blanks, leaks, staff):
    table = staff.assign(sex=staff["sex"].mask(staff.index < blanks))
    table.assign(**{"check digit": table["pay"] % 10} if leaks else {}).to_csv("in.csv", index=False)
    fairmap(*WORDS)
    assert report()["context"]["publication"]["way"] == ("exact matching" if leaks else "sequential")


def test_a_table_that_the_map_hides_keeps_its_privileged_rows_and_its_map(staff):
    # "self" is no keyword in pandas's `assign`, and a short table takes the path that once used that.
    staff.rename(columns={"age": "self"})[:900].to_csv("in.csv", index=False)
    result = fairmap(*WORDS)
    assert report()["way_and_cost"].startswith(
        "The table was made by the sequential map, which passed the audit. That changed 0 of "
    )
    assert report()["way_and_cost"].endswith("the map for later rows was saved.")
    assert Path("out/map.fairmap").exists()
    assert "Note" not in result.stderr


def test_a_value_that_only_a_few_protected_people_have_is_not_published(staff):
    table = staff.assign(job=np.array(["Clerk", "Cook", "Driver"], object)[staff["age"] % 3])
    women, men = (table.index[table["sex"] == sex] for sex in "FM")
    table.loc[women[:16], "job"] = [f"Midwife {letter}" for letter in "ABCDEFGH" * 2]
    table.loc[men[:16], "job"] = [f"Monk {letter}" for letter in "ABCDEFGH" * 2]
    table["code"] = (10 * (table["age"] % 4)).mask(table.index == women[20], 27)
    table.loc[women[16], "job"] = "She left to look after her mother"
    table.loc[women[17:20], "pay"] = [2_500_000, 2_600_000, 2_700_000]
    table.to_csv("in.csv", index=False)
    result = fairmap(*WORDS, "--keep-order")
    written = pd.read_csv("out/mapped.csv")
    assert report()["context"]["publication"]["way"] == "sequential"
    assert set(written["job"]) == {"Clerk", "Cook", "Driver", "(other text)"}
    assert set(written["code"]) == {0, 10, 20, 30}
    assert written["pay"].max() < 1.25 * table.loc[men, "pay"].max()
    assert written.loc[men[16:]].equals(table.loc[men[16:], written.columns].astype(written.dtypes))
    assert "rare, new" not in result.stderr


def test_rules_that_a_few_women_break_are_not_published(in_folder):
    """A hospital's table: many drugs, a flag that follows from them all, and rare diagnoses."""
    rng = np.random.default_rng(0)
    women = rng.random(ROWS) < 0.5
    rates = 0.3 / np.arange(1, 13) * np.where(women[:, None], rng.uniform(0.5, 1.8, 12), 1)
    doses = np.where(rng.random((ROWS, 12)) < rates, rng.choice(["steady", "up"], (ROWS, 12)), "no")
    table = pd.DataFrame(doses).add_prefix("drug ")

    def changed(rows):
        drugs = rows.filter(like="drug")
        return np.where((drugs == "up").any(axis=1) | ((drugs != "no").sum(axis=1) > 1), "yes", "no")

    code = rng.zipf(1.7, ROWS) % 400
    diagnosis = np.char.add(np.where(women & (code > 25), "O", "N"), code.astype(str))
    table = table.assign(changed=changed(table), diagnosis=diagnosis, sex=np.where(women, "F", "M"))
    table.to_csv("in.csv", index=False)
    fairmap(*WORDS, "--keep-order")
    written = read_text("out/mapped.csv")
    marked = (written["changed"] != changed(written)) | written["diagnosis"].str.startswith("O")
    assert marked[women].mean() < 0.02


def test_single_sex_schools_are_no_people(staff):
    staff.assign(school=staff["sex"] + " school " + (staff["age"] % 12).astype(str)).to_csv(
        "in.csv", index=False
    )
    fairmap(*WORDS, "--require", "ber>=0.4")
    assert read_text("out/mapped.csv")["school"].str.startswith("M").all()

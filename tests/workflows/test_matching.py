"""`run` by exact matching: when it is asked for, and when the map fails."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.stats import spearmanr
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from support import attack, fairmap, page_text, payroll, read_text

from fairmap import CertifiedMap, SequentialMap, audit, run
from fairmap.files import source
from fairmap.methods import matching
from fairmap.table import sampling

WORDS = ["run", "in.csv", "--sensitive", "sex", "--privileged", "M", "--seed", 0, "--force", "-o", "out"]
CERTIFIED = [*WORDS, "--method", "certified"]
WORDS += ["--method", "sequential"]
QUICK = [*CERTIFIED, "--attackers", "linear"]
LABEL = ["--label", "hired", "--favourable", "yes"]
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_folder")]


def staff(rows=1200, seed=0):
    """The check digit is a rule that no map learns."""
    rng = np.random.default_rng(seed)
    women = rng.random(rows) < 0.4
    pay = rng.lognormal(10.5 - 0.3 * women, 0.35).round().astype(int)
    team = np.where(rng.random(rows) < np.where(women, 0.7, 0.1), "care", "sales")
    table = pd.DataFrame({"sex": np.where(women, "F", "M"), "age": rng.integers(20, 65, rows), "pay": pay})
    return table.assign(check=pay % 10, team=team)


def with_refs(table):
    return table.assign(ref=[f"r{k:x}" for k in np.random.default_rng(1).permutation(len(table))])


def report():
    return json.loads(Path("out/report.json").read_text())


def written_beside(table):
    """The written rows, in the order of the original."""
    return pd.read_csv("out/mapped.csv").set_index("ref").loc[table["ref"]].reset_index()


def rows_of(table):
    return set(table.itertuples(index=False))


def test_a_table_that_the_map_cannot_hide_is_matched_and_the_user_is_told():
    table = with_refs(staff())
    table.to_csv("in.csv", index=False)
    Path("out").mkdir()
    Path("out/map.fairmap").write_text("an earlier run's")
    printed = " ".join(fairmap(*WORDS, "--keep", "ref").stdout.split())
    written, men, mapped = written_beside(table), table["sex"] == "M", ["age", "pay", "check", "team"]
    assert rows_of(written[mapped]) == rows_of(table.loc[men, mapped])
    assert not Path("out/map.fairmap").exists()

    changed, told = (written[mapped] != table[mapped]).any(axis=1)[men].sum(), report()["way_and_cost"]
    assert told in printed
    assert told.startswith("The sequential map did not hide the group (an attacker")
    assert told.endswith(
        f"so fairmap fell back to exact matching. That changed {changed} of {men.sum()} privileged rows and left "
        f"{men.sum()} distinct rows where there were 1,200, and no map for later rows was saved."
    )
    publication = report()["context"]["publication"]
    assert (publication["way"], publication["privileged_rows_changed"]) == ("exact matching", changed)
    assert report()["exposure"]["attack"]["ber"]["value"] > 0.45


def test_a_table_that_is_too_short_to_check_the_map_on_is_matched():
    staff(100).drop(columns="check").to_csv("in.csv", index=False)
    fairmap(*WORDS)
    assert "could not be checked on so few rows" in report()["way_and_cost"]


def test_a_map_that_cannot_be_fitted_or_misses_a_requirement_falls_back(monkeypatch):
    staff(600).to_csv("in.csv", index=False)
    unfitted = SequentialMap(sensitive="sex", privileged="M", random_state=0)
    outcome = run("in.csv", unfitted, "out", require="certified_gap<=0.01", attackers="linear")
    assert "did not meet your requirement" in outcome.report.to_dict()["way_and_cost"]
    assert (outcome.fitted_map, outcome.report.failures) == (None, [])

    monkeypatch.setattr(SequentialMap, "_fit", lambda *_: np.linalg.inv(np.zeros((2, 2))))
    outcome = run("in.csv", unfitted, "out", force=True)
    assert "could not be fitted (Singular matrix)" in outcome.report.to_dict()["way_and_cost"]
    assert "has no column 'wage'" in fairmap(*WORDS, "--drop", "wage", status=2).stderr


@pytest.mark.parametrize("seed", range(4))
def test_every_written_row_is_a_privileged_row_cell_for_cell(seed):
    rng = np.random.default_rng(seed)
    spellings = ["1.50", "1.5", "", "N/A", "2", "-0.0"], ["a", "A ", "=1+1", "b", "", "line\nbreak"]
    table = pd.DataFrame({f"x{k}": rng.choice(spellings[k % 2], 200) for k in range(rng.integers(2, 6))})
    table["sex"] = rng.choice(["M", "F", "X"], 200, p=rng.dirichlet([5, 5, 5]))
    table.to_csv("in.csv", index=False)
    fairmap(*QUICK)
    assert rows_of(read_text("out/mapped.csv")) <= rows_of(table[table.pop("sex") == "M"])


def test_typed_cells_are_copied_with_their_types():
    table = pa.Table.from_pandas(staff(300)).replace_schema_metadata()
    table = table.append_column("score", pa.array([1.5, None, float("nan")] * 100))
    pq.write_table(table, "in.parquet")
    run("in.parquet", CertifiedMap(sensitive="sex", privileged="M"), "out", attackers="linear")
    written = pq.read_table("out/mapped.parquet")
    assert written.schema.types == table.drop_columns("sex").schema.types
    real = table.filter(pa.compute.equal(table["sex"], "M")).drop_columns("sex")
    assert set(map(repr, written.to_pylist())) == set(map(repr, real.to_pylist()))


def test_a_proof_is_claimed_only_for_what_it_covers():
    with_refs(staff(400)).assign(w=np.arange(400) % 3 + 1).to_csv("in.csv", index=False)
    fairmap(*QUICK, "--drop", "w")
    assert report()["headline"]["certified_gap"] == 0
    # The proof is about one row. It does not stop a reader who looks a person up.
    assert report()["title"].startswith("Safe only from readers who know nobody")
    assert report()["answers"][0]["short"] == "Yes, by someone who knows the person"
    fairmap(*QUICK, "--drop", "w", "--known", "team")
    assert report()["title"].startswith("The group is provably hidden")
    assert report()["answers"][0]["short"] == "No, by proof"
    uncovered = {
        "'ref'": ["--id", "ref"],
        "'w'": ["--weight", "w"],
        "the order of the rows": ["--keep-order"],
    }
    for name, words in uncovered.items():
        fairmap(*QUICK, *words)
        assert f"The proof does not cover {name}," in report()["certificate"]["statement"]
        assert report()["headline"]["certified_gap"] is None
        assert "provably" not in report()["title"]
        assert report()["exposure"] is not None


@pytest.mark.parametrize("words", [[], ["--store-rows"]])
def test_a_certified_page_gives_one_verdict(words):
    table = staff()
    table.assign(hired=np.where(table["pay"] > 33_000, "yes", "no")).to_csv("in.csv", index=False)
    fairmap(*CERTIFIED, *LABEL, *words)
    page = Path("out/report.html").read_text("utf-8")
    assert "Safe only from readers who know nobody" in page
    assert "no model can be expected to choose correctly" in page
    assert "provably hidden" not in page
    assert "leaks as much" not in page
    assert Path("out/map.fairmap").exists() == bool(words)


def test_a_fault_in_the_matching_is_withheld(monkeypatch):
    monkeypatch.setattr(matching, "match", lambda points, groups, *_: np.arange(len(groups)))
    staff().to_csv("in.csv", index=False)
    assert "the proof rules out" in fairmap(*QUICK, status=1).stderr
    assert not Path("out/mapped.csv").exists()


def test_people_keep_their_rank_and_the_label_goes_with_the_row():
    rng, table = np.random.default_rng(0), with_refs(staff(2000))
    table = table.assign(**{f"noise{k}": rng.integers(0, 50, 2000) for k in range(6)})
    table["hired"] = np.where(np.log(table["pay"]) + rng.normal(0, 0.15, 2000) > 10.4, "yes", "no")
    table.to_csv("in.csv", index=False)
    women, kept = table["sex"] == "F", []
    for keep_rank in ("true", "false"):
        fairmap(*QUICK, *LABEL, "--keep", "ref", "--set", f"keep_rank={keep_rank}")
        written = written_beside(table)
        kept.append(spearmanr(written["pay"][women], table["pay"][women]).statistic)
        assert rows_of(written[["pay", "hired"]]) <= rows_of(table.loc[~women, ["pay", "hired"]])
    assert kept[0] > kept[1] + 0.1


@pytest.mark.parametrize("words", [[], ["--store-rows"]])
def test_a_label_drawn_by_coin_cannot_be_read_from_the_written_rows(words):
    rng, table = np.random.default_rng(0), with_refs(staff(3000))
    table["hired"] = rng.choice(["yes", "no"], 3000)
    table.to_csv("in.csv", index=False)
    fairmap(*QUICK, *LABEL, "--keep", "ref", "--drop", "team", *words)
    model, hired = HistGradientBoostingClassifier(random_state=0), table["hired"] == "yes"
    scores = cross_val_predict(model, written_beside(table)[["age", "pay"]], hired, method="predict_proba")
    assert roc_auc_score(hired, scores[:, 1]) == pytest.approx(0.5, abs=0.03)
    assert report()["headline"]["auc"] == pytest.approx(0.5, abs=0.03)
    retrained = next(case for case in report()["fairness"]["use_cases"] if case["name"] == "data publishing")
    assert retrained["rates"]["accuracy"]["value"] == pytest.approx(0.5, abs=0.03)


def test_fixed_columns_stay_and_make_strata():
    table = with_refs(staff())
    table.to_csv("in.csv", index=False)
    fairmap(*QUICK, "--keep", "ref", "--fixed", "team")
    written, columns = written_beside(table), ["age", "pay", "check", "team"]
    assert written["team"].tolist() == table["team"].tolist()
    assert rows_of(written[columns]) <= rows_of(table.loc[table["sex"] == "M", columns])
    assert report()["certificate"]["gap"] is None
    assert "alike in 'team'" in report()["certificate"]["statement"]


@pytest.mark.parametrize("role", ["--id", "--keep"])
def test_whole_people_are_matched_where_a_column_links_their_rows(role):
    table = payroll(150).drop(columns="name")
    table.to_csv("in.csv", index=False)
    fairmap(*QUICK, role, "number")

    def histories(rows):
        return {tuple(person["pay"]) for _, person in rows.groupby("number")}

    assert histories(pd.read_csv("out/mapped.csv")) == histories(table[table["sex"] == "M"])


def test_a_table_is_withheld_where_the_number_of_a_persons_rows_tells():
    table = payroll(300).drop(columns="name")
    table[table["month"] <= np.where(table["sex"] == "F", 2, 4)].to_csv("in.csv", index=False)
    result = fairmap(*QUICK, "--id", "number", status=1)
    assert "would cover the mapped columns without --id" in " ".join(result.stdout.split())
    assert "fairmap run" not in result.stderr


def test_no_proof_is_claimed_under_an_id_that_mixes_the_groups():
    """Whole households are matched, so women get the rows of men's younger housemates."""
    rng = np.random.default_rng(0)
    is_second = np.arange(2000) % 2 == 1
    table = pd.DataFrame({"home": np.arange(2000) // 2, "age": rng.integers(30, 60, 2000) - 15 * is_second})
    table = with_refs(table.assign(sex=np.where(is_second & (rng.random(2000) < 0.6), "F", "M")))
    table.to_csv("in.csv", index=False)
    fairmap(*QUICK, "--id", "home", "--keep", "ref", status=1)
    assert report()["certificate"]["gap"] is None


@pytest.mark.parametrize("ending", ["parquet", "dta"])
def test_no_rare_protected_value_or_private_note_is_left_in_the_file(ending):
    table = staff(400).assign(note="none")
    table.loc[table.index[table["sex"] == "F"][:2], "team"] = "midwifery"
    table.loc[table.index[table["sex"] == "M"][:3], "note"] = [
        f"Call John Smith on 555 010{k}" for k in range(3)
    ]
    table = table.astype({"team": "category"})
    table.to_parquet("in.parquet", compression=None)
    table.to_stata("in.dta", write_index=False)
    run(f"in.{ending}", CertifiedMap(sensitive="sex", privileged="M"), "out", attackers="linear")
    written = getattr(pd, {"dta": "read_stata"}.get(ending, "read_parquet"))(f"out/mapped.{ending}")
    assert set(written["note"]) == {"none", "(other text)"}
    assert sorted(written["team"].cat.categories) == ["care", "sales"]
    assert b"midwifery" not in Path(f"out/mapped.{ending}").read_bytes()


def test_a_long_file_is_matched_in_piles_whatever_the_number_of_workers(monkeypatch):
    monkeypatch.setattr(source, "_CHUNK_CELLS", 8000)
    monkeypatch.setattr(sampling, "MOST_ROWS", 1000)
    table = with_refs(staff(3000)).sort_values(["sex", "pay"], ignore_index=True)
    table.to_csv("in.csv", index=False)
    outputs = []
    for words in ([], ["--workers", 2]):
        fairmap(*QUICK, "--keep", "ref", *words)
        outputs.append(Path("out/mapped.csv").read_bytes())
    assert outputs[0] == outputs[1]
    written = written_beside(table).drop(columns="ref")
    assert attack(written, table["sex"], recurrence=True) > 0.46
    assert report()["context"]["publication"]["distinct_rows"] == len(written.drop_duplicates())
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "mapped.csv",
        "note.md",
        "report.html",
        "report.json",
    ]

    fairmap(*QUICK, "--keep", "ref", "--keep-order")
    pd.testing.assert_frame_equal(pd.read_csv("out/mapped.csv").drop(columns="ref"), written)


def test_the_report_gives_the_totals_that_changed_the_largest_first():
    table = staff()
    table.loc[:2, "team"] = "three people"
    table.to_csv("in.csv", index=False)
    fairmap(*QUICK)
    written, changes = pd.read_csv("out/mapped.csv"), report()["distortions"]
    by_name = {(change["column"], change["category"]): change for change in changes}
    care, pay = by_name["team", "care"], by_name["pay", None]
    assert [care["total_before"], care["total_after"]] == [
        (t["team"] == "care").sum() for t in (table, written)
    ]
    assert [pay["before"], pay["after"]] == pytest.approx([table["pay"].mean(), written["pay"].mean()])
    assert pay["total_after"] == written["pay"].sum()
    assert [change["column"] for change in changes[:3]] == ["team", "team", "pay"]
    assert "share of care" in page_text()
    assert "three people" not in Path("out/report.json").read_text()


def test_an_audit_does_not_compare_a_copy_with_its_donor():
    table = with_refs(staff())
    table.to_csv("in.csv", index=False)
    fairmap(*QUICK, "--keep", "ref")
    figures = audit(table, pd.read_csv("out/mapped.csv"), sensitive="sex", privileged="M", id="ref").headline
    assert (figures["identified"], figures["copies"]) == (0, 1)
    assert figures["ber"] > 0.46


def test_fixed_columns_that_say_nothing_allow_the_gate_no_leak(in_folder):
    rng, rows = np.random.default_rng(0), 1500
    sex = rng.choice(["f", "m"], rows)
    fixed = {name: rng.integers(40, size=rows) for name in "abc"}
    pd.DataFrame({"sex": sex, "pay": rng.normal(sex == "m").round(3), **fixed}).to_csv("in.csv", index=False)
    unfitted = CertifiedMap(sensitive="sex", privileged="m", fixed=list(fixed), random_state=0)
    assert run("in.csv", unfitted, "out").report.findings.exposure.allowed_leak < 0.05

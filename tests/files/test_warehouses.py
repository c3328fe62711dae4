"""Folders of Parquet, survey packages' files, and cells on their way from one format to another."""

import datetime as dt
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from support import fairmap, read_text

from fairmap import BlindMap, FairmapError, QuantileRepair
from fairmap.datasets import make_lipton
from fairmap.files import source
from fairmap.files.formats import open_table


@pytest.fixture
def staff(in_folder):
    """The table, with its map saved as "map" and its mapped rows as "plain.csv"."""
    rng = np.random.default_rng(0)
    women = rng.random(600) < 0.5
    table = pd.DataFrame(
        {
            "ref": np.arange(600),
            "sex": np.where(women, "F", "M"),
            "dept": np.where(rng.random(600) < 0.3 + 0.4 * women, "care unit", "007"),
            "pay": rng.lognormal(10 - 0.3 * women, 0.3).round(2),
            "years": pd.Series(rng.poisson(9 - 3 * women)).mask(rng.random(600) < 0.1).astype("Int64"),
        }
    )
    table.to_csv("in.csv", index=False)
    fairmap(
        "fit",
        "in.csv",
        "--sensitive",
        "sex",
        "--privileged",
        "M",
        "--id",
        "ref",
        "--method",
        "dirm-om",
        "-o",
        "map",
    )
    fairmap("apply", "map", "in.csv", "-o", "plain.csv")
    return table


def fit_dirm(*words):
    fairmap("fit", "in.csv", "--sensitive", "sex", "--method", "dirm", *words, "-o", "map")


def assert_mapped(frame):
    expected = pd.read_csv("plain.csv", dtype={"dept": str})
    found = frame.sort_values("ref", ignore_index=True).astype(expected.dtypes.to_dict())
    pd.testing.assert_frame_equal(found, expected, check_like=True)


@pytest.mark.parametrize(
    ("by", "workers"), [(["dept"], []), (["sex"], []), (["sex", "dept"], ["--workers", 2])]
)
def test_a_partitioned_folder(staff, by, workers):
    staff.to_parquet("in", partition_cols=by)
    fairmap("apply", "map", "in", "-o", "out", *workers)
    assert [path.name for path in Path("out").rglob("*")] == ["part-00000.parquet"]
    written = pd.read_parquet("out")
    for frame in (written, pq.read_table("out").to_pandas(), pl.read_parquet("out").to_pandas()):
        assert_mapped(frame)
    assert written["years"].dtype == "Int64"
    assert b"sex" not in Path("out/part-00000.parquet").read_bytes()
    assert 0.35 < (staff["sex"][written["ref"][:200]] == "F").mean() < 0.65


def test_a_file_for_each_group_is_shuffled_too(staff):
    Path("in").mkdir()
    for sex, rows in staff.groupby("sex"):
        rows.to_parquet(f"in/{sex}.parquet")
    assert "shuffled" in fairmap("apply", "map", "in", "-o", "out").stderr
    assert [path.name for path in Path("out").iterdir()] == ["part-00000.parquet"]


def test_an_untidy_folder(staff):
    for hidden in ("in/_temporary/0", "in/_delta_log"):
        Path(hidden).mkdir(parents=True)
        staff.to_parquet(f"{hidden}/part.0.parquet")
    Path("in/README.md").write_text("Staff")
    staff = staff.sort_values("years", na_position="first", kind="stable")
    for k in range(12):
        part = pa.Table.from_pandas(
            staff[50 * k : 50 * k + 50].iloc[:, :: 1 if k % 2 else -1], preserve_index=False
        )
        part = part.drop_columns("years").append_column("years", pa.nulls(50)) if k == 0 else part
        pq.write_table(part.append_column("__null_dask_index__", pa.array(range(50))), f"in/part.{k}.parquet")
    for output in ("out.csv", "out"):
        fairmap("apply", "map", "in", "-o", output)
    written = pd.read_csv("out.csv", dtype={"dept": str})
    assert written["ref"].tolist() == staff["ref"].tolist()
    assert_mapped(written)
    assert_mapped(pd.read_parquet("out"))


@pytest.mark.parametrize("ending", ["dta", "sav"])
def test_stata_and_spss_keep_their_labels(staff, ending):
    write, read = (getattr(pyreadstat, f"{verb}_{ending}") for verb in ("write", "read"))
    labels = {"sex": {1: "M", 2: "F"}, "dept": {10: "care unit", 20: "stores"}, "years": {0: "none"}}
    coded = staff.assign(sex=1 + (staff["sex"] == "F"), dept=np.where(staff["dept"] == "007", 20, 10))
    missing = {"missing_ranges": {"years": [99]}} if ending == "sav" else {}
    coded = coded.assign(years=coded["years"].astype(float).fillna(99 if missing else np.nan))
    write(coded, f"in.{ending}", column_labels={"pay": "Yearly pay"}, variable_value_labels=labels, **missing)
    staff.replace("007", "stores").to_csv("in.csv", index=False)
    words = [
        "--sensitive",
        "sex",
        "--privileged",
        "M",
        "--id",
        "ref",
        "--method",
        "dirm-om",
        "--seed",
        0,
        "--force",
    ]
    for name, output in (("in.csv", "plain.csv"), (f"in.{ending}", f"out.{ending}")):
        fairmap("fit", name, *words, "-o", "map")
        fairmap("apply", "map", name, "-o", output, "--force")
    written, header = read(f"out.{ending}")
    assert header.variable_value_labels == {name: labels[name] for name in ("dept", "years")}
    assert header.column_names_to_labels["pay"] == "Yearly pay"
    assert_mapped(written.assign(dept=written["dept"].map(labels["dept"])))
    fairmap("run", f"in.{ending}", *words, "--attackers", "linear", "-o", "run")
    assert len(read(f"run/mapped.{ending}")[0]) == 600


def test_sas_and_arff(staff, monkeypatch):
    pyreadstat.write_xport(staff.astype({"years": float}), "in.xpt", file_format_version=8)
    kinds = {"ref": "integer", "sex": "{F,M}", "dept": "string", "pay": "real", "years": "numeric"}
    head = "% Staff\n@relation staff\n" + "".join(
        f"@attribute {name} {kind}\n" for name, kind in kinds.items()
    )
    Path("in.arff").write_text(
        head
        + "@data\n"
        + staff.to_csv(index=False, header=False, na_rep="?").replace("care unit", "'care unit'")
    )
    for name in ("in.xpt", "in.arff"):
        fairmap("apply", "map", name, "-o", "out.parquet", "--force")
        assert_mapped(pd.read_parquet("out.parquet"))
    monkeypatch.setattr(source, "MOST_SHEET_CELLS", 1000)
    assert "limit" in fairmap("inspect", "in.xpt", status=2).stderr
    Path("in.dta").write_text("a,b\n1,2\n")
    assert "cannot be read as a .dta file" in fairmap("inspect", "in.dta", status=2).stderr


def test_numbers_are_typed_as_the_map_reads_them(in_folder):
    rows = [f"{'FM'[k % 2]};{41 + k}.080;{k},5;{k + 1}.500;1.{k:03};1,25E{k % 9};5 %" for k in range(60)]
    Path("in.csv").write_text("sex;pay;rate;kept;version;size;tax\n" + "\n".join(rows))
    fit_dirm("--keep", "kept", "--id", "version", "--amount", 0)
    fairmap("apply", "map", "in.csv", "-o", "out.jsonl")
    record = json.loads(Path("out.jsonl").read_text().splitlines()[7])
    assert record == {
        "pay": 48080,
        "rate": 7.5,
        "kept": 8500,
        "version": "1.007",
        "size": 1.25e7,
        "tax": "5 %",
    }


def test_a_point_that_may_part_thousands_is_not_guessed(in_folder):
    Path("in.csv").write_text("sex;pay\n" + "".join(f"{'FM'[k % 2]};{41 + k % 50}.080\n" for k in range(60)))
    fit_dirm()
    assert "--decimal" in fairmap("apply", "map", "in.csv", "-o", "out.parquet", status=2).stderr


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("cp1251", "Москва Казань"),
        ("shift_jis", "東京 大阪"),
        ("gbk", "北京 上海"),
        ("cp1250", "Łódź Gdańsk Kraków"),
    ],
)
def test_another_encoding_is_not_guessed(encoding, towns, in_folder):
    text = "town,pay\n" + "".join(f"{town},{k}\n" for k, town in enumerate(towns.split() * 30))
    Path("in.csv").write_bytes(text.encode(encoding))
    Path("stray.csv").write_bytes(text.encode() + b"caf\xe9,3\n")
    for name in ("in.csv", "stray.csv"):
        assert "--encoding" in fairmap("inspect", name, status=2).stderr
    assert towns.split()[0] in fairmap("inspect", "in.csv", "--encoding", encoding).stdout


def test_columns_that_share_a_name(staff):
    staff.rename(columns={"years": "pay"}).to_csv("twice.csv", index=False)
    words = [
        "fit",
        "twice.csv",
        "--sensitive",
        "sex",
        "--privileged",
        "M",
        "--id",
        "ref",
        "--method",
        "dirm-om",
        "-o",
        "twice",
    ]
    assert "pay (1 of 2)" in fairmap(*words, "--drop", "pay", status=2).stderr
    fairmap(*words)
    fairmap("apply", "twice", "twice.csv", "-o", "out.csv")
    assert Path("out.csv").read_text().startswith("ref,dept,pay,pay\n0,")


def test_a_header_matches_apart_from_what_parts_its_words():
    table = pd.DataFrame(
        {"sex": list("FM") * 20, "years_of_education": np.arange(40) % 7, "a_b": 1, "a b": 2}
    )
    fitted = QuantileRepair(sensitive="sex", random_state=0).fit(table)
    renamed = fitted.transform(table.rename(columns={"years_of_education": "Years Of Education"}))
    assert renamed["Years Of Education"].tolist() == fitted.transform(table)["years_of_education"].tolist()
    with pytest.raises(FairmapError, match="could be the map's 'a_b' or its 'a b'"):
        fitted.transform(table.drop(columns="a_b"))


@pytest.mark.parametrize(
    ("cell", "message"), [("#DIV/0!", "B3 .* the error"), ("=A3*2", "B3 .* no stored value")]
)
def test_a_workbook_cell_with_no_value_is_named(cell, message, tmp_path):
    book = openpyxl.Workbook()
    for row in (["age", "pay"], [30, 1], [40, cell], [50, 3]):
        book.active.append(row)
    book.save(tmp_path / "in.xlsx")
    with pytest.raises(FairmapError, match=message):
        open_table(tmp_path / "in.xlsx")


def test_one_midnight_leaves_a_workbooks_times_alone(in_folder):
    seen = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        np.arange(80) * 3671 + np.arange(80) % 2 * 86_400, "s"
    )
    pd.DataFrame({"sex": list("MF") * 40, "seen": seen}).to_excel("in.xlsx", index=False)
    fairmap("fit", "in.xlsx", "--sensitive", "sex", "--method", "dirm", "-o", "map")
    fairmap("apply", "map", "in.xlsx", "-o", "out.csv")
    assert (
        pd.to_datetime(read_text("out.csv")["seen"]).dt.floor("D")
        != pd.to_datetime(read_text("out.csv")["seen"])
    ).mean() > 0.9


def test_json_lines_are_valid_and_bounded(staff):
    staff.assign(ref=staff["ref"].astype(float).replace(3, np.inf)).to_parquet("in.parquet")
    assert (
        "Column 'ref' holds an infinite"
        in fairmap("apply", "map", "in.parquet", "-o", "out.jsonl", status=2).stderr
    )
    Path("long.jsonl").write_text(json.dumps({"note": "x" * 200_000}))
    assert "over the limit" in fairmap("inspect", "long.jsonl", status=2).stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a full device and SIGHUP")
def test_a_hang_up_and_a_full_disk_leave_no_draft(staff):
    command = [sys.executable, "-m", "fairmap"]
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup, the command would inherit its being ignored
    with subprocess.Popen(
        [*command, "apply", "map", "-", "-o", "late.csv"], stdin=subprocess.PIPE
    ) as waiting:
        while not list(Path().glob(".draft-*")):
            with pytest.raises(subprocess.TimeoutExpired):
                waiting.wait(0.05)
        waiting.send_signal(signal.SIGHUP)
        assert waiting.wait(60) == 128 + signal.SIGHUP
    with Path("/dev/full").open("w") as full:
        words = ["audit", "in.csv", "--sensitive", "sex", "--attackers", "linear", "-o", "out"]
        done = subprocess.run([*command, *words], stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (done.returncode, "Wrote out/report.html" in done.stderr, "Exception" in done.stderr) == (
        2,
        True,
        False,
    )
    assert not list(Path().rglob(".draft-*"))


def test_a_workbooks_durations_and_times_keep_their_type(in_folder):
    book = openpyxl.Workbook()
    book.active.append(["sex", "shift", "seen"])
    for k in range(120):
        shift = dt.timedelta(minutes=300 + 7 * k + 900 * (k % 2))
        book.active.append(["MF"[k % 2], shift, dt.datetime(2024, 1, 1) + 9 * shift])
    book.save("in.xlsx")
    fairmap("fit", "in.xlsx", "--sensitive", "sex", "--privileged", "M", "--method", "dirm-om", "-o", "map")
    for ending in ("csv", "xlsx", "sav"):
        fairmap("apply", "map", "in.xlsx", "-o", f"out.{ending}")
    assert read_text("out.csv")["shift"].str.fullmatch(r"\d+:\d\d:00").all()
    assert {type(cell.value) for cell in openpyxl.load_workbook("out.xlsx").active["A"][1:]} == {dt.timedelta}
    assert pyreadstat.read_sav("out.sav")[0]["seen"].dtype.kind == "M"


def test_kept_cells_lose_nothing_in_another_format(in_folder):
    kept = pd.DataFrame(
        {"phone": [f"+4477009{k:05}" for k in range(60)], "version": ["1.10", "1.2", "2.0"] * 20}
    )
    kept.assign(sex=list("MF") * 30, pay=np.arange(60) % 9).to_csv("in.csv", index=False)
    fit_dirm("--keep", "phone", "--keep", "version")
    fairmap("apply", "map", "in.csv", "-o", "out.parquet")
    assert pd.read_parquet("out.parquet")[list(kept)].to_dict() == kept.to_dict()


def test_readers_round_no_whole_number_and_merge_no_labels(in_folder):
    Path("in.arff").write_text("@relation r\n@attribute\tref\tinteger\n@data\n9007199254740993\n")
    pd.DataFrame({"ref": np.float32([98_927_088])}).to_stata("in.dta", write_index=False)
    assert [open_table(Path(name)).read()["ref"][0] for name in ("in.arff", "in.dta")] == [
        2**53 + 1,
        98_927_088,
    ]
    labels = {"answer": {1: "yes", 8: "N/A", 9: "NA"}}
    pyreadstat.write_sav(pd.DataFrame({"answer": [1, 8, 9]}), "in.sav", variable_value_labels=labels)
    assert open_table(Path("in.sav")).read()["answer"].tolist() == ["yes", "N/A (8)", "NA (9)"]
    pyreadstat.write_xport(pd.DataFrame({"pay": np.arange(100.0)}), "in.xpt")
    Path("in.xpt").write_bytes(Path("in.xpt").read_bytes()[:-100])
    with pytest.raises(FairmapError, match="cut short"):
        open_table(Path("in.xpt"))


def test_only_some_files_hold_a_column_as_a_categorical(staff):
    Path("in").mkdir()
    staff[:300].astype({"dept": "category"}).to_parquet("in/0.parquet")
    staff[300:].to_parquet("in/1.parquet")
    fairmap("apply", "map", "in", "-o", "out")
    assert_mapped(pd.read_parquet("out"))


def test_a_blind_map_shuffles_files_that_hold_other_people(in_folder):
    table = make_lipton(1200)
    BlindMap(sensitive="gender", privileged="man", drop="hired", random_state=0).fit(table).save("map")
    for folder, key in (("by sex", table["gender"]), ("by lot", table.index // 3 % 2)):
        Path(folder).mkdir()
        for name, rows in table.groupby(key):
            rows.drop(columns="gender").to_parquet(f"{folder}/{name}.parquet", index=False)
        fairmap("apply", "map", folder, "-o", f"out {folder}")
    assert [path.name for path in Path("out by sex").iterdir()] == ["part-00000.parquet"]
    assert sorted(path.name for path in Path("out by lot").iterdir()) == ["0.parquet", "1.parquet"]

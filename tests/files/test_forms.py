"""A file as people save it gives the clean file's result, or a message that names the ambiguity."""

import gzip
import json
from pathlib import Path

import pandas as pd
import pytest
from support import LOAN_WORDS, fairmap, read_text

from fairmap import load
from fairmap.datasets import make_loans
from fairmap.files.formats import open_table
from fairmap.files.source import ReadOptions
from fairmap.table.table import Table

pytestmark = pytest.mark.slow

TYPED = make_loans(240).replace({"north": "Zürich", "trades": "None"})
TEXT = TYPED.astype(object).where(TYPED.notna(), "").astype(str)
TEXT = TEXT.assign(
    applied=TYPED["applied"].dt.strftime("%Y-%m-%d"), savings=TYPED["savings"].map("{:.2f}".format)
)
CLEAN = TEXT.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = str.maketrans(",.", ".,")


def edited(separator=",", **columns):
    return TEXT.assign(**columns).to_csv(index=False, sep=separator)


def some(name, change):
    return TEXT[name].mask(TEXT.index % 3 == 1, TEXT[name].map(change))


FORMS = {
    "semicolons": edited(";"),
    "tabs": edited("\t"),
    "bars": edited("|"),
    "spaces": TEXT.replace("", "?").to_csv(index=False, sep=" "),
    "aligned": TEXT.replace("", "?").to_string(index=False),
    "padded": CLEAN.replace(",", ", "),
    "spaces around": CLEAN.replace(",", " , "),
    "all quoted": TEXT.to_csv(index=False, quoting=1),
    "decimal commas": edited(";", savings=TEXT["savings"].str.replace(".", ",")),
    "thousands": edited(
        savings=TYPED["savings"].map("{:,.2f}".format), income=TYPED["income"].map("{:,}".format)
    ),
    "european": edited(
        ";", savings=TYPED["savings"].map(lambda value: f"{value:,.2f} €".translate(EUROPEAN))
    ),
    "signs": edited(income="$" + TEXT["income"], hours=TEXT["hours"] + "%"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": edited("\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "Loans, 2024\n\n" + CLEAN,
    "title in cells": "Loans" + "," * 14 + "\n" + CLEAN,
    "second header": ",".join(f"X{k}" for k in range(15)) + "\n" + CLEAN,
    "units": HEADER + "\n,,,(years),,,,,(h),[EUR],,,,,\n" + BODY,
    "wide letters": CLEAN.replace("\nmale", "\n\uff4dale", 1),
    "empty rows": HEADER + "\n\n" + BODY.replace("\n", "\n" + "," * 14 + "\n  \n", 3) + "\n\n",
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "cases": edited(sex=some("sex", lambda text: text.upper() + " "), job=some("job", str.upper)),
    "question marks": TEXT.replace("", "?").to_csv(index=False),
    "mixed blanks": edited(
        job=some("job", lambda text: text or "NA"),
        credit_score=some("credit_score", lambda text: text or "n/a"),
    ),
    "day first": edited(applied=TYPED["applied"].dt.strftime("%d.%m.%Y")),
    "month first": edited(applied=TYPED["applied"].dt.strftime("%m/%d/%Y")),
    "month names": edited(applied=TYPED["applied"].dt.strftime("%d %b %Y")),
    "names in capitals": HEADER.upper() + "\n" + BODY,
}


def write(path, content):
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


def meaning(path, fitted):
    return pd.DataFrame(fitted.schema_.parse(Table(open_table(Path(path)).read())).values)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """The clean file's map, and what its output means."""
    folder = tmp_path_factory.mktemp("clean")
    write(folder / "in.csv", CLEAN)
    fairmap("fit", folder / "in.csv", *LOAN_WORDS, "--seed", 0, "-o", folder / "map")
    fairmap("apply", folder / "map", folder / "in.csv", "-o", folder / "out.csv")
    assert (read_text(folder / "out.csv")["income"] != TEXT["income"]).mean() > 0.2
    return folder / "map", meaning(folder / "out.csv", load(folder / "map"))


def check_same_result(name, clean, *options, ending=".csv"):
    fairmap("fit", name, *LOAN_WORDS, "--seed", 0, "-o", "own", *options)
    for k, path in enumerate(("own", clean[0])):
        fairmap("apply", path, name, "-o", f"out{k}{ending}", *options)
        pd.testing.assert_frame_equal(meaning(f"out{k}{ending}", load(clean[0])), clean[1])


@pytest.mark.parametrize("form", FORMS)
def test_a_form_of_text(form, clean, in_folder):
    write("in.csv", FORMS[form])
    check_same_result("in.csv", clean)


def test_no_header(clean, in_folder):
    write("in.data", "|a stray line\n" + BODY)
    assert "--names" in fairmap("inspect", "in.data", status=2).stderr
    check_same_result("in.data", clean, "--names", HEADER)


@pytest.mark.parametrize("ending", [".csv.gz", ".tsv", ".parquet", ".jsonl", ".jsonl.gz", ".xlsx"])
def test_another_format(ending, clean, in_folder):
    records = TYPED.assign(applied=TEXT["applied"]).to_json(orient="records", lines=True)
    writers = {
        ".csv.gz": lambda path: write(path, gzip.compress(CLEAN.encode())),
        ".tsv": lambda path: write(path, edited("\t")),
        ".parquet": TYPED.to_parquet,
        ".jsonl": lambda path: write(path, records),
        ".jsonl.gz": lambda path: write(path, gzip.compress(records.encode("utf-16"))),
        ".xlsx": lambda path: TYPED.to_excel(path, index=False, startrow=2, startcol=1),
    }
    writers[ending]("in" + ending)
    check_same_result("in" + ending, clean, ending=ending)


@pytest.mark.parametrize("ending", [".parquet", ".jsonl", ".xlsx"])
def test_text_gains_number_types_in_a_typed_format(ending, clean, in_folder):
    write("in.csv", CLEAN)
    fairmap("apply", clean[0], "in.csv", "-o", "out" + ending)
    pd.testing.assert_frame_equal(meaning("out" + ending, load(clean[0])), clean[1])
    assert not isinstance(open_table(Path("out" + ending)).read()["income"][0], str)


def test_the_output_has_the_inputs_dialect(clean, in_folder):
    table = TEXT.assign(
        savings=TEXT["savings"].str.replace(".", ","), applied=TYPED["applied"].dt.strftime("%d.%m.%Y")
    )
    write(
        "in.csv", table.replace("", "NA").to_csv(index=False, sep=";", lineterminator="\r\n").encode("cp1252")
    )
    fairmap("apply", clean[0], "in.csv", "-o", "out.csv")
    assert Path("out.csv").read_bytes().count(b"\r\n") == 241
    mapped = read_text("out.csv", sep=";", encoding="cp1252")
    assert mapped["savings"].str.fullmatch(r"\d+,\d\d").all()
    assert mapped["applied"].str.fullmatch(r"\d\d\.\d\d\.2024").all()
    assert mapped["credit_score"].str.fullmatch(r"\d+|NA").all()
    assert "Zürich" in set(mapped["region"])


def test_a_sheet_is_chosen_by_name(in_folder):
    with pd.ExcelWriter("in.xlsx") as book:
        TYPED[:9].to_excel(book, sheet_name="Old", index=False)
        TYPED.to_excel(book, sheet_name="New", index=False)
    assert "'Old', 'New'. Choose one with --sheet" in fairmap("inspect", "in.xlsx", status=2).stderr
    assert len(open_table(Path("in.xlsx"), ReadOptions(sheet="new")).read()) == 240


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.csv", "", "empty"),
        ("in.csv", CLEAN + "Total" + ",9" * 14, "starts with 'Total'"),
        ("in.csv", CLEAN + "male,1\n", "Line 242 has 2 value(s)"),
        ("in.csv", CLEAN + BODY.split("\n")[0] + ",extra\n", "Line 242 has 16 value(s)"),
        ("in.csv", CLEAN.replace(",yes\n", ',"yes\n', 1), "opens a quote"),
        ("in.csv", b"\x00\x01\x02" * 99, "--encoding"),
        ("in.csv", "a,b\n1," + "x" * 200_000, "limit of 131,072 characters"),
        ("in.csv", ",".join(f"c{k}" for k in range(2001)), "the limit is 2,000"),
        ("in.csv.gz", gzip.compress(b"a,b\n" + b" " * 10**8), "limit"),
        ("in.csv.gz", gzip.compress(CLEAN.encode())[:-99], "damaged"),
        ("in.parquet", CLEAN, "damaged"),
        ("in.xlsx", CLEAN, "cannot be read as a workbook"),
        ("in.jsonl", json.dumps({"a": 1}) + "\n[1]\n", "Line 2 is not a JSON record"),
        ("in.jsonl", '{"a": 1, "a": 2}', "'a' twice"),
    ],
    ids=range(14),
)
def test_a_file_that_cannot_be_read_is_explained(name, content, message, in_folder):
    write(name, content)
    assert message in fairmap("inspect", name, status=2).stderr

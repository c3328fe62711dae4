import csv
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from support import fairmap, read_text

from fairmap import FairmapError
from fairmap.files import source
from fairmap.files.formats import open_table, write_table

POOLS = [
    ["00731", "2_1", "1e5", "-0", "0x1F"],
    ["=1+1", "+cmd", "@sum", "<b>", "http://example.com"],
    ['say "hi"', "a,b", "a;b", "two\nlines", "tab\there", "it's"],
    ["é", "ß", "€", " padded ", "NA", "None", ""],
    ["1.50", "2", "3.0", "", "?"],
    ["2024-01-05T10:00:00+02:00", "2024-01-06 11:00Z"],
]


@pytest.mark.parametrize("seed", range(25))
def test_amount_zero_returns_every_cells_text(seed, in_folder):
    rng = np.random.default_rng(seed)
    columns = {f"column {k}": rng.choice(POOLS[k], 60) for k in rng.permutation(6)[: rng.integers(2, 7)]}
    table = pd.DataFrame({"group": list("AB") * 30, **columns})
    dialect = {
        "sep": rng.choice(list(",;\t|")),
        "encoding": rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    }
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    table.to_csv(
        "in.txt", index=False, lineterminator=rng.choice(["\n", "\r\n"]), quoting=int(quoting), **dialect
    )
    fairmap("fit", "in.txt", "--sensitive", "group", "--amount", 0, "-o", "map")
    fairmap("apply", "map", "in.txt", "--keep-sensitive", "-o", "out.txt")
    pd.testing.assert_frame_equal(read_text("out.txt", **dialect), read_text("in.txt", **dialect))


def test_text_is_never_a_formula_or_a_link(tmp_path):
    write_table(tmp_path / "out.xlsx", [pd.DataFrame({"=name": [*POOLS[1], "{=1}"]})])
    cells = [row[0] for row in openpyxl.load_workbook(tmp_path / "out.xlsx").active.rows]
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in cells] == [
        (text, "s", None) for text in ["=name", *POOLS[1], "{=1}"]
    ]


@pytest.mark.parametrize("oddity", ["", ",\n", '7,"a\nb"\n'])
def test_a_large_file_loses_no_row_where_the_quick_reader_hands_over(oddity, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_CHUNK_CELLS", 300_000)
    lines = [f"{k},word {k % 9}\n" for k in range(200_000)]
    lines.insert(150_000, oddity)
    (tmp_path / "in.csv").write_text("n,w\n" + "".join(lines))
    expected = read_text(tmp_path / "in.csv").query("n != ''")
    assert open_table(tmp_path / "in.csv").read().to_numpy().tolist() == expected.to_numpy().tolist()


def test_a_ragged_row_far_down_is_named(tmp_path):
    (tmp_path / "in.csv").write_text("n,w\n" + "12345,word\n" * 200_000 + "1\n")
    with pytest.raises(FairmapError, match="Line 200,002 has 1 value"):
        open_table(tmp_path / "in.csv").read()


@pytest.mark.parametrize("ending", [".csv", ".parquet", ".xlsx", ".jsonl"])
@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_earlier_output(ending, failure, in_folder):
    def frames():
        yield pd.DataFrame({"a": [1]})
        raise failure

    (output := Path("out" + ending)).write_text("earlier")
    with pytest.raises(type(failure)):
        write_table(output, frames())
    assert [path.read_text() for path in in_folder.iterdir()] == ["earlier"]

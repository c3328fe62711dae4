"""A long file is learned from a sample, which may miss the few remarks among its numbers and dates."""

import numpy as np
import pandas as pd
import pytest
from support import fairmap, read_text

from fairmap.files import source
from fairmap.table import sampling

pytestmark = pytest.mark.slow

ROWS, SAMPLED = 2000, 500
RUN = ["run", "in.csv", "--sensitive", "sex", "--seed", 0, "--attackers", "linear", "-o", "out"]


@pytest.fixture
def table(in_folder, monkeypatch):
    monkeypatch.setattr(source, "_CHUNK_CELLS", 8000)
    monkeypatch.setattr(sampling, "MOST_ROWS", SAMPLED)
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 300, ROWS), "D")
    columns = {"pay": rng.integers(100, 900, ROWS), "age": rng.integers(20, 60, ROWS), "joined": days}
    return pd.DataFrame({"sex": rng.choice(["f", "m"], ROWS), **columns}).astype(str)


def outside_the_sample(table):
    return table.index.difference(sampling.draw_sample([table], {"sensitive": "sex"}).frame.index)


@pytest.mark.parametrize("method", ["population", "sequential", "certified"])
def test_a_remark_outside_the_sample_becomes_a_blank(table, method):
    rows = outside_the_sample(table)
    table.loc[rows[3], "pay"], table.loc[rows[-1], "joined"] = "ask Jo Smith", "before the merger"
    table.to_csv("in.csv", index=False)
    printed = fairmap(*RUN, "--method", method).stderr
    written = read_text("out/mapped.csv")
    assert len(written) == ROWS
    assert written["pay"].str.fullmatch(r"\d*").all()
    assert written["joined"].str.fullmatch(r"[\d-]*").all()
    assert "Column 'pay' has remarks or typing errors" in printed
    assert "Column 'joined' has remarks or typing errors" in printed


def test_many_texts_outside_the_sample_are_refused_and_not_blanked(table):
    table.loc[outside_the_sample(table)[:200], "pay"] = "band C"
    table.to_csv("in.csv", index=False)
    assert "'band C' in column 'pay'" in fairmap(*RUN, status=2).stderr

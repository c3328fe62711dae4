"""The benchmarks read the audit's internals, so a change to those must not break them unnoticed."""

import pandas as pd
import pytest

from benchmarks import ablation, field, readers
from fairmap.datasets import make_lipton
from fairmap.messages import quietly

pytestmark = pytest.mark.slow
ROLES = {"sensitive": "gender", "privileged": "man", "label": "hired", "favourable": "yes"}


@pytest.fixture
def folder(tmp_path):
    make_lipton(1500).to_csv(tmp_path / "lipton.csv.gz", index=False)
    return tmp_path


def test_the_second_attack_finds_the_group_in_unchanged_rows():
    table = make_lipton(1500)
    sides = table.pop("gender").map({"man": "privileged", "woman": "protected"})
    figures = field.judged(table, table, sides)
    assert not figures["hidden"]
    assert figures["ber"] < 0.25
    assert figures["moved, protected"] == 0


def test_the_ablation_measures_a_map_that_hides_the_group(folder):
    entry = pd.Series(ROLES | {"table": "lipton", "person": ""})
    figures = ablation.ablate(folder, entry, ["selection"])
    assert figures[""]["leak"] < 0.1
    assert figures[""]["moved"] > 0.05
    assert set(figures) == {"", "selection"}


def test_the_row_attack_works_after_deletion_and_not_after_run(folder):
    with quietly():
        deleted = readers.by_other_tool(folder / "lipton.csv.gz", ROLES, readers.DELETION)
        published = readers.by_run(folder / "lipton.csv.gz", ROLES, "population")
    assert deleted["row attack works"]
    assert not published["row attack works"]

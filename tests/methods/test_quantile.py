import numpy as np
import pandas as pd
import pytest
from support import ONTO_B, two_groups

from fairmap import QuantileRepair, load


def test_a_new_row_alone_in_a_batch_and_after_loading(tmp_path):
    table = two_groups([10, 20, 30], [110, 120, 130]).assign(hired=list("ynynyn"))
    fitted = QuantileRepair(**ONTO_B, target="privileged", label="hired", store_rows=True).fit(table)
    fitted.save(tmp_path / "map")
    for own in (fitted, load(tmp_path / "map")):
        assert own.transform({"group": "A", "x": 20}) == {"x": 120}
        assert own.transform(table)["x"].tolist() == [110, 120, 130] * 2


@pytest.mark.parametrize(("amount", "expected"), [(0, [0, 10, 100]), (0.5, [10, 20, 70]), (1, [20, 30, 40])])
def test_geometric_repair(amount, expected):
    fitted = QuantileRepair(**ONTO_B, target="privileged", numeric="x", amount=amount, partial="geometric")
    assert fitted.fit_transform(two_groups([0, 10, 100], [20, 30, 40]))["x"].tolist() == [
        *expected,
        20,
        30,
        40,
    ]


def test_the_median_of_two_groups_is_their_middle_whatever_their_sizes():
    mapped = QuantileRepair(**ONTO_B, numeric="x").fit_transform(two_groups([0, 4, 8], [40, 44, 48] * 3))
    assert mapped["x"].tolist() == [20, 24, 28] * 4


def test_the_median_of_three_groups_is_the_middle_one():
    table = pd.DataFrame({"group": np.repeat(list("ABC"), 3), "x": [1, 2, 3, 11, 12, 13, 31, 32, 33]})
    assert QuantileRepair(**ONTO_B, numeric="x").fit_transform(table)["x"].tolist() == [11, 12, 13] * 3


def test_categories_and_blanks_are_equalised():
    a = {"c": ["u"] * 1800 + ["v"] * 200, "n": np.r_[np.full(800, np.nan), np.arange(1200) / 7]}
    b = {"c": ["u"] * 600 + ["v"] * 1400, "n": np.arange(2000) / 3}
    table = two_groups(a, b)
    mapped = QuantileRepair(**ONTO_B).fit_transform(table)
    assert (mapped["c"] == "u").groupby(table["group"]).mean().tolist() == pytest.approx([0.6, 0.6], abs=0.03)
    assert mapped["n"].isna().groupby(table["group"]).mean().tolist() == pytest.approx([0.2, 0.2], abs=0.03)


def test_the_papers_one_sided_repair_goes_half_of_the_way():
    table = pd.DataFrame({"sex": list("FFFMMM"), "pay": [10, 20, 30, 30, 40, 50]})
    repair = QuantileRepair(sensitive="sex", privileged="M", target="privileged", variant="paper")
    assert repair.fit_transform(table)["pay"].tolist() == [20, 30, 40, 30, 40, 50]

"""A saved map checks itself, and gives a record the same row however it arrives."""

import logging

import numpy as np
import pandas as pd
import pytest
from support import LOAN_ROLES, ONTO_B, attack, changed, two_groups

import fairmap
from fairmap import BlindMap, QuantileRepair, SequentialMap, audit
from fairmap.datasets import make_lipton


def households(seed, size=1500):
    """The members of a household share its group and its exact income, which is too rare a value to store."""
    rng = np.random.default_rng(seed)
    in_a = rng.random(size) < 0.4
    homes = pd.DataFrame(
        {"group": np.where(in_a, "A", "B"), "income": rng.lognormal(10 - 0.4 * in_a, 0.5).round(2)}
    )
    table = homes.loc[homes.index.repeat(3)].sample(frac=1, random_state=0, ignore_index=True)
    return table.assign(age=rng.integers(20, 70, len(table)), height=rng.normal(170, 9, len(table)).round(1))


def test_exact_values_that_reveal_the_group_are_redrawn_for_everyone(caplog):
    fitted, new = SequentialMap(**ONTO_B).fit(households(0)), households(1)
    mapped, is_privileged = fitted.transform(new), new["group"] == "B"
    assert "The exact values of 'income' reveal the group" in caplog.text
    assert attack(mapped, new["group"], recurrence=True) > 0.46 < fitted.training_ber_
    assert changed(new, mapped)[is_privileged].any().to_dict() == {
        "income": True,
        "age": False,
        "height": False,
    }
    ranks = [np.searchsorted(np.sort(new["income"]), table["income"]) / len(new) for table in (new, mapped)]
    assert np.abs(np.subtract(*ranks))[is_privileged].mean() < 0.015


def test_without_redrawing_privileged_rows_stay_and_fit_says_what_shows(caplog):
    fitted, new = SequentialMap(**ONTO_B, redraw_values=False).fit(households(0)), households(1)
    mapped = fitted.transform(new)
    assert not changed(new, mapped)[new["group"] == "B"].any(axis=None)
    assert attack(mapped, new["group"], recurrence=True) < 0.3
    assert fitted.training_ber_ < 0.45
    assert "It shows most in 'income'" in caplog.text


def test_nothing_is_said_or_redrawn_in_an_ordinary_table(caplog, tmp_path):
    with caplog.at_level(logging.WARNING):
        fitted = SequentialMap(sensitive="gender", privileged="man", random_state=0).fit(make_lipton())
    assert not caplog.text
    fitted.save(tmp_path / "map")
    assert fairmap.load(tmp_path / "map").training_ber_ == fitted.training_ber_ > 0.46


def test_a_repair_of_single_columns_owns_up_to_what_their_correlation_reveals(caplog):
    a, b = (np.random.default_rng(0).multivariate_normal([0, 0], [[1, r], [r, 1]], 1000) for r in (0.9, -0.9))
    fitted = QuantileRepair(**ONTO_B).fit(two_groups(*({"x": v[:, 0], "y": v[:, 1]} for v in (a, b))))
    assert fitted.training_ber_ == pytest.approx(np.arccos(0.9) / np.pi, abs=0.05)  # the best possible error
    assert "The group still shows" in caplog.text


def test_a_record_of_a_new_group_is_mapped_alone_as_in_a_batch(loan_map, new_loans):
    table = new_loans.assign(sex=["other", *new_loans["sex"][1:]])
    pd.testing.assert_frame_equal(loan_map.transform(table[:1]), loan_map.transform(table)[:1])


@pytest.mark.parametrize(
    "unfitted", [BlindMap(), SequentialMap(walk="sparing", keep_rank=False)], ids=["blind", "sparing"]
)
def test_the_features_do_not_depend_on_whether_the_label_is_given(unfitted, loans, new_loans):
    fitted = unfitted.set_params(**LOAN_ROLES, map_label=True, random_state=0).fit(loans[:3000])
    labelled = fitted.transform(new_loans)
    pd.testing.assert_frame_equal(
        labelled.drop(columns="approved"), fitted.transform(new_loans.drop(columns="approved"))
    )
    before, after = (
        np.ptp((table["approved"] == "yes").groupby(new_loans["sex"]).mean())
        for table in (new_loans, labelled)
    )
    assert after < 0.05 < 0.15 < before


def test_an_id_makes_a_map_steadier_under_small_edits(loans, new_loans):
    shares = []
    for key in ({"id": "number"}, {"drop": "number"}):
        past, new = (table.assign(number=np.arange(len(table))) for table in (loans[:2000], new_loans[:1500]))
        fitted = SequentialMap(**LOAN_ROLES, **key, keep_rank=False, random_state=0).fit(past)
        shares.append(
            audit(new, fitted.transform(new), fitted_map=fitted, attackers="linear").headline["unsteady"]
        )
    assert shares[0] < shares[1] < 0.2

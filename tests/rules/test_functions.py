"""Each kind of function is found, and holds in mapped rows. The checks compute the function anew."""

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from support import ONTO_B, ROWS, mapped_a, quick_map

from fairmap import SequentialMap

# The rules are the same under every method, and this one fits fastest.
METHOD = "dirm-om"


@pytest.mark.parametrize(
    ("function", "places"), [(np.log, 6), (np.log10, 4), (np.log1p, 6), (np.sqrt, 5), (np.square, 0)]
)
def test_a_closed_form_of_one_column_holds_to_the_last_digit(function, places):
    def build(rng, a):
        wage = rng.lognormal(8 - 0.5 * a, 0.5).round()
        return {"wage": wage, "derived": function(wage).round(places)}

    a, _, _ = mapped_a(build, METHOD)
    np.testing.assert_allclose(a["derived"], function(a["wage"]), rtol=0, atol=0.51 * 10.0**-places)


@pytest.mark.parametrize("function", [np.log, np.sqrt])
def test_a_result_in_single_precision_is_rounded_once(function):
    def single(values):
        return np.asarray(values, np.float32).astype(str).astype(float)

    def build(rng, a):
        level = rng.integers(3, 400, ROWS) + 100 * ~a
        return {"level": level, "derived": single(function(level))}

    a, _, _ = mapped_a(build, METHOD)
    np.testing.assert_array_equal(a["derived"], single(function(a["level"])))


def test_a_band_is_looked_up_from_the_mapped_number():
    bands = np.array(list("abcdefg"))

    def build(rng, a):
        age = (18 + 70 * rng.beta(1 + a, 2)).astype(int)
        return {"age": age, "band": bands[(age - 18) // 10]}

    a, _, rules = mapped_a(build, METHOD)
    assert rules == "'band' follows from 'age'"
    assert (a["band"] == bands[(a["age"] - 18) // 10]).all()


def test_a_tax_scale_is_followed():
    def tax(income):
        return (0.2 * (income - 15_000).clip(0) + 0.25 * (income - 45_000).clip(0)).round(2)

    def build(rng, a):
        income = rng.lognormal(10.4 - 0.4 * a, 0.5).round()
        return {"income": income, "tax": tax(income)}

    a, _, _ = mapped_a(build, METHOD)
    assert ((a["tax"] - tax(a["income"])).abs() < 0.02).mean() > 0.99


def test_a_product_holds_with_refunds_and_zeros():
    def build(rng, a):
        quantity = (rng.integers(0, 40, ROWS) + 8 * a) * np.where(rng.random(ROWS) < 0.08, -1, 1)
        price = rng.lognormal(3 - 0.4 * a, 0.5).round(2)
        return {"quantity": quantity, "price": price, "amount": (quantity * price).round(2)}

    a, _, _ = mapped_a(build, METHOD)
    assert (a["quantity"] < 0).any()
    np.testing.assert_allclose(a["amount"], a["quantity"] * a["price"], atol=0.006)


def test_a_product_may_have_a_flag_as_a_factor():
    def build(rng, a):
        pay, is_senior = rng.lognormal(6 - 0.4 * a, 0.5).round(2), 1 * (rng.random(ROWS) < 0.5 - 0.3 * a)
        return {"pay": pay, "is_senior": is_senior, "senior_pay": pay * is_senior}

    a, _, _ = mapped_a(build, METHOD)
    assert a["senior_pay"].equals(a["pay"] * a["is_senior"])


def test_a_flag_over_many_columns_is_recomputed():
    def is_complex(drugs):
        return np.where((drugs == "up").any(axis=1) | ((drugs != "no").sum(axis=1) > 1), "yes", "no")

    def build(rng, a):
        is_taken = rng.random((ROWS, 10)) < np.where(a, 0.2, 0.08)[:, None]
        drugs = pd.DataFrame(np.where(is_taken, rng.choice(["steady", "up"], (ROWS, 10)), "no")).add_prefix(
            "drug"
        )
        return {**drugs, "complex": is_complex(drugs)}

    a, _, _ = mapped_a(build, METHOD)
    assert (a["complex"] == is_complex(a.filter(like="drug"))).all()


def test_a_tree_that_only_memorises_is_no_rule():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 12)).round(3)).add_prefix("x")
    table = table.assign(rare=rng.random(400) < 0.03, group=list("AB") * 200)
    assert quick_map(METHOD, **ONTO_B).fit(table).schema_.rules.rules == []


@pytest.mark.parametrize("months", [12, 1])
def test_whole_years_and_months_between_dates_hold(months):
    def elapsed(table):
        born, left = (pd.DatetimeIndex(table[name]) for name in ("born", "left"))
        whole_months = 12 * (left.year - born.year) + left.month - born.month - (left.day < born.day)
        return np.asarray(whole_months // months)

    def build(rng, a):
        born = pd.Timestamp("1965") + pd.to_timedelta(rng.normal(2500 * a, 3000).round(), "D")
        dates = {
            "born": born,
            "left": pd.Timestamp("2015") + pd.to_timedelta(rng.integers(0, 3000, ROWS), "D"),
        }
        return {**dates, "age": elapsed(dates)}

    a, _, _ = mapped_a(build, METHOD)
    assert (a["age"] == elapsed(a)).all()


def test_columns_that_describe_a_place_move_together():
    rng = np.random.default_rng(0)
    # Some places share a tax rate and some share a rent, so neither column determines the other.
    places = pd.DataFrame({"tax": rng.random(40).round(3), "rent": rng.integers(400, 2000, 40)})
    places.loc[:4, "tax"], places.loc[5:9, "rent"] = (
        places.loc[10:14, "tax"].values,
        places.loc[15:19, "rent"].values,
    )

    a, _, rules = mapped_a(
        lambda rng, a: places.iloc[(40 * rng.beta(1 + a, 1)).astype(int)].to_dict("list"), METHOD
    )
    assert "'tax', 'rent' are one category" in rules
    assert len(a.merge(places)) == len(a)


@pytest.mark.parametrize(
    "as_written",
    [
        lambda typed: typed.astype(np.float32).astype(float),
        lambda typed: (typed * 100).astype(np.float32).astype(float) / 100,
        lambda typed: np.array([float(f"{value:.15g}") for value in typed.astype(np.float32).astype(float)]),
        lambda typed: (typed * 100).round(1) / 100,
    ],
    ids=["32 bits", "a 32-bit percentage", "32 bits in 15 digits", "divided by 100"],
)
def test_moved_numbers_have_the_rounding_errors_of_real_ones(as_written):
    a, _, _ = mapped_a(lambda rng, a: {"x": as_written(rng.lognormal(2 - 0.5 * a, 0.5).round(3))}, METHOD)
    values = a["x"].to_numpy()
    assert (values != values.round(3)).mean() > 0.1
    assert (values == as_written(values.round(3))).all()


def test_a_look_up_does_not_store_the_lowest_persons_value(tmp_path):
    rng = np.random.default_rng(0)
    pay = rng.uniform(10_000, 90_000, 900).round(1)
    table = pd.DataFrame({"group": rng.choice(["a", "b"], 900), "pay": pay})
    table["band"] = np.take(list("qwertyui"), np.digitize(pay, range(20_000, 90_000, 10_000)))
    fitted = SequentialMap(sensitive="group", random_state=0).fit(table)
    assert [
        type(rule.function).__name__ for rule in fitted.schema_.rules.rules if hasattr(rule, "function")
    ] == ["Lookup"]
    fitted.save(tmp_path / "map")
    assert not any(pay.min() in array for array in load_file(tmp_path / "map").values())

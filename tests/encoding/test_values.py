"""A moved cell is one that its column could hold, and leaves no trace."""

import numpy as np
import pandas as pd
import pytest
from support import CLASSICAL, ONTO_B, attack, changed, quick_map, two_groups

from fairmap import SequentialMap

ONTO_PRIVILEGED = [("sequential", {}), ("dirm-om", {}), ("barycenter", {"target": "privileged"})]


@pytest.mark.parametrize(("method", "settings"), ONTO_PRIVILEGED)
def test_a_spike_stays_a_spike(method, settings):
    rng = np.random.default_rng(0)
    table = two_groups(
        *(np.r_[np.zeros(zeros), rng.exponential(50, 1000 - zeros).round(2) + 1] for zeros in (900, 700))
    )
    mapped = quick_map(method, **ONTO_B, **settings).fit_transform(table)["x"][:1000]
    assert (mapped == 0).mean() == pytest.approx(0.7, abs=0.04)
    assert mapped.min() == 0


@pytest.mark.parametrize("method", CLASSICAL)
def test_precision_and_sentinels_are_kept(method):
    rng = np.random.default_rng(0)

    def part(shift):
        days = np.where(rng.random(400) < 0.3 + 0.4 * shift, 999, rng.integers(0, 60, 400))
        prices = [f"{price:.2f}" for price in rng.gamma(3 + shift, 5, 400)]
        return {
            "age": rng.integers(20, 50, 400) + 9 * shift,
            "price": prices,
            "exact": rng.normal(shift, 1, 400),
            "days": days,
        }

    mapped = quick_map(method, **ONTO_B).fit_transform(two_groups(part(0), part(1)))
    assert mapped["age"].dtype == "int64"
    assert mapped["price"].str.fullmatch(r"\d+\.\d\d").all()
    assert (mapped["exact"] != mapped["exact"].round(10)).all()
    assert not mapped["days"].between(60, 998).any()


def test_amount_zero_copies_every_cells_text():
    codes, times = (
        ["00731", "00042", " 0731"] * 20,
        ["2024-03-01T10:00:00+02:00", "2024-03-02 11:30:00Z"] * 30,
    )
    table = two_groups(
        {"code": codes, "time": times, "pay": ["1.50", "2", "NA"] * 20},
        {"code": "00042", "time": times, "pay": "3.0"},
    )
    pd.testing.assert_frame_equal(
        SequentialMap(**ONTO_B, amount=0).fit_transform(table), table.drop(columns="group")
    )


@pytest.mark.parametrize(
    ("words", "numbers"),
    [("string", "Int64"), ("category", "Int16"), ("string[pyarrow]", "int64[pyarrow]"), (object, "category")],
)
def test_types_change_nothing_but_are_kept(words, numbers, loans):
    plain = loans[["sex", "job", "credit_score", "income"]][:1000].astype(
        {"job": object, "credit_score": object}
    )
    typed = plain.astype({"credit_score": "Int64"}).astype(
        {"sex": words, "job": words, "credit_score": numbers}
    )
    expected, mapped = (
        SequentialMap(sensitive="sex", random_state=0).fit_transform(own) for own in (plain, typed)
    )
    assert not changed(expected, mapped).any(axis=None)
    assert [str(mapped[name].dtype) for name in mapped] == [str(typed[name].dtype) for name in mapped]


def test_missing_is_equalised(loans, new_loans):
    mapped = (
        SequentialMap(sensitive="ethnicity", privileged="majority", random_state=0)
        .fit(loans)
        .transform(new_loans)
    )
    before, after = (
        np.ptp(own["credit_score"].isna().groupby(new_loans["ethnicity"]).mean())
        for own in (new_loans, mapped)
    )
    assert after < 0.03 < 0.08 < before


def test_rare_and_unseen_codes_mark_no_group():
    rng = np.random.default_rng(0)

    def drawn():
        distributions = [np.arange(1.0, 5001) ** -power for power in (0.9, 1.2)]
        return two_groups(
            *(
                [f"z{k}" for k in rng.choice(5000, 5000, p=distribution / distribution.sum())]
                for distribution in distributions
            )
        )

    table, new = drawn(), drawn()
    mapped = SequentialMap(**ONTO_B, categorical="x").fit(table).transform(new)["x"]
    counts = mapped.map(table["x"].value_counts()).fillna(0)
    for marked in (counts == 0, counts < 5):
        assert np.ptp(marked.groupby(new["group"]).mean()) < 0.025
    assert mapped.isin(pd.concat([table["x"], new["x"]])).all()


def test_round_amounts_recur_as_often_as_real_ones():
    rng = np.random.default_rng(0)

    def amounts(scale):
        exact = rng.lognormal(scale, 0.7, 5000)
        return np.where(rng.random(5000) < 0.4, exact.round(-2), exact.round())

    table, new = (two_groups(amounts(8), amounts(8.6)) for _ in range(2))
    errors = []
    for store_rows in (True, False):
        mapped = SequentialMap(**ONTO_B, store_rows=store_rows).fit(table).transform(new)
        assert np.ptp((mapped["x"] % 100 == 0).groupby(new["group"]).mean()) < 0.03
        errors.append(attack(mapped, new["group"], recurrence=True))
    assert errors[0] > 0.47
    assert errors[1] > errors[0] - 0.01  # a map that stores no rare amount does nearly as well


def test_scores_stay_on_their_lattice():
    rng = np.random.default_rng(0)
    lattice = np.sort(rng.choice(90_000, 200, replace=False)) / 100
    table, new = (
        two_groups(*(lattice[rng.binomial(199, rng.beta(a, 3, 6000))] for a in (2, 4))) for _ in range(2)
    )
    versions = [
        SequentialMap(**ONTO_B | {"random_state": seed}).fit(table).transform(new) for seed in range(3)
    ]
    assert all(mapped["x"].isin(lattice).mean() > 0.995 for mapped in versions)
    assert np.mean([attack(mapped, new["group"], recurrence=True) for mapped in versions]) > 0.475


def test_values_that_recur_within_one_group_are_redrawn():
    """Like survey weights: the groups' values have one law, but no value is shared, and B's recur more."""
    rng = np.random.default_rng(0)
    own = rng.permutation(900_000)[:12_000].reshape(2, -1)
    table, new = (two_groups(rng.choice(own[0], 4000), rng.choice(own[1], 10_000)) for _ in range(2))
    assert attack(new[["x"]], new["group"], recurrence=True) < 0.42
    fitted = SequentialMap(**ONTO_B, store_rows=True).fit(table)
    for rows in (table, new):
        assert attack(fitted.transform(rows), rows["group"], recurrence=True) > 0.45
    has_a_value_of_a = fitted.transform(new)["x"].isin(table["x"][:4000])
    assert np.ptp(has_a_value_of_a.groupby(new["group"]).mean().to_numpy()) < 0.02

    # A map that stores none of the values invents them. Equal rows get equal results, so they need another column.
    table, new = (rows.assign(y=rng.integers(500, size=len(rows))) for rows in (table, new))
    fitted = SequentialMap(**ONTO_B).fit(table)
    for rows in (table, new):
        assert attack(fitted.transform(rows), rows["group"], recurrence=True) > 0.45
    assert fitted.transform(new)["x"][:4000].isin(table["x"][:4000]).mean() < 0.02


def test_stray_spellings_do_not_survive_in_unmoved_rows(loans):
    table = loans[["sex", "job", "income"]][:1200].astype(str).fillna("")
    table.loc[::7, "job"], table.loc[::5, "income"] = table["job"].str.upper() + " ", table["income"] + ".0"
    mapped = SequentialMap(sensitive="sex", random_state=0).fit_transform(table)
    assert set(mapped["job"]) == {"", *loans["job"].dropna()}
    assert mapped["income"].str.isdigit().all()


def test_an_exact_amount_keeps_to_the_rows_that_can_have_it():
    rng = np.random.default_rng(0)

    def claims(married_share):
        married = rng.random(6000) < married_share
        amounts = 1000 + 20 * rng.integers(20, size=6000) + 7 * married
        return {"married": married, "claim": np.where(rng.random(6000) < 0.1, amounts, 0)}

    table = two_groups(claims(0.2), claims(0.7))
    mapped = SequentialMap(**ONTO_B).fit_transform(table).query("claim > 0")
    assert ((mapped["claim"] % 20 == 7) == mapped["married"]).mean() > 0.97


def test_a_value_that_few_kinds_of_row_can_have_gets_its_own_bin():
    rng = np.random.default_rng(0)
    married, claim = rng.random(12_000) < 0.3, rng.integers(100, 300, 12_000)
    claim[(claim == 250) & ~married] = 251
    claim[np.flatnonzero(married)[:70]] = 250
    table = pd.DataFrame({"married": married, "claim": claim, "group": list("AB") * 6000})
    bins = (
        quick_map("dirm", **ONTO_B).fit(table).schema_.variables[1].encoder.code(np.array([249.0, 250, 251]))
    )
    assert len(set(bins)) == 3

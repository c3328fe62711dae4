"""Ordinary uses that could give a wrong answer in silence."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from support import ADVERSARIAL, CLASSICAL, ONTO_B, fairmap, quick_map, two_groups

from fairmap import BlindMap, CertifiedMap, FairmapError, ScoreRepair, SequentialMap, audit, search
from fairmap.models.trees import Input, fit_trees
from fairmap.storage.mapfile import read_map
from fairmap.storage.tree import to_tree


def numbers_in_map(path):
    def numbers(node):
        if isinstance(node, dict | list):
            for part in node.values() if isinstance(node, dict) else node:
                yield from numbers(part)
        elif isinstance(node, int | float):
            yield node

    arrays = {}
    in_header = list(numbers(to_tree(read_map(path), arrays)))
    return np.concatenate([in_header, *(array.ravel() for array in arrays.values())])


@pytest.mark.parametrize("method", [*CLASSICAL, *ADVERSARIAL, "score"])
def test_a_map_file_holds_no_value_that_under_five_people_share(method, tmp_path):
    rng = np.random.default_rng(0)
    in_a = rng.random(900) < 0.5
    amounts = rng.lognormal(14, 0.4, (2, 330)).round(2)
    # The numbers are large and odd, so that no count, coefficient or other column's value equals one by chance.
    numbers = {
        "born": 10_003 + rng.integers(0, 9000, 900) + 900 * in_a,
        "amount": amounts[in_a * 1, rng.integers(330, size=900)],  # each recurs within one group
        "dense": 70_001 + rng.normal(150 + 30 * in_a, 50).round().astype(int),
        "scale": np.r_[81_237, 81_237, 99_871, rng.choice([80_003, 85_007, 90_011], 897)],
    }
    numbers["step"] = 300_007 + 13 * rng.geometric(0.04, 900) ** 2
    numbers["looked up"] = 500_009 + numbers["step"] ** 2 % 99_991
    table = pd.DataFrame(numbers).assign(
        group=np.where(in_a, "A", "B"), job=["Monk"] * 4 + ["cook", "clerk"] * 448
    )
    table["born"] = [dt.date(1970, 1, 1) + dt.timedelta(int(days)) for days in numbers["born"]]
    fitted = quick_map(method, **ONTO_B, store_rows=False, **{"score": "amount"} if method == "score" else {})
    if fitted.holds_rows:
        with pytest.raises(FairmapError, match="store_rows"):
            fitted.fit(table).save(tmp_path / "map")
        return
    fitted.fit(table).save(tmp_path / "map")
    stored = numbers_in_map(tmp_path / "map")
    for name, values in numbers.items():
        distinct, counts = np.unique(values, return_counts=True)
        assert distinct[(counts < 5) & np.isin(distinct, stored)].tolist() == [], name
    assert b"Monk" not in (tmp_path / "map").read_bytes()


@pytest.fixture
def answers():
    rng = np.random.default_rng(0)
    a, b = (
        {name: rng.choice(list("xyz"), 1500, p=p) for name in "uvw"}
        for p in ([0.7, 0.2, 0.1], [0.1, 0.2, 0.7])
    )
    return two_groups(a, b)


@pytest.mark.parametrize("method", ["sequential", "certified", "dirm"])
def test_equal_records_get_parity_or_a_refusal_that_names_id(method, answers, in_folder):
    fitted = quick_map(method, **ONTO_B).fit(answers)
    for alone in (answers.iloc[0].to_dict(), answers[7:8]):
        with pytest.raises(FairmapError, match="`id`"):
            fitted.transform(alone)
    fitted.save("map")
    answers[:1].to_csv("one.csv", index=False)
    assert "--id" in fairmap("apply", "map", "one.csv", "-o", "out.csv", status=2).stderr
    mapped = fitted.transform(answers.set_axis([0] * 3000))
    assert (
        np.ptp(pd.crosstab(answers["group"], mapped["u"].to_numpy()).to_numpy(), axis=0).max() < 0.05 * 1500
    )
    with_id = quick_map(method, **ONTO_B, id="index").fit(answers.reset_index())
    assert with_id.transform(answers.reset_index().iloc[0].to_dict())["u"] in "xyz"


def test_a_long_tail_is_judged_on_its_own_scale():
    rng = np.random.default_rng(0)
    past, new = (two_groups(*rng.lognormal([[6], [7]], 2, (2, 1000)).round()) for _ in range(2))
    fitted = quick_map("dirm", **ONTO_B).fit(past)
    assert len(fitted.transform(new.assign(x=new["x"].mask(new.index == 0, 19 * past["x"].max())))) == 2000
    with pytest.raises(FairmapError, match="drifted"):
        fitted.transform(new.assign(x=100 * new["x"]))


def test_swapped_group_codes_are_refused_where_the_batch_shows_it(loan_map, new_loans):
    swapped = new_loans.assign(sex=np.where(new_loans["sex"] == "male", "female", "male"))
    with pytest.raises(FairmapError, match="codes in 'sex' are swapped"):
        loan_map.transform(swapped)
    assert len(loan_map.transform(swapped[:10])) == 10
    unrelated = new_loans.assign(sex=np.random.default_rng(0).permutation(new_loans["sex"]))
    assert len(loan_map.transform(unrelated)) == len(new_loans)


def test_swapped_codes_show_through_one_column_among_idle_ones():
    rng = np.random.default_rng(0)
    past, new = (
        two_groups(*rng.normal([[0], [1]], size=(2, 500))).join(pd.DataFrame(rng.random((1000, 10))))
        for _ in range(2)
    )
    with pytest.raises(FairmapError, match="swapped"):
        quick_map("dirm", **ONTO_B).fit(past).transform(new.assign(group=new["group"].to_numpy()[::-1]))


@pytest.mark.parametrize("seed", range(6))
def test_a_map_that_stores_no_rare_value_still_writes_only_possible_ones(seed):
    rng = np.random.default_rng(seed)
    table = two_groups(*(5 * rng.normal([[50], [65]], 15, (2, 150)).round()).astype(int))
    assert (SequentialMap(**ONTO_B).fit_transform(table)["x"] % 5 == 0).all()


def test_a_map_of_a_few_people_is_saved_only_when_asked(tmp_path):
    with pytest.raises(FairmapError, match="store_rows"):
        quick_map("dirm", **ONTO_B, store_rows=False).fit(two_groups([1, 2, 3], [4, 5, 9])).save(
            tmp_path / "map"
        )


def test_a_full_stop_after_a_word_is_a_slip():
    table = two_groups(["yes", "no", "maybe"] * 30, ["yes."] + ["yes", "no", "maybe"] * 30)
    assert set(quick_map("dirm-om", **ONTO_B).fit_transform(table)["x"]) == {"yes", "no", "maybe"}


def test_one_row_of_an_unseen_group_does_not_stop_a_table(loan_map, new_loans, caplog):
    table = new_loans.assign(sex=new_loans["sex"].astype(object).mask(new_loans.index == 5, "other"))
    as_protected = loan_map.transform(table.replace({"sex": {"other": "female"}}))
    pd.testing.assert_frame_equal(loan_map.transform(table), as_protected)
    assert "smallest protected group, 'female'" in caplog.text
    with pytest.raises(FairmapError, match="not fitted on the group 'other'"):
        loan_map.transform(table.iloc[[4, 5, 5, 6]])


def test_case_is_merged_only_where_it_is_a_slip_and_then_counts_as_changed():
    rng = np.random.default_rng(0)
    genes = [rng.choice(["AA", "Aa", "aa"], 400, p=p) for p in ([0.6, 0.3, 0.1], [0.2, 0.5, 0.3])]
    table = two_groups(*genes).assign(town=["Leeds"] * 790 + ["LEEDS"] * 10, pay=rng.integers(99, size=800))
    mapped = SequentialMap(**ONTO_B).fit_transform(table)
    assert mapped["x"][400:].equals(table["x"][400:])
    assert set(mapped["town"]) == {"Leeds"}
    report = audit(table, mapped, sensitive="group", privileged="B", attackers="linear")
    assert report.findings.cost.privileged.untouched == 390


@pytest.mark.parametrize("as_text", [True, False])
def test_a_few_remarks_among_numbers_become_blanks(as_text, caplog):
    rng = np.random.default_rng(0)
    table = two_groups(rng.poisson(6, 600), rng.poisson(12, 600)).astype({"x": str if as_text else object})
    remarks = [3, 50, 99, 700, 701, 900, 1100]
    table.loc[remarks, "x"] = [f"on and off since school {letter}" for letter in "abcdefg"]
    mapped = SequentialMap(**ONTO_B).fit_transform(table)["x"]
    numbers = pd.to_numeric(mapped.replace("", None))
    assert numbers[remarks[3:]].isna().all()
    assert mapped[600:].drop(remarks[3:]).equals(table["x"][600:].drop(remarks[3:]))
    assert numbers[:600].mean() == pytest.approx(12, abs=0.5)
    assert "7 remark(s)" in caplog.text


@pytest.mark.parametrize("kind", ["category", "interval"])
def test_intervals_stay_intervals_in_a_batch_of_one(kind):
    rng = np.random.default_rng(0)
    table = two_groups(rng.uniform(0, 40, 300), rng.uniform(30, 90, 300)).assign(y=rng.random(600))
    table["x"] = pd.cut(table["x"], [0, 30, 60, 90]).astype(kind)
    fitted = SequentialMap(**ONTO_B).fit(table)
    row = table[table["x"] == pd.Interval(0, 30)][:1]
    assert fitted.transform(row).dtypes["x"] == table.dtypes["x"]
    assert fitted.transform(row)["x"].iloc[0] in (pd.Interval(30, 60), pd.Interval(60, 90))


def test_amounts_whose_gaps_share_no_step_are_fitted():
    gaps = np.r_[np.full(30, 4), np.full(261, 10_000)] + np.r_[np.zeros(30), np.arange(261) * 7]
    values = np.random.default_rng(0).permutation(np.r_[0, gaps.cumsum()])[:291]
    assert len(quick_map("dirm", **ONTO_B).fit_transform(two_groups(values[:150], values[150:]))) == 291


@pytest.fixture
def scored():
    rng = np.random.default_rng(0)
    race = rng.choice(["white", "black", ""], 4000, p=[0.14, 0.1, 0.76])
    score = rng.normal(np.select([race == "white", race == "black"], [1, 0], 5)).round(3)
    return pd.DataFrame({"race": race, "x": (score + rng.normal(size=4000)).round(2), "score": score})


def test_rows_with_a_blank_group_are_no_further_group(scored):
    roles, is_known = {"sensitive": "race", "privileged": "white", "random_state": 0}, scored["race"] != ""
    repaired = ScoreRepair(**roles, score="score").fit_transform(scored)["score"]
    assert repaired[~is_known].equals(scored["score"][~is_known])
    means = repaired[is_known].groupby(scored["race"]).mean()
    assert means.tolist() == pytest.approx([scored["score"][is_known].mean()] * 2, abs=0.02)
    for blind in (ScoreRepair(**roles, score="score", blind=True), BlindMap(**roles)):
        assert blind.fit_transform(scored)["score"][is_known].mean() < 1.5


def test_a_score_repair_names_the_telling_columns_that_it_carries(scored, caplog):
    table = scored.assign(name=[f"Person {k}" for k in range(4000)], code=scored["race"].str[:1])
    ScoreRepair(sensitive="race", privileged="white", score="score").fit(table)
    assert "'name' (mostly rare text), 'code' (a copy of a sensitive column)" in caplog.text


def test_a_blind_score_repair_states_its_cost_and_ignores_the_id(caplog):
    rng = np.random.default_rng(0)
    table = two_groups(*rng.normal([[0], [1.5]], size=(2, 1500)).round(3)).assign(key=np.arange(3000))
    table["score"] = (table["x"] + rng.normal(size=3000)).round(3)
    table["good"] = table["score"] + rng.normal(size=3000) > 0.7
    fitted = ScoreRepair(**ONTO_B, score="score", blind=True, id="key", label="good").fit(table)
    before, after = (float(word.strip(".")) for word in caplog.text.split("AUC goes from ")[1].split()[:3:2])
    assert before > after + 0.02 > 0.6
    repaired = fitted.transform(table)["score"]
    assert fitted.transform(table.assign(key=table["key"] + 5000))["score"].equals(repaired)
    assert np.ptp((repaired > repaired.median()).groupby(table["group"]).mean().to_numpy()) < 0.05


def test_a_search_of_a_score_repair_weighs_auc_and_the_impact_ratio(tmp_path):
    rng = np.random.default_rng(0)
    table = two_groups(*rng.normal([[0], [1]], size=(2, 450)).round(3))
    table["good"] = table["x"] + rng.normal(size=900) > 0.5
    found = search(ScoreRepair(**ONTO_B, score="x", label="good", favourable=True), table, tmp_path, trials=3)
    assert found.objectives == ["score_auc", "impact_ratio"]
    full, *partial = (trial.figures for trial in found.trials)
    assert all(full["score_auc"] < other["score_auc"] for other in partial)
    assert found.selected_check.mean["impact_ratio"] > 0.8


def test_the_reason_for_the_privileged_group_is_true(caplog):
    table = pd.DataFrame({"g": ["a"] * 60 + ["b"] * 30 + ["c"] * 10, "y": [1, 0] * 30 + [0] * 30 + [1] * 10})
    quick_map("dirm", sensitive="g", label="y", favourable=1).fit(table.assign(x=np.arange(100) % 7))
    assert (
        "'a' as the privileged group: it has the highest favourable rate among the groups with" in caplog.text
    )


@pytest.mark.parametrize("has_key", [True, False])
def test_one_person_with_most_of_the_rows_widens_the_certified_bound(has_key):
    rng = np.random.default_rng(0)
    past, new = (
        two_groups(*rng.normal(size=(2, 200)).round(6)).reset_index(names="person") for _ in range(2)
    )
    rows = new.iloc[[0] * 499]
    new = pd.concat([new, rows.assign(x=rng.normal(rows["x"], 0.01)) if has_key else rows], ignore_index=True)
    fitted = CertifiedMap(**ONTO_B, cells=1, drop="person").fit(past)
    spreads = (500**2 + 199) / 699**2 + 1 / 200
    gap = fitted.certify(new if has_key else new.assign(person=range(899))).gap
    assert gap == pytest.approx(np.sqrt(np.log(20) * spreads / 2))


def test_trees_that_scikit_learn_lays_out_anew_are_refused(monkeypatch):
    codes = np.random.default_rng(0).integers(8, size=(200, 1))
    predict = HistGradientBoostingRegressor.predict
    monkeypatch.setattr(HistGradientBoostingRegressor, "predict", lambda model, X: predict(model, X) + 0.1)
    with pytest.raises(FairmapError, match="cannot read the trees of scikit-learn"):
        fit_trees(codes, [Input(0, 8, True)], 1.0 * codes[:, 0])

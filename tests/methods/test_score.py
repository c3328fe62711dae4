import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import ks_2samp, spearmanr
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from support import fairmap, read_text

from fairmap import FairmapError, ScoreRepair, load
from fairmap.methods.registry import describe

ROLES = {"sensitive": "group", "privileged": "A", "score": "p", "random_state": 0}
MEANS, SHARES = np.array([1.0, 0.0, -1.5]), [0.5, 0.3, 0.2]


def scored(seed, rows=6000):
    rng = np.random.default_rng(seed)
    group = rng.choice(3, rows, p=SHARES)
    x, hint = rng.normal(MEANS[group]).round(4), rng.normal(2.0 * group).round(2)
    names = [f"Person {k}" for k in range(rows)]
    return pd.DataFrame(
        {
            "name": names,
            "p": x,
            "hint": hint,
            "good": rng.random(rows) < expit(x),
            "group": np.array(list("ABC"))[group],
        }
    )


def widest_gap(scores, groups):
    return max(
        ks_2samp(scores[groups == "A"], scores[groups == name], method="asymp").statistic for name in "BC"
    )


@pytest.mark.parametrize(("target", "centre"), [("barycenter", MEANS @ SHARES), ("privileged", MEANS[0])])
def test_normal_scores_are_shifted_onto_the_target(target, centre):
    test = scored(1)
    mapped = ScoreRepair(**ROLES, target=target).fit(scored(0)).transform(test)
    expected = test["p"] - test["group"].map(dict(zip("ABC", MEANS, strict=True))) + centre
    assert (mapped["p"] - expected).abs().mean() < 0.05
    assert mapped.drop(columns="p").equals(test.drop(columns=["p", "group"]))
    assert mapped["p"][test["group"] == "A"].equals(test["p"][test["group"] == "A"]) == (
        target == "privileged"
    )


@pytest.mark.parametrize("amount", [0.4, 1])
@pytest.mark.parametrize("places", [0, 1, 4])
def test_no_two_people_of_a_group_are_reversed(amount, places):
    train, test = (
        table.assign(p=(stretch * table["p"]).round(places))
        for table, stretch in ((scored(0), 1), (scored(1), 1.6))
    )
    mapped = ScoreRepair(**ROLES, amount=amount).fit(train).transform(test)
    for _, rows in test.assign(new=mapped["p"]).groupby("group"):
        assert rows.sort_values(["p", "new"])["new"].is_monotonic_increasing


def test_only_equal_scores_depend_on_the_seed_and_they_are_shared_fairly():
    table = scored(0)
    first, second = (
        ScoreRepair(**ROLES | {"random_state": seed}).fit_transform(table)["p"] for seed in (1, 2)
    )
    assert (first == second)[~table.duplicated(["p", "group"], keep=False)].all()
    coarse = ScoreRepair(**ROLES, target="privileged").fit_transform(table.assign(p=table["p"].round()))["p"]
    assert widest_gap(coarse, table["group"]) < 0.04


@pytest.mark.parametrize("amount", [0.5, 1])
@pytest.mark.parametrize(
    "written", [lambda p: (600 + 50 * p).round(), lambda p: expit(8 * p - 30), lambda p: p.mask(p > 1.5, 999)]
)
def test_nor_are_they_among_sparse_ties_or_far_scores(amount, written):
    train, test = (table.assign(p=written(table["p"])) for table in (scored(0, 600), scored(1, 600)))
    mapped = ScoreRepair(**ROLES, amount=amount, allow_drift=True).fit(train).transform(test)
    for _, rows in test.assign(new=mapped["p"]).groupby("group"):
        assert rows.sort_values(["p", "new"])["new"].is_monotonic_increasing


def test_decisions_keep_their_overall_rate_and_are_fair_one_record_at_a_time():
    table = scored(0, 1500).assign(p=lambda rows: (rows["p"] > 0) * 1)
    fitted = ScoreRepair(**ROLES).fit(table)
    mapped = fitted.transform(table)["p"]
    assert mapped.groupby(table["group"]).mean().tolist() == pytest.approx([table["p"].mean()] * 3, abs=0.06)
    assert [fitted.transform(record)["p"] for record in table[:60].to_dict("records")] == mapped[:60].tolist()


def test_the_map_holds_nobodys_score():
    table = scored(0, 1500).assign(p=lambda rows: expit(rows["p"]))
    stored = np.concatenate(
        [q.values for q in ScoreRepair(**ROLES).fit(table).fitted_map_.steps[0].quantiles[0]]
    )
    assert not table["p"].isin(stored).any()


def test_strata_that_a_small_group_cannot_fill_are_refused():
    with pytest.raises(FairmapError, match="too few rows"):
        ScoreRepair(**ROLES, fixed="good").fit(scored(0, 150))


def test_the_true_label_as_a_stratum_equalises_each_outcome():
    test = scored(1)
    mapped = ScoreRepair(**ROLES, label="good", fixed="good").fit(scored(0)).transform(test)
    for outcome in (True, False):
        rows = test["good"] == outcome
        assert (
            widest_gap(test["p"][rows], test["group"][rows])
            > 0.5
            > 0.1
            > widest_gap(mapped["p"][rows], test["group"][rows])
        )


def test_a_blind_repair_needs_no_group():
    test = scored(1)
    mapped = (
        ScoreRepair(**ROLES, blind=True, label="good")
        .fit(scored(0))
        .transform(test.drop(columns=["group", "good"]))
    )
    assert widest_gap(mapped["p"], test["group"]) < 0.07
    assert mapped[["name", "hint"]].equals(test[["name", "hint"]])
    assert spearmanr(mapped["p"], test["p"]).statistic > 0.3


@pytest.mark.parametrize("blind", [False, True])
def test_it_saves_streams_and_works_in_a_pipeline(blind, in_folder):
    table = scored(0, 900)
    table.loc[:4, "p"] = np.nan
    expected = make_pipeline(ScoreRepair(**ROLES, blind=blind, label="good")).fit_transform(table)
    assert expected["p"].isna().sum() == 5
    table.to_csv("in.csv", index=False)
    roles = ["--sensitive", "group", "--privileged", "A", "--label", "good", "--seed", 0]
    fairmap(
        "fit", "in.csv", *roles, "--method", "score", "--score", "p", "--set", f"blind={blind}", "-o", "map"
    )
    fairmap("apply", "map", "in.csv", "-o", "out.csv")
    assert pd.read_csv("out.csv")["p"].equals(expected["p"])
    assert read_text("out.csv")["name"].tolist() == table["name"].tolist()
    assert b"Person" not in (in_folder / "map").read_bytes()
    assert pd.concat(load("map").transform_chunks([table[:7], table[7:]])).equals(expected)
    assert clone(load("map")).set_params(random_state=0).fit_transform(table).equals(expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"score": None}, "with `score`"),
        ({"keep": "p"}, "no other role"),
        ({"score": "name"}, "not a number"),
    ],
)
def test_a_bad_score_is_refused(settings, message):
    with pytest.raises(FairmapError, match=message):
        ScoreRepair(**ROLES | settings).fit(scored(0, 100))


def test_it_states_how_many_decisions_at_the_median_change_on_refitting(in_folder):
    table = scored(0, 600)
    fitted = ScoreRepair(**ROLES).fit(table)
    fitted.save("s.fairmap")
    scores = fitted.transform(table)["p"]
    refits = [ScoreRepair(**ROLES).fit(table[table.index % 10 != k]).transform(table)["p"] for k in range(10)]
    changed = np.mean([(refit >= scores.median()) != (scores >= scores.median()) for refit in refits])
    assert changed / 3 < describe(load("s.fairmap"))["changed_on_refit"] < 3 * changed


def test_a_blind_repair_says_when_it_leaves_the_groups_apart(caplog):
    ScoreRepair(**ROLES, blind=True, label="good").fit(scored(0))
    assert "does not make the groups alike" not in caplog.text
    past, new = (scored(seed).assign(p=lambda rows: 1 / (1 + np.exp(40 - 80 * rows["p"]))) for seed in (0, 1))
    mapped = ScoreRepair(**ROLES, blind=True, label="good", allow_drift=True).fit(past).transform(new)
    assert widest_gap(mapped["p"], new["group"]) > 0.1
    assert "does not make the groups alike" in caplog.text

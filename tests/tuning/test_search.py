import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import pandas as pd
import pytest
from support import fairmap

from fairmap import FairmapError, FairMapping, QuantileRepair, load, search
from fairmap.datasets import make_lipton
from fairmap.models.adversarial import training
from fairmap.tuning.fronts import Trial, distance_from_ideal, front, paper_coefficients

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[1] / "stored"
TABLE, ROLES = make_lipton(600), {"sensitive": "gender", "label": "hired", "random_state": 0}
QUICK = {"attackers": "linear", "checkers": "logistic"}
WORDS = [
    "--sensitive",
    "gender",
    "--label",
    "hired",
    "--method",
    "dirm",
    "--attackers",
    "linear",
    "--checkers",
    "logistic",
]


def test_a_front_holds_the_unbeaten():
    points = [(1, 5), (2, 4), (2, 3), (0, 5), (3, 1)]
    trials = [Trial(k, {}, {"ber": a, "moved_prot": -b}, None) for k, (a, b) in enumerate(points)] + [
        Trial(5, {}, {}, "failed")
    ]
    assert [trial.number for trial in front(trials, ["ber", "moved_prot"])] == [0, 1, 4]


def test_equation_22():
    figures = {"chance": 0.75, "ber": 0.55, "mi": 0.1, "pc_prot": 0.5, "fid_priv": 0.9}
    assert distance_from_ideal(figures, paper_coefficients(4)) == pytest.approx(
        0.04 + 1.7 * 0.01 + 0.2 * 0.25 + 0.01
    )
    assert distance_from_ideal(figures, paper_coefficients(2)) == pytest.approx(0.04 + 0.2 * 0.25 + 0.01)


def test_a_failed_trial_is_recorded_and_the_search_goes_on(tmp_path):
    class Fragile(QuantileRepair):
        def _fit(self, sample, rng):
            if self.partial == "geometric":
                raise ArithmeticError("broke")
            return super()._fit(sample, rng)

    report = search(Fragile(**ROLES), TABLE, tmp_path, trials=10, **QUICK)
    trials = pd.read_csv(tmp_path / "trials.csv")
    assert len(trials) == 10
    assert (trials["error"] == "ArithmeticError: broke").equals(trials["partial"] == "geometric")
    assert trials["error"].notna().any()
    assert len(report.front) > 1
    assert load(tmp_path / "map.fairmap").amount == report.chosen["amount"]
    top = (tmp_path / "search.html").read_text().partition("The search optimised")[0]
    assert "<svg" in top
    assert f"<b>{len(report.front)} of 10</b>" in top
    with pytest.raises(FairmapError, match="another search: it differs in 'table'"):
        search(QuantileRepair(**ROLES), TABLE[1:], tmp_path, **QUICK)


def test_new_weights_do_not_compile_again(tmp_path):
    compiled = training._play_together._cache_size()
    report = search(FairMapping(**ROLES, steps=12, hidden=4), TABLE, tmp_path, trials=1, **QUICK)
    after_one = training._play_together._cache_size()
    resumed = search(FairMapping(**ROLES, steps=12, hidden=4), TABLE, tmp_path, trials=3, **QUICK)
    assert resumed.trials[0] == report.trials[0]
    assert len({trial.settings["lambda_rec"] for trial in resumed.trials}) == 3
    assert compiled < after_one == training._play_together._cache_size()


def test_a_killed_search_resumes_on_workers(in_folder):
    def started():
        with (
            suppress(sqlite3.Error),
            closing(sqlite3.connect("file:out/study.sqlite?mode=ro", uri=True)) as study,
        ):
            return study.execute("select count(*) from trials").fetchone()[0]
        return 0

    TABLE.to_csv("in.csv", index=False)
    with subprocess.Popen(
        [sys.executable, "-m", "fairmap", "search", "in.csv", *WORDS, "-o", "out"]
    ) as process:
        while started() < 4 and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    assert not Path("out/trials.csv").exists()
    fairmap("search", "in.csv", *WORDS, "-o", "out", "--workers", 2)
    assert [trial["error"] for trial in json.loads(Path("out/search.json").read_text())["trials"]] == [
        None
    ] * 20


def test_a_version_1_study_resumes(in_folder):
    Path("out").mkdir()
    shutil.copy(STORED / "v1-study.sqlite", "out/study.sqlite")
    fairmap("search", STORED / "rows.csv", "--sensitive", "sex", *WORDS[4:], "--trials", 4, "-o", "out")
    trials = pd.read_csv("out/trials.csv")
    pd.testing.assert_frame_equal(
        trials[:3].drop(columns="on_front"), pd.read_csv(STORED / "v1-trials.csv").drop(columns="on_front")
    )
    assert len(trials) == 4


def test_a_map_trained_against_accuracy_is_searched_against_it(tmp_path):
    unfitted = FairMapping(**ROLES, protection="accuracy", steps=12, hidden=4)
    assert search(unfitted, TABLE, tmp_path, trials=1, **QUICK).objectives == [
        "fid_priv",
        "sacc_og",
        "pc_prot",
    ]


def test_a_trial_that_fails_does_not_take_its_batch_with_it(tmp_path):
    class Fragile(FairMapping):
        def _loss_weights(self):
            weights = super()._loss_weights()
            return weights | {"lambda_rec": float("nan")} if self.lambda_rec > 1 else weights

    report = search(Fragile(**ROLES, steps=12, hidden=4), TABLE, tmp_path, trials=6, **QUICK)
    diverged = ["diverged" in (trial.error or "") for trial in report.trials]
    assert diverged == [trial.settings["lambda_rec"] > 1 for trial in report.trials]
    assert 0 < sum(diverged) < 6


def test_a_group_of_one_does_not_end_the_search(tmp_path):
    table = make_lipton(150)
    table.loc[0, "gender"] = "other"
    assert len(search(QuantileRepair(**ROLES), table, tmp_path, trials=2, **QUICK).trials) == 2


def test_starting_settings_that_failed_are_not_cross_validated(tmp_path):
    class Fragile(QuantileRepair):
        def _fit(self, sample, rng):
            if self.amount == 1:
                raise ArithmeticError("broke")
            return super()._fit(sample, rng)

    assert search(Fragile(**ROLES), TABLE, tmp_path, trials=2, **QUICK).chosen["amount"] < 1

"""The jobs that users wait for, each beside the tool that they would otherwise use."""

import logging
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measuring import print_row, seconds, spent
from benchmarks.scaling import COPY_CSV, compare, like_adult
from fairmap import ScoreRepair, audit
from fairmap.datasets import load_adult

_HEADER = ("Work", "Measured", "Reference", "Measured", "Ratio")


def with_scores(table: pd.DataFrame) -> pd.DataFrame:
    """Add a label of True or False, and a noisy score for it."""
    good = table["income"].str.startswith(">")
    noise = np.random.default_rng(0).normal(size=len(table))
    return table.drop(columns="income").assign(good=good, score=1 / (1 + np.exp(noise - 2 * good + 1)))


def metric_frame(table: pd.DataFrame) -> None:
    """The figures of a score audit that Fairlearn has, without intervals."""
    from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate
    from sklearn.metrics import accuracy_score

    metrics = (selection_rate, true_positive_rate, false_positive_rate, accuracy_score)
    MetricFrame(
        metrics={metric.__name__: metric for metric in metrics},
        y_true=table["good"],
        y_pred=table["score"] > table["score"].median(),
        sensitive_features=table["sex"],
    ).ratio()


def regression_frame(table: pd.DataFrame) -> None:
    """The figures of a regression audit that Fairlearn has, without intervals or the KS distance."""
    from fairlearn.metrics import MetricFrame, mean_prediction
    from sklearn.metrics import mean_absolute_error

    MetricFrame(
        metrics={
            "mean": mean_prediction,
            "error": lambda label, predicted: np.mean(predicted - label),
            "absolute_error": mean_absolute_error,
        },
        y_true=table["amount"],
        y_pred=table["score"],
        sensitive_features=table["sex"],
    ).difference()


def regression() -> None:
    """Audit a million predictions of an amount. No two labels or predictions are equal, which is the slowest case."""
    logging.disable(logging.WARNING)
    table, rng = like_adult(load_adult(), 10**6, 0), np.random.default_rng(0)
    score = 900 * table["age"] + 8000 * (table["sex"] == "Male") + rng.normal(0, 5000, len(table))
    table = table.assign(score=score, amount=score + rng.normal(0, 9000, len(table)))
    works = partial(audit, sensitive="sex", score="score", label="amount"), regression_frame
    for work in works:
        work(table[:1000])  # So that imports are not timed.
    ours, theirs = (seconds(partial(work, table)) for work in works)
    print_row(*_HEADER, header=True)
    compare("A regression audit of a million rows", ours, "Fairlearn `MetricFrame`", theirs)


def equipy_repair(table: pd.DataFrame) -> None:
    from equipy.fairness import FairWasserstein

    repair, scores, groups = (
        FairWasserstein(),
        table["score"].to_numpy(),
        (table["sex"] == "Male").to_numpy(int),
    )
    repair.fit(scores, groups)
    repair.transform(scores, groups)


def score_repair(table: pd.DataFrame) -> None:
    ScoreRepair(sensitive="sex", score="score", random_state=0).fit_transform(table[["sex", "score"]])


def scores() -> None:
    logging.disable(logging.WARNING)
    adult = load_adult()
    small, large = (with_scores(like_adult(adult, rows, 0)) for rows in (20_000, 10**6))
    score_audit = partial(audit, sensitive="sex", score="score", label="good", favourable=True)
    print_row(*_HEADER, header=True)
    for what, ours, reference, theirs, table in [
        ("A score audit of 20,000 rows", score_audit, "Fairlearn `MetricFrame`", metric_frame, small),
        ("A score audit of a million rows", score_audit, "Fairlearn `MetricFrame`", metric_frame, large),
        ("`ScoreRepair` on a million rows", score_repair, "EquiPy `FairWasserstein`", equipy_repair, large),
    ]:
        for work in (ours, theirs):
            work(table[:1000])  # So that imports are not timed.
        compare(what, seconds(partial(ours, table)), reference, seconds(partial(theirs, table)))


def matching() -> None:
    print_row(*_HEADER, header=True)
    with tempfile.TemporaryDirectory() as folder:
        table, copy, output = (Path(folder, name) for name in ("in.csv", "copy.csv", "out"))
        like_adult(load_adult(), 10**6, 1).to_csv(table, index=False)
        theirs = spent("-c", COPY_CSV, table, copy)
        for method in ("population", "certified"):
            words = ["--sensitive", "sex", "--method", method, "--force", "-o", output]
            ours = spent("-m", "fairmap", "run", table, *words)
            compare(
                f"`run --method {method}`, a million rows",
                ours[0],
                "pandas `read_csv` and `to_csv`",
                theirs[0],
            )
            compare("Its peak memory", ours[1], "pandas", theirs[1], "MB")

"""Gordaliza et al.'s experiments: an unchanged model's disparate impact and error against the amount."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from experiments.setting import Budget, Folder, adult_numbers
from fairmap import BarycenterRepair
from fairmap.auditing.metrics.decisions import rates
from fairmap.datasets import make_gordaliza


def curves(table: pd.DataFrame, repaired_rows: int, models: list[str]) -> list[dict]:
    table = table.astype({"group": int, "label": bool}).sample(frac=1, random_state=0, ignore_index=True)
    test, train, features = (
        table[:repaired_rows],
        table[repaired_rows:],
        list(table.columns.drop(["group", "label"])),
    )
    fitted = BarycenterRepair(
        sensitive="group", privileged=1, label="label", numeric=features, random_state=0
    ).fit(test)
    known = {
        "logit": make_pipeline(StandardScaler(), LogisticRegression()),
        "forest": RandomForestClassifier(random_state=0),
    }
    points = []
    for name in models:
        model = known[name].fit(train[features], train["label"])
        for kind in ("random", "geometric"):
            for amount in np.linspace(0, 1, 11).round(1).tolist():
                decisions = model.predict(
                    fitted.adjusted(amount=amount, partial=kind).transform(test)[features]
                )
                found = rates(decisions, test["label"].to_numpy(), 1 - test["group"].to_numpy(), ["1", "0"])
                impact = found.disparate_impact
                figures = {
                    "impact": impact.value,
                    "low": impact.low,
                    "high": impact.high,
                    "error": 1 - found.accuracy.value,
                }
                points.append({"model": name, "partial": kind, "amount": amount} | figures)
    return points


def run(budget: Budget, folder: Folder) -> pd.DataFrame:
    jobs = {
        "Simulation": partial(curves, make_gordaliza(), 700, ["logit"]),
        "Adult": partial(curves, adult_numbers(budget), 300 if budget.quick else 2000, ["logit", "forest"]),
    }
    return pd.DataFrame(
        [
            {"table": name} | point
            for name, job in jobs.items()
            for point in folder.once(f"repair {name}", job)
        ]
    )

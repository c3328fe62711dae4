"""The tables that are compared on: Adult, and two harder ones where `FAIRMAP_DATA` holds them."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from fairmap.datasets import load_adult


class Task(NamedTuple):
    name: str
    features: pd.DataFrame
    protected: pd.Series  # or each row's group, if there are more than two
    good: pd.Series  # whether the label is favourable, or each row's class if there are more than two


def tasks() -> Iterator[Task]:
    adult, folder = load_adult(), Path(os.environ.get("FAIRMAP_DATA", ""))
    yield Task(
        "Adult", adult.drop(columns=["sex", "income"]), adult["sex"] == "Female", adult["income"] == ">50K"
    )
    if (path := folder / "hmda.csv.gz").is_file():
        loans = pd.read_csv(path)
        minority = (loans["Race"] == "Black") | (loans["Ethnicity"] == "Hispanic")
        rows = minority | ((loans["Race"] == "White") & (loans["Ethnicity"] == "Non-Hispanic"))
        yield Task(
            "HMDA",
            loans.loc[rows, "Loan Amount":"Product Type"],
            minority[rows],
            loans["Low-Priced"][rows] == 1,
        )
    if (path := folder / "nhanes2.csv").is_file():
        people = pd.read_csv(path)
        features = people.drop(columns=["sex", "finalwgt", "diabetes"])
        yield Task("NHANES", features, people["sex"] == "Female", people["diabetes"] == 0)


def lending_by_race() -> Task | None:
    """All of HMDA's loans, in six groups."""
    if not (path := Path(os.environ.get("FAIRMAP_DATA", "")) / "hmda.csv.gz").is_file():
        return None
    loans = pd.read_csv(path)
    return Task("HMDA", loans.loc[:, "Loan Amount":"Product Type"], loans["Race"], loans["Low-Priced"] == 1)


def graded_tasks() -> Iterator[Task]:
    """Tables whose label has several classes."""
    adult = load_adult()
    hours = next(name for name in adult if name.startswith("hours"))
    week = pd.cut(adult[hours], [0, 34, 45, 200], labels=["part time", "full time", "long"]).astype(object)
    yield Task(
        "Adult: 3 lengths of the working week, by sex", adult.drop(columns=["sex", hours]), adult["sex"], week
    )
    if task := lending_by_race():
        rows = task.protected.isin(["Asian", "Black", "White"])
        loans, features = task.features[rows], task.features[rows].drop(columns="Product Type")
        product = loans["Product Type"].astype(object)
        yield Task("HMDA: 4 types of loan, by 3 races", features, task.protected[rows], product)

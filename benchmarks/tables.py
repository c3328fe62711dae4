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
    protected: pd.Series
    good: pd.Series  # whether the label is favourable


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

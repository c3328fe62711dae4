"""Public tables from the UCI Machine Learning Repository (CC BY 4.0)."""

import os
from pathlib import Path

import pandas as pd
import pooch

from fairmap.messages import FairmapError, quoted

REPOSITORY = "https://archive.ics.uci.edu/ml/machine-learning-databases/"
# The SHA-256 checksum of each file, by its path under `REPOSITORY`.
CHECKSUMS = {
    "adult/adult.data": "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
    "adult/adult.test": "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
    "statlog/german/german.data": "b21f3d81db8071257d5ff1deaeba1fd4303b62712e6fcc9715c7a86202cb5871",
}
_ADULT_COLUMNS = (
    "age,workclass,fnlwgt,education,education-num,marital-status,occupation,relationship,race,sex,"
    "capital-gain,capital-loss,hours-per-week,native-country,income"
)
_GERMAN_COLUMNS = (
    "checking_account,duration,credit_history,purpose,amount,savings,employment,instalment_rate,personal_status,"
    "other_debtors,residence,property,age,other_plans,housing,existing_credits,job,dependants,telephone,"
    "foreign_worker,credit"
)


def load_adult(*, complete_rows: bool = True) -> pd.DataFrame:
    """Load the Adult census dataset (Becker and Kohavi, 1996).

    The training and test files are joined into one table of 48,842 rows, of which 45,222 have no missing value. The
    label is `income`. The files are read from the folder that the environment variable FAIRMAP_DATA names. If that
    variable is not set, they are downloaded once, verified against a checksum and cached.

    Parameters
    ----------
    complete_rows : bool, default=True
        Whether to drop the rows that have a missing value.

    Returns
    -------
    pandas.DataFrame of shape (45222, 15), or (48842, 15) with ``complete_rows=False``
    """
    paths = map(fetch, ("adult/adult.data", "adult/adult.test"))
    options = {"names": _ADULT_COLUMNS.split(","), "skipinitialspace": True, "comment": "|", "na_values": "?"}
    table = pd.concat([pd.read_csv(path, **options) for path in paths])
    table["income"] = table["income"].str.removesuffix(".")
    return (table.dropna() if complete_rows else table).reset_index(drop=True)


def load_german() -> pd.DataFrame:
    """Load the German Credit dataset (Hofmann, 1994).

    The label is `credit`, which is "good" or "bad". Papers on fairness often form two groups by splitting `age` at 25.
    The file is read from the folder that the environment variable FAIRMAP_DATA names. If that variable is not set, it
    is downloaded once, verified against a checksum and cached.

    Returns
    -------
    pandas.DataFrame of shape (1000, 21)
    """
    table = pd.read_csv(fetch("statlog/german/german.data"), sep=" ", names=_GERMAN_COLUMNS.split(","))
    return table.assign(credit=table["credit"].map({1: "good", 2: "bad"}))


def fetch(address: str) -> Path:
    """Return the local path of a dataset file, downloading the file if necessary.

    `address` is a key of `CHECKSUMS`. If FAIRMAP_DATA is set, the file must be in that folder: nothing is downloaded,
    and the checksum is not verified.
    """
    name = address.rpartition("/")[2]
    if folder := os.environ.get("FAIRMAP_DATA"):
        if not (path := Path(folder, name)).is_file():
            raise FairmapError(
                f"The environment variable FAIRMAP_DATA names the folder {quoted(folder, 200)}, "
                f"which has no file {name}. Put the file there, or unset FAIRMAP_DATA to download it."
            )
        return path
    try:
        return Path(pooch.retrieve(REPOSITORY + address, CHECKSUMS[address], name, pooch.os_cache("fairmap")))
    except (OSError, ValueError) as error:
        raise FairmapError(
            f"Could not download and verify {REPOSITORY + address}: {error} If you already have the file, "
            "set the environment variable FAIRMAP_DATA to its folder."
        ) from error

"""Public tables from the UCI Machine Learning Repository (CC BY 4.0)."""

import os
from pathlib import Path

import pandas as pd
import pooch

from fairmap.messages import FairmapError, quoted

REPOSITORY = "https://archive.ics.uci.edu/ml/machine-learning-databases/"
CHECKSUMS = {
    "adult/adult.data": "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
    "adult/adult.test": "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
    "statlog/german/german.data": "b21f3d81db8071257d5ff1deaeba1fd4303b62712e6fcc9715c7a86202cb5871",
}
_ADULT = (
    "age,workclass,fnlwgt,education,education-num,marital-status,occupation,relationship,race,sex,"
    "capital-gain,capital-loss,hours-per-week,native-country,income"
)
_GERMAN = (
    "checking_account,duration,credit_history,purpose,amount,savings,employment,instalment_rate,personal_status,"
    "other_debtors,residence,property,age,other_plans,housing,existing_credits,job,dependants,telephone,"
    "foreign_worker,credit"
)


def load_adult(*, complete_rows: bool = True) -> pd.DataFrame:
    """Adult (Becker and Kohavi, 1996): 45,222 complete rows of 48,842. The label is `income`.

    Parameters
    ----------
    complete_rows : bool, default=True
        Leave out the rows that have a blank.

    Returns
    -------
    pandas.DataFrame
        From the folder named in FAIRMAP_DATA, or else downloaded, checked and cached.
    """
    paths = map(fetch, ("adult/adult.data", "adult/adult.test"))
    options = {"names": _ADULT.split(","), "skipinitialspace": True, "comment": "|", "na_values": "?"}
    table = pd.concat([pd.read_csv(path, **options) for path in paths])
    table["income"] = table["income"].str.removesuffix(".")
    return (table.dropna() if complete_rows else table).reset_index(drop=True)


def load_german() -> pd.DataFrame:
    """German Credit (Hofmann, 1994): 1,000 rows. The label is `credit`; the papers cut `age` at 25.

    Returns
    -------
    pandas.DataFrame
        From the folder named in FAIRMAP_DATA, or else downloaded, checked and cached.
    """
    table = pd.read_csv(fetch("statlog/german/german.data"), sep=" ", names=_GERMAN.split(","))
    return table.assign(credit=table["credit"].map({1: "good", 2: "bad"}))


def fetch(address: str) -> Path:
    """The file from the folder named in FAIRMAP_DATA, or else from the cache, after a download if need be."""
    name = address.rpartition("/")[2]
    if folder := os.environ.get("FAIRMAP_DATA"):
        if not (path := Path(folder, name)).is_file():
            raise FairmapError(
                f"FAIRMAP_DATA names {quoted(folder, 200)}, which has no {name}. Add it, or unset that."
            )
        return path
    try:
        return Path(pooch.retrieve(REPOSITORY + address, CHECKSUMS[address], name, pooch.os_cache("fairmap")))
    except (OSError, ValueError) as error:
        raise FairmapError(
            f"Could not download a true copy of {REPOSITORY + address}: {error} "
            "If you have the file, name its folder in FAIRMAP_DATA."
        ) from error

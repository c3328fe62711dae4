"""A synthetic table of loan applications, with the irregularities that make real tables hard to map."""

import numpy as np
import pandas as pd
from scipy.special import expit

from fairmap.arrays import Floats, Ints

# The years of education that each level of education stands for.
_EDUCATION = {"school": 10, "college": 13, "bachelor": 16, "master": 18}
_JOBS = ["care", "clerical", "engineering", "management", "sales", "trades"]
_REGIONS = ["north", "east", "south", "west", "capital"]


def make_loans(rows: int = 6000, *, random_state: int | None = 0) -> pd.DataFrame:
    """Generate loan applications whose columns depend on `sex`, on `ethnicity` and on one another.

    The table has categories, a date, missing values, many savings of exactly zero, many round loan amounts, and one
    column (`years_of_education`) that another (`education`) determines. The label is `approved`. The privileged values
    are "male" and "majority". No row describes a real person.

    Parameters
    ----------
    rows : int, default=6000
        The number of applications.
    random_state : int or None, default=0
        The random seed. None gives a different table on each call.

    Returns
    -------
    pandas.DataFrame of shape (rows, 15)

    Examples
    --------
    >>> from fairmap.datasets import make_loans
    >>> make_loans(100).shape
    (100, 15)
    """
    rng = np.random.default_rng(random_state)
    female = rng.random(rows) < 0.45
    minority = rng.random(rows) < 0.25

    def draw_category(logits: Floats) -> Ints:
        """Sample a category for each row from softmax(logits), by the Gumbel-max trick."""
        return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)

    age = np.clip(19 + rng.gamma(4, 5.5 - 0.8 * minority), 19, 80).astype(int)
    level = np.digitize(rng.normal(0.2 * female - 0.5 * minority), [-0.6, 0.3, 1.2])
    job = draw_category(
        np.outer(female, [1.6, 1.1, -1.2, -0.6, 0.2, -2])
        + np.outer(level - 1.3, [-0.2, 0, 0.8, 0.6, 0, -0.7])
    )
    part_time = rng.random(rows) < expit(-2.4 + 1.5 * female + 0.8 * (job == 0))
    hours = np.where(
        part_time,
        rng.integers(12, 33, rows),
        np.where(rng.random(rows) < 0.6, 40, rng.integers(35, 61, rows)),
    )
    log_hourly_pay = 2.7 + 0.15 * level + np.array([-0.2, -0.1, 0.3, 0.45, 0, 0.05])[job] + 0.008 * (age - 40)
    income = (48 * hours * np.exp(rng.normal(log_hourly_pay - 0.15 * female - 0.1 * minority, 0.25))).round(
        -1
    )
    has_savings = rng.random(rows) < expit(np.log(income / 28_000) - 0.6 * minority + 0.4)
    savings = np.where(has_savings, income * rng.lognormal(-1.6, 0.9, rows), 0).round(2)
    requested = income * rng.lognormal(-0.9, 0.5, rows) + 500
    score = np.clip(
        rng.normal(640 + 45 * np.log(income / 30_000) + 30 * has_savings - 25 * minority, 50), 300, 850
    )
    approved = rng.random(rows) < expit(
        (score - 655) / 30 + 1.5 * np.log(income / 30_000) - 2 * (requested / income - 0.5)
    )
    unscored = rng.random(rows) < 0.04 + 0.1 * minority + 0.1 * (age < 26)
    return pd.DataFrame(
        {
            "sex": np.where(female, "female", "male"),
            "ethnicity": np.where(minority, "minority", "majority"),
            "applied": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 366, rows), "D"),
            "age": age,
            "region": np.array(_REGIONS)[draw_category(np.outer(minority, [-0.8, 0, 0.5, -0.5, 1.4]))],
            "education": np.array(list(_EDUCATION))[level],
            "years_of_education": np.array(list(_EDUCATION.values()))[level],
            "job": np.where(rng.random(rows) < 0.03, np.array(None), np.array(_JOBS, object)[job]),
            "hours": hours,
            "income": income.astype(int),
            "savings": savings,
            "owns_home": rng.random(rows) < expit((age - 40) / 12 + has_savings - 0.8 * minority - 0.5),
            "credit_score": pd.Series(score.round()).mask(unscored).astype("Int64"),
            "amount": np.where(
                rng.random(rows) < 0.5, np.maximum(requested.round(-3), 1000), requested.round()
            ).astype(int),
            "approved": np.where(approved, "yes", "no"),
        }
    )

"""Synthetic datasets that reproduce the simulations of two papers on fairness."""

import numpy as np
import pandas as pd
from scipy.special import expit


def make_lipton(rows: int = 2000, *, random_state: int | None = 0) -> pd.DataFrame:
    """Generate the synthetic hiring data of Lipton, Chouldechova and McAuley (2018).

    Both `hair_length` and `work_experience` depend on `gender`. The label `hired` depends on work experience alone, so
    hair length is a proxy for gender that has no effect on hiring.

    Parameters
    ----------
    rows : int, default=2000
        The number of applicants. Half of them are men.
    random_state : int or None, default=0
        The random seed. None gives a different table on each call.

    Returns
    -------
    pandas.DataFrame of shape (rows, 4)

    Examples
    --------
    >>> from fairmap.datasets import make_lipton
    >>> make_lipton(100).shape
    (100, 4)
    """
    rng = np.random.default_rng(random_state)
    is_man = rng.permutation(rows) < rows // 2
    experience = rng.poisson(np.where(is_man, 31, 25)) - rng.normal(20, 0.2, rows)
    return pd.DataFrame(
        {
            "gender": np.where(is_man, "man", "woman"),
            "hair_length": (35 * rng.beta(2, np.where(is_man, 7, 2))).round(4),
            "work_experience": experience.round(4),
            "hired": np.where(rng.random(rows) < expit(2.5 * experience - 25.5), "yes", "no"),
        }
    )


def make_gordaliza(rows: int = 1000, *, random_state: int | None = 0) -> pd.DataFrame:
    """Generate the simulated data of Gordaliza et al. (2019).

    The features `x1` to `x5` are independent normal variables within each group, and every mean is higher by 1 in
    group 1 than in group 0. The label is 1 where ``1 + slopes[group] @ x > 0``, with different slopes in each group.

    Parameters
    ----------
    rows : int, default=1000
        The number of rows. Group 0 gets 60% of them, and group 1 the rest.
    random_state : int or None, default=0
        The random seed. None gives a different table on each call.

    Returns
    -------
    pandas.DataFrame of shape (rows, 7)
        The five features, `group` and `label`.

    Examples
    --------
    >>> from fairmap.datasets import make_gordaliza
    >>> make_gordaliza(100).shape
    (100, 7)
    """
    rng = np.random.default_rng(random_state)
    group = (rng.permutation(rows) >= 0.6 * rows).astype(int)
    values = rng.normal([3, 3, 2, 2.5, 3.5], [1, 1, 0.5, 0.5, 1], (rows, 5)) + group[:, None]
    slopes = np.array([[-1, -0.5, 1, -1, 1], [-0.4, 1, -1, 1, -0.5]])[group]
    table = pd.DataFrame(values, columns=[f"x{k}" for k in range(1, 6)])
    return table.assign(group=group, label=(1 + (values * slopes).sum(axis=1) > 0).astype(int))

"""The simulated tables of two papers."""

import numpy as np
import pandas as pd
from scipy.special import expit


def make_lipton(rows: int = 2000, *, random_state: int | None = 0) -> pd.DataFrame:
    """The hiring table of Lipton, Chouldechova and McAuley (2018). Only experience bears on hiring.

    Parameters
    ----------
    rows : int, default=2000
    random_state : int, default=0

    Returns
    -------
    pandas.DataFrame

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
    """The simulation of Gordaliza et al. (2019): five normals, and a linear rule for each group's label.

    Parameters
    ----------
    rows : int, default=1000
    random_state : int, default=0

    Returns
    -------
    pandas.DataFrame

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

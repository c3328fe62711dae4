"""Exact relations between columns hold in mapped rows."""

import numpy as np
import pandas as pd
import pytest
from support import CLASSICAL, ONTO_B, changed, quick_map

from fairmap.datasets import make_lipton


def tied_table(seed):
    rng = np.random.default_rng(seed)
    a = rng.random(2000) < 0.5
    start, base, bonus = (
        rng.integers(0, 300, 2000) + 80 * a,
        rng.gamma(9 + 3 * a, 90).round(),
        rng.gamma(2 + a, 40).round(),
    )
    grade, colour = rng.binomial(4, 0.3 + 0.3 * a), rng.binomial(2, 0.3 + 0.4 * a)
    height, weight = rng.normal(1.7 + 0.1 * a, 0.07).round(2), rng.normal(70 + 9 * a, 9).round(1)
    return pd.DataFrame(
        {
            "group": np.where(a, "A", "B"),
            "start": start,
            "end": start + rng.geometric(0.1 - 0.07 * a) - 1,
            "base": base,
            "bonus": bonus,
            "total": 12 * base + 0.5 * bonus,
            "grade": grade,
            "title": np.array(["cadet", "officer", "mate", "master", "pilot"])[grade],
            "height": height,
            "weight": weight,
            "bmi": (weight / height**2).round(1),
            **{f"is_{name}": (colour == k).astype(int) for k, name in enumerate(["red", "green", "blue"])},
        }
    ).assign(copy=base)


@pytest.mark.parametrize("method", [*CLASSICAL, "wgan"])
def test_ties_hold(method):
    table, new = tied_table(0), tied_table(1)
    # A generator starts by changing almost no category, so it must learn enough to move some.
    settings = {"steps": 120, "learning_rate": 0.02} if method == "wgan" else {}
    mapped = quick_map(method, **ONTO_B, **settings).fit(table).transform(new)
    assert changed(new, mapped)[["end", "total", "title", "bmi", "is_red"]].any().all()
    assert (mapped["start"] <= mapped["end"]).all()
    assert mapped["copy"].equals(mapped["base"])
    assert mapped["total"].equals(12 * mapped["base"] + 0.5 * mapped["bonus"])
    assert np.allclose(mapped["bmi"], mapped["weight"] / mapped["height"] ** 2, atol=0.0501, rtol=0)
    assert (mapped.filter(like="is_").sum(axis=1) == 1).all()
    assert len(mapped[["grade", "title"]].drop_duplicates()) == 5


def test_unrelated_columns_have_no_ties():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, [2, 2, 5, 50, 50, 9000], (300, 6))).assign(group=list("AB") * 150)
    assert quick_map("dirm", **ONTO_B).fit(table).schema_.rules.rules == []


def test_a_noisy_threshold_is_no_look_up():
    fitted = quick_map("dirm", sensitive="gender").fit(make_lipton(400))
    assert fitted.schema_.rules.rules == []

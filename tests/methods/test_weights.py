import numpy as np
import pandas as pd
import pytest
from support import ADVERSARIAL, ONTO_B, quick_map

from fairmap import FairmapError


def survey(seed, rows=3000):
    """The groups look alike until they are weighed."""
    rng = np.random.default_rng(seed)
    a, x = rng.random(rows) < 0.5, rng.normal(size=rows).round(3)
    weights = 1 + 3 * ((x > 0) ^ a)
    return pd.DataFrame(
        {"group": np.where(a, "A", "B"), "x": x, "y": (x + rng.normal(size=rows)).round(3), "w": weights}
    )


@pytest.mark.parametrize("method", ["sequential", "blind", "certified", "barycenter", "dirm", "score"])
def test_weighted_means_are_made_equal(method):
    table, new = survey(0), survey(1)
    settings = {"score": "x"} if method == "score" else {}
    mapped = quick_map(method, **ONTO_B, weight="w", **settings).fit(table).transform(new)

    def gap(frame):
        return np.ptp(
            [np.average(frame.loc[rows.index, "x"], weights=rows["w"]) for _, rows in new.groupby("group")]
        )

    assert mapped["w"].equals(new["w"])
    assert gap(mapped) < 0.15 < 0.8 < gap(new)


def test_whole_weights_are_repeated_rows():
    table = survey(0, 300).assign(x=lambda t: t["x"].round(1)).drop(columns="y")
    plain = table.drop(columns="w")
    weighted = quick_map("dirm", **ONTO_B).fit(plain, sample_weight=table["w"]).fitted_map_.steps[0]
    repeated = quick_map("dirm", **ONTO_B).fit(plain.loc[plain.index.repeat(table["w"])]).fitted_map_.steps[0]
    for first, second in zip(
        weighted.marginals[0][0].quantiles, repeated.marginals[0][0].quantiles, strict=True
    ):
        np.testing.assert_array_equal(first.values, second.values)


@pytest.mark.parametrize("method", ADVERSARIAL)
def test_a_method_that_cannot_take_weights_refuses_them(method):
    with pytest.raises(FairmapError, match="cannot take weights"):
        quick_map(method, **ONTO_B, weight="w").fit(survey(0, 100))


@pytest.mark.parametrize("bad", [-1, np.nan, "many"])
def test_a_bad_weight_is_named(bad):
    table = survey(0, 100).astype({"w": object})
    table.loc[4, "w"] = bad
    with pytest.raises(FairmapError, match="data row 5"):
        quick_map("dirm", **ONTO_B, weight="w").fit(table)

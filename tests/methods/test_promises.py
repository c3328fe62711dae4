"""Every method keeps the promises of a map, on generated tables of awkward kinds."""

import pickle

import numpy as np
import pandas as pd
import pytest
from support import ADVERSARIAL, CLASSICAL, changed, quick_map

from fairmap import load

pytestmark = pytest.mark.slow


def awkward_table(seed):
    rng = np.random.default_rng(seed)
    rows, groups = int(rng.choice([40, 150, 500])), int(rng.integers(2, 5))
    group = np.r_[
        np.arange(groups).repeat(5), rng.choice(groups, rows - 5 * groups, p=rng.dirichlet([2] * groups))
    ]

    def score():
        return rng.normal(group * rng.normal(0, 0.8))

    def with_blanks(values, dtype):
        return pd.Series(values).mask(score() > 1.3).astype(dtype)

    table = pd.DataFrame(
        {
            "whole": (40 + 9 * score()).astype("int32"),
            "price": np.exp(score()).round(2),
            "single": score().round(1).astype("float32"),
            "spike": np.where(score() > 0.3, (500 * np.exp(score())).round(), 0),
            "nullable": with_blanks((5 * score()).round(), "Int64"),
            "code": np.array([1, 2, 7, 30])[np.digitize(score(), [-1, 0, 1])],
            "word": with_blanks(
                np.array(["red", "green", "blue"])[np.digitize(score(), [-0.5, 0.5])], object
            ),
            "level": pd.Categorical(np.where(score() > 0, "high", "low"), ["low", "high"], ordered=True),
            "flag": score() > 0,
            "day": pd.Timestamp("2020-06-01") + pd.to_timedelta((50 * score()).round(), "D"),
            "constant": 3.5,
            "empty": np.nan,
        }
    )
    table = table[[name for name in rng.permutation(table.columns) if name == "whole" or rng.random() < 0.7]]
    table = table.assign(twin=table["whole"], group=np.array(list("pqrs"))[group])
    table = pd.concat([table, table.iloc[:10]])
    return table.set_axis(rng.permutation(len(table)) + 100)


CASES = [(method, seed) for method in CLASSICAL for seed in range(6)]
CASES += [(method, seed) for seed, method in enumerate(ADVERSARIAL)]


@pytest.mark.parametrize(("method", "seed"), CASES)
def test_promises(method, seed, tmp_path):
    table, state = awkward_table(seed), pickle.dumps(np.random.get_state())  # noqa: NPY002
    untouched = table.copy()
    fitted = quick_map(method, sensitive="group", privileged="p").fit(table)
    mapped, original = fitted.transform(table), table.drop(columns="group")

    pd.testing.assert_frame_equal(table, untouched)
    assert pickle.dumps(np.random.get_state()) == state  # noqa: NPY002
    assert mapped.index.equals(table.index)
    pd.testing.assert_series_equal(mapped.dtypes, original.dtypes)
    assert changed(table, mapped).any(axis=None)
    for name, column in mapped.items():
        known = original[name].dropna()
        assert column.notna().all() or len(known) < len(column)
        if name in ("code", "word", "level", "flag", "constant", "empty"):
            assert column.dropna().isin(known).all()
        else:
            assert column.dropna().between(known.min(), known.max()).all()
    for name, places in {"price": 2, "spike": 0}.items():
        if name in mapped:
            assert mapped[name].equals(mapped[name].round(places))
    assert mapped["twin"].equals(mapped["whole"])
    if method in ("sequential", "dirm-om", "gansan-om"):
        assert not changed(table, mapped)[table["group"] == "p"].any(axis=None)

    fitted.save(tmp_path / "map")
    loaded = load(tmp_path / "map")
    pieces = pd.concat(
        [loaded.transform(table.iloc[rows]) for rows in (slice(1), slice(1, 17), slice(17, None))]
    )
    pd.testing.assert_frame_equal(pieces, mapped)
    pd.testing.assert_frame_equal(loaded.transform(table.iloc[::-1, ::-1]), mapped.iloc[::-1, ::-1])
    pd.testing.assert_frame_equal(loaded.adjusted(amount=0).transform(table), original)
    assert loaded.transform(table.iloc[:0]).shape == (0, mapped.shape[1])
    halfway = loaded.adjusted(amount=0.5, partial="geometric").transform(table)
    assert halfway["whole"].between(*np.sort([table["whole"], mapped["whole"]], axis=0)).all()
    if not fitted.needs_groups:
        pd.testing.assert_frame_equal(loaded.transform(original), mapped)


@pytest.mark.parametrize("method", [*CLASSICAL, "fm"])
def test_fixed_kept_and_label_columns_stay(method, loans):
    roles = {
        "sensitive": "sex",
        "fixed": ["job", "age"],
        "keep": "region",
        "label": "approved",
        "drop": "applied",
    }
    mapped = quick_map(method, **roles).fit(loans[:1500]).transform(loans[1500:2000])
    moved = changed(loans[1500:2000], mapped).any()
    assert not moved[["job", "age", "region", "approved"]].any()
    assert moved["income"]
    assert "applied" not in mapped


@pytest.mark.parametrize("method", CLASSICAL)
def test_a_mapped_label_may_be_absent(method, loans):
    fitted = quick_map(method, sensitive="sex", label="approved", map_label=True).fit(loans[:1500])
    assert changed(loans[:500], fitted.transform(loans[:500]))["approved"].any()
    assert "approved" not in fitted.transform(loans[:500].drop(columns="approved"))


@pytest.mark.parametrize("method", CLASSICAL)
def test_fewer_rows_than_columns(method):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(16, 30))).assign(group=list("AB") * 8)
    assert np.isfinite(quick_map(method, sensitive="group").fit_transform(table)).all(axis=None)

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from support import ONTO_B, two_groups

from fairmap import FairmapError, SequentialMap


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    return two_groups(
        *(
            {"income": rng.integers(20_000, top, 300), "age": rng.integers(20, 60, 300)}
            for top in (50_000, 65_000)
        )
    )


@pytest.fixture(scope="module")
def fitted(table):
    return SequentialMap(**ONTO_B).fit(table)


@pytest.mark.parametrize("group", ["A", "B"])
def test_a_far_value_is_refused_in_every_group(group, fitted, table):
    record = {"income": 9_000_000, "age": 30, "group": group}
    with pytest.raises(FairmapError, match="'9000000' in column 'income', data row 1,"):
        fitted.transform(record)
    with pytest.raises(FairmapError, match="data row 602,"):
        list(
            fitted.transform_chunks([table, pd.DataFrame([record | {"income": 30_000}, record], [600, 601])])
        )
    assert fitted.adjusted(allow_drift=True).transform(record)["income"] == 9_000_000
    assert fitted.transform(record | {"income": 200_000})["income"] == 200_000


def test_blanks_where_training_had_none_are_drift(fitted, table, caplog):
    with pytest.raises(FairmapError, match=r"drifted.*'age'"):
        fitted.transform(table.assign(age=np.nan))
    with pytest.raises(FairmapError, match=r"drifted.*'age'"):
        SequentialMap(**ONTO_B).fit(table.assign(age=table["age"][1:])).transform(table.assign(age=np.nan))
    fitted.transform(table.assign(age=table["age"].mask(table.index < 7)))
    assert "7 in 'age'" in caplog.text


@pytest.mark.parametrize("outside", [slice(0, 100), slice(500, 600), slice(0, 400), slice(200, 600)])
def test_a_table_drifts_or_not_however_it_is_cut(outside, fitted, table):
    table = table.copy()
    table.iloc[outside, 1] += 100
    ways = [
        lambda: fitted.transform(table),
        lambda: pd.concat(fitted.transform_chunks(table[k : k + 100] for k in range(0, 600, 100))),
        lambda: fitted.transform(dd.from_pandas(table, npartitions=6)).compute(scheduler="sync"),
    ]
    for way in ways:
        if outside.stop - outside.start > 300:
            with pytest.raises(FairmapError, match="drifted"):
                way()
        else:
            pd.testing.assert_frame_equal(way(), ways[0]())


def test_no_piece_is_passed_on_while_the_table_looks_drifted(fitted, table):
    with pytest.raises(FairmapError, match="drifted"):
        next(fitted.transform_chunks([table.assign(age=150)] * 2))


@pytest.mark.parametrize(("share", "is_unusual"), [(0.03, False), (0.2, True)])
def test_blanks_are_unusual_only_at_a_higher_rate_than_in_training(share, is_unusual, caplog):
    def table(share):
        x = np.where(np.arange(2000) % 100 < 100 * share, np.nan, np.arange(2000) % 7)
        return two_groups(x[:1000], x[1000:])

    SequentialMap(**ONTO_B).fit(table(0.03)).transform(table(share))
    assert ("unusually blank" in caplog.text) == is_unusual


def test_the_blanks_of_exclusive_tick_boxes_are_not_drift():
    rng = np.random.default_rng(0)
    group, ticked = rng.choice(["a", "b"], 800), rng.integers(4, size=800)
    table = pd.DataFrame({f"box{k}": np.where(ticked == k, "X", "") for k in range(4)}).assign(group=group)
    mapped = SequentialMap(sensitive="group", random_state=0).fit_transform(table)
    assert ((mapped == "X").sum(axis=1) == 1).all()

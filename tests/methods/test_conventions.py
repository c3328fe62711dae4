"""Someone who has X, y and the groups needs no table: scikit-learn's and Fairlearn's ways of calling work."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from support import CLASSICAL, quick_map

from fairmap import FairmapError, ScoreRepair, SequentialMap, audit, load

ROWS = 600


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    groups = pd.Series(rng.choice(["F", "M"], ROWS), name="sex")
    X = pd.DataFrame(
        rng.normal((groups == "M").to_numpy()[:, None], size=(ROWS, 2)).round(2), columns=["a", "b"]
    )
    return X, (X["a"] + rng.normal(size=ROWS) > 0.5).astype(int).rename("hired"), groups


@pytest.mark.parametrize("method", [*CLASSICAL, "fm"])
def test_groups_beside_the_table_give_the_rows_of_groups_inside_it(method, people, tmp_path):
    X, y, groups = people
    inside = quick_map(method, sensitive="sex", privileged="M", label="hired").fit(
        X.assign(sex=groups, hired=y)
    )
    quick_map(method, privileged="M").fit(X, y, sensitive_features=groups).save(tmp_path / "map")
    beside = load(tmp_path / "map")
    assert list(beside.feature_names_in_) == list(beside.get_feature_names_out()) == ["a", "b"]
    pd.testing.assert_frame_equal(
        beside.transform(X, sensitive_features=groups.to_numpy()), inside.transform(X.assign(sex=groups))
    )


@pytest.mark.parametrize(
    "kind", [np.asarray, list, pl.Series, pd.Categorical, lambda values: values.to_frame()]
)
def test_any_kind_of_array_serves_and_pairs_by_position(kind, people):
    X, y, groups = people
    expected = quick_map("dirm").fit_transform(X, sensitive_features=groups).to_numpy()
    given = kind(groups.set_axis(groups.index[::-1]) if kind is not pl.Series else list(groups))
    assert np.array_equal(
        quick_map("dirm").fit_transform(X.to_numpy(), y, sensitive_features=given), expected
    )


def test_several_sensitive_features_a_record_and_a_score(people):
    X, y, groups = people
    both = np.column_stack([groups, np.where(X["b"] > 0.5, "old", "young")])
    fitted = SequentialMap(privileged=["M", "old"], random_state=0).fit(X, sensitive_features=both)
    assert len(fitted.groups_) == 4
    assert fitted.transform({"a": 0.31, "b": 2.0}, sensitive_features=["M", "old"]) == {"a": 0.31, "b": 2.0}
    repaired = ScoreRepair(score="a").fit_transform(X, y, sensitive_features=groups)
    assert list(repaired) == ["a", "b"]
    assert np.ptp(repaired["a"].groupby(groups).mean().to_numpy()) < 0.02


def test_a_pipeline_never_hands_its_model_the_label(people, tmp_path):
    X, y, groups = people
    table = X.assign(sex=groups, hired=y)
    for target in (y, np.where(y, "yes", "no")):
        fair = SequentialMap(sensitive="sex", privileged="M", label="hired", random_state=0)
        pipeline = make_pipeline(fair, LogisticRegression()).fit(table, target)
        assert list(pipeline[-1].feature_names_in_) == ["a", "b"]
        assert 0.65 < roc_auc_score(y, pipeline.predict_proba(table.drop(columns="hired"))[:, 1]) < 0.85
    fair.save(tmp_path / "map")
    assert list(load(tmp_path / "map").transform(table)) == ["a", "b"]
    assert "hired" in fair.fit(table, np.arange(ROWS) % 2).transform(table)


def test_a_column_that_is_y_is_not_passed_on_though_nobody_named_it(people):
    X, y, groups = people
    table = X.assign(sex=groups, outcome=np.where(y, "yes", "no"))
    assert list(quick_map("dirm", sensitive="sex").fit_transform(table, y.to_numpy())) == ["a", "b"]
    table.loc[:9, "outcome"] = None
    assert list(quick_map("dirm", sensitive="sex", label="outcome").fit_transform(table, y)) == ["a", "b"]


def test_sensitive_features_with_names_are_matched_by_name(people):
    X, _, groups = people
    both = pd.DataFrame({"first": groups == "M", "second": X["b"] > 0.5})
    fitted = quick_map("dirm").fit(X, sensitive_features=both)
    expected = fitted.transform(X, sensitive_features=both)
    pd.testing.assert_frame_equal(fitted.transform(X, sensitive_features=both[["second", "first"]]), expected)


def test_y_is_the_label_whose_ranks_are_kept(people):
    X, y, groups = people
    fitted = SequentialMap(sensitive="sex", random_state=0).fit(X.assign(sex=groups), y.to_numpy())
    assert fitted.fitted_map_.steps[0].rank is not None
    assert fitted.n_features_in_ == 3


def test_pipelines_and_cross_validation_route_the_groups(people):
    X, y, groups = people
    pipeline = make_pipeline(
        SequentialMap(privileged="M", keep_rank=False, random_state=0), LogisticRegression()
    )
    pipeline.fit(X, y, sequentialmap__sensitive_features=groups)
    with pytest.raises(FairmapError, match="enable_metadata_routing"):
        pipeline.predict(X)
    with sklearn.config_context(enable_metadata_routing=True):
        approved = pd.Series(
            pipeline.fit(X, y, sensitive_features=groups).predict(X, sensitive_features=groups)
        )
        scores = cross_val_score(
            pipeline, X, y, params={"sensitive_features": groups}, cv=2, error_score="raise"
        )
    assert np.ptp(approved.groupby(groups).mean().to_numpy()) < 0.1
    assert scores.min() > 0.6


def test_mistakes_are_named(people):
    X, y, groups = people
    with pytest.raises(
        FairmapError, match="`sensitive_features` needs one value for each of 600 rows, and has 9"
    ):
        SequentialMap().fit(X, y, sensitive_features=groups[:9])
    with pytest.raises(FairmapError, match="`score` takes one value for each row"):
        audit(X, sensitive=groups, score=X.to_numpy())
    with pytest.raises(FairmapError, match="Give the groups once"):
        SequentialMap(sensitive="a").fit(X, sensitive_features=groups)


def test_an_audit_takes_an_array_for_every_role(people):
    X, y, groups = people
    columns = {"sensitive": groups, "label": y, "score": X["a"] + X["b"], "weight": 1 + y, "id": X.index + 7}
    columns |= {"fixed": X["a"] > 1, "keep": X["b"].round()}
    options = {"privileged": "M", "favourable": 1, "attackers": "linear", "estimator": "linear"}
    by_name = audit(X.assign(**columns), **{role: role for role in columns}, **options)
    by_array = audit(X, **{role: np.asarray(values) for role, values in columns.items()}, **options)
    assert by_array.headline == by_name.headline

    fitted = quick_map("dirm", privileged="M").fit(X, y, sensitive_features=groups.tolist())
    mapped = fitted.transform(X, sensitive_features=groups)
    report = audit(X, mapped, fitted_map=fitted, sensitive_features=groups, attackers="linear")
    assert report.headline["ber_before"] < 0.3 < 0.45 < report.headline["ber"]

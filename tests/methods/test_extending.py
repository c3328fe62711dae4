"""A user's own map or metric."""

from dataclasses import dataclass

import numpy as np
import pytest
from support import LOAN_ROLES, fairmap

from fairmap import FairmapError, QuantileRepair, audit, load, search
from fairmap.auditing.registry import METRICS, Metric, Sense
from fairmap.methods.base import BaseMap
from fairmap.stored import LAYOUTS, stored
from fairmap.transport.step import Step


@pytest.fixture
def rows(loans):
    return loans[["sex", "hours", "income", "approved"]][:600]


@stored("test_shift", version=1, keys={"by_group": "shifts"})
class Shift(Step):
    by_group: np.ndarray

    def apply(self, batch):
        shifted = batch.values + self.by_group[batch.groups]
        return np.column_stack(
            [v.encoder.snap(column) for v, column in zip(batch.variables, shifted.T, strict=True)]
        )


class MeanShift(BaseMap):
    def _fit(self, data, rng):
        means = np.array([data.values[data.groups == g].mean(axis=0) for g in range(len(data.shares))])
        return [Shift(means[0] - means)]


@dataclass(kw_only=True, eq=False, repr=False)
class NotedRepair(QuantileRepair):
    note: str = "mine"


@pytest.mark.parametrize(("cls", "base"), [(MeanShift, BaseMap), (NotedRepair, QuantileRepair)])
def test_a_subclass_is_saved_loaded_and_audited(cls, base, rows, tmp_path):
    fitted = cls(**LOAN_ROLES, random_state=0).fit(rows)
    fitted.save(tmp_path / "map")
    loaded, mapped = load(tmp_path / "map"), fitted.transform(rows)
    assert type(loaded) is base
    assert loaded.transform(rows).equals(mapped)
    assert audit(rows, mapped, fitted_map=fitted, attackers="linear").headline["moved_prot"] > 0.05
    assert "format version" in fairmap("inspect", tmp_path / "map").stdout


def test_a_step_is_saved_under_its_keys_and_named_when_it_is_unknown(rows, tmp_path, monkeypatch):
    MeanShift(**LOAN_ROLES).fit(rows).save(tmp_path / "map")
    assert b"shifts" in (tmp_path / "map").read_bytes()
    monkeypatch.delitem(LAYOUTS, Shift)
    with pytest.raises(FairmapError, match="holds 'test_shift' in version 1"):
        load(tmp_path / "map")
    with pytest.raises(FairmapError, match="holds a Shift"):
        MeanShift(**LOAN_ROLES).fit(rows).save(tmp_path / "map")


def test_a_method_needs_no_search_space_of_its_own(rows, tmp_path):
    found = search(MeanShift(**LOAN_ROLES), rows, tmp_path, trials=2, attackers="linear", checkers="logistic")
    assert found.front
    assert (tmp_path / "trials.csv").exists()


def test_a_name_that_is_taken_is_refused():
    with pytest.raises(ValueError, match="already stored as 'partial_repair'"):
        stored("partial_repair", version=1)(type("Mine", (), {}))


def test_a_subclass_with_its_own_transform_says_why_it_cannot_be_saved(rows, tmp_path):
    class Rounded(QuantileRepair):
        def transform(self, X):
            return super().transform(X).round(-1)

    with pytest.raises(FairmapError, match="Rounded has its own `transform`"):
        Rounded(**LOAN_ROLES).fit(rows).save(tmp_path / "map")


def test_a_registered_metric_reaches_the_headline_the_page_and_the_gates(rows, monkeypatch):
    monkeypatch.setitem(
        METRICS, "audited_rows", Metric("audited_rows", Sense.HIGHER, lambda a: len(a.data.groups))
    )
    report = audit(rows, **LOAN_ROLES, attackers="linear", require="audited_rows>=1000")
    assert report.headline["audited_rows"] == 600
    assert "audited_rows" in report.to_html()
    assert report.failures == ["Not met: audited_rows is 600.0000, and must be >= 1000."]

"""No map or page holds one person's values, however many rows they have."""

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from support import payroll, quick_map

from fairmap import FairmapError, SequentialMap, audit, load
from fairmap.table.groups import people_of
from fairmap.table.roles import Roles
from fairmap.table.table import Table


def count(frame, **roles):
    table = Table(frame)
    return len(set(people_of(table, Roles.resolve(table.header, {"sensitive": "sex", **roles}))))


def test_people_are_found_with_or_without_an_id():
    table = payroll()
    assert count(table, id="number") == 400
    assert count(table[["sex", "name", "pay"]]) == 400
    assert count(table.assign(slip=range(len(table))), id="slip") == table["born"].nunique()
    assert count(table[["sex", "month", "pay"]]) == len(table)


def test_people_are_found_where_they_are_few_unequal_or_carelessly_recorded():
    table = payroll(100)
    names = table[["sex", "name", "pay"]]
    assert count(table[: 15 * 12]) == 15
    assert count(pd.concat([names, *[names[:12]] * 20])) == 100
    assert count(names.assign(order=names.index // 2), id="order") == 100
    assert count(names.assign(sex=names["sex"].mask(names.index % 11 == 0))) == 100
    assert count(names.assign(sex=names["sex"].mask(names.index % 3 == 0, names["sex"].str.lower()))) == 100


def test_a_survey_weight_is_no_person():
    rng = np.random.default_rng(0)
    sex = rng.integers(2, size=3000)
    table = pd.DataFrame(
        {"sex": sex, "weight": 2 * rng.integers(900, size=3000) + sex, "age": rng.integers(70, size=3000)}
    )
    assert count(table) == 3000


@pytest.mark.parametrize("method", ["sequential", "dirm"])
@pytest.mark.parametrize("roles", [{"id": "number"}, {}])
def test_a_map_holds_nobodys_values(method, roles, tmp_path):
    table = payroll()
    fitted = quick_map(method, sensitive="sex", privileged="M", **roles).fit(table)
    fitted.save(tmp_path / "map")
    assert set(fitted.transform(table)) == {*roles.values(), "sex", "born", "diagnosis", "month", "pay"} - {
        "sex"
    }
    for text in (b"Person", b"one of a kind"):
        assert text not in (tmp_path / "map").read_bytes()
    numbers = np.concatenate([a.ravel() for a in safetensors.numpy.load_file(tmp_path / "map").values()])
    days = (pd.to_datetime(table.drop_duplicates("name")["born"]) - pd.Timestamp(0)).dt.days
    assert days.drop_duplicates(keep=False).isin(numbers).mean() < 0.03


def test_the_highest_value_is_not_stored(tmp_path):
    table = payroll().drop_duplicates("name")[["sex", "pay"]]
    table.iloc[0, 1] = 987_654
    SequentialMap(sensitive="sex").fit(table).save(tmp_path / "map")
    assert b"987654" not in (tmp_path / "map").read_bytes()
    assert not any(987_654 in array for array in safetensors.numpy.load_file(tmp_path / "map").values())


def test_a_page_holds_nobodys_values():
    table = payroll(100)
    table.loc[table["name"] == "Person 7", "sex"] = "agender"
    page = audit(table, sensitive="sex").to_html()
    assert [text for text in ["Person ", "one of a kind", "agender"] if text in page] == []
    assert sum(day in page for day in set(table["born"])) == 0


def test_what_is_constant_within_a_person_stays_so():
    table = payroll()
    mapped = SequentialMap(sensitive="sex", privileged="M", id="number", random_state=0).fit_transform(table)
    assert (mapped["born"] != table["born"]).any()
    assert (mapped.groupby("number")["born"].nunique() == 1).all()


def test_a_map_cannot_confirm_a_pooled_name(tmp_path):
    table = pd.DataFrame({"sex": ["m"] * 200 + ["f"] * 100 + ["agender"] * 2, "x": np.arange(302) % 7})
    for name in ("agender", "bigender"):
        SequentialMap(sensitive="sex", random_state=0).fit(table.replace("agender", name)).save(
            tmp_path / name
        )
    assert (tmp_path / "agender").read_bytes() == (tmp_path / "bigender").read_bytes()
    fitted = load(tmp_path / "agender")
    assert fitted.transform(table).equals(fitted.transform(table.replace("agender", "a guess")))
    with pytest.raises(FairmapError, match="not fitted on the group 'female'"):
        fitted.transform(table.replace("f", "female"))

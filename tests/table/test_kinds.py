import numpy as np
import pandas as pd
import pytest

from fairmap import FairmapError, QuantileRepair
from fairmap.table.kinds import learn_column
from fairmap.table.table import Table


def read(texts, **conventions):
    table = Table(pd.DataFrame({"x": texts * 10}), **conventions)
    column = learn_column("x", table.cells("x"), table.conventions)
    values = column.read(table.cells("x"), table.conventions).values[: len(texts)]
    return column.kind, [None if np.isnan(value) else column.label(value) for value in values]


@pytest.mark.parametrize(
    ("texts", "kind", "values"),
    [
        (["1,5", "1.234,25"], "decimal", ["1.5", "1234.25"]),
        (["$1,234.50", "($3.00)"], "decimal", ["1234.5", "-3"]),
        (["12 %", "7 %", "?", "NA", ""], "integer", ["12", "7", None, None, None]),
        (["1e-03", "2.5e+02"], "decimal", ["0.001", "250"]),
        (["00731", "12345"], "category", ["00731", "12345"]),
        (["2_1", "3_4"], "category", ["2_1", "3_4"]),
        (["None", "Some", "NA"], "category", ["None", "Some", None]),
        (["NA", "EU", "APAC"], "category", ["NA", "EU", "APAC"]),
        (["yes", "no", ""], "boolean", ["yes", "no", None]),
        (["31/01/2024", "01/02/2024"], "date", ["2024-01-31", "2024-02-01"]),
        (["Feb 1, 2024", "3 March 2024"], "date", ["2024-02-01", "2024-03-03"]),
        (["2024-01-01T01:30:00+02:00"], "date", ["2023-12-31T23:30:00"]),
    ],
)
def test_what_a_text_means(texts, kind, values):
    assert read(texts) == (kind, values)


@pytest.mark.parametrize(
    ("texts", "option", "conventions", "values"),
    [
        (["1,234", "2,500"], "--decimal", {"decimal": ","}, ["1.234", "2.5"]),
        (["1,234", "2,500"], "--decimal", {"decimal": "."}, ["1234", "2500"]),
        (["01/02/2024"], "--date-order", {"date_order": "month-first"}, ["2024-01-02"]),
    ],
)
def test_an_ambiguity_is_named_and_an_option_settles_it(texts, option, conventions, values):
    with pytest.raises(FairmapError, match=f"column 'x', data row 1.*{option}"):
        read(texts)
    assert read(texts, **conventions)[1] == values


def test_a_slip_among_amounts_is_named():
    table = Table(pd.DataFrame({"x": [*map(str, range(0, 900, 7)), "12o"]}))
    with pytest.raises(FairmapError, match="'12o' in column 'x', data row 130"):
        learn_column("x", table.cells("x"), table.conventions)


def test_keys_are_left_out_and_unique_amounts_are_not(caplog):
    rows, rng = 100_000, np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "group": rng.choice(list("AB"), rows),
            "key": [f"k{k}" for k in range(rows)],
            "row": range(rows),
            "pay": rng.choice(10**9, rows, False),
        }
    )
    assert list(QuantileRepair(sensitive="group").fit_transform(table)) == ["pay"]
    assert "'key' (mostly rare text), 'row' (a row counter)" in caplog.text
    assert "--id or --keep" in caplog.text

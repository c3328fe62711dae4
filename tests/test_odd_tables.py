"""Each odd column is mapped as a stated kind, left out for a stated reason, or refused with a stated message."""

import datetime as dt
import re
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import quick_map

from fairmap import FairmapError, load, run
from fairmap.messages import quoted

pytestmark = pytest.mark.slow

ROWS = 120
NAMES = [
    "self",
    "",
    " ",
    "a\nb",
    "0",
    "=1+1",
    "名前",
    "group ",
    "{x}",
    "%s",
    "(y)",
    "index",
    "<b>",
    "x" * 300,
]
METHODS = ["sequential", "dirm", "certified", "blind", "barycenter"]
START = dt.datetime(2020, 1, 1)


def arrow(make, kind=None):
    return lambda numbers: pa.array([None if k == 3 else make(k) for k in numbers], kind)


COLUMNS = {
    **{str(kind): arrow(int, kind) for kind in (pa.int8(), pa.uint16(), pa.int32(), pa.uint64())},
    **{str(kind): arrow(lambda k: k / 4, kind) for kind in (pa.float32(), pa.float64())},
    "float16": lambda numbers: pa.array(np.float16(numbers) / 4),
    "bool": arrow(lambda k: k > 20),
    "null": lambda numbers: pa.nulls(len(numbers)),
    **{
        str(kind): arrow(lambda k: f"w{k % 5}", kind)
        for kind in (pa.string(), pa.large_string(), pa.string_view())
    },
    **{
        str(kind): arrow(lambda k: bytes([k % 5, 255]), kind)
        for kind in (pa.binary(), pa.binary(2), pa.binary_view())
    },
    "dictionary": lambda numbers: arrow(lambda k: f"w{k % 5}")(numbers).dictionary_encode(),
    "dictionary of numbers": lambda numbers: arrow(int)(numbers).dictionary_encode(),
    **{
        str(kind): arrow(lambda k: Decimal(k) / 4, kind)
        for kind in (pa.decimal128(9, 2), pa.decimal256(50, 2))
    },
    **{
        str(kind): arrow(lambda k: START.date() + dt.timedelta(k), kind)
        for kind in (pa.date32(), pa.date64())
    },
    **{
        str(kind): arrow(lambda k: START + dt.timedelta(hours=7 * k), kind)
        for kind in (pa.timestamp("s"), pa.timestamp("ns"), pa.timestamp("us", "Asia/Kolkata"))
    },
    "far dates": arrow(lambda k: dt.date(9999, 12, 31) if k > 30 else dt.date(1 + k, 1, 1)),
    **{str(kind): arrow(lambda k: dt.time(k % 24, k), kind) for kind in (pa.time32("s"), pa.time64("ns"))},
    "duration": arrow(lambda k: dt.timedelta(hours=k - 9)),
    "interval": arrow(lambda k: pa.MonthDayNano([k % 3, 1, 0])),
    "list": arrow(lambda k: [k, 1]),
    "fixed list": arrow(lambda k: [k, 1], pa.list_(pa.int8(), 2)),
    "struct": arrow(lambda k: {"a": k}),
    "map": arrow(lambda k: [("a", k)], pa.map_(pa.string(), pa.int8())),
    "uuid": arrow(lambda k: uuid.UUID(int=k % 5).bytes, pa.uuid()),
    **{
        f"near {size}": arrow(lambda k, size=size: (k + 0.37) * size)
        for size in (1e-300, 1e-100, 1e-14, 1e30, 1e306)
    },
    "every magnitude": arrow(lambda k: (-10.0) ** (k - 20)),
    "largest integers": arrow(lambda k: 2**64 - 1 - k, pa.uint64()),
    "infinite": arrow(lambda k: np.inf if k > 38 else 1.0 * k),
    "constant": lambda numbers: pa.array([7] * len(numbers)),
    "one number": lambda numbers: pa.array([2.5, *[None] * (len(numbers) - 1)]),
    "two dates": lambda numbers: pa.array([START, START + dt.timedelta(9), *[None] * (len(numbers) - 2)]),
    "one text": lambda numbers: pa.array(["word", *[""] * (len(numbers) - 1)]),
}
POLARS = {
    "Int128": lambda numbers: pl.Series(numbers, dtype=pl.Int128),
    "Enum": lambda numbers: pl.Series(
        [f"w{k % 3}" for k in numbers], dtype=pl.Enum(["w2", "w1", "w0", "unused"])
    ),
    "Categorical": lambda numbers: pl.Series([f"w{k % 3}" for k in numbers], dtype=pl.Categorical),
    "Object": lambda numbers: pl.Series([uuid.UUID(int=k % 5) for k in numbers], dtype=pl.Object),
}
PANDAS = {
    "UUID objects": lambda numbers: [uuid.UUID(int=k % 5) for k in numbers],
    "periods": lambda numbers: pd.period_range("2020-01", periods=60, freq="M")[numbers],
    "complex": lambda numbers: np.array(numbers) % 4 * 1j,
    "mixed": lambda numbers: [[1, "a", 2.5, None, True, START][k % 6] for k in numbers],
    "sparse": lambda numbers: pd.arrays.SparseArray(np.array(numbers) // 30),
    "few periods": lambda numbers: pd.period_range("2020-01", periods=5, freq="M")[np.array(numbers) // 9],
    "daily periods": lambda numbers: pd.period_range("2020-01-01", periods=60, freq="D")[numbers],
}
# The kind that each accepted column is read as.
KINDS = {
    case: kind
    for kind, cases in {
        "integer": [
            "int8",
            "uint16",
            "int32",
            "uint64",
            "dictionary of numbers",
            "near 1e+30",
            "constant",
            "sparse",
        ],
        "decimal": [
            "float16",
            "float",
            "double",
            "decimal128(9, 2)",
            "decimal256(50, 2)",
            "near 1e-14",
            "every magnitude",
            "one number",
        ],
        "boolean": ["bool"],
        "category": [
            "null",
            "string",
            "large_string",
            "string_view",
            "binary",
            "fixed_size_binary[2]",
            "binary_view",
            "dictionary",
            "Enum",
            "Categorical",
            "UUID objects",
            "complex",
            "mixed",
            "few periods",
        ],
        "date": [
            "date32[day]",
            "date64[ms]",
            "timestamp[s]",
            "timestamp[ns]",
            "timestamp[us, tz=Asia/Kolkata]",
            "far dates",
            "two dates",
            "daily periods",
        ],
        "time": ["time32[s]", "time64[ns]", "duration"],
    }.items()
    for case in cases
}
LEFT_OUT = {
    "largest integers": "codes that seldom recur",
    "one text": "mostly rare text",
    "periods": "mostly rare text",  # Months are categories, and these are too many for so few rows.
}
# The message that follows the column's name.
REFUSED = {
    **dict.fromkeys(
        ["list", "fixed list", "struct", "map"], "holds lists or records, which cannot be mapped"
    ),
    "interval": "has the type month_day_nano_interval.*, which cannot be mapped",
    "uuid": "has the type extension<arrow.uuid>.*, which cannot be mapped",
    **dict.fromkeys(["near 1e-300", "near 1e-100"], "is .*, which is too small to map"),
    "near 1e+306": "is .*, which is too large to map",
    "infinite": r"holds an infinite number in data row \d+",
    "Int128": "has the type Int128, which Arrow does not support",
    "Object": "has the type Object, which Arrow does not support",
}
# pandas cannot modify Arrow's view types, so they come back as the equivalent large types.
WIDENED = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def odd_table(seed, make):
    """The groups differ in the odd column. One seed in four has a group of three people."""
    rng = np.random.default_rng(seed)
    in_a = rng.permutation(ROWS) < (3 if seed % 4 == 3 else ROWS // 2)
    numbers = (rng.integers(0, 30, ROWS) + 12 * in_a).tolist()
    name = NAMES[seed % len(NAMES)]
    return name, {"group": np.where(in_a, "A", "B"), "age": rng.integers(20, 60, ROWS), name: make(numbers)}


def refusal(case, name):
    return pytest.raises(FairmapError, match=f"{re.escape(quoted(name))} {REFUSED[case]}")


def type_of(table, name):
    """An Arrow dictionary may get narrower indices and wider values, so only its being a dictionary counts."""
    if not isinstance(table, pa.Table):
        return table[name].dtype
    kind = table.schema.field(name).type
    return "dictionary" if pa.types.is_dictionary(kind) else WIDENED.get(kind, kind)


def check_round_trip(case, table, method, name, path):
    unfitted = quick_map(
        method, sensitive="group", privileged="B", store_rows=method in ("certified", "barycenter")
    )
    if case in REFUSED:
        with refusal(case, name):
            unfitted.fit(table)
        return
    fitted = unfitted.fit(table)
    mapped = fitted.transform(table)
    kinds = {column.name: column.kind for column in fitted.schema_.columns}
    if case in LEFT_OUT:
        assert (kinds, fitted.schema_.left_out) == ({"age": "integer"}, {name: LEFT_OUT[case]})
    else:
        assert kinds == {"age": "integer", name: KINDS[case]}
        assert type_of(mapped, name) == type_of(table, name)
    assert type(mapped) is type(table)
    assert mapped.shape == (ROWS, len(kinds))
    fitted.save(path)
    assert repr(load(path).transform(table)) == repr(mapped)


def test_every_case_has_one_expected_outcome():
    assert sorted([*KINDS, *LEFT_OUT, *REFUSED]) == sorted([*COLUMNS, *POLARS, *PANDAS])


@pytest.mark.parametrize(("seed", "case"), list(enumerate(COLUMNS)), ids=COLUMNS)
def test_every_arrow_type_and_magnitude(seed, case, tmp_path):
    name, columns = odd_table(seed, COLUMNS[case])
    for method in ("sequential", METHODS[1 + seed % 4]):
        check_round_trip(case, pa.table(columns), method, name, tmp_path / "map")
    if case in ("interval", "string_view", "binary_view"):
        return  # Parquet cannot hold these in every Arrow release.
    pq.write_table(pa.table(columns), path := tmp_path / "in.parquet")
    unfitted = quick_map(METHODS[2 * (seed % 2)], sensitive="group", privileged="B", store_rows=False)
    if case in REFUSED:
        with refusal(case, name):
            run(path, unfitted, tmp_path / "out", attackers="linear")
        return
    assert not run(path, unfitted, tmp_path / "out", attackers="linear").report.failures
    written = pq.read_table(tmp_path / "out" / "mapped.parquet")
    assert written.column_names == ["age"] + [name] * (case in KINDS)
    assert case in LEFT_OUT or type_of(written, name) == type_of(pq.read_table(path), name)


@pytest.mark.parametrize(("seed", "case"), list(enumerate([*POLARS, *PANDAS])), ids=[*POLARS, *PANDAS])
def test_the_types_that_only_polars_or_pandas_has(seed, case, tmp_path):
    name, columns = odd_table(5 * seed, (POLARS | PANDAS)[case])
    table = (pl if case in POLARS else pd).DataFrame(columns)
    for method in METHODS[:3]:
        check_round_trip(case, table, method, name, tmp_path / "map")

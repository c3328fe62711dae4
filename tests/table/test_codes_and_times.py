"""Values that are no plain amounts come back as ones that their column has, in its own type."""

import numpy as np
import pandas as pd
import pytest
from support import ONTO_B, quick_map, two_groups

from fairmap import FairmapError, SequentialMap, load
from fairmap.table.text.clocks import ClockStyle, parse_clock

ROWS = 1200


def mapped_column(a, b, **settings):
    table = two_groups(a, b)
    mapped = SequentialMap(**ONTO_B, **settings).fit_transform(table)["x"]
    assert mapped.dtype == table["x"].dtype
    assert mapped[ROWS:].equals(table["x"][ROWS:])
    assert (np.asarray(mapped) != np.asarray(table["x"]))[:ROWS].mean() > 0.1
    return mapped


def skewed_draws(values):
    rng, weights = np.random.default_rng(0), np.linspace(1, 6, len(values))
    return [values[rng.choice(len(values), ROWS, p=p / p.sum())] for p in (weights, weights[::-1])]


@pytest.mark.parametrize("kind", ["int64", "uint64", "Int64", "str"])
def test_codes_too_long_for_a_float_stay_exact(kind):
    codes = pd.array(np.random.default_rng(1).integers(2**60, 2**62, 6) | 1).astype(kind)
    assert set(mapped_column(*skewed_draws(codes))) == set(codes)


def test_a_few_nanosecond_times_stay_exact():
    times = pd.to_datetime(np.random.default_rng(1).integers(10**18, 17 * 10**17, 6))
    assert set(mapped_column(*skewed_draws(times))) == set(times)


@pytest.mark.parametrize("as_text", [False, True])
def test_moved_times_have_nanoseconds_too(as_text):
    rng = np.random.default_rng(0)
    times = [
        pd.to_datetime(rng.integers(10**18, top * 10**17, ROWS)).astype("datetime64[ns]") for top in (14, 17)
    ]
    mapped = pd.to_datetime(mapped_column(*(t.astype(str) if as_text else t for t in times)))
    assert mapped.dt.nanosecond[:ROWS].mean() == pytest.approx(500, abs=40)


COMPACT_DATES = {
    "whole numbers": lambda days, _: days,
    "text": lambda days, _: days.astype(str),
    "floats with blanks": lambda days, unknown: days.mask(unknown),
    "text that was floats": lambda days, unknown: days.mask(unknown).map(str),
    "0 for a blank": lambda days, unknown: days.mask(unknown, 0),
    "nines for a blank": lambda days, unknown: days.mask(unknown, 99_999_999).astype(str),
    "timestamps": lambda days, _: days * 10**6 + np.arange(ROWS) % 24 * 10**4 + np.arange(ROWS) % 59 * 101,
}


@pytest.mark.parametrize("written", COMPACT_DATES.values(), ids=COMPACT_DATES)
def test_dates_without_separators_stay_dates(written):
    rng, columns = np.random.default_rng(0), []
    for start in (0, 900):
        days = pd.Timestamp("2012-01-01") + pd.to_timedelta(rng.normal(start, 1100, ROWS).round(), "D")
        columns.append(written(pd.Series(days.strftime("%Y%m%d").astype(int)), rng.random(ROWS) < 0.1))
    mapped, real = mapped_column(*columns).map(str)[:ROWS], pd.concat(columns).map(str)
    dates = mapped[mapped.str.startswith("20")]
    assert set(mapped.drop(dates.index)) == set(real[~real.str.startswith("20")])
    assert set(dates.str.len()) == set(real[real.str.startswith("20")].str.len())
    assert (
        pd.to_datetime(dates.str.removesuffix(".0").str.ljust(14, "0"), format="%Y%m%d%H%M%S").notna().all()
    )


def test_a_slip_among_dates_without_separators_is_named():
    days = pd.Series(pd.date_range("2007", periods=200).strftime("%Y%m%d").astype(int))
    with pytest.raises(FairmapError, match="'20070230' in column 'x', data row 4, is not a date"):
        quick_map("dirm", **ONTO_B).fit(two_groups(days.mask(days.index == 3, 20070230), days))


def test_amounts_near_twenty_million_are_no_dates():
    amounts = np.random.default_rng(0).integers(20_000_000, 20_200_000, (2, 200))
    assert quick_map("dirm", **ONTO_B).fit(two_groups(*amounts)).schema_.columns[0].kind == "integer"


@pytest.mark.parametrize(
    ("name", "is_code"),
    [
        *((name, True) for name in ("postcode", "ZIP", "Zip Code", "studentID", "patient_no", "Case number")),
        *((name, False) for name in ("number of shares", "paid", "zip_income", "no_claims_bonus")),
    ],
)
def test_codes_that_seldom_recur_are_known_by_their_header(name, is_code, caplog):
    rng = np.random.default_rng(0)
    table = two_groups(*rng.random((2, 300))).assign(**{name: (10_000 + 80_000 * rng.beta(3, 2, 600)) // 1})
    assert (name not in quick_map("dirm", **ONTO_B).fit_transform(table)) == is_code
    assert (f"Left out {name!r}" in caplog.text) == is_code


def test_postal_codes_are_mapped_as_codes(caplog):
    codes = np.sort(
        np.random.default_rng(1).choice(np.r_[10_000:15_000, 60_000:63_000, 94_000:96_000], 200, False)
    )
    assert set(mapped_column(*skewed_draws(codes))) <= set(codes)
    assert "'x' looks like codes" in caplog.text


@pytest.mark.parametrize(
    "numbers", [np.arange(400), np.random.default_rng(1).choice(900_000, 400, False) + 100_000]
)
def test_patient_numbers_that_repeat_are_left_out(numbers, caplog):
    rng = np.random.default_rng(0)
    patient = rng.integers(400, size=4000)
    table = pd.DataFrame(
        {"patient": numbers[patient], "group": rng.choice(["A", "B"], 400)[patient], "cost": rng.random(4000)}
    )
    assert list(SequentialMap(**ONTO_B).fit_transform(table)) == ["cost"]
    assert "Left out 'patient'" in caplog.text


@pytest.mark.parametrize("method", ["sequential", "dirm"])
def test_a_scale_keeps_its_order_and_its_values(method):
    scale = np.r_[0, (np.arange(15, 45, 0.5) * 2087).round()].astype(int)
    table = two_groups(*skewed_draws(scale))
    mapped = quick_map(method, **ONTO_B).fit_transform(table)["x"]
    assert set(mapped) <= set(scale)
    assert mapped[:ROWS].corr(table["x"][:ROWS], "spearman") > 0.98


@pytest.mark.parametrize("seed", range(10))
def test_the_salaries_of_a_few_people_are_no_identifiers(seed):
    salaries = (
        np.random.default_rng(seed)
        .normal(55_000 * (1 + 4 * (seed % 2)), 9000, (2, 30))
        .astype(int)
        .repeat(6, axis=1)
    )
    assert "x" in quick_map("dirm", **ONTO_B).fit_transform(
        two_groups(*salaries).assign(hours=np.arange(360) % 7)
    )


def test_an_amount_that_is_mostly_zero_is_no_code():
    rng = np.random.default_rng(0)
    losses = rng.choice(np.arange(1000, 4000), 90, False)[rng.geometric(0.05, 3000) % 90] * (
        rng.random(3000) < 0.1
    )
    fitted = quick_map("dirm", **ONTO_B).fit(two_groups(losses[:1500], losses[1500:]))
    assert fitted.schema_.columns[0].kind == "integer"


def test_a_salary_that_repeats_with_its_person_is_an_amount():
    rng = np.random.default_rng(0)
    salaries = [rng.lognormal(level, 0.2, ROWS // 3).astype(int).repeat(3) for level in (10.3, 10.6)]
    assert mapped_column(*salaries, redraw_values=False)[:ROWS].median() == pytest.approx(
        np.exp(10.6), rel=0.05
    )


@pytest.mark.parametrize(
    "written",
    [
        lambda spans: spans,
        lambda spans: (pd.Timestamp(0) + spans).time,
        lambda spans: (pd.Timestamp(0) + spans).strftime("%H:%M"),
        lambda spans: (pd.Timestamp(0) + spans).strftime("%I:%M:%S %p"),
        lambda spans: (9 * spans).astype(str),
    ],
)
def test_durations_and_times_of_day_are_mapped(written, tmp_path):
    rng = np.random.default_rng(0)
    a, b = (written(pd.to_timedelta(rng.normal(mean, 90, ROWS).round(), "min")) for mean in (600, 800))
    nanoseconds = np.array([parse_clock(str(cell)).nanoseconds for cell in mapped_column(a, b)])
    assert nanoseconds[:ROWS].mean() == pytest.approx(nanoseconds[ROWS:].mean(), rel=0.02)
    fitted = SequentialMap(**ONTO_B).fit(table := two_groups(a, b))
    fitted.save(tmp_path / "map")
    assert load(tmp_path / "map").transform(table).equals(fitted.transform(table))


def test_a_duration_is_read_as_pandas_reads_it():
    for nanoseconds in np.random.default_rng(0).integers(-(10**15), 10**15, 50).tolist():
        assert parse_clock(str(pd.Timedelta(nanoseconds))).nanoseconds == nanoseconds
        assert pd.Timedelta(ClockStyle().spell(nanoseconds)).value == nanoseconds


def test_a_sparse_column_is_mapped():
    rng = np.random.default_rng(0)
    a, b = (
        pd.arrays.SparseArray(rng.integers(1, 9, ROWS) * (rng.random(ROWS) < share)) for share in (0.1, 0.4)
    )
    assert np.mean(np.asarray(mapped_column(a, b))[:ROWS] > 0) == pytest.approx(0.4, abs=0.05)

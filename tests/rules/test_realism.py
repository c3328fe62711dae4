"""Mapped rows keep what real rows keep. Each table is judged by a rule of its own, on rows that were held out."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import ONTO_B, ROWS, attack, fairmap, mapped_a, quick_map

from fairmap import SequentialMap, load


def among(rng, values, a):
    """Later ones in group A."""
    return values[(rng.beta(2 + 2 * a, 2) * len(values)).astype(int)]


@pytest.mark.parametrize("method", ["sequential", "dirm-om"])
@pytest.mark.parametrize("calendar", ["B", "W-WED", "SME", "MS"])
def test_dates_keep_their_calendar(calendar, method):
    days = pd.date_range("1900", "2100", freq=calendar)
    a, _, _ = mapped_a(lambda rng, a: {"day": among(rng, days, a)}, method)
    assert a["day"].isin(days).all()


def test_timestamps_take_the_targets_hours_and_keep_their_weekday_column():
    def build(rng, a):
        minutes = 15 * rng.integers(32, 48, ROWS) + 300 * a
        seen = among(rng, pd.bdate_range("2010", "2024"), a) + pd.to_timedelta(minutes, "min")
        return {"seen": seen, "weekday": seen.day_name()}

    a, _, rules = mapped_a(build)
    assert a["seen"].dt.hour.between(8, 11).mean() > 0.99
    assert (a["seen"].dt.minute % 15 == 0).all()
    assert a["weekday"].tolist() == a["seen"].dt.day_name().tolist()
    assert "'weekday' follows from the weekday of 'seen'" in rules


def test_an_end_stays_its_start_plus_its_days():
    def build(rng, a):
        start, nights = among(rng, pd.date_range("2015", "2024"), a), rng.poisson(3 + 3 * a)
        return {"start": start, "nights": nights, "end": start + pd.to_timedelta(nights, "D")}

    a, _, _ = mapped_a(build)
    assert ((a["end"] - a["start"]).dt.days == a["nights"]).all()


def test_a_computed_date_keeps_its_calendar():
    def build(rng, a):
        start = among(rng, pd.bdate_range("2015", "2024"), a)
        end = np.busday_offset(start.to_numpy("datetime64[D]"), rng.poisson(4 + 6 * a)).astype(
            "datetime64[s]"
        )
        return {"start": start, "end": end, "days": (end - start).days}

    a, _, _ = mapped_a(build)
    assert ((a["end"] - a["start"]).dt.days == a["days"]).all()
    assert max(a["start"].dt.day_of_week.max(), a["end"].dt.day_of_week.max()) == 4


def test_a_date_keeps_its_fixed_weekday():
    def build(rng, a):
        day = among(rng, pd.date_range("2010", "2024"), a)
        return {"day": day, "weekday": day.day_name()}

    a, b, _ = mapped_a(build, fixed="weekday")
    assert a["weekday"].tolist() == a["day"].dt.day_name().tolist()
    assert abs(a["day"].mean() - b["day"].mean()).days < 200


def test_an_end_follows_its_start_where_the_latest_have_none():
    def build(rng, a):
        start = rng.integers(0, 3000, ROWS) + 400 * a
        end = start + rng.exponential(500 - 300 * a).round() + 1
        return {"start": start, "end": np.where(end > 2000, np.nan, end)}

    a, _, rules = mapped_a(build)
    assert "'start' < 'end'" in rules
    assert not (a["start"] >= a["end"]).any()


def test_a_sum_counts_a_blank_as_zero():
    def build(rng, a):
        base, bonus = (rng.lognormal(level - 0.3 * a, 0.4).round() for level in (10, 8))
        bonus = np.where(rng.random(ROWS) < np.where(a, 0.7, 0.3), np.nan, bonus)
        return {"base": base, "bonus": bonus, "total": base + np.nan_to_num(bonus)}

    a, _, _ = mapped_a(build)
    assert (a["total"] == a["base"] + a["bonus"].fillna(0)).all()
    assert a["bonus"].isna().mean() == pytest.approx(0.3, abs=0.07)


@pytest.mark.parametrize("share", [0.5, 0.8])
def test_prices_take_no_ending_that_real_ones_lack(share):
    def build(rng, a):
        return {"price": rng.lognormal(4 - 0.4 * a, 0.7) // 1 + np.where(rng.random(ROWS) < share, 0.99, 0.5)}

    a, _, _ = mapped_a(build)
    assert set((100 * a["price"]).round() % 100) == {50, 99}


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "barycenter", "target": "privileged"},
        {"method": "dirm-om", "amount": 0.5, "partial": "geometric"},
    ],
    ids=["barycenter", "geometric"],
)
def test_an_average_keeps_to_the_lattice(settings):
    a, _, _ = mapped_a(
        lambda rng, a: {"kg": (rng.normal(170 - 30 * a, 30).round() * 0.4536).round(2)}, **settings
    )
    assert (np.abs((a["kg"] / 0.4536).round() * 0.4536 - a["kg"]) < 0.006).mean() > 0.99


def test_price_endings_reach_the_targets_rate():
    def build(rng, a):
        price = rng.lognormal(6 - 0.4 * a, 0.6)
        return {
            "price": np.where(rng.random(ROWS) < np.where(a, 0.1, 0.6), price // 1 + 0.99, price).round(2)
        }

    a, b, _ = mapped_a(build)
    rates = [((100 * side["price"]).round() % 100 == 99).mean() for side in (a, b)]
    assert rates[0] == pytest.approx(rates[1], abs=0.07)


def test_people_who_pay_round_amounts_do_so_in_every_column():
    """If each column decided by itself, about 0.6 ** 3 of either group would have three round amounts."""
    rng, rows = np.random.default_rng(0), 16_000
    a = rng.random(rows) < 0.5
    pays_round, amounts = rng.random(rows) < np.where(a, 0.2, 0.6), rng.lognormal(8 - 0.3 * a, 0.5, (3, rows))
    table = pd.DataFrame(np.where(pays_round, amounts.round(-2), amounts.round()).T, columns=list("xyz"))
    table["group"] = np.where(a, "A", "B")
    mapped = SequentialMap(**ONTO_B).fit(table[:12_000]).transform(table[12_000:])
    always_round = (mapped[list("xyz")] % 100 == 0).all(axis=1).groupby(table["group"]).mean()
    assert always_round["B"] == pytest.approx(0.6, abs=0.04)
    assert always_round["A"] > 0.45


def test_weeks_that_were_summed_in_single_precision_stay_whole():
    def build(rng, a):
        spells = rng.integers(1, np.where(a, 30, 50), (8, ROWS)).astype(np.float32) / np.float32(52)
        return {"years": spells.sum(axis=0).astype(float)}

    for side in mapped_a(build, store_rows=False)[:2]:
        weeks = 52 * side["years"]
        assert (weeks - weeks.round()).abs().max() < 0.001


def test_converted_units_and_single_precision_are_kept():
    def build(rng, a):
        centimetres = (rng.normal(900 - 200 * a, 250).round() * 2.54).round(1)
        return {"length": centimetres, "dose": rng.lognormal(a).astype(np.float32).astype(str).astype(float)}

    a, _, _ = mapped_a(build)
    assert (np.abs((a["length"] / 2.54).round() * 2.54 - a["length"]) < 0.06).mean() > 0.99
    assert (a["dose"].to_numpy(np.float32).astype(str).astype(float) == a["dose"]).all()


def test_a_formulas_exceptions_reach_the_targets_rate():
    def build(rng, a):
        net, tax = (rng.lognormal(level - 0.3 * a, 0.4).round() for level in (9, 7))
        fees = 50 * rng.integers(1, 5, ROWS) * (rng.random(ROWS) < np.where(a, 0.02, 0.2))
        return {"net": net, "tax": tax, "gross": net + tax + fees}

    a, _, rules = mapped_a(build)
    fees = a["gross"] - a["net"] - a["tax"]
    assert set(fees) == {0, 50, 100, 150, 200}
    assert (fees > 0).mean() == pytest.approx(0.2, abs=0.06)
    assert "'gross' is computed from 'net', 'tax'" in rules


def test_a_ratio_of_rounded_amounts_stays_close():
    def build(rng, a):
        value, ratio = (
            rng.lognormal(12.5 - 0.3 * a, 0.5),
            rng.choice([0.7, 0.8, 0.9, 0.95], ROWS) + rng.random(ROWS) / 50,
        )
        return {
            "value": value // 1e4 * 1e4 + 5e3,
            "loan": value * ratio // 1e4 * 1e4 + 5e3,
            "ratio": ratio.round(4),
        }

    a, _, _ = mapped_a(build)
    assert ((a["value"] * a["ratio"] - a["loan"]).abs() < 1.2e4).mean() > 0.97
    assert (a[["value", "loan"]] % 1e4 == 5e3).all(axis=None)


def test_hundreds_of_teams_stay_in_their_offices():
    offices = np.random.default_rng(0).integers(0, 25, 250)

    def build(rng, a):
        team = among(rng, np.arange(250), a)
        names = np.where(rng.random(ROWS) < 0.03, "other", np.char.mod("team %d", team))
        return {"office": np.char.mod("office %d", offices[team]), "team": names}

    a, _, _ = mapped_a(build)
    a = a[a["team"] != "other"]
    assert (a["office"].str[7:].astype(int) == offices[a["team"].str[5:].astype(int)]).mean() > 0.99


def test_homes_stay_in_towns():
    towns = np.random.default_rng(0).random((24, 2))

    def build(rng, a):
        homes = among(rng, towns, a) + rng.normal(0, 0.008, (ROWS, 2))
        return {"north": homes[:, 0].round(5), "east": homes[:, 1].round(5)}

    a, _, _ = mapped_a(build)
    assert (np.linalg.norm(a.to_numpy()[:, None] - towns, axis=2).min(axis=1) < 0.04).mean() > 0.98


def test_a_pure_interaction_is_repaired():
    def build(rng, a):
        x, y = rng.normal(size=(2, ROWS)).round(2)
        return {"x": x, "y": y, "flag": (x * y > 0) ^ a}

    a, _, _ = mapped_a(build)
    assert ((a["x"] * a["y"] > 0) == a["flag"]).mean() > 0.9


@pytest.mark.parametrize("key", ["id", "keep"])
def test_a_person_stays_one_person(key):
    rng = np.random.default_rng(0)
    a = rng.random(500) < 0.5
    people = pd.DataFrame({"person": np.char.mod("P%d", range(500)), "group": np.where(a, "A", "B")})
    people = people.assign(age=rng.integers(20, 50, 500) + 10 * a, height=rng.normal(170 - 9 * a, 7).round(1))
    table = people.merge(pd.DataFrame({"year": range(2018, 2024)}), how="cross")
    a = table["group"] == "A"
    table = table.assign(
        age=table["age"] + table["year"] - 2018, ill=rng.random(3000) < np.where(a, 0.7, 0.3)
    )
    mapped = SequentialMap(**ONTO_B, **{key: "person"}).fit_transform(table)
    by_person = mapped.assign(born=mapped["year"] - mapped["age"]).groupby("person")
    assert (by_person[["born", "height"]].nunique() == 1).mean().min() > 0.98
    assert mapped.loc[a, "age"].mean() == pytest.approx(table.loc[~a, "age"].mean(), abs=2)
    # What varies within real people varies as much within mapped ones.
    varies = by_person["ill"].transform("nunique") > 1
    assert varies[a].mean() == pytest.approx(varies[~a].mean(), abs=0.1)


def test_records_entered_twice_stay_pairs(loans):
    mapped = SequentialMap(sensitive="sex", random_state=0).fit_transform(
        pd.concat([loans[:700]] * 2, ignore_index=True)
    )
    assert mapped.duplicated(keep=False).all()


def test_a_blank_is_of_the_columns_own_kind():
    rng = np.random.default_rng(0)
    a = rng.random(2000) < 0.5
    x = np.where(rng.random(2000) < np.where(a, 0.02, 0.5), np.nan, rng.normal(size=2000).round(2))
    for nulls in (False, True):
        table = pa.table({"group": np.where(a, "A", "B"), "x": pa.array(x, from_pandas=nulls)})
        mapped = SequentialMap(**ONTO_B).fit_transform(table)["x"]
        blanks = np.isnan(mapped.to_numpy())
        assert blanks[a].mean() > 0.4
        assert mapped.null_count == blanks.sum() * nulls


def test_a_short_wide_table_moves_by_copulas(tmp_path):
    rng = np.random.default_rng(0)
    a, loadings = rng.random(1700) < 0.5, rng.normal(size=(3, 40))
    factors = rng.normal(size=(1700, 3)) * np.where(a, 1.6, 1)[:, None] + a[:, None]
    table = pd.DataFrame(
        np.exp((factors @ loadings + rng.normal(0, 0.5, (1700, 40))) / 3).round(3)
    ).add_prefix("x")
    table = table.assign(kind=np.where(factors[:, 0] > 0, "p", "q"), group=np.where(a, "A", "B"))
    SequentialMap(**ONTO_B).fit(table[:500]).save(tmp_path / "map")
    fitted = load(tmp_path / "map")
    mapped = fitted.transform(table[500:])
    assert type(fitted.fitted_map_.steps[0]).__name__ == "MatchCopulas"
    assert attack(table[500:].drop(columns="group"), a[500:]) < 0.3 < 0.4 < attack(mapped, a[500:])
    pd.testing.assert_frame_equal(fitted.transform(table[500:520]), mapped[:20])


def test_inspect_lists_the_rules(in_folder):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"group": rng.choice(["A", "B"], 900), "day": rng.choice(pd.bdate_range("2000", "2020"), 900)}
    )
    SequentialMap(**ONTO_B).fit(table).save("map")
    assert "'day' keeps to certain days of the week" in fairmap("inspect", "map").stdout


def test_a_zero_divisor_raises_no_warning(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"group": ["A", "B"] * 300, "pay": rng.integers(900, 9000, 600), "age": rng.integers(20, 60, 600)}
    )
    table["ratio"] = (table["pay"] / table["age"]).round(2)
    quick_map("dirm", **ONTO_B, allow_drift=True).fit(table).save(tmp_path / "map")
    assert (
        len(load(tmp_path / "map").transform(table.assign(age=table["age"].mask(table.index < 9, 0)))) == 600
    )

"""What a written table gives a neighbour and an analyst, against closed forms and SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fairmap import FairmapError, audit
from fairmap.auditing.metrics.lookup import look_up
from fairmap.auditing.metrics.statistics import Usefulness, compare_statistics, count_copies
from fairmap.auditing.pairing import SideBySide
from fairmap.report.limits import works
from fairmap.table.columns import NumberColumn
from fairmap.table.text.numbers import NumberStyle


def side_by_side(before, after, groups=None, people=None, weights=None, link=None):
    rows, width = before.shape
    columns = [NumberColumn(f"x{j}", -9, 9, 3, None, "", NumberStyle()) for j in range(width)]
    groups = np.arange(rows) % 2 if groups is None else groups
    people, weights = (
        np.arange(rows) if people is None else people,
        np.ones(rows) if weights is None else weights,
    )
    is_mapped = np.full(width, True)
    return SideBySide(
        columns, before, after, before, after, is_mapped, groups, people, weights, weights, None, link
    )


def normal_rows(seed, rows=2000):
    return np.random.default_rng(seed).normal(size=(rows, 3)) @ [[1, 0.5, 0], [0, 1, 0.3], [0, 0, 1]]


def test_finding_only_one_groups_rows_reveals_the_group():
    before, protected = normal_rows(0, 3000), np.arange(3000) % 2
    after = np.where(protected[:, None], normal_rows(1, 3000), before)
    result = look_up(side_by_side(before, after, link="id"), ["x0", "x1"])
    assert result.best.accuracy_of_facts == pytest.approx(0.5, abs=0.04)
    assert [result.best.gain.value, result.gain_linked.value] == pytest.approx([0.5, 0.5], abs=0.04)
    assert works(result.best.gain)
    assert not works(result.gain_deleted)


def test_deleting_the_column_leaves_what_the_rest_of_the_row_reveals():
    before, protected = normal_rows(0), np.arange(2000) % 2
    before[:, 2] = np.random.default_rng(5).normal(2 * protected)
    result = look_up(side_by_side(before, np.random.default_rng(0).permuted(before, axis=0)), ["x0", "x1"])
    assert result.gain_deleted.value == pytest.approx(stats.norm.cdf(1) - 0.5, abs=0.05)
    assert not works(result.best.gain)
    assert result.gain_linked is None


@pytest.mark.parametrize("seed", range(4))
def test_a_sorted_file_of_few_values_raises_no_false_alarm(seed):
    before = np.random.default_rng(seed).integers(3, size=(1000, 3)).astype(float)
    result = look_up(side_by_side(before, before.copy(), groups=np.arange(1000) // 500), [])
    assert not any(works(search.gain) for search in result.searches)


def test_the_statistics_and_their_intervals_agree_with_scipy():
    before, after = normal_rows(0)[:, :2], normal_rows(1)[:, :2]
    found = {(s.kind, s.name): s for s in compare_statistics(side_by_side(before, after))}
    mean, correlation = found["means", "'x0'"], found["correlations", "'x0' with 'x1'"]
    assert [mean.before, mean.after] == pytest.approx([before[:, 0].mean(), after[:, 0].mean()])
    assert mean.margin == pytest.approx(1.96 * stats.sem(before[:, 0]), rel=0.01)
    expected = stats.pearsonr(*before.T)
    assert [correlation.before, correlation.after] == pytest.approx(
        [expected[0], stats.pearsonr(*after.T)[0]]
    )
    assert correlation.margin == pytest.approx(np.ptp(expected.confidence_interval()) / 2, rel=0.1)
    slope = found["coefficients", "'x0' in a regression of 'x1'"]
    old, new = (stats.linregress(*(rows / before.std(axis=0)).T) for rows in (before, after))
    assert [slope.before, slope.after] == pytest.approx([old.slope, new.slope])
    assert slope.margin == pytest.approx(1.96 * old.stderr, rel=0.1)


def test_an_independent_sample_misses_as_many_as_theory_says():
    shares = [
        Usefulness.of(
            compare_statistics(side_by_side(normal_rows(seed, 500), normal_rows(99 + seed, 500)))
        ).share
        for seed in range(80)
    ]
    assert np.mean(shares) == pytest.approx(2 * stats.norm.sf(1.96 / 2**0.5), abs=0.04)


def test_a_whole_weight_counts_as_repeated_rows():
    before, after, weights = normal_rows(0, 200), normal_rows(1, 200), np.arange(200) % 3 + 1
    weighted = compare_statistics(side_by_side(before, after, weights=1.0 * weights))
    repeated = compare_statistics(
        side_by_side(*(np.repeat(rows, weights, axis=0) for rows in (before, after)))
    )
    assert [(s.before, s.after) for s in weighted] == [pytest.approx((s.before, s.after)) for s in repeated]


def test_copies_count_people_and_not_rows():
    before, people = np.array([[1.0], [1], [2], [2], [3], [4]]), np.array([0, 0, 1, 2, 3, 4])
    copies = count_copies(side_by_side(before, np.array([[1.0], [2], [3], [3], [5], [6]]), people=people))
    assert (copies.rows, copies.by_chance, copies.of) == (3, 2, 6)


def test_the_audit_takes_known_columns():
    before, protected = normal_rows(0, 600).round(3), np.arange(600) % 2
    table = pd.DataFrame(before, columns=["a", "b", "c"]).assign(group=protected)
    mapped = pd.DataFrame(
        np.where(protected[:, None], normal_rows(1, 600).round(3), before), columns=["a", "b", "c"]
    )
    table, mapped = (rows.sample(frac=1, random_state=0) for rows in (table, mapped))
    options = {"sensitive": "group", "privileged": 0, "attackers": "linear"}
    report = audit(table, mapped, known=["A", "b"], require="lookup<=0.05", **options)
    assert report.to_dict()["title"].startswith("Safe only from readers who know nobody")
    assert report.to_dict()["answers"][0]["short"] == "Yes, by someone who knows the person"
    assert [search["known"] for search in report.to_dict()["lookup"]["searches"]] == [["a", "b"]]
    assert report.failures[0].startswith("Not met: lookup is 0.")
    assert report.headline["copies_unique"] == 0.5
    alone = audit(table, known="a", **options).headline
    assert alone["lookup"] == alone["lookup_deleted"] < 0.08
    with pytest.raises(FairmapError, match="`known` names 'group', which a reader cannot search for"):
        audit(table, mapped, known="group", **options)

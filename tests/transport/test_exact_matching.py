"""The proof behind exact matching, checked on generated tables."""

import numpy as np
import ot
import pytest
from scipy.optimize import linear_sum_assignment

from fairmap.transport import exact_matching
from fairmap.transport.assignment import cheapest_assignment
from fairmap.transport.exact_matching import Points, draw_slots, match


def random_points(rng, groups):
    """Each group has its own distribution, with many equal rows among the categories."""
    amounts = rng.normal(groups[:, None] * rng.normal(size=3), size=(len(groups), 3))
    return Points(amounts, 1.0 * rng.binomial(2, 0.2 + 0.6 * (groups[:, None] > 0), (len(groups), 2)))


def random_groups(rng):
    sizes = rng.integers(1, 120, rng.integers(2, 6))
    return rng.permutation(np.repeat(np.arange(len(sizes)), sizes))


def donors_of(points, groups, seed, weights=None, people=None, strata=None):
    rows = len(groups)
    return match(
        points,
        groups,
        np.ones(rows) if weights is None else weights,
        np.arange(rows) if people is None else people,
        np.zeros(rows, int) if strata is None else strata,
        np.random.default_rng(seed),
    )


@pytest.mark.parametrize("seed", range(25))
def test_the_rows_that_a_group_receives_depend_on_the_lot_and_the_sizes_alone(seed, monkeypatch):
    monkeypatch.setattr(exact_matching, "BATCH_PEOPLE", 50)
    rng = np.random.default_rng(seed)
    groups = random_groups(rng)
    received = []
    # Other values in every cell, and the groups' members in other places.
    for arranged in (groups, groups, rng.permutation(groups)):
        donors = donors_of(random_points(rng, arranged), arranged, seed)
        assert (arranged[donors] == 0).all()
        uses = np.bincount(donors, minlength=len(groups))[arranged == 0]
        assert np.ptp(uses) <= 1
        numbers = np.cumsum(arranged == 0)[donors]  # the first privileged row, the second, and so on
        received.append([sorted(numbers[arranged == group]) for group in np.unique(groups)])
    assert received[0] == received[1] == received[2]


def test_every_donor_is_as_likely_in_one_group_as_in_another():
    groups = np.repeat([0, 1, 2], [4, 3, 2])
    points = random_points(np.random.default_rng(0), groups)
    donors = np.array([donors_of(points, groups, seed) for seed in range(600)])
    for group in range(3):
        shares = np.bincount(donors[:, groups == group].ravel()) / donors[:, groups == group].size
        assert shares == pytest.approx(np.full(4, 0.25), abs=0.04)


@pytest.mark.parametrize("seed", range(15))
def test_the_cost_is_that_of_an_independent_solver(seed):
    rng = np.random.default_rng(seed)
    groups = random_groups(rng)
    points = random_points(rng, groups)
    donors = donors_of(points, groups, seed)
    costs = np.abs(points.amounts[:, None] - points.amounts).sum(axis=2)
    costs += (points.categories[:, None] != points.categories).sum(axis=2)
    for rows in (np.flatnonzero(groups == group) for group in np.unique(groups)):
        least = ot.emd2([], [], costs[np.ix_(rows, donors[rows])])
        assert costs[rows, donors[rows]].mean() == pytest.approx(least)


def test_the_share_of_privileged_rows_that_change_is_as_the_formula_says():
    groups = np.repeat([0, 1], 1500)
    donors = donors_of(random_points(np.random.default_rng(0), groups), groups, 0)
    # Both copies of a row must go to the other group: (1 - 1/2)^2.
    assert np.mean(donors[:1500] != np.arange(1500)) == pytest.approx(0.25, abs=0.02)


def test_slots_follow_the_weights():
    rng = np.random.default_rng(0)
    weights = np.r_[0, rng.lognormal(size=40)]
    counts = np.bincount(draw_slots(weights, 500, rng), minlength=41)
    assert np.abs(counts - 500 * weights / weights.sum()).max() < 1
    assert counts[0] == 0


def test_weighted_means_agree_though_the_weights_follow_the_values():
    rng = np.random.default_rng(0)
    groups = np.repeat([0, 1], 3000)
    values = rng.normal(groups)
    weights = np.exp(np.where(groups, -values, values))
    donors = donors_of(Points(values[:, None], np.zeros((6000, 0))), groups, 0, weights)
    target = np.average(values[:3000], weights=weights[:3000])
    for rows in (groups == 0, groups == 1):
        assert np.average(values[donors][rows], weights=weights[rows]) == pytest.approx(target, abs=0.12)


def test_a_person_gets_the_rows_of_one_donor_of_their_stratum_and_size():
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 4, 300)
    people = rng.permutation(np.repeat(np.arange(300), sizes))
    groups, strata = rng.integers(0, 2, 300)[people], rng.integers(0, 3, 300)[people]
    donors = donors_of(random_points(rng, groups), groups, 0, people=people, strata=strata)
    assert (strata[donors] == strata).all()
    for person in range(300):
        taken = donors[people == person]
        assert taken.tolist() == np.flatnonzero(people == people[taken[0]]).tolist()


def test_people_whom_no_privileged_person_resembles_still_get_real_rows():
    people, groups = np.repeat(np.arange(5), [2, 2, 1, 3, 2]), np.repeat([0, 0, 1, 1, 1], [2, 2, 1, 3, 2])
    strata = np.repeat([0, 0, 0, 0, 7], [2, 2, 1, 3, 2])
    donors = donors_of(
        random_points(np.random.default_rng(0), groups), groups, 0, people=people, strata=strata
    )
    assert (groups[donors] == 0).all()
    assert all(len(set(people[donors[people == person]])) == 1 for person in range(5))


@pytest.mark.parametrize("size", [1, 2, 150])
@pytest.mark.parametrize("scale", [0, 1e-9, 1, 1e9])
@pytest.mark.parametrize("distinct", [2, 1000])
def test_the_warm_start_finds_the_same_optimum_as_scipy_alone(size, scale, distinct):
    rng = np.random.default_rng(size)
    people, slots = rng.integers(distinct, size=(2, size, 3)) ** np.array([1, 3])[:, None, None]
    costs = scale * np.abs(people[:, None] - slots).sum(axis=2).astype(float)
    columns = cheapest_assignment(costs.copy())
    assert sorted(columns) == list(range(size))
    assert costs[np.arange(size), columns].sum() == pytest.approx(costs[linear_sum_assignment(costs)].sum())

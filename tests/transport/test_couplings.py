import numpy as np
import ot
import pytest

from fairmap.randomness import RowGenerator
from fairmap.transport.coupling import barycenter_distribution, couple_categories, couple_ordered

ROWS = 60_000


def coupled(couple, p, q):
    codes = np.random.default_rng(0).choice(len(p), ROWS, p=p)
    return codes, couple(codes, np.tile(p, (ROWS, 1)), np.tile(q, (ROWS, 1)), RowGenerator.numbered(0, ROWS))


@pytest.mark.parametrize("seed", range(4))
def test_categories_move_no_more_than_the_total_variation(seed):
    p, q = np.random.default_rng(seed).dirichlet(np.ones(5), 2)
    codes, moved = coupled(couple_categories, p, q)
    assert np.bincount(moved, minlength=5) / ROWS == pytest.approx(q, abs=0.01)
    assert np.mean(moved != codes) == pytest.approx(np.abs(p - q).sum() / 2, abs=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_ordered_codes_follow_the_optimal_plan(seed):
    p, q = np.random.default_rng(seed).dirichlet(np.ones(6), 2)
    codes, moved = coupled(couple_ordered, np.r_[p, 0], np.r_[q, 0])
    plan = np.bincount(6 * codes + moved, minlength=36).reshape(6, 6) / ROWS
    assert plan == pytest.approx(ot.emd(p, q, ot.dist(np.arange(6.0)[:, None])), abs=0.01)


def test_blanks_are_equalised_with_the_fewest_changes():
    p, q = np.array([0.3, 0.3, 0.4]), np.array([0.2, 0.7, 0.1])
    codes, moved = coupled(couple_ordered, p, q)
    assert np.bincount(moved) / ROWS == pytest.approx(q, abs=0.01)
    assert (codes[moved == 2] == 2).all()


def test_the_barycenter_of_two_points_lies_between_them():
    points = np.eye(6)[[[0], [4]]]
    middle = barycenter_distribution(points, np.array([[0.25], [0.75]]), np.linspace(0.1, 0.9, 5))
    assert middle[0] == pytest.approx(np.eye(6)[3])

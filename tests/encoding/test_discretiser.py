import numpy as np
import pytest
from scipy.stats import ks_2samp, norm

from fairmap.encoding.binning import learn_discretiser
from fairmap.randomness import RowGenerator


def columns(seed):
    rng = np.random.default_rng(seed)
    amounts = rng.lognormal(6, 1, 3000).round()
    return [
        (rng.normal(size=3000).round(3), 3),
        (amounts * (rng.random(3000) < 0.3), 0),
        (rng.poisson(4, 3000) * 1.0, 0),
    ]


def test_ranks_and_quantiles_are_those_of_the_distribution():
    discretiser = learn_discretiser(np.random.default_rng(0).normal(size=20_000).round(4), 4)
    ranks = np.linspace(0.02, 0.98, 25)
    assert discretiser.rank(norm.ppf(ranks)) == pytest.approx(ranks, abs=0.01)
    assert discretiser.value_at(ranks, RowGenerator.numbered(0, 25)) == pytest.approx(
        norm.ppf(ranks), abs=0.05
    )


@pytest.mark.parametrize(("values", "places"), [*columns(0), *columns(1)])
def test_bins_hold_their_share_and_recoding_keeps_the_distribution(values, places):
    discretiser = learn_discretiser(values, places)
    codes = discretiser.code(values)
    assert np.bincount(codes) / len(values) == pytest.approx(np.diff(discretiser.edges), abs=0.002)
    assert (np.diff(codes[np.argsort(values)]) >= 0).all()

    wanted = np.random.default_rng(0).permutation(codes)
    moved = discretiser.recode(values, wanted, RowGenerator.numbered(0, len(values)))
    assert (discretiser.code(moved) == wanted).mean() > 0.99
    assert (moved == values)[wanted == codes].all()
    assert (moved == moved.round(places)).all()
    assert ks_2samp(moved, values, method="asymp").statistic < 0.02


def test_nothing_lies_between_a_sentinel_and_the_amounts():
    discretiser = learn_discretiser(
        np.r_[np.random.default_rng(0).integers(60, size=900), [999] * 100] * 1.0, 0
    )
    assert discretiser.snap(np.array([30.4, 200, 800])).tolist() == [30, 59, 999]
    assert discretiser.is_amount(np.array([59, 999, np.nan])).tolist() == [True, False, False]

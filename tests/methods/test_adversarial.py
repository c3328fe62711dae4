import numpy as np
import pandas as pd
import pytest
from support import ONTO_B, attack, changed, two_groups

from fairmap import WGAN, AttGAN, FairmapError, FairMapping, GANSan
from fairmap.datasets import make_lipton
from fairmap.methods.adversarial.fair_mapping import FairMappingGame
from fairmap.models.adversarial import losses, training
from fairmap.transport.generator import PlainDecoder

pytestmark = pytest.mark.slow

# Three privileged rows and one protected. D gives the first group 0.9, 0.8 and 0.7, and the other 0.4.
GUESSES, SHARES = np.array([[0.8, 0.2], [0.4, 0.6]]), np.array([0.75, 0.25])


def test_accuracy_and_ber():
    assert losses.soft_accuracy(GUESSES, SHARES) == pytest.approx((0.9 + 0.8 + 0.7 + 0.6) / 4)
    assert losses.soft_ber(GUESSES) == pytest.approx(1 - (0.8 + 0.6) / 2)
    assert losses.ber_shortfall(GUESSES) == pytest.approx(-1 / 2 + (0.8 + 0.6) / 2)


def test_mutual_information():
    joint, guessed = [0.6, 0.15, 0.1, 0.15], [0.7, 0.3, 0.7, 0.3]
    expected = sum(p * np.log(p / (s * g)) for p, s, g in zip(joint, SHARES.repeat(2), guessed, strict=True))
    assert losses.mutual_information(GUESSES, SHARES) == pytest.approx(expected, abs=1e-7)
    # Guesses that only permute the groups have no accuracy, and all the information.
    assert losses.mutual_information(np.roll(np.eye(3), 1, 1), np.full(3, 1 / 3)) == pytest.approx(
        np.log(3), abs=1e-6
    )


def test_the_critics_distance_weighs_protected_groups_by_their_rows():
    found = losses.wasserstein(np.array([5, 1, 4]), np.array([0.4, 0.4, 0.2]))
    assert found == pytest.approx(5 - (2 * 1 + 4) / 3)


class Recorded:
    """A round of play with fixed results."""

    shares = SHARES

    def changes(self):
        return np.array([0.1, 0.3])

    def confusion(self, mapped):
        return GUESSES

    def classified(self):
        return np.array([[0.95, 0.05], [0.7, 0.3]])

    def scores(self, mapped):
        return np.array({"none": [2.0, 0.5], "protected": [2.0, 1.5], "all": [1.8, 1.5]}[mapped])

    def gradient_penalty(self):
        return 0.01


@pytest.mark.parametrize(("by_accuracy", "protection", "error"), [(False, 0.2, 0.3), (True, 0.75, 0.25)])
def test_the_papers_losses(by_accuracy, protection, error):
    game = FairMappingGame(plain=True, by_accuracy=by_accuracy, with_information=True)
    weights = {"rec": 2, "c": 3, "gan": 5, "d": 7, "move": 11, "critic": 13, "d_mi": 17, "g_mi": 19}
    weights, information = (
        {f"lambda_{k}": v for k, v in weights.items()},
        losses.mutual_information(GUESSES, SHARES),
    )
    generator = 2 * 0.1 - 3 * 0.7 - 5 * 1.5 + 7 * (protection + 19 * information) + 11 * 0.3
    assert game.generator_loss(Recorded(), weights) == pytest.approx(generator)
    assert game.adversary_loss(Recorded(), weights) == pytest.approx(
        error - 17 * information + 13 * (0.1 - 0.5)
    )
    assert game.classifier_loss(Recorded(), weights) == pytest.approx(0.25)


def test_each_protected_group_covers_both_peaks():
    """The trap of the paper's Figure 1: each group lies beside one peak of the target."""
    rng = np.random.default_rng(0)
    centres = np.r_[rng.choice([-2, 2], 1500), np.full(750, -5), np.full(750, 5)]
    table = pd.DataFrame(
        {"group": np.repeat(list("BAC"), [1500, 750, 750]), "x": rng.normal(centres, 0.4).round(3)}
    )
    mapped = FairMapping(**ONTO_B, steps=900, hidden=32).fit_transform(table)["x"]
    for peak in (-2, 2):
        assert ((mapped - peak).abs() < 1.2).groupby(table["group"]).mean().between(0.35, 0.65).all()


@pytest.fixture(scope="module")
def shifted():
    rng = np.random.default_rng(0)
    parts = (
        {"x": rng.normal(3 * k, 1, 1500).round(2), "c": np.where(rng.random(1500) < 0.2 + 0.6 * k, "u", "v")}
        for k in (0, 1)
    )
    return two_groups(*parts)


def test_fair_mapping_hides_the_group_and_spares_privileged_rows(shifted):
    fitted = FairMapping(**ONTO_B, steps=600, hidden=32).fit(shifted)
    mapped = fitted.transform(shifted.drop(columns="group"))
    assert attack(mapped, shifted["group"]) > 0.42
    assert changed(shifted, mapped)[1500:].any(axis=1).mean() < 0.25
    assert not changed(shifted, fitted.adjusted(spare_privileged=True).transform(shifted))[1500:].any(
        axis=None
    )
    assert [entry["step"] for entry in fitted.history_] == list(range(50, 601, 50))


def test_the_papers_variant_leaves_a_watermark(shifted):
    fitted = FairMapping(**ONTO_B, variant="paper", trunk="apart", steps=600, hidden=32).fit(shifted)
    mapped = fitted.transform(shifted)
    assert mapped["x"][:1500].mean() > 1.5
    assert changed(shifted, mapped)["x"][1500:].mean() > 0.8


def test_wgan_reaches_the_privileged_rows(shifted):
    mapped = WGAN(**ONTO_B, steps=600, hidden=32).fit_transform(shifted)[:1500]
    assert (mapped["x"].mean(), (mapped["c"] == "u").mean() * 3) == pytest.approx((3, 2.4), abs=0.4)


def test_attgan_maps_to_any_group(shifted):
    fitted = AttGAN(**ONTO_B, steps=600, hidden=32).fit(shifted)
    assert fitted.transform(shifted)["x"][:1500].mean() > 2
    assert fitted.adjusted(wanted="A").transform(shifted)["x"][1500:].mean() < 1


@pytest.mark.parametrize("target", ["barycenter", "privileged"])
def test_gansan_hides_the_group(target, shifted):
    mapped = GANSan(**ONTO_B, target=target, steps=600, hidden=32).fit_transform(shifted)
    assert attack(mapped, shifted["group"]) > 0.35


@pytest.mark.parametrize("method", [WGAN, AttGAN, GANSan])
def test_the_baselines_have_the_papers_variant(method, shifted):
    fitted = method(**ONTO_B, variant="paper", steps=12, hidden=4).fit(shifted)
    assert isinstance(fitted.fitted_map_.steps[0].decoder, PlainDecoder)
    assert fitted.chosen_step_ == 12


def test_divergence_gives_no_table(shifted):
    with pytest.raises(FairmapError, match="diverged"):
        WGAN(**ONTO_B, steps=600, hidden=32, learning_rate=1e30).fit(shifted)


VARIANTS = [{"lambda_rec": 0.1}, {"lambda_rec": 10.0, "learning_rate": 0.003}]


def brief_fair_mapping(**settings):
    return FairMapping(sensitive="gender", label="hired", steps=12, hidden=4, random_state=0, **settings)


def test_variants_fitted_together_are_those_fitted_alone():
    table = make_lipton(600)
    together = brief_fair_mapping().fit_variants(table, VARIANTS)
    for fitted, variant in zip(together, VARIANTS, strict=True):
        alone = brief_fair_mapping(**variant).fit(table)
        assert fitted.history_ == alone.history_
        pd.testing.assert_frame_equal(fitted.transform(table), alone.transform(table))
    assert together[0].history_ != together[1].history_


def test_one_batched_computation_trains_what_separate_ones_do(monkeypatch):
    def parameters(batched):
        monkeypatch.setattr(training, "batches_runs", lambda: batched)
        maps = brief_fair_mapping(variant="paper").fit_variants(make_lipton(600), VARIANTS)
        return [np.concatenate([matrix.ravel() for matrix, _ in m.fitted_map_.steps[0].layers]) for m in maps]

    batched, separate = parameters(True), parameters(False)
    np.testing.assert_allclose(batched, separate, atol=1e-4)
    assert np.abs(batched[0] - batched[1]).max() > 1e-2


def test_variants_cannot_differ_in_their_networks():
    with pytest.raises(FairmapError, match="cannot differ in 'hidden'"):
        brief_fair_mapping().fit_variants(make_lipton(600), [{"hidden": 8}])

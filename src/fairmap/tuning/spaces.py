"""For each method: the settings to search, and the figures that it tries to raise (the paper's section 6.1.1)."""

from collections.abc import Mapping
from dataclasses import dataclass

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from fairmap.transport.partial import PARTIALS


@dataclass(frozen=True)
class Space:
    objectives: tuple[str, ...]
    settings: Mapping[str, BaseDistribution]


def _between(low: float, high: float) -> BaseDistribution:
    return FloatDistribution(low, high, log=True)


_IN_PART = {"amount": FloatDistribution(0.2, 1), "partial": CategoricalDistribution(PARTIALS)}
_SANITISER = {"alpha": FloatDistribution(0.1, 0.99)}
_FAIR_MAPPING = {
    "lambda_rec": _between(0.05, 30),
    "lambda_c": _between(0.01, 2),
    "lambda_gan": _between(0.01, 3),
    "lambda_d": _between(0.1, 5),
    "lambda_move": _between(0.01, 1),
}

SPACES = {
    "sequential": Space(
        ("fid_prot", "ber"), _IN_PART | {"walk": CategoricalDistribution(["auto", "direct", "sparing"])}
    ),
    "blind": Space(
        ("fid_priv", "ber", "pc_prot"), {"amount": FloatDistribution(0.5, 1), "margin": _between(0.02, 3)}
    ),
    "fm": Space(("fid_priv", "ber_og", "pc_prot"), _FAIR_MAPPING),
    "wgan": Space(("pc_all",), {"learning_rate": _between(1e-4, 3e-3)}),
    "attgan": Space(
        ("fid_all", "pc_shuffled"), {"lambda_rec": _between(1, 300), "lambda_c": _between(0.1, 30)}
    ),
    "gansan": Space(("fid_all", "ber"), _SANITISER),
    "gansan-om": Space(("fid_prot", "ber"), _SANITISER),
    "barycenter": Space(("fid_all", "ber"), _IN_PART | {"repair": CategoricalDistribution(["A", "B"])}),
    "dirm": Space(("fid_all", "ber"), _IN_PART),
    "dirm-om": Space(("fid_prot", "ber"), _IN_PART),
}

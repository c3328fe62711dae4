"""For each method: the settings to search, and the metrics that it tries to better (Fair Mapping, section 6.1.1)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from fairmap.transport.partial import PARTIALS

#: The metrics that every trial records, beside its objectives.
RECORDED = (
    *("chance", "ber", "ber_og", "sacc", "sacc_og", "mi", "mi_og"),
    *("pc_prot", "pc_all", "pc_shuffled", "fid_all", "fid_priv", "fid_prot", "moved_prot"),
)
#: For a repair of scores, which hides nothing and changes one column.
DECISION_OBJECTIVES = ("score_auc", "impact_ratio")


@dataclass(frozen=True)
class SearchSpace:
    objectives: tuple[str, ...]
    settings: Mapping[str, BaseDistribution]

    def objectives_under(self, given: Mapping[str, Any]) -> tuple[str, ...]:
        """A map that is trained against accuracy is searched against it too."""
        swapped = {"ber_og": "sacc_og"} if given.get("protection") == "accuracy" else {}
        return tuple(swapped.get(name, name) for name in self.objectives)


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

#: For a method that is not listed below.
DEFAULT_SPACE = SearchSpace(("fid_all", "ber"), _IN_PART)
SPACES = {
    "sequential": SearchSpace(
        ("fid_prot", "ber"), _IN_PART | {"walk": CategoricalDistribution(["auto", "direct", "sparing"])}
    ),
    "blind": SearchSpace(
        ("fid_priv", "ber", "pc_prot"), {"amount": FloatDistribution(0.5, 1), "margin": _between(0.02, 3)}
    ),
    "score": SearchSpace(DECISION_OBJECTIVES, {"amount": FloatDistribution(0.05, 1)}),
    "fm": SearchSpace(("fid_priv", "ber_og", "pc_prot"), _FAIR_MAPPING),
    "wgan": SearchSpace(("pc_all",), {"learning_rate": _between(1e-4, 3e-3)}),
    "attgan": SearchSpace(
        ("fid_all", "pc_shuffled"), {"lambda_rec": _between(1, 300), "lambda_c": _between(0.1, 30)}
    ),
    "gansan": SearchSpace(("fid_all", "ber"), _SANITISER),
    "gansan-om": SearchSpace(("fid_prot", "ber"), _SANITISER),
    "barycenter": SearchSpace(("fid_all", "ber"), _IN_PART | {"repair": CategoricalDistribution(["A", "B"])}),
    "dirm": SearchSpace(("fid_all", "ber"), _IN_PART),
    "dirm-om": SearchSpace(("fid_prot", "ber"), _IN_PART),
}

"""The settings to search and the metrics to optimise, for each method (Fair Mapping, section 6.1.1)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from fairmap.transport.partial import PARTIALS

#: The metrics that a trial records in addition to its objectives. A trial of a score repair records none of them.
RECORDED = (
    *("chance", "ber", "ber_og", "sacc", "sacc_og", "mi", "mi_og"),
    *("pc_prot", "pc_all", "pc_shuffled", "fid_all", "fid_priv", "fid_prot", "moved_prot"),
)
#: The objectives of a score repair. It changes only the score and does not hide the group, so no attacker judges it.
DECISION_OBJECTIVES = ("score_auc", "impact_ratio")


@dataclass(frozen=True)
class SearchSpace:
    """The names of the metrics to optimise, and the range to search for each setting."""

    objectives: tuple[str, ...]
    settings: Mapping[str, BaseDistribution]

    def objectives_under(self, given: Mapping[str, Any]) -> tuple[str, ...]:
        """Return the objectives for a map with the `given` settings.

        A map with `protection="accuracy"` is trained against the attacker's plain accuracy, so the search optimises
        that too, in place of the balanced error.
        """
        swapped = {"ber_og": "sacc_og"} if given.get("protection") == "accuracy" else {}
        return tuple(swapped.get(name, name) for name in self.objectives)


def _log_uniform(low: float, high: float) -> BaseDistribution:
    return FloatDistribution(low, high, log=True)


_PARTIAL_REPAIR = {"amount": FloatDistribution(0.2, 1), "partial": CategoricalDistribution(PARTIALS)}
_SANITISER = {"alpha": FloatDistribution(0.1, 0.99)}
_FAIR_MAPPING = {
    "lambda_rec": _log_uniform(0.05, 30),
    "lambda_c": _log_uniform(0.01, 2),
    "lambda_gan": _log_uniform(0.01, 3),
    "lambda_d": _log_uniform(0.1, 5),
    "lambda_move": _log_uniform(0.01, 1),
}

#: The search space of any method that is not in `SPACES`.
DEFAULT_SPACE = SearchSpace(("fid_all", "ber"), _PARTIAL_REPAIR)
SPACES = {
    "sequential": SearchSpace(
        ("fid_prot", "ber"),
        _PARTIAL_REPAIR | {"walk": CategoricalDistribution(["auto", "direct", "sparing"])},
    ),
    "blind": SearchSpace(
        ("fid_priv", "ber", "pc_prot"), {"amount": FloatDistribution(0.5, 1), "margin": _log_uniform(0.02, 3)}
    ),
    "score": SearchSpace(DECISION_OBJECTIVES, {"amount": FloatDistribution(0.05, 1)}),
    "fm": SearchSpace(("fid_priv", "ber_og", "pc_prot"), _FAIR_MAPPING),
    "wgan": SearchSpace(("pc_all",), {"learning_rate": _log_uniform(1e-4, 3e-3)}),
    "attgan": SearchSpace(
        ("fid_all", "pc_shuffled"), {"lambda_rec": _log_uniform(1, 300), "lambda_c": _log_uniform(0.1, 30)}
    ),
    "gansan": SearchSpace(("fid_all", "ber"), _SANITISER),
    "gansan-om": SearchSpace(("fid_prot", "ber"), _SANITISER),
    "barycenter": SearchSpace(
        ("fid_all", "ber"), _PARTIAL_REPAIR | {"repair": CategoricalDistribution(["A", "B"])}
    ),
    "dirm": SearchSpace(("fid_all", "ber"), _PARTIAL_REPAIR),
    "dirm-om": SearchSpace(("fid_prot", "ber"), _PARTIAL_REPAIR),
}

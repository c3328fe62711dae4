"""Map a table about people so that nobody can infer the sensitive attribute."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fairmap.messages import FairmapError

if TYPE_CHECKING:
    from fairmap.methods.adversarial import WGAN as WGAN
    from fairmap.methods.adversarial import AttGAN as AttGAN
    from fairmap.methods.adversarial import FairMapping as FairMapping
    from fairmap.methods.adversarial import GANSan as GANSan
    from fairmap.methods.barycenter import BarycenterRepair as BarycenterRepair
    from fairmap.methods.blind import BlindMap as BlindMap
    from fairmap.methods.certified import CertifiedMap as CertifiedMap
    from fairmap.methods.classifier import FairClassifier as FairClassifier
    from fairmap.methods.decision import DecisionRepair as DecisionRepair
    from fairmap.methods.population import PopulationMatching as PopulationMatching
    from fairmap.methods.quantile import QuantileRepair as QuantileRepair
    from fairmap.methods.registry import load as load
    from fairmap.methods.score import ScoreRepair as ScoreRepair
    from fairmap.methods.sequential import SequentialMap as SequentialMap
    from fairmap.workflows.audit import audit as audit
    from fairmap.workflows.fliptest import fliptest as fliptest
    from fairmap.workflows.run import run as run
    from fairmap.workflows.search import search as search

__version__ = "0.4.0"

# The module that defines each public name. A module is imported only when its name is first used, so that `fairmap
# --help` does not have to wait for pandas and scikit-learn.
_DEFINING_MODULES = {
    "AttGAN": "methods.adversarial",
    "FairMapping": "methods.adversarial",
    "GANSan": "methods.adversarial",
    "WGAN": "methods.adversarial",
    "BarycenterRepair": "methods.barycenter",
    "BlindMap": "methods.blind",
    "CertifiedMap": "methods.certified",
    "DecisionRepair": "methods.decision",
    "FairClassifier": "methods.classifier",
    "PopulationMatching": "methods.population",
    "QuantileRepair": "methods.quantile",
    "ScoreRepair": "methods.score",
    "SequentialMap": "methods.sequential",
    "audit": "workflows.audit",
    "fliptest": "workflows.fliptest",
    "load": "methods.registry",
    "run": "workflows.run",
    "search": "workflows.search",
}
__all__ = ["FairmapError"]
__all__ += list(_DEFINING_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module 'fairmap' has no attribute {name!r}")
    return getattr(import_module(f"fairmap.{_DEFINING_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

"""Map a table about people so that nobody can infer the sensitive attribute."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fairmap.messages import FairmapError

if TYPE_CHECKING:
    from fairmap.api.audit import audit as audit
    from fairmap.api.fliptest import fliptest as fliptest
    from fairmap.api.run import run as run
    from fairmap.methods.registry import load as load
    from fairmap.methods.sequential import SequentialMap as SequentialMap

__version__ = "0.1.0"

# Imported on first use, so that `fairmap --help` does not wait for pandas and scikit-learn.
_HOMES = {
    "SequentialMap": "methods.sequential",
    "audit": "api.audit",
    "fliptest": "api.fliptest",
    "load": "methods.registry",
    "run": "api.run",
}
__all__ = ["FairmapError"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fairmap' has no attribute {name!r}")
    return getattr(import_module(f"fairmap.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

"""Map a table about people so that nobody can infer the sensitive attribute."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fairmap.messages import FairmapError

if TYPE_CHECKING:
    from fairmap.methods.registry import load
    from fairmap.methods.sequential import SequentialMap

__version__ = "0.1.0"
__all__ = ["FairmapError", "SequentialMap", "load"]

# Imported on first use, so that `fairmap --help` does not wait for pandas and scikit-learn.
_HOMES = {
    "SequentialMap": "fairmap.methods.sequential",
    "load": "fairmap.methods.registry",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fairmap' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

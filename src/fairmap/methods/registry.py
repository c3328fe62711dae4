"""The methods by name, and loading a saved one."""

from dataclasses import asdict
from os import PathLike
from typing import Any

import numpy as np

from fairmap.messages import FairmapError, listed, quoted
from fairmap.methods.adversarial import WGAN, AttGAN, FairMapping, GANSan
from fairmap.methods.barycenter import BarycenterRepair
from fairmap.methods.base import BaseMap
from fairmap.methods.blind import BlindMap
from fairmap.methods.quantile import QuantileRepair
from fairmap.methods.sequential import SequentialMap
from fairmap.randomness import Draws
from fairmap.storage.mapfile import damaged, read_map

#: Each `--method`: its class, and the settings that the name implies.
METHODS: dict[str, tuple[type[BaseMap[Any]], dict[str, Any]]] = {
    "sequential": (SequentialMap, {}),
    "blind": (BlindMap, {}),
    "fm": (FairMapping, {}),
    "wgan": (WGAN, {}),
    "attgan": (AttGAN, {}),
    "gansan": (GANSan, {"target": "barycenter"}),
    "gansan-om": (GANSan, {"target": "privileged"}),
    "barycenter": (BarycenterRepair, {}),
    "dirm": (QuantileRepair, {"target": "barycenter"}),
    "dirm-om": (QuantileRepair, {"target": "privileged"}),
}


def make_map(method: str, **settings: Any) -> BaseMap[Any]:
    if method not in METHODS:
        raise FairmapError(f"There is no method {quoted(method)}. The methods are {listed(METHODS)}.")
    cls, implied = METHODS[method]
    known = cls().get_params()
    if unknown := [name for name in settings if name not in known]:
        own = [name for name in known if name not in BaseMap().get_params()]
        raise FairmapError(
            f"The method {quoted(method)} has no setting {listed(unknown)}. Its own are: {listed(own) or 'none'}."
        )
    made = cls(**implied | settings)
    made._check_settings()
    return made


def method_name(fitted: BaseMap[Any]) -> str:
    return next(
        name
        for name, (cls, implied) in METHODS.items()
        if isinstance(fitted, cls) and all(getattr(fitted, key) == value for key, value in implied.items())
    )


def describe(fitted: BaseMap[Any]) -> dict[str, Any]:
    """The method's name, its settings and what it says of its fit. Never the seed."""
    settings = {name: value for name, value in fitted.settings().items() if value is not None}
    plain = {
        name: value if isinstance(value, str | int | float) else str(value)
        for name, value in settings.items()
    }
    return {"method": method_name(fitted)} | plain | fitted.facts()


def load(path: str | PathLike[str]) -> BaseMap[Any]:
    """Read a map that `save`, `fairmap fit` or `fairmap run` wrote. No code in the file is run."""
    saved = read_map(path)
    classes = {cls.__name__: cls for cls, _ in METHODS.values()}
    try:
        fitted = classes[saved.estimator](**asdict(saved.schema.roles), **saved.settings)
        fitted._adopt(saved.schema, saved.model, int(saved.seed), saved.transport_cost)
        fitted._check_settings()
        # A trial row for each group finds arrays of the wrong shape now, and not halfway through a table.
        groups = np.arange(len(saved.schema.groups))
        rows = np.zeros((len(groups), len(saved.schema.columns)))
        fitted.mapped_values(rows, groups, Draws.numbered(0, len(rows)))
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, MemoryError) as error:
        raise damaged(path, "its parts do not fit together") from error
    return fitted

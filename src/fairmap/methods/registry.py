"""Look up the methods by name, and load saved maps."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, TypeVar

from fairmap.messages import FairmapError, listed, quoted
from fairmap.methods.adversarial import WGAN, AttGAN, FairMapping, GANSan
from fairmap.methods.barycenter import BarycenterRepair
from fairmap.methods.base import BaseMap
from fairmap.methods.blind import BlindMap
from fairmap.methods.certified import CertifiedMap
from fairmap.methods.decision import DecisionRepair
from fairmap.methods.estimator import TableEstimator
from fairmap.methods.map_estimator import MapEstimator
from fairmap.methods.quantile import QuantileRepair
from fairmap.methods.score import ScoreRepair
from fairmap.methods.sequential import SequentialMap
from fairmap.storage.mapfile import damaged, read_map

#: For each value of `--method`: the estimator's class, and the settings that the name implies.
METHODS: dict[str, tuple[type[MapEstimator], dict[str, Any]]] = {
    "sequential": (SequentialMap, {}),
    "blind": (BlindMap, {}),
    "certified": (CertifiedMap, {}),
    "score": (ScoreRepair, {}),
    "decision": (DecisionRepair, {}),
    "fm": (FairMapping, {}),
    "wgan": (WGAN, {}),
    "attgan": (AttGAN, {}),
    "gansan": (GANSan, {"target": "barycenter"}),
    "gansan-om": (GANSan, {"target": "privileged"}),
    "barycenter": (BarycenterRepair, {}),
    "dirm": (QuantileRepair, {"target": "barycenter"}),
    "dirm-om": (QuantileRepair, {"target": "privileged"}),
}


#: The method that only `run` has, because it makes a table and no map.
POPULATION = "population"
Estimator = TypeVar("Estimator", bound=TableEstimator)


def make_map(method: str, **settings: Any) -> MapEstimator:
    """Return an unfitted estimator for a name in `METHODS`, after checking the names and values of `settings`."""
    if method == POPULATION:
        raise FairmapError(
            f"The method {quoted(method)} makes a table and no map, so only `run` takes it. "
            "For a map that can be applied to later rows, use 'sequential'."
        )
    if method not in METHODS:
        raise FairmapError(
            f"There is no method {quoted(method)}. The methods are {listed([POPULATION, *METHODS])}."
        )
    cls, implied = METHODS[method]
    return configured(cls, method, implied | settings)


def configured(cls: type[Estimator], method: str, settings: Mapping[str, Any]) -> Estimator:
    """Return `cls(**settings)`, after checking the settings. `method` names the class in messages."""
    known = cls().get_params()
    if unknown := [name for name in settings if name not in known]:
        specific = [name for name in known if name not in BaseMap().get_params()]
        raise FairmapError(
            f"The method {quoted(method)} has no setting {listed(unknown)}. "
            f"The settings specific to this method are: {listed(specific) or 'none'}."
        )
    estimator = cls(**settings)
    estimator.check_settings()
    return estimator


def method_name(fitted: MapEstimator) -> str:
    """Return the name in `METHODS` that matches an estimator's class and settings.

    An unregistered class takes the name of its nearest registered base class. If it has none, its class name is used.
    """
    names = (
        name
        for base in type(fitted).__mro__
        for name, (cls, implied) in METHODS.items()
        if cls is base and all(getattr(fitted, key) == value for key, value in implied.items())
    )
    return next(names, type(fitted).__name__)


def describe(fitted: MapEstimator) -> dict[str, Any]:
    """Return the method's name, its settings and the facts about its fit. The seed is secret and never included."""
    settings = {name: value for name, value in fitted.settings().items() if value is not None}
    plain = {
        name: value if isinstance(value, str | int | float) else str(value)
        for name, value in settings.items()
    }
    return {"method": method_name(fitted)} | plain | fitted.facts()


def load(path: str | PathLike[str]) -> MapEstimator:
    """Read a map that `save`, ``fairmap fit`` or ``fairmap run`` wrote. Loading never runs code from the file.

    Parameters
    ----------
    path : str or path-like
        A map file from this release of fairmap or an earlier one.

    Returns
    -------
    MapEstimator
        A fitted map of the class that saved it. A map that was saved by your own subclass is loaded as its nearest base
        class in fairmap, and produces the same rows.

    Examples
    --------
    >>> from fairmap import QuantileRepair, load
    >>> from fairmap.datasets import make_lipton
    >>> QuantileRepair(sensitive="gender", privileged="man").fit(make_lipton(300)).save("hiring.fairmap")
    >>> load("hiring.fairmap").groups_
    [('man',), ('woman',)]
    """
    saved = read_map(path)
    classes = {cls.__name__: cls for cls, _ in METHODS.values()}
    try:
        cls = next((classes[name] for name in saved.provenance.estimators if name in classes), BaseMap)
        fitted = cls.from_fitted_map(saved)
        fitted.check_settings()
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise damaged(path, "its parts do not fit together") from error
    return fitted

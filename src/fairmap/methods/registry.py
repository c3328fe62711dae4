"""The methods by name, and loading a saved one."""

from os import PathLike
from typing import Any

from fairmap.messages import FairmapError, listed, quoted
from fairmap.methods.adversarial import WGAN, AttGAN, FairMapping, GANSan
from fairmap.methods.barycenter import BarycenterRepair
from fairmap.methods.base import BaseMap
from fairmap.methods.blind import BlindMap
from fairmap.methods.certified import CertifiedMap
from fairmap.methods.quantile import QuantileRepair
from fairmap.methods.score import ScoreRepair
from fairmap.methods.sequential import SequentialMap
from fairmap.methods.settings import check_settings
from fairmap.storage.mapfile import damaged, read_map

#: Each `--method`: its class, and the settings that the name implies.
METHODS: dict[str, tuple[type[BaseMap], dict[str, Any]]] = {
    "sequential": (SequentialMap, {}),
    "blind": (BlindMap, {}),
    "certified": (CertifiedMap, {}),
    "score": (ScoreRepair, {}),
    "fm": (FairMapping, {}),
    "wgan": (WGAN, {}),
    "attgan": (AttGAN, {}),
    "gansan": (GANSan, {"target": "barycenter"}),
    "gansan-om": (GANSan, {"target": "privileged"}),
    "barycenter": (BarycenterRepair, {}),
    "dirm": (QuantileRepair, {"target": "barycenter"}),
    "dirm-om": (QuantileRepair, {"target": "privileged"}),
}


def make_map(method: str, **settings: Any) -> BaseMap:
    if method not in METHODS:
        raise FairmapError(f"There is no method {quoted(method)}. The methods are {listed(METHODS)}.")
    cls, implied = METHODS[method]
    known = cls().get_params()
    if unknown := [name for name in settings if name not in known]:
        particular = [name for name in known if name not in BaseMap().get_params()]
        raise FairmapError(
            f"The method {quoted(method)} has no setting {listed(unknown)}. "
            f"Its own are: {listed(particular) or 'none'}."
        )
    made = cls(**implied | settings)
    check_settings(made, made.choices)
    return made


def method_name(fitted: BaseMap) -> str:
    """A class that is not registered goes by its nearest registered base, or else by its own name."""
    names = (
        name
        for base in type(fitted).__mro__
        for name, (cls, implied) in METHODS.items()
        if cls is base and all(getattr(fitted, key) == value for key, value in implied.items())
    )
    return next(names, type(fitted).__name__)


def describe(fitted: BaseMap) -> dict[str, Any]:
    """The method's name, its settings and what it says of its fit. Never the seed."""
    settings = {name: value for name, value in fitted.settings().items() if value is not None}
    plain = {
        name: value if isinstance(value, str | int | float) else str(value)
        for name, value in settings.items()
    }
    return {"method": method_name(fitted)} | plain | fitted.facts()


def load(path: str | PathLike[str]) -> BaseMap:
    """Read a map that `save`, ``fairmap fit`` or ``fairmap run`` wrote. No code in the file is run.

    Parameters
    ----------
    path : path
        A map file of this release or an earlier one.

    Returns
    -------
    A fitted map of the class that saved it. One of your own subclass comes back as its nearest base in fairmap,
    and gives the same rows.

    Examples
    --------
    >>> from fairmap import QuantileRepair, load
    >>> from fairmap.datasets import make_lipton
    >>> QuantileRepair(sensitive="gender", privileged="man").fit(make_lipton(300)).save("hiring.fairmap")
    >>> load("hiring.fairmap").groups_
    [('man',), ('woman',)]
    """
    saved, classes = read_map(path), {cls.__name__: cls for cls, _ in METHODS.values()}
    try:
        cls = next((classes[name] for name in saved.provenance.estimators if name in classes), BaseMap)
        fitted = cls.from_fitted_map(saved)
        check_settings(fitted, fitted.choices)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise damaged(path, "its parts do not fit together") from error
    return fitted

"""The registry of the classes that a map file may contain. Loading a map builds only registered classes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypeVar, dataclass_transform

T = TypeVar("T")
_TAGS = {"op", "type", "version"}  # keys that the file format reserves for identifying a class


class Layout(NamedTuple):
    """How the instances of one class are written in a map file."""

    name: str
    version: int | None  # a step has a version; the parts that it is made of have None
    keys: dict[str, str]  # attribute name -> its key in the file
    added: Mapping[str, Any]  # key that older files lack -> the value to use for those files


LAYOUTS: dict[type[Any], Layout] = {}


@dataclass_transform(frozen_default=True, eq_default=False)
def stored(
    name: str, version: int | None = None, *, keys: Mapping[str, str] = {}, added: Mapping[str, Any] = {}
) -> Callable[[type[T]], type[T]]:
    """Return a decorator that turns a class into a frozen dataclass and registers it for saving.

    Every tunable number that affects a map's output must be a field, so that it is saved. A field's default value is
    used only in fitting, never in loading.

    Parameters
    ----------
    name : str
        The name of the class in map files. It is independent of the Python name, which may therefore change.
    version : int, optional
        The version of a step. The parts of a step have no version.
    keys : dict, optional
        The key in the file for each field that is not saved under its Python name. When you rename a field, list its
        old name here.
    added : dict, optional
        For each key that older files lack, the value with which those files produce the same rows as before.
    """

    def register(cls: Any) -> Any:
        """Make the class a dataclass, check that its name and keys are free, and add it to `LAYOUTS`."""
        cls = dataclass(frozen=True, eq=False)(cls)
        for other, layout in LAYOUTS.items():
            if layout[:2] == (name, version) and other.__qualname__ != cls.__qualname__:
                raise ValueError(
                    f"The class {other.__qualname__} is already stored as {name!r}. Choose another name."
                )
        if reserved := {keys.get(field.name, field.name) for field in fields(cls)} & _TAGS:
            raise ValueError(
                f"The key {reserved.pop()!r} is reserved in map files. Use `keys` to save that field under another key."
            )
        LAYOUTS[cls] = Layout(
            name, version, {field.name: keys.get(field.name, field.name) for field in fields(cls)}, added
        )
        return cls

    return register

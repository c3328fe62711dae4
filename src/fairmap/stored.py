"""The types that a map file may hold, under names of their own. Loading builds these and no others."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypeVar, dataclass_transform

T = TypeVar("T")
_TAGS = {"op", "type", "version"}


class Layout(NamedTuple):
    name: str
    version: int | None  # a step has one; its parts do not
    keys: dict[str, str]  # each attribute's key in the file
    added: Mapping[str, Any]  # the keys that older files lack, with the values that they stand for


LAYOUTS: dict[type[Any], Layout] = {}


@dataclass_transform(frozen_default=True, eq_default=False)
def stored(
    name: str, version: int | None = None, *, keys: Mapping[str, str] = {}, added: Mapping[str, Any] = {}
) -> Callable[[type[T]], type[T]]:
    """Make a frozen dataclass that is saved under `name`, whatever the class is called.

    A field is saved under its own name, unless `keys` gives another, as it must once the field is renamed.
    Every tunable number that the output depends on is a field. A default serves fitting only: files hold all fields,
    and a field that is newer than some files names in `added` the value under which those give the rows that they gave.
    """

    def register(cls: Any) -> Any:
        cls = dataclass(frozen=True, eq=False)(cls)
        for other, layout in LAYOUTS.items():
            if layout[:2] == (name, version) and other.__qualname__ != cls.__qualname__:
                raise ValueError(f"{other.__qualname__} is already stored as {name!r}. Choose another name.")
        if taken := {keys.get(field.name, field.name) for field in fields(cls)} & _TAGS:
            raise ValueError(
                f"A map file has its own use for the key {taken.pop()!r}. Give another in `keys`."
            )
        LAYOUTS[cls] = Layout(
            name, version, {field.name: keys.get(field.name, field.name) for field in fields(cls)}, added
        )
        return cls

    return register

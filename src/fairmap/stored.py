"""The fitted records that a map file may hold. Loading builds these classes and no others."""

from dataclasses import dataclass
from typing import TypeVar, dataclass_transform

T = TypeVar("T")

RECORDS: dict[str, type] = {}


@dataclass_transform(frozen_default=True, eq_default=False)
def stored(cls: type[T]) -> type[T]:
    """Make a frozen dataclass that can be saved. Its name and its fields' names are part of the format."""
    RECORDS[cls.__name__] = cls
    return dataclass(frozen=True, eq=False)(cls)

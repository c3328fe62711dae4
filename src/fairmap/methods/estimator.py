"""The keywords that every method shares: the roles of the columns, the reading of ambiguous text, and the seed."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from fairmap.methods.settings import BOOLEAN, Constraints
from fairmap.table.table import Table

Name = str | int
Names = Name | Sequence[Name] | None

# The sections of a numpydoc docstring in their order, and those to which a subclass adds its parent's entries.
_SECTIONS = ("", "Parameters", "Attributes", "References", "Examples")
_INHERITED_SECTIONS = ("Parameters", "Attributes")


@dataclass(kw_only=True, eq=False, repr=False)
class TableEstimator(BaseEstimator):
    """The base class of all methods. A subclass's docstring gets the parameters and attributes that it inherits.

    Parameters
    ----------
    sensitive : str, int or list of them
        The column whose groups should be hidden, such as sex. With several columns, each combination of their values
        is a group. Leave it out if you pass `sensitive_features` to `fit` instead.
    privileged : value or list of values, optional
        The privileged group's value in each sensitive column. The other groups are called protected. The default is
        the group with the highest favourable rate among those with a fifth of the rows, or else the largest group.
    cut : dict, optional
        Cut points that divide a numeric sensitive column into bands, such as ``{"age": [25, 60]}``.
    group : dict, optional
        Merges a sensitive column's values or bands into named groups, such as ``{"race": {"White": ["White"]}}``. The
        values that are not listed form the group "other".
    continuous : str, int or list of them, optional
        Sensitive columns that are amounts, such as age. They need not be listed in `sensitive` too. Each is cut into
        narrow bands, of which the middle one is privileged, and the audit attacks it by regression.
    label : str or int, optional
        The column that holds the outcome. It is carried, and may be absent when the map is applied.
    favourable : value, optional
        The value of the label that is the good outcome.
    map_label : bool, default=False
        Map the label too, instead of carrying it.
    id : str or int, optional
        A column that identifies each row or person. It is carried. A row's random numbers then depend only on its id
        and the seed.
    weight : str or int, optional
        A column of survey weights. It is carried, and the groups' weighted distributions are made equal.
    keep : str, int or list of them, optional
        Columns to carry. They play no part in the mapping, so they may still reveal the group.
    drop : str, int or list of them, optional
        Columns to leave out of the output.
    categorical, numeric : str, int or list of them, optional
        Columns to treat as unordered categories, or as continuous numbers, instead of detecting their kind.
    decimal : {".", ","}, optional
        The decimal mark, for ambiguous text such as ``1,234``.
    date_order : {"day-first", "month-first"}, optional
        The order of day and month, for ambiguous text such as ``01/02/2024``.
    keep_sensitive : bool, default=False
        Leave the sensitive columns in the output.
    random_state : int or RandomState, optional
        The seed. By default an unguessable seed is drawn. A saved map stores it.
    """

    sensitive: Names = None
    privileged: Any = None
    cut: Mapping[Name, float | Sequence[float]] | None = None
    group: Mapping[Name, Mapping[str, Any]] | None = None
    continuous: Names = None
    label: Name | None = None
    favourable: Any = None
    map_label: bool = False
    id: Name | None = None
    weight: Name | None = None
    keep: Names = None
    drop: Names = None
    categorical: Names = None
    numeric: Names = None
    decimal: str | None = None
    date_order: str | None = None
    keep_sensitive: bool = False
    random_state: int | np.random.RandomState | None = None

    #: The values that each keyword may take. A class declares only its own keywords, and inherits the others.
    parameter_constraints: ClassVar[Constraints] = {"map_label": BOOLEAN, "keep_sensitive": BOOLEAN}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        parent = next(base for base in cls.__mro__[1:] if issubclass(base, TableEstimator))
        cls.__doc__ = _with_inherited_sections(cls.__doc__ or "", parent.__doc__ or "")
        cls.parameter_constraints = parent.parameter_constraints | cls.parameter_constraints

    def check_settings(self) -> None:
        """Raise `FairmapError` if a keyword has an invalid value."""
        for name, constraint in self.parameter_constraints.items():
            constraint.check(name, getattr(self, name))

    def role_settings(self, table: Table, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return the keywords `settings`, with any roles that this method gives to the table's columns by itself."""
        return dict(settings)


def _with_inherited_sections(docstring: str, parents_docstring: str) -> str:
    """Return a numpydoc `docstring` with the parent's Parameters and Attributes appended to those sections."""
    sections, inherited = _sections(docstring), _sections(parents_docstring)
    for name in _INHERITED_SECTIONS:
        sections[name] = "\n".join(filter(None, [sections.get(name), inherited.get(name)]))
    names = [name for name in dict.fromkeys([*_SECTIONS, *sections]) if sections.get(name)]
    return "\n\n".join(f"{name}\n{'-' * len(name)}\n{sections[name]}".lstrip() for name in names)


def _sections(docstring: str) -> dict[str, str]:
    """Split a numpydoc docstring into {heading: text}. The text before the first heading has the key ""."""
    parts = ["", *re.split(r"^(\w[\w ]*)\n-{3,}$", inspect.cleandoc(docstring), flags=re.MULTILINE)]
    return {name: text.strip("\n") for name, text in zip(parts[::2], parts[1::2], strict=True)}

"""The roles that the user gives to columns, such as sensitive, label or id, and the matching of column names."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

import pandas as pd

from fairmap.files.surveys import companion_of
from fairmap.files.values import as_text
from fairmap.limits import MOST_COLUMNS, check_column_count
from fairmap.messages import FairmapError, listed, printable, quoted
from fairmap.stored import stored
from fairmap.table.text.words import word_key

#: A column may have at most one of these roles.
EXCLUSIVE_ROLES = ("sensitive", "label", "id", "weight", "keep", "fixed", "drop")


def as_list(value: Any) -> list[Any]:
    """Normalise an option to a list: None gives an empty list, and a string or a scalar gives a list of one item."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


@lru_cache(maxsize=4 * MOST_COLUMNS)
def _without_separators(name: str) -> str:
    """Normalise a column name by removing case and the separators between its words.

    "Years Of Education" then equals "years_of_education". A separator between two digits is kept, so "1.5" differs from
    "15".
    """
    return re.sub(r"(?<=[^\W\d_])[\s_.-]+(?=[^\W_])|(?<=\d)[\s_.-]+(?=[^\W\d_])", "", word_key(name))


class Header:
    """A table's column names, with tolerant look-up.

    `labels` maps each name, as text, to the frame's own column label, which need not be a string.
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        """Index the frame's column names. Raises FairmapError if a name is repeated, or if there are too many."""
        self.labels: dict[str, Hashable] = {str(label): label for label in frame.columns}
        if len(self.labels) < len(frame.columns):
            duplicates = [name for name, count in Counter(map(str, frame.columns)).items() if count > 1]
            raise FairmapError(
                f"More than one column is named {listed(duplicates)}. Give each column a unique name."
            )
        check_column_count(len(self.labels))

    def find(self, name: object) -> str | None:
        """Return the name of the column that `name` refers to, or None if there is no match or an ambiguous one.

        An exact match is tried first. Next come a match with control characters escaped, as fairmap prints them, a
        match that ignores case and extra whitespace, and one that also ignores the separators between words.
        """
        if str(name) in self.labels:
            return str(name)
        for normalise in (printable, word_key, _without_separators):
            if matches := [label for label in self.labels if normalise(label) == normalise(str(name))]:
                return matches[0] if len(matches) == 1 else None
        return None

    def require(self, name: object, purpose: str) -> str:
        """Return the result of `find`, or raise FairmapError. `purpose` says in the error why the column is needed."""
        if (column_name := self.find(name)) is not None:
            return column_name
        guess = get_close_matches(str(name), list(self.labels), n=1)
        hint = f" Did you mean {quoted(guess[0])}?" if guess else ""
        raise FairmapError(
            f"The table has no column {quoted(name)} ({purpose}).{hint} Its columns are "
            f"{listed(self.labels)}."
        )


@stored("roles", added={"weight": None, "continuous": [], "group_probabilities": {"pairs": []}})
class Roles:
    """The validated role options of a map. Every column name is spelled exactly as in the training table."""

    sensitive: list[str]
    privileged: list[str]
    cut: dict[str, list[float]]
    group: dict[str, dict[str, list[str]]]
    label: str | None
    favourable: str | None
    id: str | None
    keep: list[str]
    fixed: list[str]
    drop: list[str]
    categorical: list[str]
    numeric: list[str]
    map_label: bool
    weight: str | None
    continuous: list[str]  # The sensitive columns that are amounts.
    group_probabilities: dict[str, str]  # Each group's name -> the column of its probability.

    @classmethod
    def resolve(cls, header: Header, options: Mapping[str, Any]) -> "Roles":
        """Build the roles from the user's keyword `options`, matching each column name against `header`.

        Raises FairmapError if a column does not exist, if it has conflicting roles, or if the options are inconsistent.
        """
        names = {
            role: list(
                dict.fromkeys(header.require(name, f"`{role}`") for name in as_list(options.get(role)))
            )
            for role in (*EXCLUSIVE_ROLES, "categorical", "numeric", "continuous")
        }
        names["sensitive"] += [name for name in names["continuous"] if name not in names["sensitive"]]
        _add_companions(header, names, maps_label=bool(options.get("map_label")))
        _refuse_overlap(names, EXCLUSIVE_ROLES)
        _refuse_overlap(names, ("categorical", "numeric"))
        for role in ("label", "id", "weight"):
            if len(names[role]) > 1:
                raise FairmapError(f"`{role}` takes one column, not {listed(names[role])}.")
        label, id_column, weight = (next(iter(names.pop(role)), None) for role in ("label", "id", "weight"))
        cut, group = (
            {header.require(name, f"`{role}`"): value for name, value in (options.get(role) or {}).items()}
            for role in ("cut", "group")
        )
        favourable = options.get("favourable")
        roles = cls(
            **names,
            privileged=[as_text(value) for value in as_list(options.get("privileged"))],
            cut={name: sorted(set(map(float, as_list(points)))) for name, points in cut.items()},
            group={
                name: {str(title): list(map(as_text, as_list(values))) for title, values in merges.items()}
                for name, merges in group.items()
            },
            label=label,
            favourable=None if favourable is None else as_text(favourable),
            id=id_column,
            weight=weight,
            map_label=bool(options.get("map_label")),
            group_probabilities=_probability_columns(header, options.get("group_probabilities")),
        )
        roles._check()
        return roles

    def _check(self) -> None:
        """Raise FairmapError if the options contradict one another, or if one needs another that is not set."""
        if self.group_probabilities and (self.continuous or self.cut or len(self.sensitive) > 1):
            raise FairmapError(
                "Beside `group_probabilities`, `sensitive` may name only one column, which holds the true group of the "
                "rows where that is known."
            )
        # `privileged` may omit the continuous columns. Each then uses the band that contains its median.
        counts = 0, len(self.sensitive), len(self.sensitive) - len(self.continuous)
        if self.sensitive and len(self.privileged) not in counts:
            raise FairmapError(
                f"Give one `privileged` value for each sensitive column, in order: {listed(self.sensitive)}."
            )
        if stray := [name for name in [*self.cut, *self.group] if name not in self.sensitive]:
            raise FairmapError(
                f"`cut` and `group` apply only to sensitive columns. Add {quoted(stray[0])} to `sensitive`."
            )
        if self.label is None and (self.map_label or self.favourable is not None):
            raise FairmapError("`favourable` and `map_label=True` need a label column. Name it with `label`.")

    @property
    def carried(self) -> list[str]:
        """The columns that are copied to the output unchanged, and are not inputs to the map."""
        label = None if self.map_label else self.label
        return [name for name in (self.id, self.weight, *self.keep, label) if name is not None]

    def declared(self, name: str) -> str | None:
        """Return "categorical" or "numeric" if the user has set the column's type, and None otherwise."""
        return "categorical" if name in self.categorical else "numeric" if name in self.numeric else None


def _probability_columns(header: Header, given: Any) -> dict[str, str]:
    """Return the column of each group's probability. A list of columns names the groups after their columns."""
    pairs = given.items() if isinstance(given, Mapping) else ((name, name) for name in as_list(given))
    columns = {as_text(group): header.require(name, "`group_probabilities`") for group, name in pairs}
    if len(set(columns.values())) < len(columns):
        raise FairmapError("`group_probabilities` gives two groups the same column. Give each group its own.")
    return columns


def _add_companions(header: Header, names: dict[str, list[str]], *, maps_label: bool) -> None:
    """Give each companion column of missing codes a role that follows from the role of its survey column.

    `names` maps each role to its columns, and is updated in place. A companion keeps any role that the user gave it.
    """
    companion_roles = {
        "sensitive": "drop",
        "drop": "drop",
        "fixed": "fixed",
        "keep": "keep",
        "id": "keep",
        "weight": "keep",
    }
    named = {name for role in EXCLUSIVE_ROLES for name in names[role]}
    for role, companion_role in (companion_roles | ({} if maps_label else {"label": "keep"})).items():
        companions = [companion_of(name) for name in names[role]]
        names[companion_role] += [name for name in companions if name in header.labels and name not in named]


def _refuse_overlap(names: Mapping[str, list[str]], roles: Sequence[str]) -> None:
    """Raise FairmapError if a column has more than one of the `roles`."""
    seen: dict[str, str] = {}
    for role in roles:
        for name in names[role]:
            if seen.setdefault(name, role) != role:
                raise FairmapError(
                    f"Column {quoted(name)} is both `{seen[name]}` and `{role}`. "
                    "Give it only one of these roles."
                )

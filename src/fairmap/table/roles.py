"""What the user has said each column is for."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

import pandas as pd

from fairmap.files.missing_codes import companion_of
from fairmap.files.values import as_text
from fairmap.limits import MOST_COLUMNS
from fairmap.messages import FairmapError, listed, printable, quoted
from fairmap.stored import stored
from fairmap.table.text.words import word_key

EXCLUSIVE_ROLES = ("sensitive", "label", "id", "weight", "keep", "fixed", "drop")


def as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


@lru_cache(maxsize=4 * MOST_COLUMNS)
def _joined(name: str) -> str:
    """Years Of Education and years_of_education are one name. Between digits a mark counts: 1.5 is not 15."""
    return re.sub(r"(?<=[^\W\d_])[\s_.-]+(?=[^\W_])|(?<=\d)[\s_.-]+(?=[^\W\d_])", "", word_key(name))


class Header:
    """A table's column names.

    A name matches exactly; or as fairmap prints it, with a line break escaped; or apart from case and from what
    separates its words.
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        self.labels: dict[str, Hashable] = {str(label): label for label in frame.columns}
        if len(self.labels) < len(frame.columns):
            twice = [name for name, count in Counter(map(str, frame.columns)).items() if count > 1]
            raise FairmapError(f"More than one column is named {listed(twice)}. Give each its own name.")
        if len(self.labels) > MOST_COLUMNS:
            raise FairmapError(f"The table has {len(self.labels):,} columns; the limit is {MOST_COLUMNS:,}.")

    def find(self, name: object) -> str | None:
        if str(name) in self.labels:
            return str(name)
        for key in (printable, word_key, _joined):
            if alike := [label for label in self.labels if key(label) == key(str(name))]:
                return alike[0] if len(alike) == 1 else None
        return None

    def require(self, name: object, purpose: str) -> str:
        if (found := self.find(name)) is not None:
            return found
        guess = get_close_matches(str(name), list(self.labels), n=1)
        hint = f" Did you mean {quoted(guess[0])}?" if guess else ""
        raise FairmapError(
            f"The table has no column {quoted(name)} ({purpose}).{hint} Its columns are "
            f"{listed(self.labels)}."
        )


@stored("roles", added={"weight": None})
class Roles:
    """Every name is spelled as the training table spells it."""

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

    @classmethod
    def resolve(cls, header: Header, options: Mapping[str, Any]) -> "Roles":
        names = {
            role: list(
                dict.fromkeys(header.require(name, f"`{role}`") for name in as_list(options.get(role)))
            )
            for role in (*EXCLUSIVE_ROLES, "categorical", "numeric")
        }
        _add_companions(header, names, maps_label=bool(options.get("map_label")))
        _refuse_overlap(names, EXCLUSIVE_ROLES)
        _refuse_overlap(names, ("categorical", "numeric"))
        for role in ("label", "id", "weight"):
            if len(names[role]) > 1:
                raise FairmapError(f"`{role}` takes one column, not {listed(names[role])}.")
        label, key, weight = (next(iter(names.pop(role)), None) for role in ("label", "id", "weight"))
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
            id=key,
            weight=weight,
            map_label=bool(options.get("map_label")),
        )
        roles._check()
        return roles

    def _check(self) -> None:
        if self.sensitive and self.privileged and len(self.privileged) != len(self.sensitive):
            raise FairmapError(
                f"Give one `privileged` value for each sensitive column, in order: {listed(self.sensitive)}."
            )
        if stray := [name for name in [*self.cut, *self.group] if name not in self.sensitive]:
            raise FairmapError(f"`cut` and `group` make groups, so add {quoted(stray[0])} to `sensitive`.")
        if self.label is None and (self.map_label or self.favourable is not None):
            raise FairmapError(
                "`favourable` and `map_label=True` need the outcome's column: name it with `label`."
            )

    @property
    def carried(self) -> list[str]:
        """The columns that are copied to the output without being read."""
        label = None if self.map_label else self.label
        return [name for name in (self.id, self.weight, *self.keep, label) if name is not None]

    def declared(self, name: str) -> str | None:
        return "categorical" if name in self.categorical else "numeric" if name in self.numeric else None


def _add_companions(header: Header, names: dict[str, list[str]], *, maps_label: bool) -> None:
    """A survey column's missing codes share its fate, unless the user gave them a role."""
    fates = {
        "sensitive": "drop",
        "drop": "drop",
        "fixed": "fixed",
        "keep": "keep",
        "id": "keep",
        "weight": "keep",
    }
    named = {name for role in EXCLUSIVE_ROLES for name in names[role]}
    for role, fate in (fates | ({} if maps_label else {"label": "keep"})).items():
        companions = [companion_of(name) for name in names[role]]
        names[fate] += [name for name in companions if name in header.labels and name not in named]


def _refuse_overlap(names: Mapping[str, list[str]], roles: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for role in roles:
        for name in names[role]:
            if seen.setdefault(name, role) != role:
                raise FairmapError(f"Column {quoted(name)} is both `{seen[name]}` and `{role}`. Choose one.")

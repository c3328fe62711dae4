"""Adapt column names to the rules of Stata and SPSS, which limit a name's length and its characters."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from itertools import count

from fairmap.files.surveys import companion_of


@dataclass(frozen=True)
class _Rules:
    # Matches a character that no name may contain.
    illegal: str
    # Matches the start of a name that is reserved, or whose first character may not come first.
    illegal_start: str
    # The greatest length of a name, in characters or in bytes of UTF-8.
    longest: int
    counts_bytes: bool
    ignores_case: bool

    def fits(self, name: str) -> bool:
        return len(name.encode() if self.counts_bytes else name) <= self.longest

    def key(self, name: str) -> str:
        """Return a form in which two names are equal if the package takes them for the same name."""
        return name.casefold() if self.ignores_case else name


_STATA_WORDS = (
    r"_(all|b|coef|cons|n|N|pi|pred|rc|skip)|byte|double|float|if|in|int|long|str\d+|strL|using|with"
)
_SPSS_WORDS = "(?i:all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with)"
_RULES = {
    ".dta": _Rules(r"\W", rf"\d|({_STATA_WORDS})?$", 32, counts_bytes=False, ignores_case=False),
    ".sav": _Rules(r"[^\w.@#$]", rf"[\W\d_]|({_SPSS_WORDS})?$", 64, counts_bytes=True, ignores_case=True),
}


def stored_names(names: Iterable[str], ending: str, labelled: Collection[str]) -> dict[str, str]:
    """Return a distinct, legal name for each column of a ".dta" or ".sav" file. A name that is legal stays as it is.

    A companion column of missing codes is named "<column>_missing", and keeps that ending if it has to be shortened.
    `labelled` names the columns that have value labels.
    """
    rules = _RULES[ending]
    rules_by_name = dict.fromkeys(names, rules)
    if ending == ".dta":
        # pyreadstat names each set of value labels by its column and a serial number, and that name must fit too.
        for serial, name in enumerate(name for name in rules_by_name if name in labelled):
            rules_by_name[name] = replace(rules, longest=rules.longest - len(str(serial)))
    stored: dict[str, str] = {}
    taken = set()
    # Legal names come first, so that no adapted name can take the place of one of them.
    for name in sorted(rules_by_name, key=lambda name: _legal(name, "", rules_by_name[name]) != name):
        candidates = (_legal(name, f"_{k}" if k > 1 else "", rules_by_name[name]) for k in count(1))
        stored[name] = next(candidate for candidate in candidates if rules.key(candidate) not in taken)
        taken.add(rules.key(stored[name]))
    return {name: stored[name] for name in rules_by_name}


def _legal(name: str, number: str, rules: _Rules) -> str:
    """Return a name that follows the rules and ends in `number`, which distinguishes it from an equal name."""
    stem = name.removesuffix(companion_of(""))
    ending = ("_missing" if stem != name else "") + number
    stem = re.sub(f"{rules.illegal}+", "_", stem)
    if re.match(rules.illegal_start, stem + ending):
        stem = "v" + stem
    stem = stem[: rules.longest]
    while not rules.fits(stem + ending):
        stem = stem[:-1]
    return stem + ending

"""Building blocks of a SQL query: literals, arithmetic, CASE look-ups, and the cleaning of input columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sqlglot import exp

from fairmap.table.groups import BLANK, Groups, SensitiveColumn
from fairmap.table.text.words import word_key

#: A node of sqlglot's syntax tree. Its base class is named differently in different releases.
Sql = Any

# The most branches of one CASE in `by_edges`. With more bins, the CASEs are nested, so a look-up takes log(n) time.
_MOST_BRANCHES = 16
# Some databases, such as SQLite, give "1" and "0" when they cast true and false to text.
_TRUTH_SPELLINGS = {"true": "1", "false": "0"}
# White space that loaded files often leave around a value, and that TRIM does not remove.
_OTHER_SPACES = "\t\n\r\xa0"


def number(value: float) -> Sql:
    """Return a literal for exactly this double. It has an exponent, or some databases would give it type DECIMAL."""
    text = repr(abs(float(value)))
    literal = exp.Literal.number(text if "e" in text else text.removesuffix(".0") + "e0")
    return exp.Neg(this=literal) if value < 0 else literal


def named(name: str) -> Sql:
    return exp.Column(this=exp.Identifier(this=name, quoted=True))


def case(branches: Iterable[tuple[Sql, Sql]], otherwise: Sql) -> Sql:
    ifs = [exp.If(this=condition, true=result) for condition, result in branches]
    return exp.Case(ifs=ifs, default=otherwise) if ifs else otherwise


def total(terms: Sequence[Sql]) -> Sql:
    """The terms added from left to right, as NumPy adds them."""
    return exp.Add(this=total(terms[:-1]), expression=terms[-1]) if terms[1:] else terms[0]


def times(value: Sql, factor: float) -> Sql:
    return exp.Mul(this=exp.Paren(this=value), expression=number(factor))


def rounded_to(value: Sql, places: int) -> Sql:
    """Return ROUND(value * 10^places) / 10^places. PostgreSQL can round a double only to a whole number."""
    return exp.Div(
        this=exp.Round(this=times(value, 10.0**places)), expression=number(10.0**places), typed=True
    )


def rounded_to_even(value: Sql, scale: float) -> Sql:
    """The value rounded to a multiple of 1 / scale, with a half going to the even neighbour, as in NumPy.

    Databases differ in how ROUND treats a half. But a double near 1.5 * 2 ** 52 has no bits for a fraction, so adding
    and then subtracting that number rounds in the same way everywhere.
    """
    whole = total([times(value, scale), number(1.5 * 2**52), number(-1.5 * 2**52)])
    return exp.Div(this=exp.Paren(this=whole), expression=number(scale), typed=True)


def by_edges(value: Sql, edges: Sequence[float], results: Sequence[Sql]) -> Sql:
    """Give results[k] where edges[k - 1] < value <= edges[k]. There is one result more than there are edges."""
    if len(results) == 1:
        return results[0]
    size = -(-len(results) // _MOST_BRANCHES)
    starts = range(0, len(results), size)
    *blocks, last = (by_edges(value, edges[k : k + size - 1], results[k : k + size]) for k in starts)
    conditions = (exp.LTE(this=value.copy(), expression=number(edges[k - 1])) for k in starts[1:])
    return case(zip(conditions, blocks, strict=True), last)


def is_null(value: Sql) -> Sql:
    return exp.Is(this=value.copy(), expression=exp.Null())


def is_among(text: Sql, words: Iterable[str], *, exact_case: bool = False) -> Sql:
    """Whether a value from `Inputs.text` is one of the words, in any of the ways that a database may spell it."""
    spellings = []
    for word in words:
        key = word_key(word, exact_case=exact_case)
        spellings += [key, word if exact_case else word.lower(), _TRUTH_SPELLINGS.get(key, key)]
        spellings += [f"{key}.0"] if key.removeprefix("-").isdecimal() else []
        if not exact_case and not word.isascii():
            # SQLite lowers only the letters from A to Z.
            spellings += [
                "".join(c.lower() if c.isascii() else c for c in w)
                for w in (word, word.upper(), word.title())
            ]
    return exp.In(this=text.copy(), expressions=list(map(exp.Literal.string, dict.fromkeys(spellings))))


@dataclass
class Inputs:
    """The table's columns that a query reads. Each is cleaned once, in an inner SELECT, under a name of its own."""

    selections: dict[str, Sql] = field(default_factory=dict)

    def text(self, name: str, *, exact_case: bool = False) -> Sql:
        """The column as text without surrounding spaces, with "" for NULL."""
        return self._selected(f"text {name}", _as_text(name, exact_case=exact_case))

    def number(self, name: str, blanks: Iterable[str] = ()) -> Sql:
        """The column as a double, with NULL for NaN, for the usual words for a blank, and for these `blanks`."""
        is_blank = is_among(_as_text(name, spaces=""), ["", "nan", "na", "n/a", "null", *blanks])
        return self._selected(
            f"number {name}", case([(is_blank, exp.Null())], exp.cast(named(name), "double"))
        )

    def by_group(self, groups: Groups, results: Sequence[Sql]) -> Sql:
        """Return a CASE that gives results[g] to a row of group g. An unknown group counts as `Groups.fallback`."""
        branches = [
            (exp.and_(*map(self._has_title, groups.columns, titles)), result)
            for g, (titles, result) in enumerate(zip(groups.titles, results, strict=True))
            if g != groups.fallback
        ]
        return case(branches, results[groups.fallback])

    def _has_title(self, column: SensitiveColumn, title: str) -> Sql:
        """Return the condition that a row's sensitive value, after `cut` and `group` are applied, equals `title`."""
        if column.cuts:
            value = self.number(column.name)
            bounds = [-np.inf, *column.cuts, np.inf]
            conditions = [is_null(value)] if column.merged(BLANK) == title else []
            for band, low, high in zip(column.bands, bounds, bounds[1:], strict=False):
                if column.merged(band) == title:
                    limits = [value > number(low)] if low > -np.inf else []
                    conditions.append(exp.and_(*limits, *([value <= number(high)] if high < np.inf else [])))
            return exp.or_(*conditions)
        text = self.text(column.name)
        blanks = column.blank_keys if column.merged(BLANK) == title else []
        words = (
            [key for key, merged in column.merges.items() if merged == title] if column.merges else [title]
        )
        if words or blanks:
            return is_among(text, [*words, *blanks])
        return exp.not_(is_among(text, [*column.merges, *column.blank_keys]))

    def _selected(self, description: str, value: Sql) -> Sql:
        # The number keeps the names distinct in a database that shortens long ones or ignores their case.
        known = next((alias for alias, other in self.selections.items() if other == value), None)
        alias = known or f"({len(self.selections) + 1}) {description}"[:40]
        self.selections[alias] = value
        return named(alias)


def _as_text(name: str, *, exact_case: bool = False, spaces: str = _OTHER_SPACES) -> Sql:
    text: Sql = exp.cast(named(name), "text")
    for space in spaces:
        text = exp.func(
            "REPLACE", text, exp.Chr(expressions=[exp.Literal.number(ord(space))]), exp.Literal.string(" ")
        )
    text = exp.Trim(this=text)
    return exp.Coalesce(
        this=text if exact_case else exp.Lower(this=text), expressions=[exp.Literal.string("")]
    )

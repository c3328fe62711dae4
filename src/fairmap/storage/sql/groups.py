"""Find a row's group in SQL, as `Groups.assign` does."""

from collections.abc import Sequence

import numpy as np
from sqlglot import exp

from fairmap.storage.sql.expressions import Sql, case, is_null, number
from fairmap.storage.sql.numbers import read_number
from fairmap.storage.sql.stages import Stages
from fairmap.storage.sql.texts import is_in, key_of, read_text
from fairmap.table.groups import BLANK, POOLED, Groups, SensitiveColumn, title_key
from fairmap.table.text.numbers import NumberStyle


def by_group(stages: Stages, groups: Groups, results: Sequence[Sql], no_group: Sql) -> Sql:
    """Return a CASE that gives results[g] to a row of group g, and `no_group` to a row that gets `NO_GROUP`."""
    has_pool = groups.names[-1] == POOLED
    named = groups.titles[:-1] if has_pool else groups.titles
    conditions = []
    for k, column in enumerate(groups.columns):
        has_titles = _in_bands if column.cuts else _among_words
        # `group` may merge blanks into a title, and then no row has the blank title.
        blank = [BLANK] if column.merged(BLANK) == BLANK else []
        conditions.append(has_titles(stages, column, [*(titles[k] for titles in named), *blank]))
    branches = [(exp.and_(*(parts[g] for parts in conditions)), results[g]) for g in range(len(named))]
    if not has_pool:
        return case(branches, no_group)
    blanks = [(is_blank, no_group.copy()) for parts in conditions for is_blank in parts[len(named) :]]
    return case([*branches, *blanks], results[-1])


def _in_bands(stages: Stages, column: SensitiveColumn, titles: Sequence[str]) -> list[Sql]:
    """Return, for each title, the condition that a number lies in one of the bands that have that title."""
    value, bounds = read_number(stages, column.name, NumberStyle()), [-np.inf, *column.cuts, np.inf]
    bands = {BLANK: is_null(value)}
    for band, low, high in zip(column.bands, bounds, bounds[1:], strict=False):
        limits = [value > number(low)] if low > -np.inf else []
        bands[band] = exp.and_(*limits, *([value <= number(high)] if high < np.inf else []))
    return [
        exp.or_(*(condition for band, condition in bands.items() if column.merged(band) == title))
        for title in titles
    ]


def _among_words(stages: Stages, column: SensitiveColumn, titles: Sequence[str]) -> list[Sql]:
    """Return, for each title, the condition that a text has that title after the `group` option is applied."""
    words = [*(column.merges or titles), BLANK]
    title_by_word = {word: column.merged(word) for word in words}
    # Among the words, the full stops make the query recognise their other forms, such as an ellipsis.
    text = read_text(stages, column.name, [*words, *column.blank_keys, "..."])
    key = _title_key_in_sql(stages, text.sql)

    def is_among(chosen: Sequence[str]) -> Sql:
        condition = is_in(stages.database, key, map(_title_key, chosen))
        return exp.or_(condition, text.is_among(column.blank_keys)) if BLANK in chosen else condition

    conditions = []
    for title in titles:
        chosen = [word for word in words if title_by_word[word] == title]
        # The one title without words of its own is that of the values which `group` does not list.
        conditions.append(is_among(chosen) if chosen else exp.Not(this=exp.Paren(this=is_among(words))))
    return conditions


def _title_key(title: str) -> str:
    """Return `title_key` with tabs for spaces, since some databases ignore a final space when they compare texts."""
    return title_key(title, key_of).replace(" ", "\t")


def _title_key_in_sql(stages: Stages, text: str) -> str:
    """Compute `_title_key` of a normalised text, and return the name of the result."""
    database, literal = stages.database, stages.database.literal
    # Only spaces can be trimmed in every database, so the full stops become spaces for a moment.
    spaced = database.replaced(database.replaced(text, " ", "\t"), ".", " ")
    trimmed = database.replaced(f"RTRIM({spaced})", " ", ".")
    key = stages.derive("title", f"COALESCE(NULLIF({trimmed}, {literal('')}), {text})")
    is_bound = f"{key} LIKE {literal('<%')} OR {key} LIKE {literal('>%')}"
    without_spaces = database.replaced(key, "\t", "")
    return stages.derive("title", f"CASE WHEN {is_bound} THEN {without_spaces} ELSE {key} END")

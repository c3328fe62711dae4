"""Which rows belong to one person. Rarity counts people, and a person's rows are held out together."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fairmap.arrays import Ints, Mask
from fairmap.table.cells import Cells
from fairmap.table.codes import is_drawn_by_lot, is_numbering, is_written_like_codes
from fairmap.table.roles import Roles
from fairmap.table.table import Table

#: A value that fewer people share could point to one of them. Five is the usual rule in official statistics.
RARE_BELOW = 5
# A key has many values and no common one. Below this, a column is an ordinary category.
_FEWEST_KEYS, _LARGEST_KEY_SHARE = 20, 0.1
# Errors in guessing a column from a key, over those from a shuffled key. Namesakes and slips cause a few.
_EXACT, _NEARLY_EXACT = 0.02, 0.1
_FEWEST_CHANCE_ERRORS = 10  # with fewer, a perfect guess proves nothing


def find_people(table: Table, roles: Roles, strata: Ints) -> Ints:
    """Number each row's person: by the id where it repeats, else by a column that acts as a key.

    `strata` is equal for rows of one group. Of several keys the coarsest is taken, which counts fewest people.
    """
    if roles.id and len(np.unique(ids := table.id_keys(roles.id))) < len(table):
        return pd.factorize(ids)[0]
    keys = _keys([table.cells(name) for name in table.header.labels if name not in roles.sensitive], strata)
    return min(keys, key=np.max, default=np.arange(len(table)))


def _keys(columns: list[Cells], strata: Ints) -> Iterator[Ints]:
    """Columns whose repeats keep to one group, as the rows of a person do."""
    groups = pd.factorize(strata)[0]
    for cells in columns:
        if not _is_many_valued(cells):
            continue
        blank = np.array([not text for text in cells.texts])[cells.index]
        key = pd.factorize(np.where(blank, -1 - np.arange(len(blank)), cells.index))[0]
        if (group_errors := relative_errors(key, groups)) > _NEARLY_EXACT:
            continue
        others = [(other, relative_errors(key, other.index)) for other in columns if other is not cells]
        # A survey weight keeps to one group too, so an amount must also fix something else about the person.
        if any(errors <= _NEARLY_EXACT and _is_many_valued(other) for other, errors in others) or (
            group_errors <= _EXACT
            and (_is_identifier(cells, groups) or any(errors <= _EXACT for _, errors in others))
        ):
            yield key


def _is_identifier(cells: Cells, groups: Ints) -> bool:
    """Names, or numbers that were handed out by lot or in turn."""
    if not any(text[:1].isdigit() for text in cells.texts[:_FEWEST_KEYS]):
        return True
    numbers = np.array([float(text) if text.isdecimal() else np.nan for text in cells.texts])[cells.index]
    distinct, first = np.unique(numbers[~np.isnan(numbers)], return_index=True)
    # An age keeps to its age group too, but there the groups do not take turns.
    if np.count_nonzero(np.diff(groups[~np.isnan(numbers)][first])) < _FEWEST_KEYS:
        return False
    return is_numbering(distinct) or (is_written_like_codes(distinct) and is_drawn_by_lot(distinct))


def _is_many_valued(cells: Cells) -> bool:
    counts = cells.counts[[bool(text) for text in cells.texts]]
    return len(counts) >= _FEWEST_KEYS and counts.max() <= _LARGEST_KEY_SHARE * counts.sum()


def relative_errors(key: Ints, target: Ints) -> float:
    """Errors in guessing `target` as its commonest value for each key, over those under a shuffled key."""

    def errors(key: Ints) -> int:
        pairs, counts = np.unique(key * (target.max() + 1) + target, return_counts=True)
        starts = np.flatnonzero(np.diff(pairs // (target.max() + 1), prepend=-1))
        return int(len(key) - np.maximum.reduceat(counts, starts).sum())

    by_chance = errors(np.random.default_rng(0).permutation(key)) if len(key) else 0
    return errors(key) / by_chance if by_chance >= _FEWEST_CHANCE_ERRORS else 1.0


def once_per_person(people: Ints, *columns: Any) -> Mask:
    """The first row of each person with each combination of these values."""
    return ~pd.DataFrame(dict(enumerate((people, *columns)))).duplicated().to_numpy()


def count_people(codes: Ints, people: Ints) -> Ints:
    """For each code from 0 up, how many people have it."""
    return np.bincount(codes[once_per_person(people, codes)])


def has_repeats(people: Ints) -> bool:
    return len(np.unique(people)) < len(people)

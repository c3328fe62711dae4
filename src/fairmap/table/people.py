"""Which rows belong to one person. Rarity counts people, and a person's rows are held out together."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from fairmap.arrays import Ints, Mask
from fairmap.randomness import Keys, value_keys
from fairmap.table.cells import Cells
from fairmap.table.codes import is_drawn_by_lot, is_numbering, is_written_like_codes
from fairmap.table.roles import Roles
from fairmap.table.table import Table

#: A value that fewer people share could point to one of them. Five is the usual rule in official statistics.
RARE_BELOW = 5
_FEWEST_KEYS = 8  # with fewer values, or one that most rows have, a column is an ordinary category
# A list of single-sex schools keeps to its groups as names do. So that alone makes a key only where there are very
# many values, or a good many with no more than a year of weekly rows each.
_VERY_MANY_KEYS, _MANY_KEYS, _MOST_ROWS_A_KEY = 60, 20, 60
# Errors in guessing a column from a key, over those from a shuffled key. Namesakes and slips cause a few.
_EXACT, _NEARLY_EXACT = 0.02, 0.1
_LEAST_REPEATED = 0.02  # of the rows, for their copies to count
_FEWEST_CHANCE_ERRORS = 10  # with fewer, a perfect guess proves nothing


def find_people(table: Table, roles: Roles, strata: Ints) -> Ints:
    """Number each row's person: by the id where it repeats, or by a column that acts as a key.

    `strata` is equal for rows of one group, and -1 where the group is blank. Of several keys the coarsest is
    taken, which counts fewest people: an id may number the orders of a customer.
    """
    keys = list(
        _keys(
            [
                table.cells(name)
                for name in table.header.labels
                if name not in (*roles.sensitive, roles.weight)
            ],
            strata,
        )
    )
    if roles.id:
        ids = pd.factorize(table.id_keys(roles.id))[0]
    else:
        unread = {*roles.sensitive, *roles.keep, *roles.drop}
        ids = _records([table.cells(name) for name in table.header.labels if name not in unread], strata)
    # A birth date is a little coarser than the person, by chance, and must not displace their id.
    coarser = [key for key in keys if not has_repeats(ids) or key.max() <= ids.max() / 2]
    return min(coarser, key=np.max, default=ids)


def person_column(table: Table, people: Ints) -> str | None:
    """The column by which `find_people` numbered them."""

    def names_them(cells: Cells) -> bool:
        named = np.array(list(map(bool, cells.texts)))[cells.index]
        return bool(named.any()) and np.array_equal(
            *(pd.factorize(each[named])[0] for each in (cells.index, people))
        )

    return max(
        (name for name in table.header.labels if names_them(table.cells(name))),
        key=lambda name: len(table.cells(name).texts),
        default=None,
    )


def linking_column(table: Table, people: Ints, candidates: Iterable[str]) -> str | None:
    """Among the candidates, the coarsest column whose repeated values each belong to one person."""

    def links(name: str) -> bool:
        cells = table.cells(name)
        is_filled = np.array(list(map(bool, cells.texts)))[cells.index]
        return relative_errors(cells.index[is_filled], people[is_filled]) <= _NEARLY_EXACT

    return min(filter(links, candidates), key=lambda name: len(table.cells(name).texts), default=None)


def possible_people(table: Table, people: Ints, names: Iterable[str], copies: Keys | None) -> Ints:
    """`people`, with further rows joined that may be one person's. A bound that counts people must count too few.

    Rows are joined if they have equal `copies`, or share a value in a named column whose values are mostly rare.
    """
    from scipy.sparse import coo_array, csgraph  # slow to import, and applying a map never needs it

    keys = [people] if copies is None else [people, pd.factorize(copies)[0]]
    for cells in map(table.cells, names):
        if len(cells.texts) >= _MANY_KEYS and np.median(cells.counts) < RARE_BELOW:
            is_blank = np.array([not text for text in cells.texts])[cells.index]
            keys.append(np.where(is_blank, len(cells.texts) + np.arange(len(table)), cells.index))
    firsts = [first[index] for _, first, index in (np.unique(key, True, True) for key in keys)]
    rows = np.tile(np.arange(len(table)), len(keys))
    links = coo_array((np.ones(len(rows)), (rows, np.concatenate(firsts))), shape=(len(table), len(table)))
    return csgraph.connected_components(links, directed=False)[1]


def _keys(columns: list[Cells], strata: Ints) -> Iterator[Ints]:
    """Columns whose repeats keep to one group, as the rows of a person do."""
    known = strata >= 0
    for cells in filter(_is_many_valued, columns):
        blank = np.array([not text for text in cells.texts])[cells.index]
        key = pd.factorize(np.where(blank, -1 - np.arange(len(blank)), cells.index))[0]
        if not known.any() or (group_errors := relative_errors(key[known], strata[known])) > _NEARLY_EXACT:
            continue
        others = [(other, relative_errors(key, other.index)) for other in columns if other is not cells]
        constant = [other for other, errors in others if errors <= _NEARLY_EXACT and _is_many_valued(other)]
        size = len(cells.texts)
        if size < _VERY_MANY_KEYS and (size < _MANY_KEYS or np.median(cells.counts) > _MOST_ROWS_A_KEY):
            is_key = any(map(_holds_amounts_or_dates, constant))
        else:
            # A survey weight keeps to one group too, so an amount must also fix something else about the person.
            fixes_more = _is_identifier(cells, strata) or any(errors <= _EXACT for _, errors in others)
            is_key = bool(constant) or (group_errors <= _EXACT and fixes_more)
        if is_key:
            yield key


def _records(columns: list[Cells], strata: Ints) -> Ints:
    """Copies of a record share a number, where they keep to one group and are far more common than by chance."""
    apart, rng = np.arange(len(strata)), np.random.default_rng(0)
    codes = [
        cells.index for cells in columns if len(cells.texts) < len(strata)
    ]  # a row number parts the copies
    if len(codes) < 2:
        return apart
    records = pd.factorize(value_keys(1.0 * np.column_stack(codes)))[0]
    if (repeats := len(records) - records.max() - 1) < max(_VERY_MANY_KEYS, _LEAST_REPEATED * len(records)):
        return apart
    shuffled = value_keys(1.0 * np.column_stack([rng.permutation(each) for each in codes]))
    by_chance, sizes = len(records) - len(np.unique(shuffled)), np.bincount(records)
    are_copies = max(by_chance, sizes[sizes >= RARE_BELOW].sum()) <= _NEARLY_EXACT * repeats
    return records if are_copies and relative_errors(records, strata + 1) <= _EXACT else apart


def _holds_amounts_or_dates(cells: Cells) -> bool:
    """As a salary or a birth date does, and a category's short code does not."""
    return bool(np.median([sum(map(str.isdigit, text)) for text in cells.texts]) >= 4)


def _is_identifier(cells: Cells, groups: Ints) -> bool:
    """Names, or numbers that were handed out by lot or in turn."""
    if not any(text[:1].isdigit() for text in cells.texts[:_MANY_KEYS]):
        return True
    numbers = np.array([float(text) if text.isdecimal() else np.nan for text in cells.texts])[cells.index]
    distinct, first = np.unique(numbers[~np.isnan(numbers)], return_index=True)
    # An age keeps to its age group too, but there the groups do not take turns.
    if np.count_nonzero(np.diff(groups[~np.isnan(numbers)][first])) < _MANY_KEYS:
        return False
    return is_numbering(distinct) or (is_written_like_codes(distinct) and is_drawn_by_lot(distinct))


def _is_many_valued(cells: Cells) -> bool:
    counts = cells.counts[[bool(text) for text in cells.texts]]
    return len(counts) >= _FEWEST_KEYS and counts.max() <= counts.sum() / 2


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


def share_in_crowds(keys: Keys, people: Ints, least_share: float) -> float:
    """The share of the rows whose key at least five people have, and at least that share of all the people."""
    codes = pd.factorize(keys)[0]
    least = max(RARE_BELOW, least_share * len(np.unique(people)))
    return float((count_people(codes, people)[codes] >= least).mean())


def has_repeats(people: Ints) -> bool:
    return len(np.unique(people)) < len(people)

"""The groups that the sensitive columns make. Group 0 is the privileged one."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask
from fairmap.files.values import as_text
from fairmap.limits import MOST_GROUPS
from fairmap.messages import FairmapError, listed, notice, quoted
from fairmap.randomness import Keys, RowGenerator, text_keys
from fairmap.stored import stored
from fairmap.table.cells import Cells
from fairmap.table.people import RARE_BELOW, count_people, find_people
from fairmap.table.roles import Roles
from fairmap.table.table import Table
from fairmap.table.text.conventions import Conventions, filled_texts
from fairmap.table.text.numbers import parse_number, possible_marks
from fairmap.table.text.words import blank_words, word_key

BLANK, REST, POOLED = "(blank)", "other", "(pooled)"
_SMALL_ROWS, _SMALL_SHARE = 20, 0.05  # a group under both is too small to learn
_STRAY_SHARE = 0.01  # of a batch; an unknown group with more of it is likelier to be a misspelt one
_MOST_NUMBERS = 20  # past this many, a sensitive number is an amount and not a code

Key = tuple[str, ...]


@stored("sensitive_column")
class SensitiveColumn:
    name: str
    cuts: list[float]
    merges: dict[str, str]  # a value's key -> the name of its merged group
    blank_keys: list[str]

    @classmethod
    def learn(cls, name: str, cells: Cells, roles: Roles, conventions: Conventions) -> "SensitiveColumn":
        plain = cls(name, roles.cut.get(name, []), {}, blank_words(cells.texts))
        values = list(dict.fromkeys(plain.titles(cells, conventions)))
        merges: dict[str, str] = {}
        for title, members in roles.group.get(name, {}).items():
            for member in members:
                require_value(member, values, name, "`group`")
                if merges.setdefault(_fold(member), title) != title:
                    raise FairmapError(f"{quoted(member)} is in two groups of `group` {quoted(name)}.")
        if not merges and len(values) > _MOST_NUMBERS and possible_marks(filled_texts(cells)):
            raise FairmapError(
                f"The sensitive column {quoted(name)} holds {len(values):,} different numbers, too many for "
                f"groups. Cut it into bands with `cut`."
            )
        return cls(name, plain.cuts, merges, plain.blank_keys)

    def titles(self, cells: Cells, conventions: Conventions) -> list[str]:
        """The group's name for each distinct cell."""
        if self.cuts:
            titles = self._bands(cells, conventions)
        else:
            titles = [BLANK if word_key(text) in self.blank_keys else text for text in cells.texts]
        return [self.merged(title) for title in titles]

    def merged(self, title: str) -> str:
        if not self.merges:
            return title
        rest = REST if REST not in map(_fold, self.merges.values()) else f"({REST})"
        return self.merges.get(_fold(title), BLANK if title == BLANK else rest)

    def _bands(self, cells: Cells, conventions: Conventions) -> list[str]:
        texts = filled_texts(cells)
        mark = conventions.mark(cells, texts)
        if mark is None:
            stray = next((text for text in texts if not parse_number(text, ".")), texts[0])
            raise FairmapError(f"`cut` needs numbers, but found {cells.where(stray)}.")
        ends = [as_text(cut) for cut in self.cuts]
        bands = [f"<={ends[0]}", *(f"{low}-{high}" for low, high in pairwise(ends)), f">{ends[-1]}"]
        numerals = [parse_number(text, mark) for text in cells.texts]
        return [bands[np.searchsorted(self.cuts, n.value)] if n else BLANK for n in numerals]


def _fold(title: str) -> str:
    key = word_key(title)
    return key.replace(" ", "") if key[:1] in ("<", ">") else key


def require_value(value: str, values: Sequence[str], column: str, option: str) -> None:
    if _fold(value) not in map(_fold, values):
        raise FairmapError(
            f"{option} {quoted(value)} never occurs in column {quoted(column)}. "
            f"Its values are {listed(sorted(set(values)))}."
        )


def rows_equal_to(value: str, cells: Cells, option: str) -> Mask:
    require_value(value, cells.texts, str(cells.series.name), option)
    return np.array(
        [_fold(text).removesuffix(".") == _fold(value).removesuffix(".") for text in cells.texts]
    )[cells.index]


def combinations_of(
    columns: Sequence[SensitiveColumn], cells: Sequence[Cells], conventions: Conventions
) -> tuple[Ints, list[Key]]:
    """Each row's combination of titles, with every title in its commonest spelling."""
    index = np.zeros(len(cells[0].index), np.int64)
    keys: list[Key] = [()]
    for column, column_cells in zip(columns, cells, strict=True):
        titles = column.titles(column_cells, conventions)
        usual = {_fold(titles[k]): titles[k] for k in np.argsort(column_cells.counts, kind="stable")}
        places = {key: place for place, key in enumerate(sorted(usual))}
        spelled = [usual[key] for key in places]
        codes = np.array([places[_fold(title)] for title in titles], np.int64)[column_cells.index]
        pairs, index = np.unique(index * len(places) + codes, return_inverse=True)
        keys = [(*keys[pair // len(places)], spelled[pair % len(places)]) for pair in pairs]
    return index, keys


def _folded(key: Sequence[str]) -> Key:
    return tuple(map(_fold, key))


@stored("groups")
class Groups:
    columns: list[SensitiveColumn]
    titles: list[list[str]]  # of each group, one for each column
    counts: list[int]

    @classmethod
    def learn(
        cls, cells: Sequence[Cells], roles: Roles, conventions: Conventions, good: Mask | None, people: Ints
    ) -> "Groups":
        """`good` marks the rows with the favourable label."""
        columns = [
            SensitiveColumn.learn(name, column_cells, roles, conventions)
            for name, column_cells in zip(roles.sensitive, cells, strict=True)
        ]
        index, keys = combinations_of(columns, cells, conventions)
        counts = np.bincount(index)
        if len(keys) < 2:
            raise FairmapError(
                f"Every row is in one group, {quoted(_name(keys[0]))}, so there is nothing to compare. "
                "Check `sensitive`, `cut` and `group`."
            )
        if roles.privileged:
            first = _named_group(columns, keys, roles.privileged)
        else:
            first = _default_group(keys, counts, None if good is None else np.bincount(index, good) / counts)
        others = [k for k in range(len(keys)) if k != first]
        heads = count_people(index, people)
        small = [k for k in others if _is_small(heads[k], heads.sum())]
        # A lone small group keeps its name, unless that could point to a person.
        small = small if len(small) > 1 or heads[small].sum() < RARE_BELOW else []
        kept = [first, *sorted(set(others) - set(small))]
        if len(kept) > MOST_GROUPS:
            raise FairmapError(
                f"The sensitive columns make {len(keys):,} groups, and the limit is {MOST_GROUPS}. "
                "Merge them with `group` or `cut`."
            )
        if counts[small].sum() > len(index) / 2:
            raise FairmapError(
                f"{len(small):,} of the {len(keys):,} groups are too small to learn, with under {_SMALL_ROWS} people "
                "each, and they hold most of the rows. Merge them with `group` or `cut`."
            )
        titles, sizes = [list(keys[k]) for k in kept], counts[kept].tolist()
        if small:
            notice(f"Groups too small to learn are pooled into one: {listed(_name(keys[k]) for k in small)}.")
            titles.append([POOLED] * len(columns))
            sizes.append(int(counts[small].sum()))
        return cls(columns, titles, sizes)

    def __len__(self) -> int:
        return len(self.titles)

    @property
    def keys(self) -> list[Key]:
        return [tuple(titles) for titles in self.titles]

    @property
    def names(self) -> list[str]:
        return [_name(key) for key in self.keys]

    @property
    def shares(self) -> Floats:
        return np.array(self.counts) / sum(self.counts)

    @cached_property
    def _numbers(self) -> dict[Key, int]:
        return {_folded(key): k for k, key in enumerate(self.keys)}

    def assign(self, table: Table) -> Ints:
        """Each row's group. A small unknown one joins the pooled group, or else the smallest protected group."""
        cells = [table.cells(column.name, "a sensitive column") for column in self.columns]
        index, keys = combinations_of(self.columns, cells, table.conventions)
        unknown = [k for k, key in enumerate(keys) if _folded(key) not in self._numbers]
        counts, has_pool = np.bincount(index), self.names[-1] == POOLED
        # In a short batch any group may be large. In a long one, a large unknown group is a misspelt one.
        most = max(_SMALL_ROWS, self.counts[-1], len(index) * (_SMALL_SHARE + self.shares[-1]))
        if not has_pool:  # then only a group that is tiny even within this batch is let through
            most = min(_SMALL_ROWS, _STRAY_SHARE * len(index))
        if unseen := [_name(keys[k]) for k in unknown if counts[k] > most]:
            raise FairmapError(
                f"The map was not fitted on the group {listed(unseen)}. It knows {listed(self.names)}. "
                "Correct those rows, or fit again on a table that has some of them."
            )
        stand_in = len(self) - 1 if has_pool else 1 + int(np.argmin(self.counts[1:]))
        if unknown:
            names = listed(_name(keys[k]) for k in unknown)
            notice(
                f"Groups too small to learn are pooled into one: {names}."
                if has_pool
                else f"The map was not fitted on {names}. Those few rows are mapped as if they were in the smallest "
                f"protected group, {quoted(self.names[stand_in])}."
            )
        return np.array([self._numbers.get(_folded(key), stand_in) for key in keys], np.int64)[index]


def _is_small(people: int, everyone: int) -> bool:
    return people < min(_SMALL_ROWS, _SMALL_SHARE * everyone)


def sensitive_strata(table: Table, roles: Roles) -> Keys:
    """Equal for rows with the same sensitive cells, or bands. It needs no fitted groups."""
    parts = [np.zeros(len(table), np.uint64)]
    for name in roles.sensitive:
        cells = table.cells(name)
        titles = SensitiveColumn(name, roles.cut.get(name, []), {}, []).titles(cells, table.conventions)
        parts.append(text_keys(titles)[cells.index])
    return RowGenerator.keyed(0, *parts).keys


def people_of(table: Table, roles: Roles) -> Ints:
    """Across one person's rows the group may be spelled differently, or be left blank."""
    if (key := repr(roles)) in table.people:
        return table.people[key]
    strata, is_blank = np.zeros(len(table), np.int64), np.zeros(len(table), bool)
    for name in roles.sensitive:
        cells = table.cells(name)
        column = SensitiveColumn(name, roles.cut.get(name, []), {}, blank_words(cells.texts))
        titles = np.array(column.titles(cells, table.conventions), object)
        codes = pd.factorize(np.array(list(map(_fold, titles)), object))[0]
        strata = pd.factorize(strata * len(titles) + codes[cells.index])[0]
        is_blank |= (titles == BLANK)[cells.index]
    return table.people.setdefault(key, find_people(table, roles, np.where(is_blank, -1, strata)))


def _name(key: Key) -> str:
    return POOLED if key[0] == POOLED else " & ".join(key)


def _named_group(columns: Sequence[SensitiveColumn], keys: Sequence[Key], values: Sequence[str]) -> int:
    wanted = []
    for k, (column, value) in enumerate(zip(columns, values, strict=True)):
        titles = Counter(key[k] for key in keys)
        title = value if _fold(value) in map(_fold, titles) else column.merges.get(_fold(value), value)
        require_value(title, list(titles), column.name, "`privileged`")
        wanted.append(title)
    folded = [_folded(key) for key in keys]
    if _folded(wanted) not in folded:
        raise FairmapError(
            f"No row is in the privileged group {quoted(_name(tuple(wanted)))}. "
            f"The groups are {listed(map(_name, keys))}."
        )
    return folded.index(_folded(wanted))


def _default_group(keys: Sequence[Key], counts: Ints, rates: Floats | None) -> int:
    named = [k for k, key in enumerate(keys) if BLANK not in key]
    if not named:
        raise FairmapError("Every group has a blank in it. Name the target with `privileged`.")
    large = [k for k in named if counts[k] >= counts.sum() / 5]
    if rates is not None and large:
        choice, reason = (
            max(large, key=rates.__getitem__),
            "it has the highest favourable rate among the groups with at least a fifth of the rows",
        )
    else:
        choice, reason = max(named, key=counts.__getitem__), "it is the largest"
    notice(f"Taking {quoted(_name(keys[choice]))} as the privileged group: {reason}. `privileged` sets it.")
    return choice

"""Form the groups from the sensitive columns, and assign rows to them. Group 0 is the privileged group.

A "title" is what one sensitive column contributes to a group's name: a value such as "female", a band such as "25-40",
or the name of several merged values. A group is a combination of titles, one from each sensitive column.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask, roundest_between
from fairmap.files.values import as_text
from fairmap.limits import MOST_GROUPS
from fairmap.messages import FairmapError, listed, notice, quoted
from fairmap.randomness import Keys, RowGenerator, text_keys
from fairmap.stored import stored
from fairmap.table.cells import Cells
from fairmap.table.people import RARE_BELOW, count_people, find_people
from fairmap.table.probabilities import read_probabilities
from fairmap.table.roles import Roles
from fairmap.table.table import Table
from fairmap.table.text.conventions import Conventions, filled_texts
from fairmap.table.text.numbers import parse_number, possible_marks
from fairmap.table.text.words import blank_words, word_key
from fairmap.table.weights import numbers_of

BLANK = "(blank)"  # The title of a missing sensitive value.
# The group number of a row whose group is blank or was not fitted. A repair of scores leaves such a row unchanged.
NO_GROUP = -1
REST = "other"  # The title of the values that the `group` option does not list.
POOLED = "(pooled)"  # The name of the group into which small groups are merged.
# A group is too small to learn if it has fewer people than this, and also under `_SMALL_SHARE` of all the people.
_SMALL_ROWS = 20
# A group with at least this share of all the people is never too small, so that a small table keeps its groups.
_SMALL_SHARE = 0.05
# The largest share of a batch that an unknown group may have, if the map has no pooled group. A larger unknown group is
# more likely to be a misspelling of a known one.
_STRAY_SHARE = 0.01
# A numeric sensitive column with more distinct values than this holds amounts, and must be cut into bands.
_MOST_NUMBERS = 20
# A continuous column is cut into about n_rows / `_ROWS_A_BAND` bands, clipped to the range `_BAND_COUNTS`. On Adult and
# NHANES, eight bands hid age as well as twelve did.
_ROWS_A_BAND, _BAND_COUNTS = 250, (3, 8)

#: A group's titles, one for each sensitive column.
Key = tuple[str, ...]


@stored("sensitive_column")
class SensitiveColumn:
    """A sensitive column, with the rules that turn its values into titles."""

    name: str
    cuts: list[float]  # The inclusive upper bounds of the bands, from the `cut` option.
    merges: dict[str, str]  # A normalised value -> the title that it is merged into, from the `group` option.
    blank_keys: list[str]  # The normalised texts that mean a blank.

    @classmethod
    def learn(cls, name: str, cells: Cells, roles: Roles, conventions: Conventions) -> "SensitiveColumn":
        """Build the column from its values and the `cut` and `group` options, checking the options against the data."""
        unmerged = cls(name, cuts_of(cells, name, roles, conventions), {}, blank_words(cells.texts))
        values = list(dict.fromkeys(unmerged.titles(cells, conventions)))
        merges: dict[str, str] = {}
        for title, members in roles.group.get(name, {}).items():
            for member in members:
                require_value(member, values, name, "`group`")
                if merges.setdefault(title_key(member), title) != title:
                    raise FairmapError(
                        f"`group` puts the value {quoted(member)} of column {quoted(name)} in two groups. "
                        "List it in only one."
                    )
        if not merges and len(values) > _MOST_NUMBERS and possible_marks(filled_texts(cells)):
            raise FairmapError(
                f"The sensitive column {quoted(name)} holds {len(values):,} different numbers, "
                "which is too many to make a group of each. Name it with `continuous`, or split it into bands with "
                "`cut`."
            )
        return cls(name, unmerged.cuts, merges, unmerged.blank_keys)

    def titles(self, cells: Cells, conventions: Conventions) -> list[str]:
        """Return the title of each distinct value in `cells`, after cutting into bands and merging."""
        if self.cuts:
            titles = self._bands(cells, conventions)
        else:
            titles = [BLANK if word_key(text) in self.blank_keys else text for text in cells.texts]
        return [self.merged(title) for title in titles]

    def merged(self, title: str) -> str:
        """Apply the `group` option to a title. A title that the option does not list becomes "other", unless blank."""
        if not self.merges:
            return title
        # Use "(other)" if the user has already given the name "other" to a group.
        rest = REST if REST not in map(title_key, self.merges.values()) else f"({REST})"
        # The keys in older map files may still end in a full stop.
        keys = (key for key in (title_key(title), title_key(title) + ".") if key in self.merges)
        return next((self.merges[key] for key in keys), BLANK if title == BLANK else rest)

    @property
    def bands(self) -> list[str]:
        """The names of the bands, such as "<=25", "25-40" and ">40". A band includes its upper bound."""
        ends = [as_text(cut) for cut in self.cuts]
        return [f"<={ends[0]}", *(f"{low}-{high}" for low, high in pairwise(ends)), f">{ends[-1]}"]

    def _bands(self, cells: Cells, conventions: Conventions) -> list[str]:
        """Return the band of each distinct value."""
        texts = filled_texts(cells)
        mark = conventions.mark(cells, texts)
        if mark is None:
            stray = next((text for text in texts if not parse_number(text, ".")), texts[0])
            raise FairmapError(
                f"`cut` needs numbers, but found {cells.where(stray)}. Correct that value or make it blank."
            )
        bands, numerals = self.bands, [parse_number(text, mark) for text in cells.texts]
        return [bands[np.searchsorted(self.cuts, n.value)] if n else BLANK for n in numerals]


def cuts_of(cells: Cells, name: str, roles: Roles, conventions: Conventions) -> list[float]:
    """Return the user's cut points for a sensitive column, or else round ones near a continuous column's quantiles."""
    if name in roles.cut or name not in roles.continuous:
        return roles.cut.get(name, [])
    amounts = np.sort(numbers_of(cells, name, conventions, "`continuous`"))
    amounts = amounts[~np.isnan(amounts)]
    # Every other sensitive column splits each band into smaller groups, so it halves the number of bands.
    bands = int(np.clip(len(amounts) / _ROWS_A_BAND / 2 ** (len(roles.sensitive) - 1), *_BAND_COUNTS))
    places, reach = np.arange(1, bands) * len(amounts) // bands, len(amounts) // (10 * bands)
    cuts = {roundest_between(amounts[k - reach], amounts[k + reach]) for k in places if len(amounts)}
    return sorted(cut for cut in cuts if cut < amounts[-1])


def title_key(title: str, key_of: Callable[[str], str] = word_key) -> str:
    """Normalise a title for comparison. Beyond `key_of`, this ignores a final full stop and the space in "<= 25"."""
    key = key_of(title).rstrip(".") or key_of(title)
    return key.replace(" ", "") if key[:1] in ("<", ">") else key


def require_value(value: str, values: Sequence[str], column: str, option: str) -> None:
    """Raise FairmapError unless `value`, which the user gave for `option`, is among the `values` of the column."""
    if title_key(value) not in map(title_key, values):
        raise FairmapError(
            f"{option} {quoted(value)} never occurs in column {quoted(column)}. "
            f"Its values are {listed(sorted(set(values)))}."
        )


def rows_equal_to(value: str, cells: Cells, option: str) -> Mask:
    """Return a mask of the rows that hold `value`, ignoring case, extra whitespace and a trailing full stop.

    Raises a FairmapError that names `option` if the value never occurs.
    """
    require_value(value, cells.texts, str(cells.series.name), option)
    return np.array([title_key(text) == title_key(value) for text in cells.texts])[cells.index]


def combinations_of(
    columns: Sequence[SensitiveColumn], cells: Sequence[Cells], conventions: Conventions
) -> tuple[Ints, list[Key]]:
    """Find the combinations of titles that occur in the rows. `cells` has one entry for each of the `columns`.

    Returns (index, keys). `keys` lists the combinations in sorted order, with each title in its most common spelling.
    `index` has shape (n_rows,), and gives each row's position in `keys`.
    """
    index = np.zeros(len(cells[0].index), np.int64)
    keys: list[Key] = [()]
    for column, column_cells in zip(columns, cells, strict=True):
        titles = column.titles(column_cells, conventions)
        # The values are visited from rarest to most common, so the most common spelling overwrites the others.
        usual_spelling = {
            title_key(titles[k]): titles[k] for k in np.argsort(column_cells.counts, kind="stable")
        }
        code_by_title = {key: code for code, key in enumerate(sorted(usual_spelling))}
        spelled = [usual_spelling[key] for key in code_by_title]
        codes = np.array([code_by_title[title_key(title)] for title in titles], np.int64)[column_cells.index]
        index, pairs = pd.factorize(index * len(code_by_title) + codes, sort=True)
        keys = [(*keys[pair // len(code_by_title)], spelled[pair % len(code_by_title)]) for pair in pairs]
    return index, keys


def _normalise_key(key: Sequence[str]) -> Key:
    return tuple(map(title_key, key))


@stored("groups", added={"probability_columns": {"pairs": []}})
class Groups:
    """The fitted groups. The privileged group comes first, and the pooled group, if there is one, comes last."""

    columns: list[SensitiveColumn]
    titles: list[list[str]]  # For each group, one title for each sensitive column.
    counts: list[int]  # The number of training rows in each group.
    # If the groups are known only as probabilities: group name -> probability column. `columns` is then empty.
    probability_columns: dict[str, str]

    @classmethod
    def from_probabilities(cls, table: Table, roles: Roles) -> "Groups":
        """Make one group for each entry of `roles.group_probabilities`.

        If there is only one entry, a second group named "not <name>" holds everyone else.
        """
        columns = roles.group_probabilities
        names = [*columns, *(f"not {name}" for name in columns if len(columns) == 1)]
        probabilities = read_probabilities(table, columns)
        probabilities = probabilities[~np.isnan(probabilities[:, 0])]
        if not len(probabilities) or not probabilities.any(axis=0).all():
            raise FairmapError(
                f"The probabilities in {listed(columns.values())} give some group no people. Check the columns, and "
                "leave out a group that nobody is in."
            )
        counts, keys = np.rint(probabilities.sum(axis=0)).astype(int), [(name,) for name in names]
        first = (
            _named_group(
                [SensitiveColumn("(the group probabilities)", [], {}, [])], keys, roles.privileged[:1]
            )
            if roles.privileged
            else _default_group(keys, counts, None)
        )
        order = sorted(range(len(names)), key=lambda k: (k != first, title_key(names[k])))
        return cls([], [[names[k]] for k in order], counts[order].tolist(), columns)

    @classmethod
    def learn(
        cls, cells: Sequence[Cells], roles: Roles, conventions: Conventions, good: Mask | None, people: Ints
    ) -> "Groups":
        """Find the groups in a table, choose the privileged one, and pool those that are too small to learn.

        `cells` has one entry for each sensitive column. `good` marks the rows with the favourable label, or is None if
        there is no such label. `people` numbers each row's person. Both have shape (n_rows,).
        """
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
        privileged = _privileged_group(columns, keys, index, roles, good)
        others = [k for k in range(len(keys)) if k != privileged]
        people_counts = count_people(index, people)
        small = [k for k in others if _is_small(people_counts[k], people_counts.sum())]
        # A single small group has nothing to be pooled with, so it keeps its name, unless it has so few people that the
        # name could identify one of them.
        small = small if len(small) > 1 or people_counts[small].sum() < RARE_BELOW else []
        kept = [privileged, *sorted(set(others) - set(small))]
        if len(kept) > MOST_GROUPS:
            raise FairmapError(
                f"The sensitive columns make {len(keys):,} groups, and the limit is {MOST_GROUPS}. "
                "Merge values with `group`, or split numbers into wider bands with `cut`."
            )
        if counts[small].sum() > len(index) / 2:
            raise FairmapError(
                f"{len(small):,} of the {len(keys):,} groups are too small to learn, "
                f"with under {_SMALL_ROWS} people each, and together they hold most of the rows. "
                "Merge values with `group`, or split numbers into wider bands with `cut`."
            )
        titles = [list(keys[k]) for k in kept]
        sizes = counts[kept].tolist()
        if small:
            notice(f"Groups too small to learn are pooled into one: {listed(_name(keys[k]) for k in small)}.")
            titles.append([POOLED] * len(columns))
            sizes.append(int(counts[small].sum()))
        return cls(columns, titles, sizes, {})

    def __len__(self) -> int:
        return len(self.titles)

    @property
    def keys(self) -> list[Key]:
        return [tuple(titles) for titles in self.titles]

    @property
    def names(self) -> list[str]:
        return [_name(key) for key in self.keys]

    @property
    def column_names(self) -> list[str]:
        """The columns from which a row's group is found."""
        return [*(column.name for column in self.columns), *self.probability_columns.values()]

    @property
    def shares(self) -> Floats:
        return np.array(self.counts) / sum(self.counts)

    @cached_property
    def fallback(self) -> int:
        """The group for rows whose group was not fitted: the pooled group, or else the smallest protected group."""
        return len(self) - 1 if self.names[-1] == POOLED else 1 + int(np.argmin(self.counts[1:]))

    @cached_property
    def _numbers(self) -> dict[Key, int]:
        return {_normalise_key(key): k for k, key in enumerate(self.keys)}

    def probabilities(self, table: Table) -> Floats:
        """Return each row's probability of each group, with shape (n_rows, n_groups), or NaN if the row has none."""
        given = [*self.probability_columns]
        places = [given.index(name) if name in given else len(given) for name in self.names]
        return read_probabilities(table, self.probability_columns)[:, places]

    def are_blank(self, table: Table) -> Mask:
        """Return which rows have a blank in a sensitive column."""
        is_blank = np.zeros(len(table), bool)
        for column in self.columns:
            cells = table.cells(column.name)
            is_blank |= (np.array(column.titles(cells, table.conventions), object) == BLANK)[cells.index]
        return is_blank

    def known_groups(self, table: Table, roles: Roles) -> Ints:
        """For groups from probabilities, return the true group that a `sensitive` column gives each row, or -1."""
        if not roles.sensitive:
            return np.full(len(table), -1)
        name, cells = roles.sensitive[0], table.cells(roles.sensitive[0])
        titles = SensitiveColumn.learn(name, cells, roles, table.conventions).titles(cells, table.conventions)
        numbers = {title_key(BLANK): -1} | {key[0]: g for key, g in self._numbers.items()}
        strays = {title_key(title): title for title in titles if title_key(title) not in numbers}
        # With a single probability column, one unrecognised value is allowed, and means the group "not <name>".
        if len(strays) > (len(self.probability_columns) == 1):
            raise FairmapError(
                f"Column {quoted(name)} holds {listed(strays.values())}, but the groups are {listed(self.names)}. "
                "Leave a value blank where the group is not known. Rename the other values to the groups' names with "
                "`group`, which on the command line is --group COLUMN=NAME:VALUE."
            )
        return np.array([numbers.get(title_key(title), self._rest) for title in titles])[cells.index]

    @property
    def _rest(self) -> int:
        """The group that has no column of probabilities because it is everyone else, or -1."""
        return next((g for g, name in enumerate(self.names) if name not in self.probability_columns), -1)

    def positions(self, continuous: Sequence[str]) -> list[Floats]:
        """Return an array of shape (n_groups,) for each `continuous` column, with the position of each group's band.

        The bands are spaced evenly from -1 to 1. A group with a blank value, and the pooled group, are at 0.
        """
        return [
            np.array([by_band.get(key[k], 0.0) for key in self.keys])
            for k, column in enumerate(self.columns)
            if column.name in continuous and column.cuts
            for by_band in [dict(zip(column.bands, np.linspace(-1, 1, len(column.bands)), strict=True))]
        ]

    def assign(self, table: Table, *, guesses: bool = True) -> Ints:
        """Return each row's group number, of shape (n_rows,).

        A few rows from a group that was not seen in fitting are assigned, with a notice, to the pooled group, or to the
        smallest protected group if there is no pooled one. A larger unknown group raises FairmapError. For groups
        from probabilities, this is the likeliest group, or the privileged one where a row has no probabilities.

        Without `guesses`, a blank group that was not fitted gets `NO_GROUP`, and so does any other unknown group if
        there is no pooled one.
        """
        if self.probability_columns:
            return np.nan_to_num(self.probabilities(table)).argmax(axis=1)
        cells = [table.cells(column.name, "a sensitive column") for column in self.columns]
        index, keys = combinations_of(self.columns, cells, table.conventions)
        unknown = [k for k, key in enumerate(keys) if _normalise_key(key) not in self._numbers]
        blank = [k for k in unknown if BLANK in keys[k] and not guesses]
        unknown = [k for k in unknown if k not in blank]
        counts = np.bincount(index)
        has_pool = self.names[-1] == POOLED
        # The names of pooled groups are not stored, so an unknown group may be one of them. It is accepted if it is no
        # larger than the pooled group plausibly is, in rows or as a share of the batch. The limit in rows is needed
        # because any group can dominate a short batch. A larger group is probably a misspelling of a known one.
        max_unknown_rows = max(_SMALL_ROWS, self.counts[-1], len(index) * (_SMALL_SHARE + self.shares[-1]))
        if not has_pool:
            # Every fitted group is known by name, so accept only a group that is tiny even within this batch. One
            # stray row is always accepted, so that a record gets the same result alone as in a batch.
            max_unknown_rows = np.clip(_STRAY_SHARE * len(index), 1, _SMALL_ROWS)
        if too_large := [_name(keys[k]) for k in unknown if counts[k] > max_unknown_rows]:
            raise FairmapError(
                f"The map was not fitted on the group {listed(too_large)}. "
                f"Its groups are {listed(self.names)}. "
                "Correct those rows, or fit the map again on a table that includes the group."
            )
        fallback = self.fallback if guesses or has_pool else NO_GROUP
        if unknown:
            names = listed(_name(keys[k]) for k in unknown)
            treatment = (
                f"are mapped as if they were in the smallest protected group, {quoted(self.names[self.fallback])}"
                if guesses
                else "keep their scores"
            )
            notice(
                f"Groups too small to learn are pooled into one: {names}."
                if has_pool
                else f"The map was not fitted on {names}. Those few rows {treatment}."
            )
        numbers = np.array([self._numbers.get(_normalise_key(key), fallback) for key in keys], np.int64)
        numbers[blank] = NO_GROUP
        return numbers[index]


def _is_small(people: int, everyone: int) -> bool:
    return people < min(_SMALL_ROWS, _SMALL_SHARE * everyone)


def sensitive_strata(table: Table, roles: Roles) -> Keys:
    """Return a hash for each row that is equal for rows with the same sensitive values, or the same bands.

    This needs no fitted `Groups`, so it can stratify a sample before anything is learned.
    """
    parts = [np.zeros(len(table), np.uint64)]
    # A continuous column without `cut` is left out, because its cut points would differ from chunk to chunk.
    for name in (name for name in roles.sensitive if name in roles.cut or name not in roles.continuous):
        cells = table.cells(name)
        titles = SensitiveColumn(name, roles.cut.get(name, []), {}, []).titles(cells, table.conventions)
        parts.append(text_keys(titles)[cells.index])
    return RowGenerator.keyed(0, *parts).keys


def people_of(table: Table, roles: Roles) -> Ints:
    """Return each row's person number, of shape (n_rows,). See `find_people`. The result is cached on the table.

    One person's rows may spell the group differently or leave it blank, so titles are normalised, and a blank counts as
    an unknown group rather than a different one.
    """
    if (key := repr(roles)) in table.people:
        return table.people[key]
    strata = np.zeros(len(table), np.int64)
    is_blank = np.zeros(len(table), bool)
    for name in roles.sensitive:
        cells = table.cells(name)
        column = SensitiveColumn(
            name, cuts_of(cells, name, roles, table.conventions), {}, blank_words(cells.texts)
        )
        titles = np.array(column.titles(cells, table.conventions), object)
        codes = pd.factorize(np.array(list(map(title_key, titles)), object))[0]
        strata = pd.factorize(strata * len(titles) + codes[cells.index])[0]
        is_blank |= (titles == BLANK)[cells.index]
    if roles.group_probabilities:
        strata = np.nan_to_num(read_probabilities(table, roles.group_probabilities)).argmax(axis=1)
        is_blank[:] = False
    return table.people.setdefault(key, find_people(table, roles, np.where(is_blank, -1, strata)))


def _name(key: Key) -> str:
    return POOLED if key[0] == POOLED else " & ".join(key)


def _privileged_group(
    columns: Sequence[SensitiveColumn], keys: Sequence[Key], index: Ints, roles: Roles, good: Mask | None
) -> int:
    """Return the index in `keys` of the privileged group. `index` and `good` are as in `Groups.learn`.

    Unless the user names a band, the privileged band of a continuous column is the one that contains its median,
    because mapping onto that band moves the rows least.
    """
    counts, middles = np.bincount(index), {}
    for k, column in enumerate(columns):
        if column.name in roles.continuous and column.cuts and len(roles.privileged) < len(columns):
            totals = np.cumsum([counts @ [key[k] == band for key in keys] for band in column.bands])
            middles[k] = column.bands[np.searchsorted(totals, totals[-1] / 2)]
    if roles.privileged or len(middles) == len(columns):
        named = iter(roles.privileged)
        return _named_group(columns, keys, [middles.get(k) or next(named) for k in range(len(columns))])
    rates = None if good is None else np.bincount(index, good) / counts
    places = [n for n, key in enumerate(keys) if all(key[k] == band for k, band in middles.items())]
    return places[
        _default_group([keys[n] for n in places], counts[places], None if rates is None else rates[places])
    ]


def _named_group(columns: Sequence[SensitiveColumn], keys: Sequence[Key], values: Sequence[str]) -> int:
    """Return the index in `keys` of the group that the `privileged` option names, with one value for each column.

    A value may be a title, or an original value that the `group` option merged into a title.
    """
    wanted = []
    for k, (column, value) in enumerate(zip(columns, values, strict=True)):
        titles = Counter(key[k] for key in keys)
        if column.cuts and (numeral := parse_number(value, ".")):
            value = column.bands[np.searchsorted(column.cuts, numeral.value)]
        title = (
            value
            if title_key(value) in map(title_key, titles)
            else column.merges.get(title_key(value), value)
        )
        require_value(title, list(titles), column.name, "`privileged`")
        wanted.append(title)
    normalised_keys = [_normalise_key(key) for key in keys]
    if _normalise_key(wanted) not in normalised_keys:
        raise FairmapError(
            f"No row is in the privileged group {quoted(_name(tuple(wanted)))}. "
            f"The groups are {listed(map(_name, keys))}."
        )
    return normalised_keys.index(_normalise_key(wanted))


def _default_group(keys: Sequence[Key], counts: Ints, rates: Floats | None) -> int:
    """Choose the privileged group when the user has not named one, and return its index in `keys`.

    `counts` and `rates` have shape (n_groups,), and give each group's number of rows and its rate of favourable labels.
    The choice is the group with the highest rate among those with at least a fifth of the rows. If there are no rates
    or no such groups, it is the largest group. A group with a blank title is never chosen.
    """
    named = [k for k, key in enumerate(keys) if BLANK not in key]
    if not named:
        raise FairmapError(
            "Every group has a blank in one of its sensitive columns, "
            "so the privileged group cannot be chosen automatically. Name it with `privileged`."
        )
    large = [k for k in named if counts[k] >= counts.sum() / 5]
    if rates is not None and large:
        choice = max(large, key=rates.__getitem__)
        reason = "it has the highest favourable rate among the groups with at least a fifth of the rows"
    else:
        choice = max(named, key=counts.__getitem__)
        reason = "it is the largest"
    notice(
        f"Taking {quoted(_name(keys[choice]))} as the privileged group: {reason}. "
        "To choose another group, pass `privileged`."
    )
    return choice

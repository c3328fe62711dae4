"""The look-up attacker, who knows some true facts about a person and searches the file for them.

If one group's rows are published as they are and the others' are not, finding the person reveals their group, even
though no row does by itself. The attack is scored by the balanced accuracy that the file adds to the facts alone, in
telling the privileged group from everyone else.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from fairmap.arrays import Floats, Mask
from fairmap.auditing.attackers.cross_validation import out_of_fold_predictions
from fairmap.auditing.metrics.estimates import Z95, Estimate, balanced_gain
from fairmap.auditing.pairing import SideBySide
from fairmap.messages import FairmapError, listed
from fairmap.randomness import RowGenerator, value_keys
from fairmap.table.columns import CategoryColumn
from fairmap.table.folds import stratified_group_folds
from fairmap.table.sampling import chosen

_MOST_TARGETS = 3000  # the number of rows whose people are looked up; the whole file is searched for each
_SETS = 3  # the sets of known columns that are tried if the user names none
# Such a set grows until it singles out this share of the rows, or has this share of the columns or this many.
_SINGLED_OUT, _MOST_KNOWN_SHARE, _MOST_KNOWN = 0.7, 2 / 3, 12
_MOST_READ = 40  # the attacker reads at most this many columns of the row that it finds


@dataclass(frozen=True)
class Search:
    """The attack with one set of known columns. Each gain is in balanced accuracy, over that of the facts alone."""

    known: list[str]
    accuracy_of_facts: float
    gain: Estimate  # from searching the written table
    gain_deleted: Estimate  # from searching the original table, less its sensitive columns
    # From reading the person's own written row, if a published column says which it is.
    gain_linked: Estimate | None


@dataclass(frozen=True)
class LookUp:
    """All the searches that were tried. Each property gives the attacker's best result among them."""

    searches: list[Search]
    link: str | None  # the column by which a reader can find a person's row without searching

    @property
    def best(self) -> Search:
        return max(self.searches, key=lambda search: search.gain.value)

    @property
    def gain_deleted(self) -> Estimate:
        return max((search.gain_deleted for search in self.searches), key=lambda gain: gain.value)

    @property
    def gain_linked(self) -> Estimate | None:
        gains = filter(None, (search.gain_linked for search in self.searches))
        return max(gains, key=lambda gain: gain.value, default=None)


def look_up(file: SideBySide, known: Sequence[str]) -> LookUp | None:
    """Attack the file with the `known` columns, or with several sets of columns if that is empty.

    Returns None if the tables have no column in common.
    """
    if unusable := [name for name in known if name not in file.names]:
        raise FairmapError(
            f"`known` names {listed(unusable)}, which a reader cannot search for. Choose among the published "
            f"columns that are not identifiers or weights: {listed(file.names)}."
        )
    if not file.columns:
        return None
    real, written = _coordinates(file)
    is_protected = (file.groups > 0).astype(int)
    draws = RowGenerator.keyed(2, file.people.astype(np.uint64)).uniform()
    rows = np.flatnonzero(chosen(draws, is_protected, _MOST_TARGETS))
    groups, people = is_protected[rows], file.people[rows]
    folds = stratified_group_folds(groups, np.random.default_rng(0), people)
    # The file's order must not help: among equally near rows, the search would otherwise find the person's own.
    order = np.random.default_rng(0).permutation(len(real))

    def is_right(*features: Floats) -> Mask:
        inputs = np.column_stack(features)
        return (
            out_of_fold_predictions("trees", inputs, np.zeros(inputs.shape[1], bool), groups, folds) == groups
        )

    def gain_of(before: Mask, after: Mask) -> Estimate:
        gain, error = balanced_gain(before, after, groups, people, np.ones(len(groups)))
        return Estimate.around(gain, Z95 * error, least=-1)

    searches = []
    for columns in [[file.names.index(name) for name in known]] if known else _known_sets(real):
        facts = real[rows][:, columns]
        alone = is_right(facts)
        deleted = searched = is_right(facts, *_found(facts, real[order], columns))
        linked = None
        if file.after is not file.before:
            searched = is_right(facts, *_found(facts, written[order], columns))
            if file.link:
                linked = gain_of(alone, is_right(facts, *_read(facts, written[rows], columns)))
        accuracy = float(np.mean([alone[groups == g].mean() for g in np.unique(groups)]))
        gain, gain_deleted = (gain_of(alone, right) for right in (searched, deleted))
        searches.append(Search([file.names[j] for j in columns], accuracy, gain, gain_deleted, linked))
    return LookUp(searches, file.link)


def _coordinates(file: SideBySide) -> tuple[Floats, Floats]:
    """Return both tables with numbers as ranks from 0 to 1, categories as whole numbers, and -1 for a blank."""
    real, written = np.zeros((2, *file.before.shape))
    for j, column in enumerate(file.columns):
        before, after = file.exact_before[:, j], file.exact_after[:, j]
        ladder, by_frequency = np.sort(before[~np.isnan(before)]), pd.Series(before).value_counts().index
        for values, result in ((before, real), (after, written)):
            if isinstance(column, CategoryColumn):
                result[:, j] = by_frequency.get_indexer(values)
            else:
                middles = (np.searchsorted(ladder, values) + np.searchsorted(ladder, values, "right")) / 2
                result[:, j] = np.where(np.isnan(values), -1, middles / max(len(ladder), 1))
    return real, written


def _known_sets(real: Floats) -> Iterator[list[int]]:
    """Yield a few distinct random sets of columns, each just large enough to single out most rows."""
    rng, seen = np.random.default_rng(0), []
    most = int(np.clip(_MOST_KNOWN_SHARE * real.shape[1], 1, _MOST_KNOWN))
    for _ in range(_SETS):
        order = rng.permutation(real.shape[1])[:most].tolist()
        for size in range(1, most + 1):
            if (
                size > 1
                and (~pd.Series(value_keys(real[:, order[:size]])).duplicated(keep=False)).mean()
                >= _SINGLED_OUT
            ):
                break
        if (columns := sorted(order[:size])) not in seen:
            seen.append(columns)
            yield columns


def _found(facts: Floats, table: Floats, columns: list[int]) -> list[Floats]:
    """Search `table` for each row of `facts`, and return what the attacker learns, as arrays with one row for each.

    That is the nearest row, how many rows are as near, and how often each fact occurs in the table by itself.
    """
    _, firsts, counts = np.unique(value_keys(table[:, columns]), return_index=True, return_counts=True)
    nearest = KDTree(table[firsts][:, columns]).query(facts, p=1)[1]
    frequencies = [
        pd.Series(table[:, j]).value_counts().reindex(fact, fill_value=0).to_numpy(float)
        for fact, j in zip(facts.T, columns, strict=True)
    ]
    return [*_read(facts, table[firsts[nearest]], columns), 1.0 * counts[nearest], *frequencies]


def _read(facts: Floats, rows: Floats, columns: list[int]) -> list[Floats]:
    """Return the rows that were found, and how they differ from the facts."""
    gaps = facts - rows[:, columns]
    return [rows[:, :_MOST_READ], gaps, np.abs(gaps).clip(max=1).sum(axis=1), 1.0 * (gaps != 0).sum(axis=1)]

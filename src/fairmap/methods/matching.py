"""Exact matching of a table's rows. It produces a table but no reusable map, so it is not an estimator."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from fairmap.arrays import Floats, Ints
from fairmap.messages import FairmapError, quietly, quoted
from fairmap.models.matching_space import ParsedRows, cross_fitted_ranks
from fairmap.randomness import Keys, text_keys
from fairmap.table.cells import patched
from fairmap.table.columns import OTHER_TEXT, CategoryColumn, Column
from fairmap.table.groups import Groups, people_of
from fairmap.table.learning import (
    label_as_number,
    learn_columns,
    learn_groups,
    notice_free_text,
    notice_left_out,
    require_a_mapped_column,
)
from fairmap.table.people import linking_column
from fairmap.table.roles import Roles, as_list
from fairmap.table.table import Table
from fairmap.table.text.words import word_key
from fairmap.table.weights import numbers_in, weights_of
from fairmap.transport.exact_matching import match

# A continuous sensitive attribute is cut into ranges that are matched separately: at most _MOST_RANGES, of about
# _FEWEST_A_RANGE rows or more. Narrower ranges hide it better, but leave each person fewer rows to choose from.
_MOST_RANGES, _FEWEST_A_RANGE = 100, 40


class Matched(NamedTuple):
    """The result of matching one frame. The arrays have shape (n_rows,)."""

    written: pd.DataFrame  # the rows to publish, with the index of the input frame
    groups: Ints
    # A hash of each row's mapped columns, before and after matching.
    keys_before: Keys
    keys_after: Keys
    person_sizes: set[int]  # the distinct numbers of rows per person
    spans_groups: bool  # whether some person has rows in more than one group
    kept_ranks: bool  # whether the within-group rank was part of the matching cost


@dataclass(frozen=True)
class Matcher:
    """Reads and matches the rows of a table. It is learned from a sample, and can then match any part of the file."""

    roles: Roles
    groups: Groups
    columns: list[Column]  # the mapped columns and the fixed columns
    written: list[str]  # the names of all the columns that reach the output
    person_key: str | None  # a published column that links the rows of one person
    keep_rank: bool
    decimal: str | None
    date_order: str | None

    @classmethod
    def learn(cls, table: Table, settings: Mapping[str, Any]) -> "Matcher":
        """Learn the roles, the groups and the column types from `table`.

        `settings` holds the keywords of a map. Only the roles, `keep_rank` and `keep_sensitive` are used.
        """
        roles = Roles.resolve(table.header, settings)
        groups = learn_groups(table, roles)
        # Hide the notices about how values are spelled. They do not apply, because matching copies the text as it is.
        with quietly():
            columns, _, left_out = learn_columns(table, roles)
        notice_left_out(left_out)
        require_a_mapped_column(columns, roles)
        written = {*roles.carried, *(column.name for column in columns)}
        written |= set(roles.sensitive if settings.get("keep_sensitive") else ())
        notice_free_text(columns)
        return cls(
            roles,
            groups,
            columns,
            [name for name in table.header.labels if name in written],
            linking_column(table, people_of(table, roles), [*as_list(roles.id), *roles.keep]) or roles.id,
            bool(settings.get("keep_rank")),
            table.conventions.decimal,
            table.conventions.date_order,
        )

    @property
    def mapped(self) -> list[Column]:
        return [column for column in self.columns if column.name not in self.roles.fixed]

    def person_keys(self, frame: pd.DataFrame) -> Keys:
        """Return a key for each row, which is equal for rows that a reader of the output could link to one person.

        A row that cannot be linked is keyed by its index in `frame`, which is its row number in the file.
        """
        numbers = frame.index.to_numpy(np.uint64)
        if self.person_key is None:
            return numbers
        cells = self._table(frame).cells(self.person_key)
        keys = text_keys(word_key(text, exact_case=True) for text in cells.texts)
        is_blank = np.array([not text for text in cells.texts])
        return np.where(is_blank[cells.index], numbers, keys[cells.index])

    def match(self, frame: pd.DataFrame, rng: np.random.Generator) -> Matched:
        """Replace the mapped columns of every row with those of a privileged row of the same frame.

        Returns the rows to publish, together with the facts that the certificate needs.
        """
        table = self._table(frame)
        groups, weights = self.groups.assign(table), weights_of(table, self.roles)
        _, people, sizes = np.unique(self.person_keys(frame), return_inverse=True, return_counts=True)
        # No band of a continuous column is privileged here. Every band may donate, so no row has to be repeated.
        places = [k for k, name in enumerate(self.roles.sensitive) if name not in self.roles.continuous]
        may_donate = np.array(
            [all(key[k] == self.groups.keys[0][k] for k in places) for key in self.groups.keys]
        )[groups]
        is_privileged = np.bincount(people, ~may_donate) == 0
        if not np.bincount(people, weights)[is_privileged].any():
            raise FairmapError(
                f"Exact matching copies rows of the privileged group {quoted(self.groups.names[0])}, but that group "
                "has too few people. Choose a larger group with `privileged`."
            )
        # A mapped label is copied from the donor with the rest of the row. It is left out of the cost, because people
        # would otherwise tend to get a donor with the same label, which would disclose their true label.
        compared = [column for column in self.columns if column.name != self.roles.label]
        rows = ParsedRows.read(table, compared)
        strata = rows.strata(np.array([column.name in self.roles.fixed for column in compared], bool))
        ranks = self._ranks(table, rows, groups, strata, weights) if self.keep_rank and compared else None
        donors = match(
            rows.points(ranks), ~may_donate * 1, weights, people, strata, rng, self._allotments(table, groups)
        )
        written = frame[[label for name, label in table.header.labels.items() if name in self.written]]
        published = table.like(self._without_free_text(table))
        written = with_cells_of(
            published.frame.iloc[donors], written, [column.name for column in self.mapped]
        )
        before, after = (
            ParsedRows.read(version, self.mapped, exact_case=True).keys() for version in (table, published)
        )
        spans_groups = bool(pd.Series(groups).groupby(people).nunique().max() > 1)
        return Matched(
            written, groups, before, after[donors], set(sizes.tolist()), spans_groups, ranks is not None
        )

    def _allotments(self, table: Table, groups: Ints) -> Ints:
        """Number the sets of rows that each get a separate random sample of privileged rows. The shape is (n_rows,).

        The sets are normally the groups. Within a set, people get the sampled rows that are most like their own, which
        would keep a continuous attribute predictable within each of its bands. So the groups are divided further by
        that attribute's values, or by narrow ranges if it has very many values.
        """
        for name in self.roles.continuous:
            amounts = numbers_in(table, name, "`continuous`")
            ranks = pd.Series(amounts).rank(method="min", pct=True, na_option="bottom").to_numpy()
            groups = groups * (_MOST_RANGES + 1) + (
                ranks * min(_MOST_RANGES, len(table) / _FEWEST_A_RANGE)
            ).astype(int)
        return groups

    def _without_free_text(self, table: Table) -> pd.DataFrame:
        """Return the frame with free text in categorical columns replaced by `OTHER_TEXT`, as a map would replace it.

        Such text may name a person, so it must not be copied to the output.
        """
        frame = table.frame.copy(deep=False)
        for column in self.mapped:
            if isinstance(column, CategoryColumn) and OTHER_TEXT in column.levels:
                cells = table.cells(column.name)
                is_free = column.read(cells, table.conventions).values == column.levels.index(OTHER_TEXT)
                frame[cells.series.name] = patched(cells.series, is_free, [OTHER_TEXT] * int(is_free.sum()))
        return frame

    def _table(self, frame: pd.DataFrame) -> Table:
        return Table(frame, self.decimal, self.date_order)

    def _ranks(
        self, table: Table, rows: ParsedRows, groups: Ints, strata: Ints, weights: Floats
    ) -> Floats | None:
        """Return each row's within-group rank by expected label, or None if there is no label that can be predicted."""
        label = None
        # The favourable value may be so rare that this part of the file lacks it. Ranks are then not kept.
        with suppress(FairmapError):
            label = label_as_number(table, self.roles)
        if label is None:
            return None
        # With one thread, floating-point sums do not depend on the number of cores.
        with threadpool_limits(1):
            return cross_fitted_ranks(rows, label, groups, people_of(table, self.roles), strata, weights)


def with_cells_of(donors: pd.DataFrame, frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Return a copy of `frame` in which the named columns are taken verbatim from `donors`, row by row."""
    result = frame.copy(deep=False)
    for label in frame.columns:
        if str(label) in names:
            result[label] = donors[label].set_axis(frame.index)
    return result

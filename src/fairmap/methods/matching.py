"""Exact matching of a table's rows. It produces a table but no reusable map, so it is not an estimator."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints
from fairmap.cores import one_thread
from fairmap.messages import FairmapError, quietly, quoted
from fairmap.models.matching_space import ParsedRows, cross_fitted_ranks
from fairmap.randomness import Keys, RowGenerator
from fairmap.table.columns import Column
from fairmap.table.groups import Groups, people_of
from fairmap.table.learning import (
    label_as_number,
    learn_columns,
    learn_groups,
    notice_left_out,
    require_a_mapped_column,
)
from fairmap.table.people import PersonKey, linking_column
from fairmap.table.roles import Roles, as_list
from fairmap.table.table import Table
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
    # Identifies which rows belong to the same person. Unlike `person_key`, it may use columns that are not published.
    people: PersonKey
    keep_rank: bool
    decimal: str | None
    date_order: str | None

    @classmethod
    def learn(cls, table: Table, settings: Mapping[str, Any]) -> Self:
        """Learn the roles, the groups and the column types from `table`.

        `settings` holds the keywords of a map. Only the roles, `keep_rank` and `keep_sensitive` are used.
        """
        roles = Roles.resolve(table.header, settings)
        groups = cls._learn_groups(table, roles)
        people = people_of(table, roles)
        # Hide the notices about how values are spelled. They do not apply, because matching copies the text as it is.
        with quietly():
            columns, _, left_out = learn_columns(table, cls._column_roles(roles))
        notice_left_out(left_out)
        require_a_mapped_column(columns, roles)
        written = {*roles.carried, *(column.name for column in columns)}
        written |= set(roles.sensitive if settings.get("keep_sensitive") else ())
        return cls(
            roles,
            groups,
            columns,
            [name for name in table.header.labels if name in written],
            linking_column(table, people, [*as_list(roles.id), *roles.keep]) or roles.id,
            PersonKey.learn(table, people),
            bool(settings.get("keep_rank")),
            table.conventions.decimal,
            table.conventions.date_order,
        )

    @staticmethod
    def _learn_groups(table: Table, roles: Roles) -> Groups:
        return learn_groups(table, roles)

    @staticmethod
    def _column_roles(roles: Roles) -> Roles:
        """Return the roles that decide which columns are read."""
        return roles

    @property
    def mapped(self) -> list[Column]:
        return [column for column in self.columns if column.name not in self.roles.fixed]

    def person_keys(self, frame: pd.DataFrame) -> Keys:
        """Return a key for each row, which is equal for rows that a reader of the output could link to one person.

        A row that cannot be linked is keyed by its index in `frame`, which is its row number in the file.
        """
        return PersonKey(as_list(self.person_key)).of(self._table(frame))

    def draws(self, frame: pd.DataFrame, seed: int) -> Floats:
        """Return a random number in [0, 1) for each row, with shape (n_rows,). Linked rows share their number."""
        return RowGenerator.keyed(seed, self.person_keys(frame)).uniform("pile")

    def match_pile(self, pile: pd.DataFrame, seed: int, number: int) -> Matched:
        """Match one random part of a file. People come out in random order, and each person's rows in the file's order.

        The result depends only on the arguments, so it is the same for any number of workers.
        """
        shuffled = pile.iloc[np.argsort(self.draws(pile, seed), kind="stable")]
        # With one thread, floating-point sums do not depend on the number of cores.
        with quietly(), one_thread("blas"):
            return self.match(shuffled, np.random.default_rng([seed, number]))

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
        compared = self._compared
        rows = ParsedRows.read(table, compared)
        strata = rows.strata(np.array([column.name in self.roles.fixed for column in compared], bool))
        label = self._label(table)
        ranks = (
            None
            if label is None
            else cross_fitted_ranks(rows, label, groups, people_of(table, self.roles), strata, weights)
        )
        donors = match(
            rows.points(ranks), ~may_donate * 1, weights, people, strata, rng, self._allotments(table, groups)
        )
        written, keys = self._written(frame, frame.iloc[donors]), self._keys(table)
        spans_groups = bool(pd.Series(groups).groupby(people).nunique().max() > 1)
        return Matched(
            written, groups, keys, keys[donors], set(sizes.tolist()), spans_groups, ranks is not None
        )

    @property
    def _compared(self) -> list[Column]:
        """The columns of the matching cost.

        A mapped label comes with the rest of its row. It is left out of the cost, because people would otherwise tend
        to get a row with their own label, which would disclose it.
        """
        return [column for column in self.columns if column.name != self.roles.label]

    def _written(self, frame: pd.DataFrame, replacements: pd.DataFrame) -> pd.DataFrame:
        """Return the published columns of `frame`, with the mapped ones taken from `replacements`, row by row."""
        kept = frame[[label for label in frame.columns if str(label) in self.written]]
        return with_cells_of(replacements, kept, [column.name for column in self.mapped])

    def _keys(self, table: Table) -> Keys:
        return ParsedRows.read(table, self.mapped, exact_case=True).keys()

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

    def _table(self, frame: pd.DataFrame) -> Table:
        return Table(frame, self.decimal, self.date_order)

    def _label(self, table: Table) -> Floats | None:
        """Return the label by whose expected value people keep their rank, or None if ranks are not kept."""
        # The favourable value may be so rare that this part of the file lacks it.
        with suppress(FairmapError):
            if self.keep_rank and self._compared:
                return label_as_number(table, self.roles)
        return None


def with_cells_of(donors: pd.DataFrame, frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Return a copy of `frame` in which the named columns are taken verbatim from `donors`, row by row."""
    result = frame.copy(deep=False)
    for label in frame.columns:
        if str(label) in names:
            result[label] = donors[label].set_axis(frame.index)
    return result

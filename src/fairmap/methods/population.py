"""Exact matching onto new rows from the whole population: the default way to publish a table."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints
from fairmap.cores import on_all_cores
from fairmap.files.source import chunk_rows
from fairmap.files.surveys import companion_of
from fairmap.messages import quietly
from fairmap.methods.estimator import Names, TableEstimator
from fairmap.methods.inputs import FitInput
from fairmap.methods.matching import Matched, Matcher
from fairmap.methods.settings import BOOLEAN, Constraints, seed_from
from fairmap.models.matching_space import ParsedRows, cross_fitted_ranks
from fairmap.models.population.plan import plan_rows
from fairmap.models.population.rows import make_rows
from fairmap.randomness import value_keys
from fairmap.table.frames import to_pandas
from fairmap.table.groups import Groups, people_of, sensitive_strata
from fairmap.table.learning import learn_groups
from fairmap.table.people import has_repeats
from fairmap.table.rare_text import RareText, with_rare_texts
from fairmap.table.roles import Roles, as_list
from fairmap.table.table import Table
from fairmap.table.weights import weights_of
from fairmap.transport.exact_matching import match_onto_new

# A longer table is made in random batches of up to this many rows, which bounds the memory and keeps all cores busy.
_BATCH_ROWS = 50_000
# With this, changing a number to or from a blank costs at most as much as changing a category.
_BLANK_COST = 0.5
# No person can keep their own row here, so their rank needs more weight than in matching onto real rows. On Adult,
# weights of 0.3 and 3 give a retrained AUC of 0.854 and 0.874, and change 25% and 30% of the values.
_RANK_WEIGHT = 3


def batch_count(rows: int, columns: int) -> int:
    return -(-rows // min(_BATCH_ROWS, chunk_rows(columns)))


@dataclass(kw_only=True, eq=False, repr=False)
class PopulationMatching(TableEstimator):
    """Replace every row with a similar new row, so that the table keeps its statistics and reveals nobody's group.

    New rows are made from the whole table without reading the sensitive column. Each column holds the same values as
    before, in new combinations that keep the table's rules and covariances. The rows are dealt to the groups by lot,
    and each person then gets the nearest of their group's rows. A row therefore says nothing about its holder's group.

    This makes a table, and no map for later rows, so there is no ``fit`` or ``transform``. Pass it to `run`, which also
    shuffles and audits the table. `privileged` only names the group with which the report compares the others. A
    `weight` is not carried, but is one more column of the new row, so that weighted statistics are kept too.

    Parameters
    ----------
    fixed : str, int or list of them, optional
        Columns to condition on. They stay unchanged, and the groups are made alike among rows with the same values.
    keep_rank : bool, default=True
        If the true `label` is kept, give each person a row whose expected label has about the rank that theirs has
        within their group, so that the row still predicts their label. This changes only who gets which row.

    Examples
    --------
    >>> from fairmap import PopulationMatching
    >>> from fairmap.datasets import make_lipton
    >>> people = make_lipton(600)
    >>> published = PopulationMatching(sensitive="gender", random_state=0).fit_transform(people)
    >>> sorted(published["hair_length"]) == sorted(people["hair_length"])
    True
    """

    fixed: Names = None
    keep_rank: bool = True

    parameter_constraints: ClassVar[Constraints] = {"keep_rank": BOOLEAN}

    def fit_transform(self, X: Any, y: Any = None, *, sensitive_features: Any = None) -> Any:
        """Return a new row for each person in a table.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
            The rows, including the columns that `sensitive`, `label` and the other roles name.
        y : array, optional
            The outcome. It serves as the label if `X` has none, and is not part of the output.
        sensitive_features : array, series or table, optional
            Each row's group, in place of `sensitive` columns in `X`.

        Returns
        -------
        table
            A table of the same type, in which row i is that of the person in row i of `X`. Someone who knows the order
            of `X` can link the rows to people, so shuffle them before you publish, or use `run`.
        """
        self.check_settings()
        original, rebuild = to_pandas(X)
        given = FitInput.of(original, y, sensitive_features, self.get_params())
        table = given.table.like(given.table.frame.reset_index(drop=True))
        frame = RareText.learn(table, Roles.resolve(table.header, given.settings)).removed(table)
        matcher = PopulationMatcher.learn(table.like(frame), given.settings)
        seed = seed_from(self.random_state)
        piles = frame.groupby((matcher.draws(frame, seed) * batch_count(*frame.shape)).astype(int))
        matched = on_all_cores(
            "Matching the table",
            lambda numbered: matcher.match_pile(numbered[1], seed, numbered[0]).written,
            enumerate(pile for _, pile in piles),
        )
        written = pd.concat(matched).sort_index().set_axis(original.index)
        return rebuild(written[[label for label in original.columns if label in written.columns]])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


@dataclass(frozen=True)
class PopulationMatcher(Matcher):
    """Exact matching whose slots are filled with new rows."""

    # If False, the costly assignment of new rows to people is skipped. It has no effect on a shuffled file in which no
    # column stays with its person.
    assigns: bool = True

    @staticmethod
    def _learn_groups(table: Table, roles: Roles) -> Groups:
        """Learn the groups without notices about the privileged or pooled groups, which do not affect this method."""
        with quietly():
            return learn_groups(table, roles)

    @staticmethod
    def _column_roles(roles: Roles) -> Roles:
        """Read the weight as one more mapped column."""
        return replace(roles, weight=None, numeric=roles.numeric + as_list(roles.weight))

    def match(self, frame: pd.DataFrame, rng: np.random.Generator) -> Matched:
        """Make new rows for the people in `frame`, and assign them. The rows come out in the order they were made in.

        That order, like the rows themselves, does not depend on the groups.
        """
        table = self._table(frame)
        histories = pd.factorize(self.person_keys(frame))[0]
        new = table.like(self._new_rows(table, histories, rng))
        groups, ranks, holders = self.groups.assign(table), None, np.arange(len(frame))
        if self.assigns:
            slots, ranks = self._slots(table, new, groups, histories, rng)
            holders[slots] = np.arange(len(frame))
        return Matched(
            self._written(frame.iloc[holders], new.frame),
            groups[holders],
            self._keys(table)[holders],
            self._keys(new),
            set(np.bincount(histories).tolist()),
            has_repeats(histories) and bool(pd.Series(groups).groupby(histories).nunique().max() > 1),
            ranks is not None,
        )

    def _new_rows(self, table: Table, histories: Ints, rng: np.random.Generator) -> pd.DataFrame:
        """Return the mapped and the fixed columns of the new rows. The sensitive columns are not read."""
        # A survey's missing code says why a value is blank, so it goes wherever that blank goes.
        companions = {companion_of(column.name) for column in self.columns}
        everyone = np.full(len(table), True)
        columns = [with_rare_texts(c, table, everyone) for c in self.columns if c.name not in companions]
        names = [column.name for column in columns]
        readings = [table.read(column) for column in columns]
        people = pd.factorize(self.people.of(table))[0] if self.people.columns else histories
        plan = plan_rows(
            np.column_stack([reading.values for reading in readings]),
            columns,
            people,
            [j for j, name in enumerate(names) if name in self.roles.fixed],
            names.index(self.roles.weight) if self.roles.weight else None,
            whole_people=has_repeats(histories),
        )
        new = make_rows(plan, people, histories, rng)
        frame = table.frame[[table.header.labels[column.name] for column in self.columns]].copy(deep=False)
        for j, (name, reading) in enumerate(zip(names, readings, strict=True)):
            if j in plan.fixed:
                continue
            donors = (
                new.donors[j] if j in new.donors else _alike_in_blanks(reading.values, new.values[:, j], rng)
            )
            for copied in {name, companion_of(name)} & {column.name for column in self.columns}:
                label = table.header.labels[copied]
                frame[label] = frame[label].iloc[donors].set_axis(frame.index)
            if j not in new.donors:
                frame[table.header.labels[name]] = reading.written(new.values[:, j], True)
        return frame

    def _slots(
        self, table: Table, new: Table, groups: Ints, histories: Ints, rng: np.random.Generator
    ) -> tuple[Ints, Floats | None]:
        """Return the new row that each real row gets, and the ranks that were part of the cost, if any."""
        size, compared = len(table), self.columns
        real, made = (ParsedRows.read(side, compared) for side in (table, new))
        rows = ParsedRows(np.vstack([real.values, made.values]), real.is_category)
        # A row must keep its exact fixed values, or the file would depend on who gets it.
        strata = pd.factorize(value_keys(real.values[:, [c.name in self.roles.fixed for c in compared]]))[0]
        weights, ranks = weights_of(table, self.roles), None
        # A mapped label is in the cost like any other column, so only a true label needs the ranks.
        if not self.roles.map_label and (label := self._label(table)) is not None:
            # The new rows are ranked as one more group, of which no label is known.
            people = people_of(table, self.roles)
            ranks = cross_fitted_ranks(
                rows,
                np.r_[label, np.full(size, np.nan)],
                np.r_[groups, np.full(size, groups.max() + 1)],
                np.r_[people, people.max() + 1 + np.arange(size)],
                np.r_[strata, strata],
                np.ones(2 * size),
            )
        # Every value of the sensitive columns gets its own random share of the rows, even if the report pools it.
        allotments = self._allotments(table, pd.factorize(sensitive_strata(table, self.roles))[0])
        return match_onto_new(
            rows.points(ranks, _BLANK_COST, _RANK_WEIGHT), weights, histories, strata, allotments, rng
        ), ranks


def _alike_in_blanks(real: Floats, new: Floats, rng: np.random.Generator) -> Ints:
    """Return the index of a random real row for each new value, such that both are missing or both are present.

    A computed value has no donor row, so it takes its spelling of a blank and its missing code from this one.
    """
    donors = np.arange(len(new))
    for is_blank in (True, False):
        rows, pool = np.isnan(new) == is_blank, np.flatnonzero(np.isnan(real) == is_blank)
        if len(pool):
            donors[rows] = np.resize(rng.permutation(pool), rows.sum())
    return donors

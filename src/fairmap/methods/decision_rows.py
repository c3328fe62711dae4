"""Read a scored table for a decision repair: its score, groups and labels, and the columns that may correct it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.deciding import checked_auc
from fairmap.auditing.metrics.membership import Membership
from fairmap.encoding.binning import hides_rare_numbers
from fairmap.files.values import BLANK_TEXTS
from fairmap.messages import FairmapError, listed, notice, quietly, quoted
from fairmap.methods.inputs import FitInput
from fairmap.models.decisions.correction import Correcting
from fairmap.models.decisions.problem import CRITERIA, Goal, Problem, too_small
from fairmap.rules.graph import RuleGraph
from fairmap.table.columns import CategoryColumn, NumberColumn
from fairmap.table.folds import stratified_group_folds
from fairmap.table.groups import BLANK, people_of
from fairmap.table.kinds import with_impersonal_range
from fairmap.table.learning import learn_columns, learn_groups, outcome_of
from fairmap.table.roles import Roles
from fairmap.table.table import Table
from fairmap.table.text.words import TRUTH_PAIRS, word_key
from fairmap.transport.drift import Profile
from fairmap.transport.keying import CellKeys
from fairmap.transport.schema import Schema

_CHECKED_ROWS = 20_000  # enough to tell whether a score runs against the label
_PROFILED_ROWS = 10_000  # of each group; they give its histograms to within 0.01
# `randomise` picks a cut-off by a hash of the record, so without an id at least this share of records must be distinct.
_LEAST_DISTINCT = 0.2
_DIRECTIONS = {1: 1, "+": 1, -1: -1, "-": -1}


@dataclass(frozen=True)
class ScoredRows:
    """A table's rows as numbers. The schema's first column is the score. Any others are read by a blind correction."""

    table: Table
    schema: Schema
    values: Floats  # Shape (n_rows, n_columns).
    labels: Floats  # 1 for the favourable label, 0 for another, and NaN for none.
    groups: Ints
    people: Ints
    weights: Floats

    @classmethod
    def read(
        cls, table: Table, weights: Floats | None, given: FitInput, *, reads_columns: bool
    ) -> "ScoredRows":
        """Learn the schema. With `reads_columns`, it holds each number or category that has no role."""
        settings = given.settings
        roles = _with_favourable(table, Roles.resolve(table.header, settings | {"map_label": False}))
        score = score_column(table, roles, settings["score"])
        has_role = {*roles.sensitive, *roles.carried, *roles.drop, score}
        others = [name for name in table.header.labels if name not in has_role]
        # Probabilities take the place of the group: they are what a correction reads, unless it is blind.
        probabilities = roles.group_probabilities.values()
        readable = [
            n for n in others if (n in probabilities) != reads_columns and not table.cells(n).is_nested
        ]
        # People are recognised without the score, which cannot identify one and would slow the search.
        unscored = table.like(table.frame.drop(columns=[table.header.labels[score]]))
        people = table.people[repr(roles)] = people_of(unscored, roles)
        reading = replace(
            roles,
            keep=roles.keep + [n for n in others if n not in readable],
            numeric=[*roles.numeric, score, *probabilities],
        )
        table.people[repr(reading)] = people
        # Identifiers and copies of a sensitive column are not read. They are carried to the output instead.
        with quietly():
            columns, values, _ = learn_columns(table, reading)
        places = [j for j, column in enumerate(columns) if isinstance(column, NumberColumn | CategoryColumn)]
        places.sort(key=lambda j: columns[j].name != score)
        if not places or columns[places[0]].name != score:
            raise FairmapError(f"Column {quoted(score)} is the `score`, so it must hold numbers.")
        columns, values = [columns[j] for j in places], values[:, places]
        if hides_rare_numbers(people, store_rows=settings["store_rows"]):
            columns = [with_impersonal_range(c, v, people) for c, v in zip(columns, values.T, strict=True)]
        predictors = [column.name for column in columns[1:]]
        if with_remarks := [c.name for c in columns if isinstance(c, NumberColumn) and c.has_remarks]:
            notice(f"A few cells of {listed(with_remarks)} are not numbers. The repair reads them as blanks.")
        if reads_columns and not predictors:
            raise FairmapError(
                "A blind correction is made from the table's other numbers and categories, and it has none. Add the "
                "model's inputs to the table, or leave out `blind=True`."
            )
        groups = learn_groups(table, roles)
        labels = np.full(len(table), np.nan) if (outcome := outcome_of(table, roles)) is None else outcome
        left_out = {roles.label: "it was given as y"} if roles.label and given.label_is_target else {}
        roles = replace(
            reading, fixed=predictors, keep=roles.keep + [n for n in others if n not in predictors]
        )
        schema = Schema(list(table.header.labels), roles, groups, columns, left_out, RuleGraph([]), [])
        weights = np.ones(len(table)) if weights is None else weights
        return cls(table, schema, values, labels, groups.assign(table), people, weights)

    def correcting(
        self, goal: Goal, sign: int, monotone: Mapping[Any, Any], *, is_additive: bool, randomise: bool
    ) -> tuple[Correcting, Ints]:
        """Return the task of correcting the scores times `sign`, and the indices of its rows in the table.

        `is_additive` says that the correction is not told the group. It could then reach a tiny group only through
        points that many other people get too, so such a group is left unconstrained.
        """
        problem, order = self._problem(goal, sign, is_additive=is_additive)
        self._check_problem(problem, sign)
        folds = stratified_group_folds(problem.groups, np.random.default_rng(0), self.people[order])
        values = np.column_stack([problem.scores, self.values[order, 1:]])
        directions = {j: sign * direction for j, direction in self._directions(monotone).items()}
        return Correcting(
            problem, values, folds, self.schema.columns, is_additive, randomise, directions
        ), order

    @property
    def _is_named(self) -> Mask:
        """For each group, False if it stands for a blank in a sensitive column."""
        return np.array([g == 0 or BLANK not in key for g, key in enumerate(self.schema.groups.keys)])

    def _problem(self, goal: Goal, sign: int, *, is_additive: bool) -> tuple[Problem, Ints]:
        """Return the problem on the rows that have a group and a score, and those rows' indices, best score first."""
        is_named = self._is_named
        # A few rows with a blank group may have been pooled with the small groups.
        has_group = is_named[self.groups] & ~self.schema.groups.are_blank(self.table)
        has_group |= self.groups == 0
        if unnamed := np.count_nonzero(~has_group):
            notice(f"{unnamed:,} rows have a blank group, so they are not used to fit the repair.")
        scores, probabilities = sign * self.values[:, 0], None
        if self.schema.roles.group_probabilities:
            probabilities = self.schema.groups.probabilities(self.table)
            if unnamed := np.count_nonzero(np.isnan(probabilities[:, 0])):
                notice(
                    f"{unnamed:,} rows have no group probabilities, so they are not used to fit the repair."
                )
            scores = np.where(np.isnan(probabilities[:, 0]), np.nan, scores)
        order = np.flatnonzero(has_group & ~np.isnan(scores))
        order = order[np.argsort(-scores[order])]
        scores, labels, groups = scores[order], self.labels[order], self.groups[order]
        probabilities = None if probabilities is None else probabilities[order]
        if probabilities is not None and not Membership(probabilities).tells_groups_apart:
            raise FairmapError(
                f"The probabilities in {listed(self.schema.roles.group_probabilities.values())} cannot tell the groups "
                "apart, since they hardly vary, or one follows from the others. Check the columns."
            )
        if probabilities is None and np.count_nonzero(np.bincount(groups)) < 2:
            raise FairmapError("Only one group has rows with a score, so there is nothing to compare.")
        if _are_selective(labels):
            notice(
                "The people with the worst scores seldom have a label, as when only approved loans have an outcome. "
                "Such labels say nothing about the people who were declined, so the repair does not use them."
            )
            labels = np.full(len(labels), np.nan)
        rows_a_person = len(order) / np.count_nonzero(np.bincount(self.people[order]))
        rows, totals = (
            np.bincount(self.groups[has_group], weights[has_group], len(is_named))
            if probabilities is None
            else weights[order] @ probabilities
            for weights in (np.ones(len(self.weights)), self.weights)
        )
        is_small = too_small(rows / rows_a_person, totals)
        unmeasured = tuple(np.flatnonzero(is_small & is_named).tolist()) if is_additive else ()
        rows_in_order = scores, labels, self.weights[order], groups
        return Problem(goal, *rows_in_order, rows_a_person, is_small, probabilities, unmeasured), order

    def _check_problem(self, problem: Problem, sign: int) -> None:
        """Raise `FairmapError` if the rows cannot give the goal's rates or cut-off, or if the score is reversed."""
        goal, scores, labels, groups = problem.goal, problem.scores, problem.labels, problem.groups
        names, is_needed = self.schema.groups.names, self._is_named & ~problem.is_small
        has_cutoff = goal.approve is not None or goal.cutoff is not None
        if np.isnan(labels).all() and (goal.criterion != "parity" or not has_cutoff):
            raise FairmapError(
                "Say how many people to approve with `approve`, or give today's cut-off on the score with `cutoff`."
                if goal.criterion == "parity"
                else f"The criterion {quoted(goal.criterion)} compares error rates, so it needs a `label` for "
                "approved and declined people alike."
            )
        for label in CRITERIA[goal.criterion] if problem.probabilities is None else ():
            counts = np.bincount(groups if label is None else groups[labels == label], minlength=len(names))
            if lacking := [names[g] for g in np.flatnonzero(is_needed & (counts == 0))]:
                what = {None: "", 1: " and the favourable label", 0: " and an unfavourable label"}[label]
                raise FairmapError(
                    f"Nobody in the group {listed(lacking)} has a score{what}, so its rate is undefined. Merge it with "
                    "another group by `group`, or remove its rows."
                )
        if goal.cutoff is not None and not scores[-1] < goal.cutoff <= scores[0]:
            low, high = sorted(sign * scores[[0, -1]])
            raise FairmapError(
                f"`cutoff` {sign * goal.cutoff:g} gives everyone the same decision, since the scores run from {low:g} "
                f"to {high:g}. To approve a share of the people, use `approve`."
            )
        if len(known := np.flatnonzero(~np.isnan(labels))):
            known = known[:: len(known) // _CHECKED_ROWS + 1]
            name = self.schema.columns[0].name
            checked_auc(labels[known], scores[known], problem.weights[known], name, lower_is_better=sign < 0)

    def known_groups(self) -> Ints:
        """Each row's true group, or -1 where only probabilities are known."""
        groups = self.schema.groups
        return (
            groups.known_groups(self.table, self.schema.roles) if groups.probability_columns else self.groups
        )

    def keying(self) -> CellKeys:
        """Seed each row's random cut-off by its record alone, so that its decision never depends on its position."""
        keying = CellKeys(self.schema.roles.keep, False)
        keys = keying.keys(self.schema, self.schema.parse(self.table), None)
        if self.schema.roles.id is None and len(np.unique(keys)) < _LEAST_DISTINCT * len(keys):
            raise FairmapError(
                "`randomise=True` deals people among cut-offs by their record, and most of these records are equal to "
                "others. Name a column that identifies each person with `id`."
            )
        return keying

    def profile(self) -> Profile:
        """Summarise the columns, so that later tables can be compared with this one. Large groups are sampled."""
        rows = (
            np.random.default_rng(0).random(len(self.groups)) * np.bincount(self.groups)[self.groups]
            < _PROFILED_ROWS
        )
        return Profile.of(
            self.schema.columns, self.values[rows], self.groups[rows], self.people[rows], self.weights[rows]
        )

    def _directions(self, monotone: Mapping[Any, Any]) -> dict[int, int]:
        """Check the user's `monotone`, and return it as {a column's position in the schema: 1 or -1}."""
        numbers = {c.name: j for j, c in enumerate(self.schema.columns) if j and isinstance(c, NumberColumn)}
        directions = {}
        for given, direction in monotone.items():
            if (name := self.table.header.require(given, "`monotone`")) not in numbers:
                raise FairmapError(
                    f"`monotone` names {quoted(name)}, which is not a number that the correction reads. Those are "
                    f"{listed(numbers) or 'none'}."
                )
            if direction not in _DIRECTIONS:
                raise FairmapError(
                    f"`monotone` takes + or - (1 or -1) for {quoted(name)}, not {quoted(direction)}."
                )
            directions[numbers[name]] = _DIRECTIONS[direction]
        return directions


def score_column(table: Table, roles: Roles, score: object) -> str:
    """Return the name of the column to repair, or raise `FairmapError` if it is missing or has another role."""
    if score is None:
        raise FairmapError(
            f"Name the column to repair with `score`. The table's columns are {listed(table.header.labels)}."
        )
    name = table.header.require(score, "`score`")
    if name in (*roles.sensitive, *roles.carried, *roles.fixed, *roles.drop, *roles.categorical):
        raise FairmapError(
            f"Column {quoted(name)} is the `score`, so it can have no other role. Remove it from the "
            "other column settings."
        )
    return name


def _are_selective(labels: Floats) -> bool:
    """Whether the worst-scoring 5% of the rows have a label far less often than the table as a whole.

    `labels` must be sorted from the best score to the worst, with NaN for a missing label.
    """
    has_label = ~np.isnan(labels)
    worst = has_label[-max(len(labels) // 20, 30) :]
    return bool(worst.mean() < has_label.mean() / 5)


def _with_favourable(table: Table, roles: Roles) -> Roles:
    """Return the roles with the label's favourable value. It may be left out only for a label of yes and no."""
    if roles.label is None or roles.favourable is not None:
        return roles
    texts = {
        word_key(text): text for text in table.cells(roles.label).texts if word_key(text) not in BLANK_TEXTS
    }
    if tuple(sorted(texts)) not in TRUTH_PAIRS:
        raise FairmapError(
            f"Say which value of the label {quoted(roles.label)} is the good outcome, with `favourable`. Its values "
            f"are {listed(sorted(texts.values()), 8)}."
        )
    good = texts[max(texts)]
    notice(f"Taking {quoted(good)} as the favourable label. To choose the other value, pass `favourable`.")
    return replace(roles, favourable=good)

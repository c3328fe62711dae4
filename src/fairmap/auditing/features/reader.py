"""Learn once what real rows are like, and then compute the attacker features of any version of the table."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fairmap.arrays import Ints, Mask, differs
from fairmap.auditing.features.arithmetic import Check, arithmetic_checks
from fairmap.auditing.features.coincidences import coincidence_checks, running_totals
from fairmap.auditing.features.facts import VALUE, Facts
from fairmap.auditing.features.familiarity import Comparison, Familiarity
from fairmap.auditing.features.feature import Feature
from fairmap.auditing.features.neighbours import fit_with_neighbours, nearness, repeats
from fairmap.auditing.features.surprise import SURPRISE, Surprise

# A pattern counts as a rule only if at most this share of the real rows break it.
_MOST_EXCEPTIONS = 0.05


class BrokenRule(NamedTuple):
    """A rule that real rows keep, with the audited rows that break it before and after mapping."""

    kind: str  # the kind of the feature that checks the rule
    rule: str  # the rule in words
    columns: tuple[str, ...]
    written: Mask  # shape (n_audited,): the rows that break the rule as they are written
    real: Mask  # shape (n_audited,): the rows whose originals break it


@dataclass(frozen=True)
class RealRows:
    """What an attacker learns from the real rows: familiar values, arithmetic rules and predictive trees."""

    read_facts: Callable[[], Facts]  # called on first use, because not every attacker needs features
    people: Ints  # the person of each real row
    # The columns from which the trees of `Surprise` may predict another column. Every attacker sees these.
    input_columns: Collection[str]
    _features_by_rows: dict[bytes, list[Feature]] = field(default_factory=dict)

    @cached_property
    def facts(self) -> Facts:
        return self.read_facts()

    @cached_property
    def _checks(self) -> tuple[Familiarity, list[Check]]:
        familiarity = Familiarity.learn(self.facts)
        return familiarity, [*arithmetic_checks(self.facts), *coincidence_checks(self.facts)]

    @cached_property
    def _surprise(self) -> Surprise:
        return Surprise.learn(self.facts, self.people, self.input_columns)

    def checked(self, facts: Facts, others: Comparison) -> list[Feature]:
        """Apply every learned check to one version of the table. The features always come in the same order."""
        familiarity, checks = self._checks
        audited = {fact: values[others.rows] for fact, values in facts.items()}
        return [
            *familiarity.features(facts, others),
            *(check(audited) for check in checks),
            *self._surprise.features(facts, others),
        ]

    def own_features(self, own: Comparison) -> list[Feature]:
        """Apply the checks to the real rows themselves, which shows how often those break each rule."""
        if (key := own.rows.tobytes()) not in self._features_by_rows:
            self._features_by_rows[key] = self.checked(self.facts, own)
        return self._features_by_rows[key]


@dataclass(frozen=True, eq=False)
class FeatureReader:
    """Computes the attacker features of one version of the table, at the audited rows."""

    real: RealRows
    rows: Ints  # the indices of the audited rows among the real rows
    read_facts: Callable[[], Facts] | None = None  # reads this version's facts; None if it is the real table
    positions: Ints | None = (
        None  # each row's position in its file; None if the attacker cannot use the order
    )
    owners: Ints | None = None  # if the rows are copies of real ones, the person whose row each one is

    @cached_property
    def _own(self) -> Comparison:
        """The comparison that leaves out each row's own person."""
        return Comparison(self.real.people, self.rows, self.real.people)

    @cached_property
    def _others(self) -> Comparison:
        return self._own if self.owners is None else replace(self._own, owners=self.owners)

    @cached_property
    def _facts(self) -> Facts:
        return self.read_facts() if self.read_facts else self.real.facts

    @cached_property
    def _checked(self) -> list[tuple[Feature, Feature]]:
        """For each learned check, its feature in this version of the table and its feature in the real one."""
        originals = self.real.own_features(self._own)
        written = self.real.checked(self._facts, self._others) if self.read_facts else originals
        pairs = zip(written, originals, strict=True)
        return [(real if self._are_own(real.columns) else feature, real) for feature, real in pairs]

    @cached_property
    def _changed_columns(self) -> set[str]:
        real = self.real.facts
        return {
            fact.column
            for fact, values in self._facts.items()
            if fact not in real or differs(values, real[fact]).any()
        }

    def _are_own(self, columns: Sequence[str]) -> bool:
        """Whether the rows are copies, but these columns are carried, and so still hold each person's own values.

        For such columns, the real row to leave out of a comparison is the person's own, and not the donor's. Otherwise
        every protected row would match its own original.
        """
        return self.owners is not None and self._changed_columns.isdisjoint(columns)

    @cached_property
    def rules(self) -> list[BrokenRule]:
        """The rules that nearly all real rows keep, each with the rows that break it."""
        return [
            BrokenRule(written.kind, written.rule, written.columns, written.broken, real.broken)
            for written, real in self._checked
            if written.broken is not None
            and real.broken is not None
            and real.broken.mean() <= _MOST_EXCEPTIONS
        ]

    @cached_property
    def _column_features(self) -> list[Feature]:
        """The features that need only certain columns, and so stay the same whichever others are published."""
        rows = self.rows
        parts = [
            Feature(fact.part, (fact.column,), values[rows], fact.ordered)
            for fact, values in self._facts.items()
            if fact.part != VALUE
        ]
        written = {fact: values for fact, values in self._facts.items() if fact.part == VALUE}
        order = [] if self.positions is None else fit_with_neighbours(written, self.positions, rows)
        totals = running_totals(written, {fact: self.real.facts[fact] for fact in written})
        audited_totals = (replace(feature, values=feature.values[rows]) for feature in totals)
        return [*parts, *(feature for feature, _ in self._checked), *order, *audited_totals]

    def only_at(self, rows: Mask) -> "FeatureReader":
        """Return a reader of the table that has this version's values in `rows`, and the real values elsewhere."""

        def mixed() -> Facts:
            return {
                fact: np.where(rows, values, self.real.facts[fact]) for fact, values in self._facts.items()
            }

        owners = np.where(rows, self._others.owners, self.real.people)
        return replace(self, read_facts=mixed, owners=owners)

    def within(self, names: Sequence[str]) -> list[Feature]:
        """Return the features that need only the named columns, without those that summarise a whole row."""
        return [feature for feature in self._column_features if set(feature.columns) <= set(names)]

    def features(self, names: Sequence[str]) -> list[Feature]:
        """Return every feature that an attacker can compute from the named columns.

        These are the features of `within`, followed by summaries of the whole row: how many rules it breaks, how
        rare its pairs of values are, how far its values are from their predictions, how near it is to a real row,
        and how often it is repeated in the file.
        """
        features = self.within(names)
        others = self._own if self._are_own(names) else self._others
        written = {
            fact: values
            for fact, values in self._facts.items()
            if fact.part == VALUE and fact.column in names
        }
        if not written:
            return features
        columns = tuple(fact.column for fact in written)
        # Each stack starts with a row of zeros, so that its maximum and sum exist even if it has no feature.
        zeros = np.zeros(len(others.rows))
        rare_pairs = np.array(
            [zeros, *(-feature.values for feature in features if feature.kind == "pair")]
        ).clip(0)
        surprises = np.array([zeros, *(feature.values for feature in features if feature.kind == SURPRISE)])
        broken = [rule.written for rule in self.rules if set(rule.columns) <= set(names)]
        # A copied row's carried values are its holder's, and would lead to the holder's own real row. Leaving that row
        # out would make the feature depend on the holder, so only the copied values are compared.
        is_mixed = self.owners is not None and not self._are_own(names)
        compared = {
            fact: v for fact, v in written.items() if not is_mixed or fact.column in self._changed_columns
        }
        return [
            *features,
            Feature("rules", columns, np.sum([zeros, *broken], axis=0)),
            Feature("pairs", columns, rare_pairs.max(axis=0)),
            Feature("pairs", columns, rare_pairs.sum(axis=0)),
            Feature("surprises", columns, surprises.max(axis=0)),
            Feature("surprises", columns, (surprises > 0).sum(axis=0).astype(float)),
            *(
                nearness({fact: self.real.facts[fact] for fact in compared}, compared, others)
                if compared
                else ()
            ),
            *repeats(written, others.rows),
        ]

"""Learn once what real rows are like, and read the signs of any version of the table."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fairmap.arrays import Ints, Mask
from fairmap.auditing.features.arithmetic import Check, arithmetic_checks
from fairmap.auditing.features.coincidences import coincidence_checks, running_totals
from fairmap.auditing.features.facts import VALUE, Facts
from fairmap.auditing.features.familiarity import Comparison, Familiarity
from fairmap.auditing.features.feature import Feature
from fairmap.auditing.features.neighbours import fit_with_neighbours, nearness, repeats
from fairmap.auditing.features.surprise import SURPRISE, Surprise

_MOST_SLIPS = 0.05  # the share of real rows that may break a rule


class BrokenRule(NamedTuple):
    kind: str  # of the sign that checks it
    rule: str
    columns: tuple[str, ...]
    written: Mask  # the audited rows that break it
    real: Mask  # and those whose originals do


@dataclass(frozen=True)
class RealRows:
    read_facts: Callable[[], Facts]  # late, since not every attacker looks at signs
    others: Comparison
    input_columns: Collection[str]  # those that every attacker sees, from which any other may be predicted

    @cached_property
    def facts(self) -> Facts:
        return self.read_facts()

    @cached_property
    def _checks(self) -> tuple[Familiarity, list[Check]]:
        return Familiarity.learn(self.facts), [
            *arithmetic_checks(self.facts),
            *coincidence_checks(self.facts),
        ]

    @cached_property
    def _surprise(self) -> Surprise:
        return Surprise.learn(self.facts, self.others, self.input_columns)

    def checked(self, facts: Facts, others: Comparison) -> list[Feature]:
        """The same checks, in the same order, for any version of the table."""
        familiarity, checks = self._checks
        audited = {fact: values[others.rows] for fact, values in facts.items()}
        return [
            *familiarity.features(facts, others),
            *(check(audited) for check in checks),
            *self._surprise.features(facts, others),
        ]

    @cached_property
    def original_features(self) -> list[Feature]:
        return self.checked(self.facts, self.others)


@dataclass(frozen=True)
class FeatureReader:
    real: RealRows
    read_facts: Callable[[], Facts] | None  # None for the real rows themselves
    positions: Ints | None  # of the rows in their file
    owners: Ints | None = None  # where the rows are copies, the person whose real row each one is

    @cached_property
    def _others(self) -> Comparison:
        return self.real.others if self.owners is None else replace(self.real.others, owners=self.owners)

    @cached_property
    def _facts(self) -> Facts:
        return self.read_facts() if self.read_facts else self.real.facts

    @cached_property
    def _checked(self) -> list[tuple[Feature, Feature]]:
        written = (
            self.real.checked(self._facts, self._others) if self.read_facts else self.real.original_features
        )
        return list(zip(written, self.real.original_features, strict=True))

    @cached_property
    def rules(self) -> list[BrokenRule]:
        """Those that real rows keep."""
        return [
            BrokenRule(sign.kind, sign.rule, sign.columns, sign.broken, real.broken)
            for sign, real in self._checked
            if sign.broken is not None and real.broken is not None and real.broken.mean() <= _MOST_SLIPS
        ]

    @cached_property
    def _each(self) -> list[Feature]:
        rows = self.real.others.rows
        parts = [
            Feature(fact.part, (fact.column,), values[rows], fact.ordered)
            for fact, values in self._facts.items()
            if fact.part != VALUE
        ]
        values = {fact: cells for fact, cells in self._facts.items() if fact.part == VALUE}
        order = [] if self.positions is None else fit_with_neighbours(values, self.positions, rows)
        totals = running_totals(values, {fact: self.real.facts[fact] for fact in values})
        chained = (replace(sign, values=sign.values[rows]) for sign in totals)
        return [*parts, *(sign for sign, _ in self._checked), *order, *chained]

    def only_at(self, rows: Mask) -> "FeatureReader":
        """A reader of the table that has real rows everywhere else."""

        def mixed() -> Facts:
            return {
                fact: np.where(rows, values, self.real.facts[fact]) for fact, values in self._facts.items()
            }

        owners = np.where(rows, self._others.owners, self.real.others.people)
        return FeatureReader(self.real, mixed, self.positions, owners)

    def within(self, names: Sequence[str]) -> list[Feature]:
        """The signs that need no other columns, apart from those of the row as a whole."""
        return [sign for sign in self._each if set(sign.columns) <= set(names)]

    def features(self, names: Sequence[str]) -> list[Feature]:
        """All that can be read from these columns."""
        signs, others = self.within(names), self._others
        values = {f: cells for f, cells in self._facts.items() if f.part == VALUE and f.column in names}
        if not values:
            return signs
        columns, none = tuple(fact.column for fact in values), np.zeros(len(others.rows))
        rare_pairs = np.array([none, *(-sign.values for sign in signs if sign.kind == "pair")]).clip(0)
        surprises = np.array([none, *(sign.values for sign in signs if sign.kind == SURPRISE)])
        broken = [rule.written for rule in self.rules if set(rule.columns) <= set(names)]
        return [
            *signs,
            Feature("rules", columns, np.sum([none, *broken], axis=0)),
            Feature("pairs", columns, rare_pairs.max(axis=0)),
            Feature("pairs", columns, rare_pairs.sum(axis=0)),
            Feature("surprises", columns, surprises.max(axis=0)),
            Feature("surprises", columns, (surprises > 0).sum(axis=0).astype(float)),
            *nearness({fact: self.real.facts[fact] for fact in values}, values, others),
            *repeats(values, others.rows),
        ]

"""The state that all rule finders share, and the choice among their competing proposals."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from fairmap.arrays import Floats, Ints, most_decimals, rounded
from fairmap.encoding.binning import learn_discretiser, rare_numbers
from fairmap.encoding.discretiser import Discretiser
from fairmap.rules.finding.settings import RuleSettings
from fairmap.rules.graph import upstream
from fairmap.rules.rule import Rule, part_name
from fairmap.table.columns import Column, NumberColumn
from fairmap.table.text.numbers import NumberStyle


class Fit(IntEnum):
    """How closely a proposed rule determines its target."""

    EXACT = 0
    # Either an exact rule that needs a long table of values, or a formula with exceptions. Such a rule may fail on
    # values that the training rows lack.
    PARTIAL = 1
    APPROXIMATE = 2


class Proposal(NamedTuple):
    """A candidate rule for computing a column. Each column can have only one such rule, so proposals compete."""

    rule: Rule
    fit: Fit
    # How much the rule shortens the table's description length, in nats. Proposals with larger savings are preferred.
    saving: float
    # Each row's residual, such as the target column minus the formula's result. If the rule is accepted, fairness
    # methods map this residual instead of the target column. None if the rule determines the target completely.
    residuals: Floats | None = None
    places: int = 0  # The number of decimal places of the residuals.


@dataclass
class RuleSearch:
    """The training rows, and the rules that have been accepted so far.

    A *part* is an extra column that a rule derives, such as a timestamp's time of day. Parts are numbered after the
    table's columns.
    """

    values: Floats  # Shape (n_rows, n_columns + n_parts).
    people: Ints
    groups: Ints
    columns: list[Column]
    # The discretiser of each numeric or date column, fitted to the column's values and not to a rule's residuals.
    discretisers: dict[int, Discretiser]
    usable: list[int]  # The columns that rules may read. The label is not among them, since it may be absent.
    fixed: set[int]
    hides_rare: bool  # If True, no rule may store a value that only a few people have.
    settings: RuleSettings
    rules: list[Rule] = field(default_factory=list)
    writers: dict[int, list[Rule]] = field(default_factory=dict)  # For each column, the rules that write it.
    defined: set[int] = field(default_factory=set)  # The columns that a rule computes.
    # For each computed column whose rule leaves a residual to be mapped: the residual's discretiser, or None if the
    # residual is categorical.
    residuals: dict[int, Discretiser | None] = field(default_factory=dict)
    # The columns that are moved as categories, whatever they hold.
    unordered: set[int] = field(default_factory=set)
    days: set[int] = field(default_factory=set)  # The parts that count days since 1970.
    # For each part (a column that a rule derives), the index of the table column from which it is derived.
    owners: dict[int, int] = field(default_factory=dict)

    @property
    def free(self) -> list[int]:
        """The columns that a rule may still define."""
        return [j for j in self.usable if j not in self.defined and j not in self.fixed]

    @property
    def ordered(self) -> list[int]:
        """The usable columns that hold numbers or dates."""
        return [j for j in self.usable if j in self.discretisers and j not in self.unordered]

    @property
    def moved(self) -> list[int]:
        """The columns and parts that methods map: those that no rule computes, or that hold a residual."""
        return [j for j in range(len(self.columns)) if j not in self.defined or j in self.residuals]

    @property
    def sample(self) -> Floats:
        return self.values[:: len(self.values) // self.settings.searched_rows + 1]

    def add(self, rule: Rule) -> None:
        self.rules.append(rule)
        for target in rule.targets:
            self.writers.setdefault(target, []).append(rule)

    def replace(self, old: Rule, new: Rule) -> None:
        """Put `new` in the place of the accepted rule `old`, which has the same targets."""
        for rules in (self.rules, *(self.writers[target] for target in old.targets)):
            rules[rules.index(old)] = new

    def makes_cycle(self, target: int, sources: Iterable[int]) -> bool:
        return target in upstream(self.writers, sources)

    def accept_best(self, proposals: Iterable[Proposal], fit: Fit) -> None:
        """Give each column its best proposal of this `fit`, unless that would make a cycle.

        The rules a = b + c, b = a - c and c = a - b are equivalent, and accepting one rules out the others. Target
        columns are therefore handled in descending order of their best rule's saving per source column. That computes
        the total a, and leaves b and c to be mapped.
        """
        by_target: dict[int, list[Proposal]] = {}
        for proposal in sorted(proposals, key=lambda proposal: -proposal.saving):
            if proposal.fit == fit:
                by_target.setdefault(proposal.rule.columns[0], []).append(proposal)

        def turn(rivals: list[Proposal]) -> float:
            return -rivals[0].saving / (len(rivals[0].rule.columns) - 1)

        for rivals in sorted(by_target.values(), key=turn):
            for rule, _, _, residuals, places in rivals:
                target, *sources = rule.columns
                if (
                    target in self.free
                    and target not in self.unordered
                    and not self.makes_cycle(target, sources)
                ):
                    self.add(rule)
                    self.defined.add(target)
                    if residuals is not None:
                        self.residuals[target] = self.discretiser_of(residuals, places)

    def add_with_parts(self, rule: Rule, *, ordered: bool) -> None:
        """Add a rule whose parts take the next column numbers. Further rules may use its ordered parts."""
        self.add(rule)
        self.values = np.pad(self.values, ((0, 0), (0, len(rule.parts))))
        rule.measure(self.values)
        for j, (column, part) in rule.parts.items():
            values, name = self.values[:, j], part_name(self.columns[column].name, part)
            places = most_decimals(values[~np.isnan(values)])
            low, high = float(np.nanmin(values)), float(np.nanmax(values))
            self.columns.append(NumberColumn(name, low, high, places, None, "", NumberStyle()))
            self.owners[j] = self.owners.get(column, column)
            if ordered:
                self.discretisers[j] = self.discretiser_of(values, places)
                self.usable.append(j)
            else:
                self.unordered.add(j)

    def discretiser_of(self, values: Floats, places: int) -> Discretiser:
        return learn_discretiser(values, places, people=self.people, hides_rare=self.hides_rare)

    def storable(self, values: Floats) -> Floats:
        """Return `values`, of shape (n_rows,), with NaN for each value that too few people have for it to be stored."""
        if not self.hides_rare:
            return values
        return np.where(np.isin(values, rare_numbers(values, self.people)), np.nan, values)

    def code_length(self, j: int, values: Floats | None = None) -> float:
        """Return the description length in nats of column j, or of other `values` of the same precision, without rules.

        That is the entropy of the values and, for numbers, the cost of listing the distinct ones.
        """
        distinct, counts = np.unique(self.values[:, j] if values is None else values, return_counts=True)
        nats, distinct = counts.sum() * entr(counts / counts.sum()).sum(), distinct[np.isfinite(distinct)]
        if j in self.discretisers and len(distinct) > 1:
            # The cost of listing a distinct value is the log of its distance from its neighbours, in units of its last
            # decimal place.
            nats += np.log1p(np.gradient(distinct) * 10.0 ** _decimals(distinct)).sum()
        return float(nats)


def _decimals(values: Floats) -> Ints:
    """The number of decimals in each value's shortest text."""
    return (rounded(values, np.arange(22)[:, None]) != values).sum(axis=0)

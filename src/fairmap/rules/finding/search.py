"""What every finder is given, and how the finders' competing proposals become one graph."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from fairmap.arrays import Floats, Ints
from fairmap.encoding.binning import learn_discretiser, rare_numbers
from fairmap.encoding.discretiser import Discretiser, rounded
from fairmap.rules.finding.settings import RuleSettings
from fairmap.rules.graph import upstream
from fairmap.rules.rule import Rule, part_name
from fairmap.table.columns import Column, NumberColumn
from fairmap.table.text.numbers import NumberStyle


class Fit(IntEnum):
    """How closely a proposed rule determines its target."""

    EXACT = 0
    # An exact rule that is a long list, or a formula with exceptions. It may fail on values that it has not seen.
    PARTIAL = 1
    APPROXIMATE = 2


class Proposal(NamedTuple):
    """A rule that would define its first column. A column takes one such rule, so proposals compete."""

    rule: Rule
    fit: Fit
    saving: float  # The nats by which the rule shortens a description of the table.
    residuals: Floats | None = None  # What methods then move in the target's place. None if there is nothing.
    places: int = 0  # The residuals' decimals.


@dataclass
class RuleSearch:
    """The training rows, and the rules that have been accepted so far. Parts are numbered after the columns."""

    values: Floats  # Shape (n_rows, n_columns + n_parts).
    people: Ints
    groups: Ints
    columns: list[Column]
    discretisers: dict[int, Discretiser]  # Of the ordered columns' own values.
    usable: list[int]  # The columns that rules may read. The label is not among them, since it may be absent.
    fixed: set[int]
    hides_rare: bool  # No rule may hold a value that only a few people have.
    settings: RuleSettings
    rules: list[Rule] = field(default_factory=list)
    writers: dict[int, list[Rule]] = field(default_factory=dict)  # For each column, the rules that write it.
    defined: set[int] = field(default_factory=set)  # The columns that a rule computes.
    # For the defined columns that leave something to move: that residual's discretiser, or None for a category.
    residuals: dict[int, Discretiser | None] = field(default_factory=dict)
    unordered: set[int] = field(
        default_factory=set
    )  # The columns that are moved as categories, whatever they hold.
    days: set[int] = field(default_factory=set)  # The parts that count days since 1970.
    owners: dict[int, int] = field(default_factory=dict)  # For each part, the column that it is read off.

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
        """The columns and parts that are variables: those that no rule computes, and those that hold a residual."""
        return [j for j in range(len(self.columns)) if j not in self.defined or j in self.residuals]

    @property
    def sample(self) -> Floats:
        return self.values[:: len(self.values) // self.settings.searched_rows + 1]

    def add(self, rule: Rule) -> None:
        self.rules.append(rule)
        for target in rule.targets:
            self.writers.setdefault(target, []).append(rule)

    def makes_cycle(self, target: int, sources: Iterable[int]) -> bool:
        return target in upstream(self.writers, sources)

    def accept_best(self, proposals: Iterable[Proposal], fit: Fit) -> None:
        """Give each column its best proposal of this `fit`, unless that would make a cycle.

        Of a = b + c, b = a - c and c = a - b, the first that is accepted rules out the others. So the targets take
        turns by what their best rule saves for each source. That derives the total, and leaves its terms free.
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
            places = int(_decimals(values[~np.isnan(values)]).max())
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
        """One value for each row, with NaN in place of the values that a map must not hold."""
        if not self.hides_rare:
            return values
        return np.where(np.isin(values, rare_numbers(values, self.people)), np.nan, values)

    def code_length(self, j: int, values: Floats | None = None) -> float:
        """The nats that describe column j, or other `values` of the same precision, without any rule.

        That is the entropy of the values and, for numbers, the cost of listing the distinct ones.
        """
        distinct, counts = np.unique(self.values[:, j] if values is None else values, return_counts=True)
        nats, distinct = counts.sum() * entr(counts / counts.sum()).sum(), distinct[np.isfinite(distinct)]
        if j in self.discretisers and len(distinct) > 1:
            # Each value is listed as its gap from the next, in units of its own last decimal.
            nats += np.log1p(np.gradient(distinct) * 10.0 ** _decimals(distinct)).sum()
        return float(nats)


def _decimals(values: Floats) -> Ints:
    """The number of decimals in each value's shortest text."""
    return np.asarray(sum(rounded(values, places) != values for places in range(22)))

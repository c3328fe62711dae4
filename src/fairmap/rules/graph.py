"""All the rules of a table, as a directed acyclic graph from source columns to the columns computed from them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from graphlib import TopologicalSorter

import numpy as np

from fairmap.arrays import Floats, Mask
from fairmap.randomness import RowGenerator
from fairmap.rules.rule import Rule, part_name
from fairmap.stored import stored


@stored("rule_graph")
class RuleGraph:
    """The rules in topological order: each comes after every rule that writes one of its columns."""

    rules: list[Rule]  # In the order in which they are restored.

    @classmethod
    def sorted(cls, rules: Sequence[Rule]) -> "RuleGraph":
        """Put the rules in topological order. Rules that write the same column keep their order in `rules`."""
        writers, sorter = writers_by_column(rules), TopologicalSorter[Rule]()
        for rule in rules:
            sorter.add(rule)
            for column in rule.columns:
                last = writers[column].index(rule) if column in rule.targets else None
                sorter.add(rule, *writers[column][:last])
        return cls(list(sorter.static_order()))

    def with_parts(self, values: Floats) -> Floats:
        """A copy of `values`, which has shape (n_rows, n_columns), with the rules' parts as further columns."""
        with_parts = sorted((rule for rule in self.rules if rule.parts), key=lambda rule: min(rule.parts))
        width = values.shape[1] + sum(len(rule.parts) for rule in with_parts)
        wide = np.zeros((len(values), width), order="F")
        wide[:, : values.shape[1]] = values
        for rule in with_parts:
            rule.measure(wide)
        return wide

    @np.errstate(all="ignore")  # A formula has no result for a zero divisor.
    def fold(self, wide: Floats) -> Floats:
        """Return a copy of `wide` with the residual of each rule, if any, in place of its target column."""
        folded = wide.copy("K")
        for rule in self.rules:
            rule.fold(wide, folded)
        return folded

    @np.errstate(all="ignore")
    def unfold(self, before: Floats, moved: Floats, row_rng: RowGenerator) -> tuple[Floats, Mask]:
        """Compute the mapped rows from their moved sources and residuals.

        `before` holds the original columns and parts, and `moved` the same matrix with the moved variables put in.
        Where a row breaks a strict rule, the variables behind that rule go back to their original values, and all
        the rules are computed again, so that whatever depends on those variables follows them.

        Returns the mapped columns and parts, and a mask of the rows that broke some rule.
        """
        after, moved = moved.copy("K"), moved.copy("K")
        failed, rows = np.zeros(len(before), bool), np.arange(len(before))
        while len(rows):
            original, restored = before[rows], moved[rows]
            self.restore(original, restored, row_rng[rows])
            after[rows], is_undone = restored, np.zeros(len(rows), bool)
            for rule in self.rules:
                if (is_broken := rule.newly_broken(original, restored)).any():
                    failed[rows[is_broken]] = True
                    if rule.is_strict:
                        columns = np.array(sorted(upstream(self._writers, rule.columns)))
                        moved[np.ix_(rows[is_broken], columns)] = self.fold(original[is_broken])[:, columns]
                        is_undone |= is_broken
            rows = rows[is_undone]
        return after, failed

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        """Let each rule in turn compute its targets in `after`."""
        for number, rule in enumerate(self.rules):
            rule.restore(before, after, row_rng.fork(number))

    def describe(self, column_names: Sequence[str]) -> list[str]:
        """Each rule in words."""
        names = list(column_names)
        for _, (column, part) in sorted(item for rule in self.rules for item in rule.parts.items()):
            names.append(part_name(names[column], part))
        return [rule.describe(names) for rule in self.rules]

    @cached_property
    def _writers(self) -> Mapping[int, list[Rule]]:
        return writers_by_column(self.rules)


def writers_by_column(rules: Iterable[Rule]) -> defaultdict[int, list[Rule]]:
    """For each column, the rules that write it."""
    writers = defaultdict[int, list[Rule]](list)
    for rule in rules:
        for target in rule.targets:
            writers[target].append(rule)
    return writers


def upstream(writers: Mapping[int, Sequence[Rule]], columns: Iterable[int]) -> set[int]:
    """The given columns, with every column that they depend on, directly or through other rules."""
    reached, waiting = set[int](), set(columns)
    while waiting:
        reached |= waiting
        waiting = {
            j for column in waiting for rule in writers.get(column, ()) for j in rule.columns
        } - reached
    return reached

"""The rules of format versions 1 and 2 that no current type reproduces exactly."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Mask, differs, rounded
from fairmap.encoding.discretiser import Discretiser
from fairmap.messages import listed, quoted
from fairmap.randomness import RowGenerator
from fairmap.rules.computed import Tabulated
from fairmap.rules.graph import RuleGraph
from fairmap.rules.rule import Rule
from fairmap.stored import stored


@stored("rule_list")
class RuleList(RuleGraph):
    """The set of rules in an older map file, which handles a broken rule more simply than `RuleGraph` does.

    If a mapped row breaks a strict rule, that rule's columns get their original values back. Columns that depend on
    them are not recomputed.
    """

    @np.errstate(all="ignore")
    def unfold(self, before: Floats, moved: Floats, row_rng: RowGenerator) -> tuple[Floats, Mask]:
        after, failed, is_settled = moved.copy(), np.zeros(len(moved), bool), False
        self.restore(before, after, row_rng)
        while not is_settled:
            is_settled = True
            for rule in self.rules:
                if rule.is_strict and (rows := rule.newly_broken(before, after)).any():
                    cells = np.ix_(rows, np.array(rule.columns))
                    after[cells] = before[cells]
                    failed, is_settled = failed | rows, False
        for rule in self.rules:
            failed |= rule.newly_broken(before, after)
        return after, failed


@stored("checked_lookup")
class CheckedLookup(Tabulated):
    """A look-up rule of older map files, which also checks that the target column agrees with the source column.

    The two can disagree when another broken rule resets the source to its original value but leaves the target mapped.
    """

    def broken(self, after: Floats) -> Mask:
        return differs(self.function(after), after[:, self.target])


@stored("formula", added={"in_single_precision": False, "blanks_as_zero": False})
class LinearFormula(Rule):
    """A rule of older map files: the target is a weighted sum of the source columns, or a product of their powers.

    The class has the same methods as `Computed`.
    """

    target: int
    sources: list[int]  # The columns x.
    weights: Floats
    constant: float
    in_logs: bool
    own_blanks: bool
    discretiser: Discretiser
    in_single_precision: bool
    blanks_as_zero: bool

    @property
    def columns(self) -> list[int]:
        return [self.target, *self.sources]

    def describe(self, names: Sequence[str]) -> str:
        return f"{quoted(names[self.target])} is computed from {listed(names[j] for j in self.sources)}"

    @np.errstate(all="ignore")
    def exact(self, values: Floats) -> Floats:
        terms = (
            values[:, self.sources].astype(np.float32 if self.in_single_precision else float).astype(float)
        )
        terms = np.log(terms) if self.in_logs else np.nan_to_num(terms) if self.blanks_as_zero else terms
        total = sum(weight * term for weight, term in zip(self.weights, terms.T, strict=True))
        return np.exp(total + self.constant) if self.in_logs else np.asarray(total + self.constant)

    def holds(self, values: Floats) -> Mask:
        relative_error = 3e-7 if self.in_single_precision else 1e-11
        tolerance = (
            0.5 * 10.0**-self.discretiser.places + relative_error * np.abs(self.discretiser.support).max()
        )
        return np.asarray(np.abs(self.exact(values) - values[:, self.target]) <= tolerance)

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        rows, result = self.changed(before, after), rounded(self.exact(after), self.discretiser.places)
        if self.own_blanks:
            rows &= ~np.isnan(result) & ~np.isnan(after[:, self.target])
        after[rows, self.target] = result[rows]

    def broken(self, after: Floats) -> Mask:
        target, needed = after[:, self.target], [self.target] if self.blanks_as_zero else self.columns
        fails = ~self.holds(after) & ~np.isnan(after[:, needed]).any(axis=1)
        return fails | differs(self.discretiser.snap(target), target)


@stored("dummies")
class Dummies(Rule):
    """A rule of older map files that maps a set of one-hot columns as a single category.

    During mapping, the first of the columns holds the position in `members` of the column that is on, or -1 if none is.
    """

    members: list[int]  # The one-hot columns.
    off: Floats  # Each column's value when it is off.
    on: Floats  # Each column's value when it is on.

    @property
    def columns(self) -> list[int]:
        return self.members

    def describe(self, names: Sequence[str]) -> str:
        return f"{listed(names[j] for j in self.members)} are one category"

    def fold(self, values: Floats, folded: Floats) -> None:
        folded[:, self.members[0]] = self._numbers(values)

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        old, new = self._numbers(before)[:, None], after[:, self.members[:1]]
        flags = np.where(
            np.isnan(new), np.nan, np.where(new == np.arange(len(self.members)), self.on, self.off)
        )
        after[:, self.members] = np.where(differs(old, new), flags, before[:, self.members])

    def _numbers(self, values: Floats) -> Floats:
        is_on = values[:, self.members] == self.on
        is_invalid = (is_on.sum(axis=1) > 1) | np.isnan(values[:, self.members]).any(axis=1)
        return np.where(is_invalid, np.nan, np.where(is_on.any(axis=1), is_on.argmax(axis=1), -1.0))

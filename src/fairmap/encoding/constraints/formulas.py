"""A column computed from others: a copy, a weighted sum, or a product of powers."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Mask, differs
from fairmap.encoding.constraints.base import Constraint
from fairmap.encoding.discretiser import Discretiser, rounded
from fairmap.messages import listed, quoted
from fairmap.randomness import RowGenerator
from fairmap.stored import stored


@stored("formula", added={"in_single_precision": False, "blanks_as_zero": False})
class Formula(Constraint):
    target: int
    sources: list[int]
    weights: Floats
    constant: float
    in_logs: bool
    own_blanks: bool  # then the target is still a variable, for the sake of its blanks
    discretiser: Discretiser
    in_single_precision: bool  # the sources were held so when the column was computed
    blanks_as_zero: bool = False  # otherwise a blank source gives no result

    @property
    def columns(self) -> list[int]:
        return [self.target, *self.sources]

    def describe(self, names: Sequence[str]) -> str:
        return f"{quoted(names[self.target])} is computed from {listed(names[j] for j in self.sources)}"

    def exact(self, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            terms = (
                values[:, self.sources]
                .astype(np.float32 if self.in_single_precision else float)
                .astype(float)
            )
            terms = np.log(terms) if self.in_logs else np.nan_to_num(terms) if self.blanks_as_zero else terms
            # Term by term, as a person's own program would have summed them.
            total = sum(weight * term for weight, term in zip(self.weights, terms.T, strict=True))
            return np.exp(total + self.constant) if self.in_logs else np.asarray(total + self.constant)

    def holds(self, values: Floats) -> Mask:
        slack = (
            0.5 * 10.0**-self.discretiser.places
            + (3e-7 if self.in_single_precision else 1e-11) * np.abs(self.discretiser.support).max()
        )
        return np.abs(self.exact(values) - values[:, self.target]) <= slack

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        rows = self.changed(before, after)
        result = rounded(self.exact(after), self.discretiser.places)
        if self.own_blanks:
            rows &= ~np.isnan(result) & ~np.isnan(after[:, self.target])
        after[rows, self.target] = result[rows]

    def broken(self, after: Floats) -> Mask:
        target = after[:, self.target]
        needed = [self.target] if self.blanks_as_zero else self.columns
        fails = ~self.holds(after) & ~np.isnan(after[:, needed]).any(axis=1)
        return fails | differs(self.discretiser.snap(target), target)


@stored("deviation")
class Deviation(Constraint):
    """A formula with exceptions. The variable is the target's distance from it, which is mostly 0."""

    formula: Formula

    @property
    def columns(self) -> list[int]:
        return self.formula.columns

    def describe(self, names: Sequence[str]) -> str:
        return f"{self.formula.describe(names)}, but for deviations like those of real rows"

    def _expected(self, values: Floats) -> Floats:
        return rounded(self.formula.exact(values), self.formula.discretiser.places)

    def deviations(self, values: Floats) -> Floats:
        found = rounded(
            values[:, self.formula.target] - self._expected(values), self.formula.discretiser.places
        )
        return np.where(self.formula.holds(values), 0, np.where(np.isinf(found), np.nan, found))

    def fold(self, values: Floats, folded: Floats) -> None:
        folded[:, self.formula.target] = self.deviations(values)

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        target, sources = self.formula.target, self.formula.sources
        moved = differs(before[:, sources], after[:, sources]).any(axis=1)
        moved |= differs(self.deviations(before), after[:, target])
        result = rounded(self._expected(after) + after[:, target], self.formula.discretiser.places)
        after[:, target] = np.where(moved, result, before[:, target])

    def broken(self, after: Floats) -> Mask:
        target = after[:, self.formula.target]
        return differs(self.formula.discretiser.snap(target), target)

"""Rules of the form target = function(sources) + residual. The three classes differ in the residual."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Mask, differs, rounded
from fairmap.encoding.discretiser import Discretiser
from fairmap.messages import listed, quoted
from fairmap.randomness import RowGenerator, value_keys
from fairmap.rules.functions import Function
from fairmap.rules.precision import Precision
from fairmap.rules.rule import Rule
from fairmap.stored import stored


@stored("tabulated")
class Tabulated(Rule):
    """A rule whose function returns one of the target column's existing values exactly, as a look-up table does."""

    target: int  # The column that the function gives.
    function: Function

    @property
    def columns(self) -> list[int]:
        return [self.target, *self.function.sources]

    def describe(self, names: Sequence[str]) -> str:
        return f"{quoted(names[self.target])} {self.function.describe(names)}"

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        rows = self.changed(before, after)
        after[rows, self.target] = self.function(after)[rows]


@stored("computed", added={"precision": None})
class Computed(Tabulated):
    """A rule whose target column equals a function of other columns, apart from rounding.

    A mapped row breaks the rule if the result is not a valid value of the column, for example if it is out of range.
    """

    discretiser: Discretiser  # The discretiser of the target column.
    # If True, the function does not explain which target values are blank, so methods map the blanks separately.
    own_blanks: bool = False
    # The floating-point error allowed when checking the rule, as a fraction of the column's largest absolute value.
    relative_error: float = 1e-11
    # The significant digits of the column, if it has a fixed number. The exact result is rounded to them directly,
    # because rounding it to the column's decimals first would often give another last digit than real rows have.
    precision: Precision | None = None

    @property
    def sources(self) -> list[int]:
        return self.function.sources

    def exact(self, values: Floats) -> Floats:
        """The target of each row, before rounding."""
        return self.function(values)

    def holds(self, values: Floats) -> Mask:
        """The rows whose target equals the function's result, apart from rounding."""
        return np.abs(self.exact(values) - values[:, self.target]) <= self._tolerance

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        rows, exact = self.changed(before, after), self.exact(after)
        if self.precision:
            exact[rows] = self.precision.shortened(exact[rows])
        if self.own_blanks:
            rows &= ~np.isnan(exact) & ~np.isnan(after[:, self.target])
        # If a valid value of the column lies within rounding error of the result, use it, to match the rounding of the
        # original data.
        nearest = self.discretiser.snap(exact)
        result = np.where(
            np.abs(nearest - exact) <= self._tolerance, nearest, rounded(exact, self.discretiser.places)
        )
        after[rows, self.target] = result[rows]

    def broken(self, after: Floats) -> Mask:
        return differs(self.discretiser.snap(after[:, self.target]), after[:, self.target])

    @property
    def _tolerance(self) -> float:
        largest = float(np.abs(self.discretiser.support).max())
        return float(0.5 * 10.0**-self.discretiser.places + self.relative_error * largest)


class _WithResidual(Rule):
    """Base class for rules in which a target column approximately follows a formula of other columns.

    The *residual* describes how the target departs from the formula. A method maps the residual instead of the target,
    and the target is then rebuilt from the mapped residual and the formula's mapped source columns.
    """

    formula: Computed

    @property
    def columns(self) -> list[int]:
        return self.formula.columns

    def residuals(self, values: Floats) -> Floats:
        raise NotImplementedError

    def targets_from(self, after: Floats, row_rng: RowGenerator) -> Floats:
        """The inverse of `residuals`, for rows that hold a residual in the place of the target."""
        raise NotImplementedError

    def fold(self, values: Floats, folded: Floats) -> None:
        folded[:, self.formula.target] = self.residuals(values)

    def restore(self, before: Floats, after: Floats, row_rng: RowGenerator) -> None:
        target, sources = self.formula.target, self.formula.sources
        rows = differs(before[:, sources], after[:, sources]).any(axis=1)
        rows |= differs(self.residuals(before), after[:, target])
        after[rows, target] = self.targets_from(after[rows], row_rng[rows])
        after[~rows, target] = before[~rows, target]


@stored("deviation")
class Deviation(_WithResidual):
    """A formula with exceptions. The residual is the target's distance from the formula, which is mostly zero."""

    formula: Computed

    def describe(self, names: Sequence[str]) -> str:
        return f"{self.formula.describe(names)}, apart from deviations like those of real rows"

    def residuals(self, values: Floats) -> Floats:
        distances = rounded(values[:, self.formula.target] - self._expected(values), self._places)
        return np.where(self.formula.holds(values), 0, np.where(np.isinf(distances), np.nan, distances))

    def targets_from(self, after: Floats, row_rng: RowGenerator) -> Floats:
        return rounded(self._expected(after) + after[:, self.formula.target], self._places)

    def broken(self, after: Floats) -> Mask:
        # A formula from an older map file has a different test of its own, so it is not asked.
        target = after[:, self.formula.target]
        return differs(self.formula.discretiser.snap(target), target)

    def _expected(self, values: Floats) -> Floats:
        return rounded(self.formula.exact(values), self._places)

    @property
    def _places(self) -> int:
        return self.formula.discretiser.places


@stored("near_formula", added={"rank_places": 6})
class NearFormula(_WithResidual):
    """A rule whose target is very close to a formula, as a rounded loan is to the loan-to-value ratio times the price.

    Given the sources, the target follows the column's overall distribution, reweighted by a factor for each band of
    distance from the formula. That keeps the column's round and frequent values. The residual is the target's rank,
    from 0 to 1, in this reweighted distribution.
    """

    formula: Computed
    power: float  # Distances are in units of |formula| ** power: 0 suits rounding errors, and 1 a percentage.
    # The signed distance of the target from the formula's result is cut into intervals (bands) at these boundaries.
    edges: Floats
    factors: Floats  # The weight of each band.
    rank_places: int = 6  # The decimals to which the residual is rounded.

    def describe(self, names: Sequence[str]) -> str:
        target, sources = quoted(names[self.formula.target]), listed(names[j] for j in self.formula.sources)
        return f"{target} stays as close to a formula of {sources} as in real rows"

    def bands(self, values: Floats) -> tuple[Floats, Floats]:
        """The bounds of each row's bands, as ranks in the overall distribution and in the reweighted one.

        Both results have shape (n_rows, n_bands + 1), and each row runs from 0 to 1.
        """
        centres, discretiser = self.formula.exact(values)[:, None], self.formula.discretiser
        with np.errstate(all="ignore"):
            bounds = centres + self.edges * np.abs(centres) ** self.power
        ranks = np.where(bounds < discretiser.support[0], 0, discretiser.rank(np.nan_to_num(bounds), 1.0))
        # Where a source is blank the formula has no result, so the target follows the column's overall distribution.
        ranks = np.pad(np.where(np.isfinite(centres), ranks, 0), ((0, 0), (1, 1)), constant_values=(0, 1))
        totals = np.pad(np.cumsum(np.diff(ranks) * self.factors, axis=1), ((0, 0), (1, 0)))
        return ranks, totals / totals[:, -1:]

    def residuals(self, values: Floats) -> Floats:
        among_equals = RowGenerator.keyed(0, value_keys(values[:, self.columns])).uniform()
        ranks = self.formula.discretiser.rank(values[:, self.formula.target], among_equals)
        return _interpolated(ranks, *self.bands(values)).round(self.rank_places)

    def targets_from(self, after: Floats, row_rng: RowGenerator) -> Floats:
        targets = after[:, self.formula.target].copy()
        rows = ~np.isnan(targets)
        overall, reweighted = self.bands(after[rows])
        ranks = _interpolated(targets[rows].clip(1e-7, 1 - 1e-7), reweighted, overall)
        targets[rows] = self.formula.discretiser.value_at(ranks, row_rng[rows])
        return targets


def _interpolated(points: Floats, knots: Floats, heights: Floats) -> Floats:
    """Like `np.interp`, but each point has its own row of knots and heights."""
    rows, right = np.arange(len(points)), (knots[:, :-1] < points[:, None]).sum(axis=1).clip(1)
    low, high = knots[rows, right - 1], knots[rows, right]
    fraction = (points - low) / np.maximum(high - low, 1e-300)
    return heights[rows, right - 1] + fraction * (heights[rows, right] - heights[rows, right - 1])

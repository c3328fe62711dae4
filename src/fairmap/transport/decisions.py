"""The last stage of a map that decides: compute a score for each row, and compare it with a cut-off.

`values` holds the schema's columns after the map's steps, with shape (n_rows, n_columns). `groups` has shape (n_rows,).
"""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np
from scipy.special import expit

from fairmap.arrays import Floats, Ints, Mask, rounded
from fairmap.encoding.column_bins import ColumnBins
from fairmap.randomness import RowGenerator
from fairmap.stored import stored
from fairmap.table.groups import NO_GROUP
from fairmap.transport.coupling import pick
from fairmap.transport.trees import BoostedTrees


class Scorer(ABC):
    """Gives each row the score by which it is decided."""

    @property
    @abstractmethod
    def needs_groups(self) -> bool: ...

    @abstractmethod
    def scores(self, values: Floats, groups: Ints, row_rng: RowGenerator) -> Floats:
        """Return each row's score, or NaN if it has none."""


@stored("step_function", added={"outcomes": None})
class StepFunction:
    """A function of one column that is constant within each of its bins."""

    bins: ColumnBins
    heights: Floats  # One for each bin.
    # Each bin's rate of the favourable outcome in the training rows. It is used only to explain a decision.
    outcomes: Floats | None = None

    def __call__(self, values: Floats) -> Floats:
        return self.heights[self.bins.codes(values)]

    def negated(self) -> "StepFunction":
        return replace(self, heights=0.0 - self.heights)


@stored("group_shifts")
class GroupShifts:
    """An amount to add to the score in each group. If a group has several amounts, each row draws one at random."""

    amounts: Floats  # Shape (n_groups, n_choices).
    shares: Floats  # The probability of each of those amounts.

    @property
    def is_random(self) -> bool:
        return self.amounts.shape[1] > 1

    def choices(self, groups: Ints, row_rng: RowGenerator) -> Ints | int:
        return pick(self.shares[groups], row_rng.uniform("shift")) if self.is_random else 0

    def __call__(self, groups: Ints, row_rng: RowGenerator) -> Floats:
        return np.where(groups == NO_GROUP, 0.0, self.amounts[groups, self.choices(groups, row_rng)])


@stored("rank_limit")
class RankLimit:
    """The least and the greatest corrected score, for each bin of the user's score. Other scores are not corrected."""

    edges: Floats  # Ascending. Bin k lies between edges[k] and edges[k + 1].
    includes_right: bool  # Whether a bin includes its right edge, and not its left one.
    least: Floats  # One for each bin.
    greatest: Floats

    def __call__(self, scores: Floats, corrected: Floats) -> Floats:
        least, greatest = (ends.take(self._bins(scores), mode="clip") for ends in (self.least, self.greatest))
        return np.where(self.covers(scores), corrected.clip(least, greatest), scores)

    def covers(self, scores: Floats) -> Mask:
        """Whether each score lies in one of the bins, and so may be corrected."""
        bins = self._bins(scores)
        return (bins >= 0) & (bins < len(self.least))

    def _bins(self, scores: Floats) -> Ints:
        return np.searchsorted(self.edges, scores, "left" if self.includes_right else "right") - 1

    def negated(self) -> "RankLimit":
        """Return the same limit for the scores times -1."""
        edges, least, greatest = (0.0 - array[::-1] for array in (self.edges, self.greatest, self.least))
        return RankLimit(edges, not self.includes_right, least, greatest)


@stored("corrected_score", added={"thresholds": None, "sides": None, "limit": None})
class CorrectedScore(Scorer):
    """The user's score, plus a constant, a shift for the row's group, and a step function of each of some columns."""

    column: int  # The column that holds the score.
    constant: float
    shifts: GroupShifts | None
    functions: list[StepFunction]
    # The sum is rounded to this many decimals, which are far more than the score has. That only removes the errors of
    # binary arithmetic, so that 0.7 + 0.1 reaches a cut-off of 0.8.
    places: int
    # If the scores lie too close together for a sum to keep them apart: the score from which each group is approved,
    # with the shape of the shifts. The sum is then moved to the right side of the cut-off.
    thresholds: Floats | None = None
    sides: Floats | None = None  # With `thresholds`: the cut-off, and the nearest number that is declined.
    limit: RankLimit | None = None  # Applied last.

    @property
    def needs_groups(self) -> bool:
        return self.shifts is not None

    def terms(self, values: Floats, groups: Ints, row_rng: RowGenerator) -> list[Floats]:
        """Return the terms of the sum in order: the score, the constant, the shift if any, and the step functions."""
        shift = [self.shifts(groups, row_rng)] if self.shifts else []
        steps = [function(values) for function in self.functions]
        return [values[:, self.column], np.full(len(values), self.constant), *shift, *steps]

    def scores(self, values: Floats, groups: Ints, row_rng: RowGenerator) -> Floats:
        sums = self.unlimited_scores(values, groups, row_rng)
        return self.limit(values[:, self.column], sums) if self.limit else sums

    def negated(self) -> "CorrectedScore":
        """Return the same correction for the scores times -1."""
        return replace(
            self,
            constant=0.0 - self.constant,
            shifts=self.shifts and replace(self.shifts, amounts=0.0 - self.shifts.amounts),
            functions=[function.negated() for function in self.functions],
            thresholds=None if self.thresholds is None else -self.thresholds,
            sides=None if self.sides is None else -self.sides,
            limit=self.limit and self.limit.negated(),
        )

    def unlimited_scores(self, values: Floats, groups: Ints, row_rng: RowGenerator) -> Floats:
        """Return the corrected scores before `limit` is applied."""
        sums = rounded(np.asarray(sum(self.terms(values, groups, row_rng))), self.places)
        if self.shifts is None or self.thresholds is None or self.sides is None:
            return sums
        (cutoff, declined), sign = self.sides, np.sign(self.sides[0] - self.sides[1])
        thresholds = np.where(
            groups == NO_GROUP, cutoff, self.thresholds[groups, self.shifts.choices(groups, row_rng)]
        )
        is_approved = sign * values[:, self.column] >= sign * thresholds
        is_wrong = (is_approved != (sign * sums >= sign * cutoff)) & ~np.isnan(sums)
        return np.where(is_wrong, np.where(is_approved, cutoff, declined), sums)


def sides_of(cutoff: float) -> Floats:
    """Return the cut-off, and a slightly lower number that still differs from it when it is written as text."""
    return np.array([cutoff, cutoff - max(abs(cutoff) * 1e-12, 1e-300)])


@stored("tree_score")
class TreeScore(Scorer):
    """The probability of the favourable label, from boosted trees that read some columns' bins and then the group."""

    inputs: list[ColumnBins]
    trees: BoostedTrees

    @property
    def needs_groups(self) -> bool:
        return len(self.inputs) in self.trees.allowed

    def scores(self, values: Floats, groups: Ints, row_rng: RowGenerator) -> Floats:
        codes = np.column_stack([*(bins.codes(values) for bins in self.inputs), groups])
        return expit(self.trees.predict(codes))


@stored("decider")
class Decider:
    """Approves the rows whose score reaches the cut-off, and names the columns for the score and the decision."""

    scorer: Scorer
    cutoff: float
    lower_is_better: bool
    score_name: str  # One of the schema's columns, which is then overwritten, or else a new column.
    decision_name: str

    def decisions(self, scores: Floats) -> Floats:
        """Return 1 for each approved row, 0 for each declined one, and NaN for a row without a score."""
        is_approved = scores <= self.cutoff if self.lower_is_better else scores >= self.cutoff
        return np.where(np.isnan(scores), np.nan, is_approved)

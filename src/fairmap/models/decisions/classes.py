"""The task of a repair that chooses among several classes, and its solution (Xian, Yin and Zhao, 2023).

Under parity, the best rule takes the class k with the highest P(k | row) + sum over groups g of m[g, k] * P(g | row).
Under equal opportunity, a group's multiplier scales P(k | row), so it is added to the logarithm. Either way the rule
adds multiples of the groups' memberships to a score, as a blind correction of two classes does, with the same solver.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.models.decisions.correction import Correcting
from fairmap.models.decisions.multipliers import best_multipliers
from fairmap.models.decisions.problem import Problem
from fairmap.table.groups import NO_GROUP
from fairmap.transport.decisions import StepFunction

# A lower probability counts as this, so that its logarithm is finite.
_LEAST_PROBABILITY = 1e-6
# A group's true-positive rate for a class is constrained only if this many of its people have that label.
_FEWEST_PEOPLE = 10


def margins_of(probabilities: Floats, criterion: str) -> Floats:
    """Return the score of each class after the first, minus the first's. The input has shape (n_rows, n_classes)."""
    scores = probabilities if criterion == "parity" else np.log(probabilities.clip(_LEAST_PROBABILITY))
    return scores[:, 1:] - scores[:, :1]


@dataclass(frozen=True)
class ClassProblem(Problem):
    """Give each row a class, so as to maximise the expected accuracy. Each class has one rate in the constraint.

    That rate is the share of a group that gets the class: among all its rows under parity, and among those with that
    label under equal opportunity. `labels` holds the classes' indices, and `scores` only orders the rows.
    """

    class_probabilities: Floats = field(kw_only=True)  # Shape (n_rows, n_classes).

    def __getitem__(self, rows: Ints) -> Self:
        return replace(super().__getitem__(rows), class_probabilities=self.class_probabilities[rows])

    @property
    def rate_classes(self) -> list[int]:
        return list(range(self.class_probabilities.shape[1]))

    @cached_property
    def rate_weights(self) -> list[Floats]:
        if self.goal.criterion == "parity":
            return [self.weights] * len(self.rate_classes)
        by_class = (self.weights * (self.labels == k) for k in self.rate_classes)
        return [w * (self.effective_sizes(w) >= _FEWEST_PEOPLE)[self.groups] for w in by_class]

    @property
    def memberships(self) -> Floats:
        return self.rate_terms(self.weights) / (self.weights / self.weights.sum())[:, None]

    @cached_property
    def margins(self) -> Floats:
        return margins_of(self.class_probabilities, self.goal.criterion)

    @cached_property
    def gains(self) -> Floats:
        return self.class_probabilities[:, 1:] - self.class_probabilities[:, :1]

    @property
    def share_bounds(self) -> tuple[float, float]:
        """No class is an approval, so the share of none is bounded."""
        return -1.0, 2.0

    @cached_property
    def approved_share(self) -> float:
        """The solver smooths as it does when half of the people are approved."""
        return 0.5

    def class_rates(self, decided: Ints) -> tuple[Floats, Floats]:
        """Return each class's rate in each group, with shape (n_classes, n_groups), and each class's widest gap."""
        rates = np.array([self.rates(weights, decided == k) for k, weights in enumerate(self.rate_weights)])
        return rates, np.nan_to_num(np.fmax.reduce(rates, axis=1) - np.fmin.reduce(rates, axis=1))


@dataclass(frozen=True)
class ClassCorrection:
    """What is added to the margins: a shift for each group, or else a constant and step functions for each margin."""

    criterion: str
    shifts: Floats | None = None  # Shape (n_groups, n_classes - 1).
    terms: list[tuple[float, list[StepFunction]]] = field(default_factory=list)

    @classmethod
    def fit(cls, correcting: Correcting) -> "ClassCorrection":
        """Solve a task whose problem is a `ClassProblem`. The decisions are kept if no correction makes them fairer."""
        problem, criterion = cast(ClassProblem, correcting.problem), correcting.problem.goal.criterion
        gap = problem.class_rates(problem.class_probabilities.argmax(axis=1))[1].max()
        if gap <= problem.goal.tolerance:
            return cls(criterion)
        if correcting.is_additive:
            fitted = cls(criterion, terms=correcting.additive_terms())
        else:
            spread, members = problem.spread, np.eye(problem.group_count)[problem.groups]
            multipliers, constants = best_multipliers(
                problem, problem.margins / spread, members, problem.margins / spread
            )
            fitted = cls(criterion, spread * (multipliers + constants) * members.max(axis=0)[:, None])
        decided = fitted.scores(problem.class_probabilities, correcting.values, problem.groups).argmax(axis=1)
        return fitted if problem.class_rates(decided)[1].max() < gap else cls(criterion)

    def scores(self, probabilities: Floats, values: Floats, groups: Ints) -> Floats:
        """Return the corrected scores, with shape (n_rows, n_classes). A row gets the class with the highest."""
        margins = margins_of(probabilities, self.criterion)
        if self.shifts is not None:
            margins += np.where(groups[:, None] == NO_GROUP, 0, self.shifts[groups])
        for k, (constant, functions) in enumerate(self.terms):
            margins[:, k] += constant + sum(function(values) for function in functions)
        return np.column_stack([np.zeros(len(margins)), margins])

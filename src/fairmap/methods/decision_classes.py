"""`ClassRepair`: the correction that `FairClassifier` makes when there are more than two classes."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from fairmap.arrays import Floats, Ints
from fairmap.messages import FairmapError, listed, notice, quoted
from fairmap.methods.decision import DecisionRepair, notice_columns_read
from fairmap.methods.decision_rows import ScoredRows
from fairmap.methods.inputs import FitInput
from fairmap.models.decisions.classes import ClassCorrection, ClassProblem
from fairmap.models.decisions.correction import BLIND_SLACK, Correcting
from fairmap.models.decisions.problem import CRITERION_NAMES, Goal, Problem
from fairmap.table.given import with_columns
from fairmap.table.table import Table
from fairmap.transport.schema import Schema

# For each criterion that several classes can have: the key of its gap in `held_out_`, and the name of its rate.
_RATES = {"parity": ("parity_gap", "rate"), "opportunity": ("tpr_gap", "true-positive rate")}


@dataclass(frozen=True)
class ClassRepair:
    """A fitted correction of the probabilities of several classes.

    Attributes
    ----------
    held_out_ : dict
        By cross-validation, the ``accuracy``, and the widest gap between two groups in any class's rate, which is
        ``parity_gap`` or ``tpr_gap``. Each is also given with the suffix ``_before``.
    unmet_ : str or None
        If the criterion could not be met, a sentence that names the class and the groups.
    """

    schema: Schema
    correction: ClassCorrection
    is_blind: bool
    held_out_: dict[str, float]
    unmet_: str | None

    @classmethod
    def fit(
        cls,
        settings: DecisionRepair,
        table: pd.DataFrame,
        probabilities: Floats,
        classes: Any,
        y: Any,
        sample_weight: Any,
        sensitive_features: Any,
    ) -> "ClassRepair":
        """Fit the correction, with the keywords of an unfitted repair. Its score is any column of numbers in `table`.

        `probabilities` has shape (n_rows, n_classes), and `classes` lists its columns in ascending order.
        """
        settings.check_settings()
        if (criterion := CRITERION_NAMES[settings.criterion]) not in _RATES:
            raise FairmapError('With more than two classes, `criterion` must be "parity" or "opportunity".')
        given = FitInput.of(table, None, sensitive_features, settings.get_params())
        weighted, weights = given.weighted_table(sample_weight)
        rows = ScoredRows.read(weighted, weights, given, reads_columns=settings.blind)
        # The rows are read and checked as for two classes. Only the problem that is solved on them differs.
        goal = Goal("parity", settings.tolerance, None, 0.5, None)
        correcting, order = rows.correcting(goal, 1, {}, is_additive=settings.blind, randomise=False)
        order = (np.arange(len(table)) if weights is None else np.flatnonzero(sample_weight))[order]
        labels = np.searchsorted(classes, y)
        shared = {field.name: getattr(correcting.problem, field.name) for field in fields(Problem)}
        shared |= {"goal": replace(goal, criterion=criterion, approve=None), "labels": 1.0 * labels[order]}
        problem = ClassProblem(**shared, class_probabilities=probabilities[order])
        correcting = replace(correcting, problem=problem)
        with threadpool_limits(1, "blas"):
            correction, figures = ClassCorrection.fit(correcting), _held_out_figures(correcting, problem)
        decided = correction.scores(probabilities[order], correcting.values, problem.groups).argmax(axis=1)
        unmet = _why_unmet(problem, decided, classes.tolist(), rows.schema.groups.names)
        fitted = cls(rows.schema, correction, settings.blind, figures, unmet)
        fitted._give_notices([rows.schema.groups.names[g] for g in problem.unmeasured])
        return fitted

    def scores(self, frame: pd.DataFrame, probabilities: Floats, sensitive_features: Any) -> Floats:
        """Return the corrected scores of new rows, with shape (n_rows, n_classes)."""
        names = self.schema.roles.sensitive
        if sensitive_features is not None and not self.is_blind:
            frame = with_columns(frame, sensitive_features, "sensitive_features", names)[0]
        table = Table(frame)
        if not self.is_blind and not all(map(table.header.find, names)):
            raise FairmapError(
                f"This classifier needs each row's group. Pass `sensitive_features`, or the column {listed(names)}, as "
                "you did to `fit`."
            )
        groups = (
            np.zeros(len(table), int) if self.is_blind else self.schema.groups.assign(table, guesses=False)
        )
        return self.correction.scores(probabilities, self.schema.parse(table).values, groups)

    def _give_notices(self, unmeasured: list[str]) -> None:
        if unmeasured:
            notice(
                f"These groups are too small to measure, so they do not steer the repair: {listed(unmeasured)}."
            )
        if self.unmet_:
            notice(self.unmet_)
        if read := sorted({f.bins.column for _, functions in self.correction.terms for f in functions}):
            notice_columns_read("The correction reads", [self.schema.columns[j].name for j in read])
        if figures := self.held_out_:
            key, rate = _RATES[self.correction.criterion]
            notice(
                f"On {figures['rows']:,.0f} held-out rows, the repair takes the widest gap in a class's {rate} from "
                f"{figures[key + '_before']:.3f} to {figures[key]:.3f}, and accuracy from "
                f"{figures['accuracy_before']:.3f} to {figures['accuracy']:.3f}."
            )


def _held_out_figures(correcting: Correcting, problem: ClassProblem) -> dict[str, float]:
    """Return `ClassRepair.held_out_`. It is empty if there are too few rows to hold any out."""
    decided = np.full(len(problem.groups), -1)
    for training, rows in correcting.splits():
        inputs = problem.class_probabilities[rows], correcting.values[rows], problem.groups[rows]
        decided[rows] = ClassCorrection.fit(training).scores(*inputs).argmax(axis=1)
    if not len(rows := np.flatnonzero(decided >= 0)):
        return {}
    held, figures = problem[rows], {"rows": float(len(rows))}
    for suffix, classes in (("_before", held.class_probabilities.argmax(axis=1)), ("", decided[rows])):
        figures[_RATES[problem.goal.criterion][0] + suffix] = float(held.class_rates(classes)[1].max())
        figures["accuracy" + suffix] = float(np.average(classes == held.labels, weights=held.weights))
    return figures


def _why_unmet(problem: ClassProblem, decided: Ints, classes: list[Any], names: list[str]) -> str | None:
    """Name the class and the groups that stay furthest apart, or return None if the decisions meet the criterion."""
    rates, gaps = problem.class_rates(decided)
    k, people = int(gaps.argmax()), np.array(list(map(problem.effective_sizes, problem.rate_weights)))
    # A rate moves in steps of one person, so a small group cannot come as close to the others as a large one.
    steps = 1 / people.clip(1)
    highest, lowest = np.fmax.reduce(rates - steps, axis=1), np.fmin.reduce(rates + steps, axis=1)
    if not (highest - lowest > problem.goal.tolerance + BLIND_SLACK).any():
        return None
    low, high = int(np.nanargmin(rates[k])), int(np.nanargmax(rates[k]))
    return (
        f"The criterion is not met: the {_RATES[problem.goal.criterion][1]} of the class {quoted(classes[k])} stays at "
        f"{rates[k, low]:.3f} for {quoted(names[low])}, against {rates[k, high]:.3f} for {quoted(names[high])}. Use a "
        "larger `tolerance`, an estimator whose probabilities seldom repeat, or `blind=False`."
    )

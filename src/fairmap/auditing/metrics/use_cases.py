"""Fairness and utility of a model's decisions, in the paper's three use cases (its Table 3)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats, Ints, Mask, differs
from fairmap.auditing.attackers.guessing import balanced_error, guesses_by_count, splits
from fairmap.auditing.attackers.models import Predict
from fairmap.auditing.data import Subject
from fairmap.auditing.metrics.decisions import Rates, rates

#: Fits a model on values, fixed columns last, and on classes 0 and 1.
Learner = Callable[[Floats, Ints], Predict]
_NEAR_COPY = 0.05  # balanced error in guessing the label


@dataclass(frozen=True)
class UseCase:
    name: str
    view: str  # "rc": as mapped; "og": with the privileged rows as they were
    rates: Rates


@dataclass(frozen=True)
class Flips:
    """What mapping does to one group under a model of the original table."""

    group: str
    rows: int
    better: int
    worse: int
    unstable: int | None  # differ under another random draw of the map


@dataclass(frozen=True)
class Fairness:
    baseline: Rates
    use_cases: list[UseCase]
    flips: list[Flips]
    near_copies_of_label: list[str]


class Decider:
    """Models trained on one table, each of which decides only on the fold that it did not see."""

    def __init__(self, subject: Subject, outcome: Floats, values: Floats, learner: Learner) -> None:
        self.subject, self.known, self.truth = subject, ~np.isnan(outcome), outcome == 1
        inputs = np.hstack([values, subject.fixed.values])
        self.models = [
            (learner(inputs[fit & self.known], self.truth[fit & self.known].astype(int)), held)
            for fit, held in splits(subject.folds)
        ]

    def decide(self, values: Floats) -> Mask:
        inputs, decisions = np.hstack([values, self.subject.fixed.values]), np.zeros(len(values), bool)
        for predict, held in self.models:
            decisions[held] = predict(inputs[held]) == 1
        return decisions

    def rates(self, values: Floats) -> Rates:
        known, subject = self.known, self.subject
        return rates(
            self.decide(values)[known], self.truth[known], subject.groups[known], subject.group_names
        )


def measure_fairness(
    subject: Subject, outcome: Floats, original: Decider, learner: Learner, redrawn: Floats | None
) -> Fairness:
    before, cases, flips = subject.before.values, [], []
    if subject.after is not None and subject.paired:
        after = subject.after.values
        views = {"rc": after, "og": np.where(subject.protected[:, None], after, before)}
        retrained = Decider(subject, outcome, after, learner)
        for view, values in views.items():
            if differs(values, after).any():
                retrained = Decider(subject, outcome, values, learner)
            cases += [
                UseCase("data publishing", view, retrained.rates(values)),
                UseCase("fair classification", view, retrained.rates(before)),
                UseCase("local sanitisation", view, original.rates(values)),
            ]
        was, now = original.decide(before), original.decide(after)
        again = None if redrawn is None else original.decide(redrawn)
        for g, name in enumerate(subject.group_names):
            own = subject.groups == g
            unstable = None if again is None else int((again != now)[own].sum())
            flips.append(
                Flips(
                    name, int(own.sum()), int((now > was)[own].sum()), int((now < was)[own].sum()), unstable
                )
            )
    return Fairness(
        original.rates(before), cases, flips, _near_copies(subject, original.known, original.truth)
    )


def _near_copies(subject: Subject, known: Mask, truth: Mask) -> list[str]:
    labels, folds = truth[known].astype(int), subject.folds[known]
    if np.bincount(labels, minlength=2).min() < 10:
        return []
    kept = [
        name
        for name, role in zip(subject.carried.names, subject.roles, strict=True)
        if role in ("kept", "fixed")
    ]
    view = subject.before.beside(subject.carried.columns(kept))
    return [
        name
        for name, column, categorical in zip(view.names, view.values[known].T, view.categorical, strict=True)
        if balanced_error(guesses_by_count(column, labels, folds, categorical=categorical), labels)
        < _NEAR_COPY
    ]

"""Fairness and utility of a model's decisions, in the three use cases of Fair Mapping (its Table 3)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats, Ints, Mask, differs
from fairmap.auditing.attackers.cross_validation import balanced_error, predictions_by_count, splits
from fairmap.auditing.data import AuditData
from fairmap.auditing.metrics.decisions import Rates, rates
from fairmap.auditing.metrics.estimates import top_share

#: Given the mapped columns of all the audited rows, scores some of them. Over a half is favourable.
Decide = Callable[[Floats, Mask], Floats]
#: Given those columns, the rows to learn from and which of all the rows are favourable, fits a model.
Learner = Callable[[Floats, Mask, Mask], Decide]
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


class DownstreamModel:
    """Models trained on one table, each of which decides only on the fold that it did not see."""

    def __init__(
        self,
        data: AuditData,
        values: Floats,
        label: Floats,
        learner: Learner,
        approve: float | None,
        donor_folds: Ints | None = None,
    ) -> None:
        self.data, self.approve = data, approve
        self.models = [
            (learner(values, fit & ~np.isnan(label), label == 1), held)
            for fit, held in splits(data.folds, donor_folds)
        ]

    def decide(self, values: Floats) -> Mask:
        scores = np.zeros(len(values))
        for decide, held in self.models:
            scores[held] = decide(values, held)
        return scores > 0.5 if self.approve is None else top_share(scores, self.data.weights, self.approve)

    def rates(self, values: Floats) -> Rates:
        return rates_in(self.data, self.decide(values))


def rates_in(data: AuditData, decisions: Mask) -> Rates:
    """Against the original labels, on the rows that have one."""
    label = np.asarray(data.original.label)
    known, names = ~np.isnan(label), data.original.group_names
    return rates(
        decisions[known],
        label[known] == 1,
        data.groups[known],
        names,
        data.weights[known],
        data.original.people[known],
    )


def measure_fairness(
    data: AuditData, outcome: Floats, original: DownstreamModel, learner: Learner, redrawn: Floats | None
) -> Fairness:
    before, cases, flips = data.before.values, [], []
    if data.after is not None and data.paired:
        after = data.after.values
        views = {"rc": after, "og": np.where(data.protected[:, None], after, before)}
        # A model of the mapped table learns the labels that were written with it, where those can be read.
        written = (
            outcome
            if data.written_label is None or np.isnan(data.written_label).all()
            else data.written_label
        )
        retrained = DownstreamModel(data, after, written, learner, original.approve, data.donor_folds)
        for view, values in views.items():
            if differs(values, after).any():
                labels = np.where(data.protected, written, outcome)
                donor_folds = np.where(data.protected, data.donor_folds, data.folds)
                retrained = DownstreamModel(data, values, labels, learner, original.approve, donor_folds)
            cases += [
                UseCase("data publishing", view, retrained.rates(values)),
                UseCase("fair classification", view, retrained.rates(before)),
                UseCase("local sanitisation", view, original.rates(values)),
            ]
        was, now = original.decide(before), original.decide(after)
        again = None if redrawn is None else original.decide(redrawn)
        for g, name in enumerate(data.original.group_names):
            members = data.groups == g
            unstable = None if again is None else int((again != now)[members].sum())
            flips.append(
                Flips(
                    name,
                    int(members.sum()),
                    int((now > was)[members].sum()),
                    int((now < was)[members].sum()),
                    unstable,
                )
            )
    return Fairness(
        original.rates(before), cases, flips, _near_copies(data, ~np.isnan(outcome), outcome == 1)
    )


def _near_copies(data: AuditData, known: Mask, truth: Mask) -> list[str]:
    labels, folds = truth[known].astype(int), data.folds[known]
    if np.bincount(labels, minlength=2).min() < 10:
        return []
    view = data.before.beside(data.carried_as("kept", "fixed"))
    return [
        name
        for name, column, categorical in zip(view.names, view.values[known].T, view.categorical, strict=True)
        if balanced_error(
            predictions_by_count(column, labels, folds, data.weights[known], categorical=categorical), labels
        )
        < _NEAR_COPY
    ]

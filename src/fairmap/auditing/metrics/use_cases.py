"""The fairness and accuracy of a model's decisions, in the three use cases of Table 3 of the Fair Mapping paper.

- Data publishing: the model is trained on mapped rows, and decides on mapped rows.
- Fair classification: the model is trained on mapped rows, and decides on original rows.
- Local sanitisation: the model is trained on original rows, and decides on mapped rows.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats, Ints, Mask, differs
from fairmap.auditing.attackers.cross_validation import balanced_error, predictions_by_count, splits
from fairmap.auditing.data import AuditData
from fairmap.auditing.metrics.decisions import Rates, rates
from fairmap.auditing.metrics.estimates import top_share

#: A fitted model. It takes the values of all audited rows, with shape (n_rows, n_columns), and a mask of the rows to
#: score, and returns those rows' scores. Unless a share to approve is set, a score over 0.5 is favourable.
Decide = Callable[[Floats, Mask], Floats]
#: Fits a model. It takes the same values, a mask of the training rows, and a mask of the rows with a favourable label.
Learner = Callable[[Floats, Mask, Mask], Decide]
# A column is a near-copy of the label if it predicts the label by itself with a balanced error under this.
_NEAR_COPY = 0.05


@dataclass(frozen=True)
class UseCase:
    """The decisions in one use case, on one view of the mapped table."""

    name: str
    view: str  # "rc" if all rows are as mapped, or "og" if the privileged rows are the original ones
    rates: Rates


@dataclass(frozen=True)
class Flips:
    """How mapping changes one group's decisions, under the model that was trained on the original table."""

    group: str
    rows: int
    better: int  # the rows whose decision becomes favourable
    worse: int  # the rows whose decision becomes unfavourable
    unstable: int | None  # the rows whose decision changes with the map's random seed; None without the map


@dataclass(frozen=True)
class Fairness:
    """The decisions of the downstream model, before mapping and in each use case."""

    baseline: Rates  # of the model that is trained on original rows, and decides on original rows
    use_cases: list[UseCase]
    flips: list[Flips]
    near_copies_of_label: list[str]  # the columns that nearly repeat the label, and so inflate the accuracy


class DownstreamModel:
    """A cross-validated model of the label. Each row is decided by a model that was not trained on its fold."""

    def __init__(
        self,
        data: AuditData,
        values: Floats,
        label: Floats,
        learner: Learner,
        approve: float | None,
        donor_folds: Ints | None = None,
    ) -> None:
        """Train a model for each fold on `values`, with shape (n_rows, n_columns), and `label`, of 1, 0 or NaN."""
        self.data, self.approve = data, approve
        self.models = [
            (learner(values, fit & ~np.isnan(label), label == 1), held)
            for fit, held in splits(data.folds, donor_folds)
        ]

    def decide(self, values: Floats) -> Mask:
        """Return which rows of `values` get a favourable decision. They may be any version of the audited rows."""
        scores = np.zeros(len(values))
        for decide, held in self.models:
            scores[held] = decide(values, held)
        return scores > 0.5 if self.approve is None else top_share(scores, self.data.weights, self.approve)

    def rates(self, values: Floats) -> Rates:
        return rates_in(self.data, self.decide(values))


def rates_in(data: AuditData, decisions: Mask) -> Rates:
    """Measure the audited rows' `decisions` against the original labels, on the rows that have a label."""
    label = np.asarray(data.original.label)
    known = ~np.isnan(label)
    names = data.original.group_names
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
    """Measure the decisions before mapping and in each use case, and count the decisions that mapping changes.

    `outcome` is the original label, as 1, 0 or NaN, and `original` is the model that was trained on the original rows.
    `redrawn` has the rows as mapped with another seed. There are no use cases or flips unless there is a mapped table
    with the same columns.
    """
    before = data.before.values
    cases, flips = [], []
    if data.after is not None and data.paired:
        after = data.after.values
        views = {"rc": after, "og": np.where(data.protected[:, None], after, before)}
        # A model of the mapped table is trained on that table's own labels, if it has any that can be read.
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
        decided_before, decided_after = original.decide(before), original.decide(after)
        decided_redrawn = None if redrawn is None else original.decide(redrawn)
        for g, name in enumerate(data.original.group_names):
            members = data.groups == g
            unstable = (
                None if decided_redrawn is None else int((decided_redrawn != decided_after)[members].sum())
            )
            flips.append(
                Flips(
                    name,
                    int(members.sum()),
                    int((decided_after > decided_before)[members].sum()),
                    int((decided_after < decided_before)[members].sum()),
                    unstable,
                )
            )
    return Fairness(
        original.rates(before), cases, flips, _near_copies(data, ~np.isnan(outcome), outcome == 1)
    )


def _near_copies(data: AuditData, known: Mask, truth: Mask) -> list[str]:
    """Return the columns that predict the label almost perfectly by themselves.

    `known` marks the rows that have a label, and `truth` those whose label is favourable. Nothing is returned if either
    outcome has under ten rows.
    """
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

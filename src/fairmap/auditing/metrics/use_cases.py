"""The fairness and accuracy of a model's decisions, in the three use cases of Table 3 of the Fair Mapping paper.

- Data publishing: the model is trained on mapped rows, and decides on mapped rows.
- Fair classification: the model is trained on mapped rows, and decides on original rows.
- Local sanitisation: the model is trained on original rows, and decides on mapped rows.
"""

from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats
from fairmap.auditing.attackers.cross_validation import balanced_error, predictions_by_count
from fairmap.auditing.label_model import LabelModel
from fairmap.auditing.metrics.decisions import Rates
from fairmap.auditing.metrics.estimates import auc, mid_ranks, top_share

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


@dataclass(frozen=True)
class Ranking:
    """Figures for boosted trees that are trained on the original labels, and scored out of fold."""

    auc_before: float  # trained and scored on the original rows
    auc: float | None  # trained and scored on the mapped rows
    rank_kept: (
        float | None
    )  # Spearman's correlation of the two models' scores, averaged over protected groups
    flips: float | None  # the share of protected people whose decision changes with the map's random seed


def measure_fairness(model: LabelModel, redrawn: Floats | None, *, with_og: bool) -> Fairness:
    """Measure the decisions before mapping and in each use case, and count the decisions that mapping changes.

    `redrawn` has the rows as mapped with another seed. There are no use cases or flips unless there is a mapped table
    with the same columns.
    """
    data, before, after = model.data, model.data.before.values, model.data.written.values
    decided = model.decide(before)
    cases, flips = [], []
    if data.paired:
        # A model of the mapped table is trained on that table's own labels.
        views = {"rc": (after, model.written_label, data.donor_folds)}
        if with_og and data.after_og is data.written:
            views["og"] = views["rc"]
        elif with_og:
            label = np.where(data.protected, model.written_label, model.label)
            views["og"] = data.after_og.values, label, np.where(data.protected, data.donor_folds, data.folds)
        for view, (values, label, donor_folds) in views.items():
            retrained = model.trained(values, label, donor_folds)
            cases += [
                UseCase("data publishing", view, model.rates(model.decide(values, retrained))),
                UseCase("fair classification", view, model.rates(model.decide(before, retrained))),
                UseCase("local sanitisation", view, model.rates(model.decide(values))),
            ]
        decided_after = model.decide(after)
        is_unstable = None if redrawn is None else model.decide(redrawn) != decided_after
        for g, name in enumerate(data.group_names):
            members = data.groups == g
            change = decided_after[members].astype(int) - decided[members]
            unstable = None if is_unstable is None else int(is_unstable[members].sum())
            flips.append(Flips(name, len(change), int((change > 0).sum()), int((change < 0).sum()), unstable))
    return Fairness(model.rates(decided), cases, flips, _near_copies(model))


def measure_ranking(model: LabelModel, redrawn: Floats | None) -> Ranking | None:
    """Compare the scores of the model that is trained on the original rows with those of one on the mapped rows.

    Both learn the original labels. Returns None if the label does not vary.
    """
    data, label, weights, known = model.data, model.label, model.data.weights, ~np.isnan(model.label)
    if len(np.unique(label[known])) < 2:
        return None
    before = model.original.predictions
    auc_before = auc(label[known] == 1, before[known], weights[known])
    if not data.paired:
        return Ranking(auc_before, None, None, None)
    retrained = model.trained(data.written.values, label)
    after, correlations, flips = retrained.predictions, [], None
    for rows in (data.groups == g for g in np.unique(data.groups[data.protected & data.judged])):
        if np.ptp(before[rows]) and np.ptp(after[rows]):
            ranks = [mid_ranks(scores[rows], weights[rows], scores[rows]) for scores in (before, after)]
            covariances = np.cov(ranks, aweights=weights[rows])
            correlations.append(covariances[0, 1] / np.sqrt(covariances[0, 0] * covariances[1, 1] + 1e-300))
    if redrawn is not None:
        # Unless the user says otherwise, as many people are accepted as have the favourable label.
        accepted = top_share(
            after, weights, model.approve or float(np.average(label[known], weights=weights[known]))
        )
        is_flipped = accepted != (retrained.predict(redrawn) >= after[accepted].min())
        flips = float(np.average(is_flipped[data.protected], weights=weights[data.protected]))
    rank_kept = float(np.mean(correlations)) if correlations else None
    return Ranking(auc_before, auc(label[known] == 1, after[known], weights[known]), rank_kept, flips)


def _near_copies(model: LabelModel) -> list[str]:
    """Return the columns that predict the label almost perfectly by themselves, if each outcome has ten rows."""
    data, known = model.data, ~np.isnan(model.label)
    labels, weights = (model.label == 1).astype(int), data.weights * known
    if np.bincount(labels[known], minlength=2).min() < 10:
        return []
    return [
        feature.columns[0]
        for feature in data.before.beside(data.carried_as("kept", "fixed")).value_features
        if balanced_error(predictions_by_count(feature, labels, data.folds, weights)[known], labels[known])
        < _NEAR_COPY
    ]

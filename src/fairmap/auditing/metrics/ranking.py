"""How well a model that is retrained on mapped rows ranks people, and how stable its decision for a person is."""

from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.attackers.cross_validation import splits
from fairmap.auditing.attackers.models import MODELS
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.auditing.data import AuditData
from fairmap.auditing.metrics import estimates
from fairmap.auditing.metrics.estimates import Z95, Estimate, shares_up_to, top_share


@dataclass(frozen=True)
class Ranking:
    """Figures for boosted trees that are trained on the original labels, and scored out of fold."""

    auc_before: float  # trained and scored on the original rows
    auc: float | None  # trained and scored on the mapped rows
    rank_kept: (
        float | None
    )  # Spearman's correlation of the two models' scores, averaged over protected groups
    flips: float | None  # the share of protected people whose decision changes with the map's random seed


def measure_ranking(
    data: AuditData, label: Floats, mapped: Floats | None, redrawn: Floats | None, approve: float | None
) -> Ranking | None:
    """Train boosted trees on the original rows and on the mapped rows, and compare their scores.

    `label` has shape (n_rows,), and holds 1, 0 or NaN. `mapped` and `redrawn` have shape (n_rows, n_columns), and hold
    the rows as mapped with two different seeds. `approve` is the share of people to accept. Returns None if the label
    does not vary.
    """
    known = ~np.isnan(label)
    fixed = data.carried_as("fixed")
    weights = data.weights
    if len(np.unique(label[known])) < 2:
        return None

    def scores(training: Floats, *others: Floats) -> Floats:
        """Train on the first table, and return out-of-fold scores for every table, with shape (n_tables, n_rows)."""
        tables = [np.hstack([values, fixed.values]) for values in (training, *others)]
        scales = FeatureScales.learn(tables[0], np.r_[data.before.categorical, fixed.categorical])
        by_table = np.zeros((len(tables), len(label)))
        for fit, held in splits(data.folds):
            model = MODELS["trees"].fit(
                scales,
                tables[0][fit & known],
                label[fit & known].astype(int),
                weights[fit & known],
                balanced=False,
            )
            by_table[:, held] = [model.probabilities(table[held], 2)[:, 1] for table in tables]
        return by_table

    def auc(predicted: Floats) -> float:
        return estimates.auc(label[known] == 1, predicted[known], weights[known])

    (before,) = scores(data.before.values)
    if mapped is None:
        return Ranking(auc(before), None, None, None)
    after, *redrawn_scores = scores(mapped, *[] if redrawn is None else [redrawn])
    members = [data.groups == g for g in np.unique(data.groups[data.protected & data.judged])]
    correlations = [
        _rank_correlation(before[rows], after[rows], weights[rows])
        for rows in members
        if np.ptp(before[rows]) and np.ptp(after[rows])
    ]
    # Unless the user says otherwise, as many people are accepted as have the favourable label.
    accepted = top_share(after, weights, approve or float(np.average(label[known], weights=weights[known])))
    flips = None
    if redrawn_scores:
        is_flipped = accepted != (redrawn_scores[0] >= after[accepted].min())
        flips = float(np.average(is_flipped[data.protected], weights=weights[data.protected]))
    return Ranking(auc(before), auc(after), float(np.mean(correlations)) if correlations else None, flips)


def _rank_correlation(first: Floats, second: Floats, weights: Floats) -> float:
    """Return the weighted Spearman correlation of two arrays of scores."""
    ranks = [_mid_ranks(scores, weights, scores) for scores in (first, second)]
    covariances = np.cov(ranks, aweights=weights)
    return float(covariances[0, 1] / np.sqrt(covariances[0, 0] * covariances[1, 1] + 1e-300))


def auc_gain(scores: Floats, reference: Floats, is_good: Mask, weights: Floats, people: Ints) -> Estimate:
    """Return the AUC of `scores` minus that of `reference` on the same rows, with DeLong's paired interval.

    All arrays have shape (n_rows,). An AUC is the mean, over the rows of either outcome, of the share of the other
    outcome's rows that the row is correctly ranked against. So both passes of the loop compute the same gain, and each
    adds its own rows' contributions to the variance, which is clustered by person.
    """
    gain, errors = 0.0, np.zeros(len(scores))
    for rows, sign in ((is_good, 1), (~is_good, -1)):
        of_scores, of_reference = (
            _mid_ranks(sign * ranking[~rows], weights[~rows], sign * ranking[rows])
            for ranking in (scores, reference)
        )
        shares = weights[rows] / weights[rows].sum()
        gain = float(shares @ (of_scores - of_reference))
        errors[rows] = shares * (of_scores - of_reference - gain)
    return Estimate.around(gain, Z95 * float(np.linalg.norm(np.bincount(people, errors))), least=-1)


def _mid_ranks(values: Floats, weights: Floats, points: Floats) -> Floats:
    """Return the weighted share of `values` below each of `points`, where an equal value counts as a half."""
    return (shares_up_to(values, weights, points) + 1 - shares_up_to(-values, weights, -points)) / 2

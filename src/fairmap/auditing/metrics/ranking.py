"""What a model that is retrained on mapped rows is worth, and how steadily it treats one person."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_auc_score

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.attackers.cross_validation import splits
from fairmap.auditing.attackers.models import MODELS
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.auditing.data import AuditData
from fairmap.auditing.metrics.estimates import Z95, Estimate, shares_up_to, top_share


@dataclass(frozen=True)
class Ranking:
    """Of boosted trees that learn the true labels, out of fold."""

    auc_before: float  # on the original rows
    auc: float | None  # fitted and scored on mapped rows
    rank_kept: float | None  # Spearman's correlation between the two models' scores, within protected groups
    flips: float | None  # protected people whose decision changes under another draw of the map


def measure_ranking(
    data: AuditData, label: Floats, mapped: Floats | None, redrawn: Floats | None, approve: float | None
) -> Ranking | None:
    known, fixed, weights = ~np.isnan(label), data.carried_as("fixed"), data.weights
    if len(np.unique(label[known])) < 2:
        return None

    def scores(training: Floats, *others: Floats) -> Floats:
        tables = [np.hstack([values, fixed.values]) for values in (training, *others)]
        scales = FeatureScales.learn(tables[0], np.r_[data.before.categorical, fixed.categorical])
        found = np.zeros((len(tables), len(label)))
        for fit, held in splits(data.folds):
            model = MODELS["trees"].fit(
                scales,
                tables[0][fit & known],
                label[fit & known].astype(int),
                weights[fit & known],
                balanced=False,
            )
            found[:, held] = [model.probabilities(table[held], 2)[:, 1] for table in tables]
        return found

    def auc(found: Floats) -> float:
        return float(roc_auc_score(label[known], found[known], sample_weight=weights[known]))

    (before,) = scores(data.before.values)
    if mapped is None:
        return Ranking(auc(before), None, None, None)
    after, *again = scores(mapped, *[] if redrawn is None else [redrawn])
    members = [data.groups == g for g in np.unique(data.groups[data.protected & data.judged])]
    kept = [
        _rank_correlation(before[rows], after[rows], weights[rows])
        for rows in members
        if np.ptp(before[rows]) and np.ptp(after[rows])
    ]
    # Unless the user says otherwise, as many people are accepted as have the favourable label.
    accepted = top_share(after, weights, approve or float(np.average(label[known], weights=weights[known])))
    cut_off, protected = after[accepted].min(), data.protected
    flips = (
        np.average((accepted != (again[0] >= cut_off))[protected], weights=weights[protected])
        if again
        else None
    )
    return Ranking(
        auc(before),
        auc(after),
        float(np.mean(kept)) if kept else None,
        None if flips is None else float(flips),
    )


def _rank_correlation(first: Floats, second: Floats, weights: Floats) -> float:
    """Spearman's, with weights."""
    ranks = [_mid_ranks(scores, weights, scores) for scores in (first, second)]
    covariances = np.cov(ranks, aweights=weights)
    return float(covariances[0, 1] / np.sqrt(covariances[0, 0] * covariances[1, 1] + 1e-300))


def auc_gain(scores: Floats, reference: Floats, is_good: Mask, weights: Floats, people: Ints) -> Estimate:
    """The AUC of `scores` less that of `reference` on the same rows, with DeLong's paired interval.

    An AUC is the mean, over either outcome's rows, of the share of the other outcome's rows that a row outranks.
    """
    gain, errors = 0.0, np.zeros(len(scores))
    for rows, sign in ((is_good, 1), (~is_good, -1)):
        ours, theirs = (
            _mid_ranks(sign * each[~rows], weights[~rows], sign * each[rows]) for each in (scores, reference)
        )
        shares = weights[rows] / weights[rows].sum()
        gain = float(shares @ (ours - theirs))
        errors[rows] = shares * (ours - theirs - gain)
    return Estimate.around(gain, Z95 * float(np.linalg.norm(np.bincount(people, errors))), least=-1)


def _mid_ranks(values: Floats, weights: Floats, points: Floats) -> Floats:
    """The share of the values under each point, with equal ones counted by half."""
    return (shares_up_to(values, weights, points) + 1 - shares_up_to(-values, weights, -points)) / 2

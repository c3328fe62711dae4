"""What a model that is retrained on mapped rows is worth, and how steadily it treats one person."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score

from fairmap.arrays import Floats
from fairmap.auditing.attackers.cross_validation import splits
from fairmap.auditing.attackers.models import MODELS
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.auditing.data import AuditData


@dataclass(frozen=True)
class Ranking:
    """Of boosted trees that learn the true labels, out of fold."""

    auc_before: float  # on the original rows
    auc: float | None  # fitted and scored on mapped rows
    rank_kept: float | None  # Spearman's correlation between the two models' scores, within protected groups
    flips: float | None  # protected people whose decision changes under another draw of the map


def measure_ranking(
    data: AuditData, label: Floats, mapped: Floats | None, redrawn: Floats | None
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
                scales, tables[0][fit & known], label[fit & known].astype(int), balanced=False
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
    ranks = [(rankdata(before[rows]), rankdata(after[rows])) for rows in members]
    kept = [np.corrcoef(old, new)[0, 1] for old, new in ranks if np.ptp(old) and np.ptp(new)]
    # As many people are accepted as have the favourable label.
    cut_off, protected = np.quantile(after, 1 - label[known].mean()), data.protected
    flips = (
        np.average(((after > cut_off) != (again[0] > cut_off))[protected], weights=weights[protected])
        if again
        else None
    )
    return Ranking(
        auc(before),
        auc(after),
        float(np.mean(kept)) if kept else None,
        None if flips is None else float(flips),
    )

"""Post-processing of one model's scores, beside other libraries': on Adult, and on mortgages if they are at hand."""

import logging
import warnings
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

from benchmarks.measuring import print_row
from benchmarks.tables import tasks
from fairmap import ScoreRepair

MODEL = HistGradientBoostingClassifier(random_state=0)
SPLITS = 3


def outputs(
    features: pd.DataFrame, protected: np.ndarray, good: np.ndarray, held: np.ndarray
) -> Iterator[tuple]:
    """Each repair's name, whether it is told the group, and its scores or else its decisions on the held-out rows."""
    from equipy.fairness import FairWasserstein
    from fairlearn.postprocessing import ThresholdOptimizer
    from fairlearn.reductions import DemographicParity, ExponentiatedGradient
    from sklearn.dummy import DummyClassifier

    class Given(DummyClassifier):
        def predict(self, X):
            return np.ravel(X)

    numbers = features.apply(
        lambda column: column if column.dtype.kind in "if" else pd.factorize(column)[0]
    ).to_numpy(float)
    model = clone(MODEL).set_params(
        categorical_features=[dtype.kind not in "if" for dtype in features.dtypes] + [False]
    )
    for told in (True, False):
        x = np.c_[numbers, protected * told]
        # Every post-processor is fitted on the same out-of-fold scores.
        scores = np.zeros(len(x))
        scores[~held] = cross_val_predict(model, x[~held], good[~held], cv=5, method="predict_proba")[:, 1]
        scores[held] = clone(model).fit(x[~held], good[~held]).predict_proba(x[held])[:, 1]
        yield "no repair", told, scores[held], None
        table = features.assign(score=scores, protected=protected)
        repair = ScoreRepair(
            sensitive="protected", privileged=False, score="score", blind=not told, random_state=0
        )
        yield (
            "**`ScoreRepair`**",
            told,
            repair.fit(table[~held]).transform(table[held])["score"].to_numpy(),
            None,
        )
        groups = {"sensitive_features": protected[held]}
        if told:
            peer = FairWasserstein()
            peer.fit(scores[~held], protected[~held] * 1)
            yield "EquiPy FairWasserstein", told, peer.transform(scores[held], protected[held] * 1), None
            peer = ThresholdOptimizer(
                estimator=Given().fit([0, 1], [0, 1]), prefit=True, predict_method="predict"
            )
            peer.fit(scores[~held, None], good[~held], sensitive_features=protected[~held])
            yield (
                "Fairlearn ThresholdOptimizer",
                told,
                None,
                peer.predict(scores[held, None], **groups, random_state=0),
            )
        else:
            peer = ExponentiatedGradient(model, DemographicParity(difference_bound=0.005), max_iter=15)
            peer.fit(x[~held], good[~held], sensitive_features=protected[~held])
            yield "Fairlearn ExponentiatedGradient", told, None, peer.predict(x[held], random_state=0)


def main() -> None:
    warnings.simplefilter("ignore")  # the peers'
    logging.getLogger("fairmap").setLevel(logging.ERROR)
    print_row("Table", "Told the group", "Repair", "Accuracy", "Parity gap", "AUC", header=True)
    for name, features, protected, good in islice(tasks(), 2):
        protected, good, found = protected.to_numpy(), good.to_numpy(), []
        for split in range(SPLITS):
            held = np.random.default_rng(0).permutation(len(good)) % SPLITS == split
            for repair, told, scores, decided in outputs(features, protected, good, held):
                accepted = decided == 1 if scores is None else scores > 0.5
                gap = accepted[~protected[held]].mean() - accepted[protected[held]].mean()
                auc = np.nan if scores is None else roc_auc_score(good[held], scores)
                found.append((told, repair, np.mean(accepted == good[held]), gap, auc))
        for (told, repair), figures in pd.DataFrame(found).groupby([0, 1], sort=False).mean().iterrows():
            accuracy, gap, auc = figures
            print_row(
                name,
                "yes" if told else "no",
                repair,
                f"{accuracy:.4f}",
                f"{abs(gap):.3f}",
                f"{auc:.3f}".replace("nan", ""),
            )

"""Fit variants of a map, and score them on held-out rows with the metrics of the Fair Mapping paper."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from fairmap.arrays import Floats, Ints
from fairmap.auditing.attackers.models import MODELS, small_models
from fairmap.auditing.audit import Audit
from fairmap.auditing.data import AuditData
from fairmap.auditing.deciding import DecisionOptions
from fairmap.auditing.pairing import PairedTables
from fairmap.auditing.prepared import PreparedTable
from fairmap.auditing.registry import figures_of
from fairmap.messages import FairmapError, quietly
from fairmap.methods.adversarial.estimator import AdversarialMap
from fairmap.methods.base import BaseMap
from fairmap.methods.score import ScoreRepair
from fairmap.table.table import Table
from fairmap.table.weights import numbers_in
from fairmap.tuning.spaces import RECORDED

# The classifiers of the group train on at most this many rows, which keeps the slower ones to a few seconds.
_MOST_TRAINING_ROWS = 12_000
#: How many trials of an adversarial method to fit together. More would keep a GPU busier, but a search learns from its
#: trials only between batches.
TRIALS_TOGETHER = 8


@dataclass
class Split:
    """Training rows and held-out rows, on which variants of one map are fitted and audited."""

    training: Table
    held: Table
    attackers: Sequence[str]
    objectives: Sequence[str] = ()
    # Classifiers of the group that are trained on the original training rows, and so serve every variant.
    _group_models: list[Callable[[Floats], Ints]] = field(default_factory=list, init=False)

    def fit(self, unfitted: BaseMap, variants: Sequence[Mapping[str, Any]]) -> list[BaseMap]:
        """Fit a copy of `unfitted` on the training rows for each of `variants`, which hold the keywords to change."""
        with quietly():
            if isinstance(unfitted, AdversarialMap):
                return list(unfitted.fit_variants(self.training.frame, variants))
            return [clone(unfitted).set_params(**variant).fit(self.training.frame) for variant in variants]

    def audit(self, fitted: BaseMap) -> Audit:
        """Map the held-out rows, and return an `Audit` of them, whose figures are computed when they are first read.

        A `ScoreRepair` is audited by its scores if "score_auc" is among the `objectives`.
        """
        held, schema, fitted = self.held, fitted.schema_, fitted.adjusted(allow_drift=True)
        with quietly(), small_models():
            original = PreparedTable(held, schema.roles, schema.groups, schema.columns)
            data = AuditData(PairedTables(original, held.like(fitted.transform(held.frame))))
            if isinstance(fitted, ScoreRepair) and "score_auc" in self.objectives:
                return Audit(data, self.attackers, _as_users_score(original, str(fitted.score)))

            def values_of(table: Table) -> Floats:
                return np.column_stack(
                    [table.values(parsed.column) for parsed in data.tables.before.values()]
                )

            if not self._group_models:
                # These classifiers give the paper's Pc: the share of mapped rows that are classified as privileged.
                step = len(self.training) // _MOST_TRAINING_ROWS + 1
                sample = self.training.like(self.training.frame.iloc[::step])
                originals = values_of(sample), schema.groups.assign(sample)
                recipes = [MODELS[name] for name in self.attackers if name in MODELS] or [MODELS["trees"]]
                self._group_models = [
                    recipe.fit(data.scales, *originals, balanced=False) for recipe in recipes
                ]
            if "wanted" not in fitted.adjustable:
                return Audit(data, self.attackers, group_models=self._group_models)
            # AttGAN can map a row to any wanted group. For `pc_shuffled`, each row is mapped to a random group.
            wanted = np.random.default_rng(0).permutation(data.groups)
            edited = data.written.values.copy()
            for g, name in enumerate(data.group_names):
                mapped = held.like(fitted.adjusted(wanted=name).transform(held.frame))
                edited[wanted == g] = values_of(mapped)[data.partners][wanted == g]
            return Audit(data, self.attackers, group_models=self._group_models, edited=(wanted, edited))


def _as_users_score(original: PreparedTable, name: str) -> DecisionOptions:
    """Return the options that treat the column `name` as the user's score, before and after its repair."""
    if original.outcome is None:
        raise FairmapError(
            "Tuning a score repair needs `label` and `favourable`, because each trial is judged by its AUC."
        )
    # A score that is negatively correlated with the favourable label is taken as a risk, where lower is better.
    scores = pd.Series(numbers_in(original.table, name, "the `score`"))
    return DecisionOptions(
        score=name, lower_is_better=bool(scores.corr(pd.Series(original.outcome), "spearman") < 0)
    )


def score(audit: Audit, objectives: Iterable[str] = ()) -> dict[str, float]:
    """Return the audit's figures by name: the objectives and, except for a score repair, those in `RECORDED`.

    Undefined figures are left out.
    """
    with small_models():
        figures = figures_of(audit, objectives if audit.deciding.columns else [*RECORDED, *objectives])
    return {name: value for name, value in figures.items() if value is not None}

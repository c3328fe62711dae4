"""Score one fitted map on held-out rows, with the metrics of the Fair Mapping paper. The search uses these scores."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from fairmap.auditing.attackers.models import MODELS
from fairmap.auditing.audit import Audit
from fairmap.auditing.deciding import DecisionOptions, breakdowns_of, own_models
from fairmap.auditing.preparation import Tables, prepare
from fairmap.auditing.registry import figures_of
from fairmap.auditing.views import values_of
from fairmap.messages import FairmapError, quietly
from fairmap.methods.base import BaseMap
from fairmap.methods.score import ScoreRepair
from fairmap.table.groups import people_of
from fairmap.table.learning import outcome_of
from fairmap.table.table import Table
from fairmap.table.weights import numbers_in
from fairmap.tuning.spaces import RECORDED

# The classifiers of the group are fitted again for every trial, so they train on at most this many rows.
_MOST_TRAINING_ROWS = 12_000


def held_out_audit(
    fitted: BaseMap, training: Table, held: Table, attackers: Sequence[str], objectives: Sequence[str] = ()
) -> Audit:
    """Map the rows of `held`, and return an `Audit` of them, whose figures are computed when they are first read.

    `training` has the rows that the map was fitted on. Classifiers of the group are trained on those, to measure
    whether mapped rows are classified as privileged (the paper's Pc). A `ScoreRepair` with "score_auc" among its
    `objectives` is audited by its scores instead.
    """
    schema, fitted = fitted.schema_, fitted.adjusted(allow_drift=True)
    with quietly(), threadpool_limits(1):
        tables = Tables(
            held, held.like(fitted.transform(held.frame)), schema.roles, schema.groups, schema.columns
        )
        if isinstance(fitted, ScoreRepair) and "score_auc" in objectives:
            return _audit_of_scores(tables, str(fitted.score), attackers)
        prepared = prepare(tables)
        data = prepared.data
        columns = [parsed.column for parsed in prepared.before.values()]
        training_sample = training.like(training.frame.iloc[:: len(training) // _MOST_TRAINING_ROWS + 1])
        originals = values_of(training_sample, columns), schema.groups.assign(training_sample)
        recipes = [MODELS[name] for name in attackers if name in MODELS] or [MODELS["trees"]]
        models = [recipe.fit(data.scales, *originals, balanced=False) for recipe in recipes]
        if "wanted" not in fitted.adjustable:
            return Audit(data, attackers, group_models=models)
        # AttGAN can map a row to any wanted group. For `pc_shuffled`, each row is mapped to a random group.
        wanted = np.random.default_rng(0).permutation(data.groups)
        edited = data.written.values.copy()
        for g, name in enumerate(data.original.group_names):
            mapped = held.like(fitted.adjusted(wanted=name).transform(held.frame))
            edited[wanted == g] = values_of(mapped, columns)[prepared.partners][wanted == g]
        return Audit(data, attackers, group_models=models, edited=(wanted, edited))


def _audit_of_scores(tables: Tables, name: str, attackers: Sequence[str]) -> Audit:
    """Return an `Audit` that treats the column `name` as the user's score, before and after its repair."""
    if tables.roles.favourable is None:
        raise FairmapError(
            "Tuning a score repair needs `label` and `favourable`, because each trial is judged by its AUC."
        )
    people = people_of(tables.original, tables.roles)
    breakdowns = breakdowns_of(tables.original, tables.groups, people, names_all=True, has_reference=False)
    # A score that is negatively correlated with the favourable label is taken as a risk, where lower is better.
    scores = numbers_in(tables.original, name, "the `score`")
    is_risk = bool(
        pd.Series(scores).corr(pd.Series(outcome_of(tables.original, tables.roles)), "spearman") < 0
    )
    models = own_models(tables, DecisionOptions(score=name, lower_is_better=is_risk), breakdowns)
    return Audit(prepare(tables).data, attackers, own_models=models)


def score(audit: Audit, objectives: Iterable[str] = ()) -> dict[str, float]:
    """Return the audit's figures by name: the objectives and, except for a score repair, those in `RECORDED`.

    Undefined figures are left out.
    """
    with threadpool_limits(1):
        figures = figures_of(audit, objectives if audit.own_models else [*RECORDED, *objectives])
    return {name: value for name, value in figures.items() if value is not None}

"""Fair Mapping's figures for one fitted map, on rows that it never saw."""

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

_MOST_TRAINING_ROWS = 12_000  # for the models of the group, which are fitted again for every trial


def held_out_audit(
    fitted: BaseMap, training: Table, held: Table, attackers: Sequence[str], objectives: Sequence[str] = ()
) -> Audit:
    schema, fitted = fitted.schema_, fitted.adjusted(allow_drift=True)
    with quietly(), threadpool_limits(1):
        tables = Tables(
            held, held.like(fitted.transform(held.frame)), schema.roles, schema.groups, schema.columns
        )
        if isinstance(fitted, ScoreRepair) and "score_auc" in objectives:
            return _audit_of_scores(tables, str(fitted.score), attackers)
        prepared = prepare(tables)
        data, columns = prepared.data, [parsed.column for parsed in prepared.before.values()]
        known = training.like(training.frame.iloc[:: len(training) // _MOST_TRAINING_ROWS + 1])
        originals = values_of(known, columns), schema.groups.assign(known)
        recipes = [MODELS[name] for name in attackers if name in MODELS] or [MODELS["trees"]]
        models = [recipe.fit(data.scales, *originals, balanced=False) for recipe in recipes]
        if "wanted" not in fitted.adjustable:
            return Audit(data, attackers, group_models=models)
        wanted, edited = np.random.default_rng(0).permutation(data.groups), data.written.values.copy()
        for g, name in enumerate(data.original.group_names):
            mapped = held.like(fitted.adjusted(wanted=name).transform(held.frame))
            edited[wanted == g] = values_of(mapped, columns)[prepared.partners][wanted == g]
        return Audit(data, attackers, group_models=models, edited=(wanted, edited))


def _audit_of_scores(tables: Tables, name: str, attackers: Sequence[str]) -> Audit:
    if tables.roles.favourable is None:
        raise FairmapError(
            "A search of a score's repair weighs its AUC, so it needs `label` and `favourable`."
        )
    people = people_of(tables.original, tables.roles)
    breakdowns = breakdowns_of(tables.original, tables.groups, people, names_all=True, has_reference=False)
    # A score that runs against the label is a risk.
    scores = numbers_in(tables.original, name, "the `score`")
    is_risk = bool(
        pd.Series(scores).corr(pd.Series(outcome_of(tables.original, tables.roles)), "spearman") < 0
    )
    models = own_models(tables, DecisionOptions(score=name, lower_is_better=is_risk), breakdowns)
    return Audit(prepare(tables).data, attackers, own_models=models)


def score(audit: Audit, objectives: Iterable[str] = ()) -> dict[str, float]:
    with threadpool_limits(1):
        figures = figures_of(audit, objectives if audit.own_models else [*RECORDED, *objectives])
    return {name: value for name, value in figures.items() if value is not None}

"""Fair Mapping's figures for one fitted map, on rows that it never saw."""

from collections.abc import Iterable, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from fairmap.auditing.attackers.models import MODELS
from fairmap.auditing.audit import Audit
from fairmap.auditing.preparation import Tables, prepare
from fairmap.auditing.registry import figures_of
from fairmap.auditing.views import values_of
from fairmap.messages import quietly
from fairmap.methods.base import BaseMap
from fairmap.table.table import Table
from fairmap.tuning.spaces import RECORDED

_MOST_TRAINING_ROWS = 12_000  # for the models of the group, which are fitted again for every trial


def held_out_audit(fitted: BaseMap, training: Table, held: Table, attackers: Sequence[str]) -> Audit:
    schema, fitted = fitted.schema_, fitted.adjusted(allow_drift=True)
    with quietly(), threadpool_limits(1):
        prepared = prepare(
            Tables(held, held.like(fitted.transform(held.frame)), schema.roles, schema.groups, schema.columns)
        )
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


def score(audit: Audit, objectives: Iterable[str] = ()) -> dict[str, float]:
    with threadpool_limits(1):
        figures = figures_of(audit, [*RECORDED, *objectives])
    return {name: value for name, value in figures.items() if value is not None}

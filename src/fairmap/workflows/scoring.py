"""The paper's figures for one fitted map, on rows that it never saw."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from fairmap.auditing.attackers.models import MODELS
from fairmap.auditing.metrics.attacks import attack
from fairmap.auditing.metrics.cost import measure_cost
from fairmap.auditing.preparation import Tables, prepare
from fairmap.auditing.views import values_of
from fairmap.messages import quietly
from fairmap.methods.adversarial import AttGAN
from fairmap.methods.base import BaseMap
from fairmap.table.table import Table

_MOST_TRAINING_ROWS = 12_000


def score(fitted: BaseMap[Any], training: Table, held: Table, attackers: Sequence[str]) -> dict[str, float]:
    """Each figure is the worst among the attackers, as in the paper."""
    schema, fitted = fitted.schema_, fitted.adjusted(allow_drift=True)
    with quietly(), threadpool_limits(1):
        mapped = held.like(fitted.transform(held.frame))
        prepared = prepare(Tables(held, mapped, schema.roles, schema.groups, schema.columns))
        data, columns = prepared.data, [parsed.column for parsed in prepared.before.values()]
        after, protected = data.written, data.protected
        cost = measure_cost(data, after.values, np.zeros(0, np.uint64))
        rc = attack(data, after, attackers)[0]
        og = (
            attack(data, data.after_og, attackers)[0]
            if data.after_og and cost.privileged.cells_changed
            else rc
        )

        known = training.like(training.frame.iloc[:: len(training) // _MOST_TRAINING_ROWS + 1])
        originals = values_of(known, columns), schema.groups.assign(known)
        models = [MODELS[name] for name in attackers if name in MODELS] or [MODELS["trees"]]
        classifiers = [model.fit(data.space, *originals, balanced=False) for model in models]
        passes = [classify(after.values) == 0 for classify in classifiers]
        figures = {
            "chance": data.chance,
            "ber": rc.ber.value,
            "ber_og": og.ber.value,
            "sacc": rc.accuracy,
            "sacc_og": og.accuracy,
            "mi": rc.mutual_information,
            "mi_og": og.mutual_information,
            "pc_prot": min(own[protected].mean() for own in passes),
            "pc_all": min(own.mean() for own in passes),
            "fid_all": cost.all.fidelity,
            "fid_priv": cost.privileged.fidelity,
            "fid_prot": cost.protected.fidelity,
            "moved_prot": cost.protected.moved.value,
        }
        if isinstance(fitted, AttGAN):
            wanted, edited = np.random.default_rng(0).permutation(data.groups), after.values.copy()
            for g, name in enumerate(data.original.group_names):
                mapped = held.like(fitted.adjusted(wanted=name).transform(held.frame))
                edited[wanted == g] = values_of(mapped, columns)[prepared.partners][wanted == g]
            figures["pc_shuffled"] = min(np.mean(classify(edited) == wanted) for classify in classifiers)
    return {name: float(value) for name, value in figures.items()}

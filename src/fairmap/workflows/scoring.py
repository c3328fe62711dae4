"""The paper's figures for one fitted map, on rows that it never saw."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from fairmap.auditing.attackers.models import MODELS
from fairmap.auditing.metrics.cost import measure_cost
from fairmap.auditing.metrics.protection import attack, chance
from fairmap.auditing.pairing import pair
from fairmap.auditing.views import view_of
from fairmap.messages import quietly
from fairmap.methods.adversarial import AttGAN
from fairmap.methods.base import BaseMap
from fairmap.table.table import Table

_MOST_TRAINING_ROWS = 12_000


def score(fitted: BaseMap[Any], training: Table, held: Table, attackers: Sequence[str]) -> dict[str, float]:
    """Each figure is the worst among the attackers, as in the paper."""
    schema, fitted = fitted.schema_, fitted.adjusted(allow_drift=True)
    with quietly(), threadpool_limits(1):
        pairing = pair(
            held, held.like(fitted.transform(held.frame)), schema.roles, schema.groups, None, schema.columns
        )
        subject = pairing.subject
        after, protected = subject.after or subject.before, subject.protected
        mixed = subject.before.with_rows(protected, after)
        cost = measure_cost(subject, after.values, np.zeros(0, np.uint64))
        rc = attack(subject, after, attackers)[0]
        og = attack(subject, mixed, attackers)[0] if cost.privileged.cells_changed else rc

        known = training.like(training.frame.iloc[:: len(training) // _MOST_TRAINING_ROWS + 1])
        originals = view_of(known, pairing.columns).values, schema.groups.assign(known)
        models = [MODELS[name] for name in attackers if name in MODELS] or [MODELS["trees"]]
        classifiers = [model.fit(subject.space, *originals, balanced=False) for model in models]
        passes = [classify(after.values) == 0 for classify in classifiers]
        figures = {
            "chance": chance(subject.groups),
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
            wanted, edited = np.random.default_rng(0).permutation(subject.groups), after.values.copy()
            for g, name in enumerate(subject.group_names):
                mapped = held.like(fitted.adjusted(wanted=name).transform(held.frame))
                edited[wanted == g] = view_of(mapped, pairing.columns).values[pairing.partners][wanted == g]
            figures["pc_shuffled"] = min(np.mean(classify(edited) == wanted) for classify in classifiers)
    return {name: float(value) for name, value in figures.items()}

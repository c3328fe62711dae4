"""From a pair of tables to the report on them."""

import copy
import platform
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from fairmap.arrays import Floats, Ints, differs
from fairmap.auditing.attackers.models import MODELS, PANELS
from fairmap.auditing.downstream import learner_for
from fairmap.auditing.findings import Findings, measure
from fairmap.auditing.metrics.shapes import Distribution, distribution, projection
from fairmap.auditing.pairing import Pairing, pair
from fairmap.auditing.views import view_of
from fairmap.messages import FairmapError, listed, quietly, quoted
from fairmap.methods.base import BaseMap
from fairmap.methods.registry import describe
from fairmap.randomness import value_keys
from fairmap.report.gates import parse_requirement
from fairmap.report.record import Context, Example, Record
from fairmap.report.result import Report
from fairmap.table.groups import Groups
from fairmap.table.roles import Roles, as_list
from fairmap.table.table import Table

_PICTURED_COLUMNS = 5
_EXAMPLES = 5


@dataclass(frozen=True)
class AuditOptions:
    attackers: str | Sequence[str] = "fast"
    estimator: Any = "trees"
    examples: bool = False
    require: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        known = [*PANELS, *MODELS, "traces"]
        if unknown := [name for name in as_list(self.attackers) or [""] if name not in known]:
            raise FairmapError(f"--attackers {quoted(unknown[0])} is unknown. Choose among {listed(known)}.")
        if isinstance(self.estimator, str) and self.estimator not in MODELS:
            raise FairmapError(
                f"--estimator {quoted(self.estimator)} is unknown. Choose among {listed(MODELS)}."
            )
        for requirement in as_list(self.require):
            parse_requirement(requirement)

    @property
    def panel(self) -> list[str]:
        return list(dict.fromkeys(name for own in as_list(self.attackers) for name in PANELS.get(own, [own])))


def report_on(
    original: Table,
    mapped: Table | None,
    roles: Roles,
    groups: Groups,
    positions: Ints | None,
    options: AuditOptions,
    context: Context,
    fitted: BaseMap[Any] | None = None,
    training: Table | None = None,
) -> Report:
    """`training` holds further real rows, of which the map might hand out copies."""
    pairing = pair(original, mapped, roles, groups, positions, fitted.schema_.columns if fitted else None)
    subject, repaired, redrawn = pairing.subject, None, None
    with quietly():
        if fitted and subject.paired:
            repaired = None if fitted.amount == 1 else _remapped(fitted, original, pairing, amount=1)
            redrawn = _remapped(fitted, original, pairing, seed_=fitted.seed_ + 1)
        real = [
            value_keys(view_of(table, pairing.columns).values)[groups.assign(table) == 0]
            for table in (original, training)
            if table is not None
        ]
    # One thread: OpenMP crawls when anything else shares the cores, and these models are small.
    with threadpool_limits(1):
        learner = learner_for(options.estimator, pairing, original, roles)
        findings = measure(subject, options.panel, learner, np.concatenate(real), repaired, redrawn)
        projected = projection(subject)
    settings = {name: value for name, value in asdict(roles).items() if value}
    estimator = options.estimator if isinstance(options.estimator, str) else type(options.estimator).__name__
    context = replace(
        context,
        order_reveals=pairing.order_reveals,
        labels_changed=pairing.labels_changed,
        method=describe(fitted) if fitted else {},
        settings=settings | {"attackers": options.panel, "estimator": estimator},
        versions={"python": platform.python_version()}
        | {n: version(n) for n in ("fairmap", "numpy", "scikit-learn")},
        requirements=as_list(options.require),
    )
    examples = (
        _examples(original, mapped, pairing)
        if options.examples and mapped is not None and subject.paired
        else []
    )
    return Report(
        Record(
            findings, context, _distributions(pairing, findings), projected, subject.before.names, examples
        )
    )


def _remapped(fitted: BaseMap[Any], original: Table, pairing: Pairing, **changes: Any) -> Floats:
    other = copy.copy(fitted)
    vars(other).update(changes)
    return view_of(original.like(other.transform(original.frame.iloc[pairing.rows])), pairing.columns).values


def _distributions(pairing: Pairing, findings: Findings) -> list[Distribution]:
    names = pairing.subject.before.names
    places = [names.index(leak.column) for leak in findings.protection.columns if leak.column in names]
    return [distribution(pairing.subject, j, pairing.columns[j].label) for j in places[:_PICTURED_COLUMNS]]


def _examples(original: Table, mapped: Table, pairing: Pairing) -> list[Example]:
    subject = pairing.subject
    changed = differs(subject.before.values, (subject.after or subject.before).values).any(axis=1)

    def texts(table: Table, row: int) -> list[str]:
        return [cells.texts[cells.index[row]] for cells in map(table.cells, subject.before.names)]

    return [
        Example(
            subject.group_names[subject.groups[k]],
            texts(original, pairing.rows[k]),
            texts(mapped, pairing.partners[k]),
        )
        for k in np.flatnonzero(changed)[:_EXAMPLES]
    ]

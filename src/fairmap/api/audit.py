"""Audit a table, or a table and any tool's repair of it."""

import copy
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from fairmap.api.deciders import learner_for
from fairmap.api.pairing import Pairing, pair
from fairmap.api.sampling import draw_sample
from fairmap.api.views import check_lengths, view_of
from fairmap.arrays import Floats, Ints, differs
from fairmap.attackers.models import MODELS, PANELS
from fairmap.auditing.findings import Findings, measure
from fairmap.auditing.shapes import distribution, projection
from fairmap.files.values import as_strings
from fairmap.messages import FairmapError, listed, quietly, quoted
from fairmap.methods.base import BaseMap
from fairmap.methods.registry import describe
from fairmap.report.gates import parse_requirement
from fairmap.report.record import Context, Example, Record
from fairmap.report.result import Report
from fairmap.schema.draws import value_keys
from fairmap.schema.frames import to_pandas
from fairmap.schema.groups import Groups
from fairmap.schema.roles import Roles, as_list
from fairmap.schema.schema import learn_groups
from fairmap.schema.table import Table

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


def audit(
    original: Any,
    mapped: Any = None,
    *,
    fitted_map: BaseMap[Any] | None = None,
    attackers: str | Sequence[str] = "fast",
    estimator: Any = "trees",
    examples: bool = False,
    require: str | Sequence[str] = (),
    **roles: Any,
) -> Report:
    """Measure how much a table gives away and, given `mapped`, what a repair gained and cost.

    Parameters
    ----------
    original, mapped : pandas, polars or Arrow tables, or arrays. Rows pair by `id`, else by position.
    fitted_map : the map that made `mapped`. It supplies the roles, and adds the decisions that depend on a
        random draw.
    attackers : panels (``"fast"``, or the paper's ``"comparison"`` and ``"fairness"``) or single models.
    estimator : the model that decides in the use cases: a name, or a scikit-learn classifier. A `Pipeline`
        is given data frames, and any other a matrix of numbers from 0 to 1 with categories one-hot.
    examples : show a few real rows in the page.
    require : requirements such as ``"ber>=0.45"``. `Report.failures` lists those that are not met.
    **roles : ``sensitive``, ``privileged``, ``label``, ``favourable`` and the other roles, as for a map.
    """
    if unknown := set(roles) - {*Roles.__annotations__, "decimal", "date_order"}:
        raise TypeError(f"audit() got an unexpected keyword argument {listed(unknown)}")
    first = to_pandas(original)[0].reset_index(drop=True)
    second = None if mapped is None else to_pandas(mapped)[0].reset_index(drop=True)
    if isinstance(mapped, np.ndarray) and second is not None and second.shape[1] != first.shape[1]:
        # An array has no names, so its columns must not be mistaken for the original's.
        second = second.add_prefix("mapped ")
    hashes = {
        name: frame_digest(frame)
        for name, frame in (("original", first), ("mapped table", second))
        if frame is not None
    }
    options = AuditOptions(attackers, estimator, examples, require)
    return audit_chunks([first], None if second is None else [second], roles, options, hashes, fitted_map)


def frame_digest(frame: pd.DataFrame) -> str:
    """Of the names and the cells' text."""
    digest = sha256()
    for name, column in frame.items():
        for start in range(0, len(frame), 1_000_000):
            digest.update(
                "\0".join([str(name), *as_strings(column[start : start + 1_000_000]).to_pylist()]).encode()
            )
    return digest.hexdigest()


def audit_chunks(
    original: Any,
    mapped: Any,
    settings: Mapping[str, Any],
    options: AuditOptions,
    hashes: dict[str, str],
    fitted: BaseMap[Any] | None = None,
) -> Report:
    """`audit` on iterables of frames whose indexes number the rows. A huge table is sampled as it passes."""
    settings = (asdict(fitted.schema_.roles) if fitted else {}) | dict(settings)
    drawn = draw_sample(original, settings)
    first = Table(drawn.frame, settings.get("decimal"), settings.get("date_order"))
    roles, second = Roles.resolve(first.header, settings), None
    if mapped is not None:
        kept, rows, ids = [], 0, first.id_keys(roles.id) if roles.id else np.zeros(0)
        for chunk in mapped:
            own = (
                chunk.index.isin(drawn.frame.index)
                if not roles.id
                else np.isin(first.like(chunk).id_keys(roles.id), ids)
            )
            kept.append(chunk[own])
            rows += len(chunk)
        if not roles.id:
            check_lengths(drawn.table_rows, rows)
        second = first.like(pd.concat(kept))
    positions = (first if second is None else second).frame.index.to_numpy()
    context = Context(
        roles.sensitive, roles.label, roles.favourable, drawn.table_rows, drawn.table_rows, sha256=hashes
    )
    return report_on(first, second, roles, learn_groups(first, roles), positions, options, context, fitted)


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
            value_keys(view_of(table, pairing.columns).values)[
                groups.assign([table.cells(name) for name in roles.sensitive], table.conventions) == 0
            ]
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


def _distributions(pairing: Pairing, findings: Findings) -> list[Any]:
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

"""Audit a table, or a table and any tool's repair of it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd

from fairmap.auditing.pairing import check_lengths
from fairmap.auditing.preparation import Tables
from fairmap.messages import listed
from fairmap.methods.base import BaseMap
from fairmap.report.record import Context
from fairmap.report.result import Report
from fairmap.table.cells import Cells
from fairmap.table.frames import to_pandas
from fairmap.table.learning import learn_groups
from fairmap.table.roles import Roles
from fairmap.table.sampling import draw_sample
from fairmap.table.table import Table
from fairmap.workflows.reporting import AuditOptions, report_on

_GROUP_ROLES = ("sensitive", "privileged", "cut", "group")


def audit(
    original: Any,
    mapped: Any = None,
    *,
    fitted_map: BaseMap | None = None,
    attackers: str | Sequence[str] = "fast",
    estimator: Any = "trees",
    examples: bool = False,
    require: str | Sequence[str] = (),
    **roles: Any,
) -> Report:
    """Measure how much a table gives away and, given `mapped`, what a repair gained and cost.

    Parameters
    ----------
    original : pandas, polars or Arrow table, or array
        It holds the sensitive columns.
    mapped : table, optional
        Any tool's repair of it. Rows pair by ``id``, or else by position.
    fitted_map : map, optional
        The map that made `mapped`. It supplies the roles, and adds the decisions that depend on a random draw.
    attackers : str or list of str, default="fast"
        Panels ("fast", or Fair Mapping's "comparison" and "fairness"), or single models.
    estimator : str or classifier, default="trees"
        The model that decides in the use cases. A `Pipeline` and a `FrozenEstimator` are given your frame, and
        any other classifier a matrix of numbers from 0 to 1, with categories one-hot.
    examples : bool, default=False
        Show a few real rows in the page.
    require : str or list of str, optional
        Requirements such as ``"ber>=0.45"``. `Report.failures` lists those that are not met.
    **roles
        ``sensitive``, ``privileged``, ``label``, ``favourable`` and the other roles, as for a map.

    Returns
    -------
    Report
        With ``headline``, ``flags`` and ``failures``, and ``to_text``, ``to_html``, ``to_json`` and ``to_dict``.

    Examples
    --------
    >>> from fairmap import audit
    >>> from fairmap.datasets import make_lipton
    >>> report = audit(make_lipton(600), sensitive="gender", privileged="man", require="ber>=0.45")
    >>> report.to_dict()["title"]
    'The table gives the group away'
    >>> report.failures
    ['Not met: ber is 0.1..., and must be >= 0.45.']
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
        cells = Cells(column)
        digest.update(json.dumps([str(name), *cells.texts]).encode())
        digest.update(cells.index.astype("<i8").tobytes())
    return digest.hexdigest()


def audit_chunks(
    original: Iterable[pd.DataFrame],
    mapped: Iterable[pd.DataFrame] | None,
    settings: Mapping[str, Any],
    options: AuditOptions,
    hashes: dict[str, str],
    fitted: BaseMap | None = None,
) -> Report:
    """`audit` on iterables of frames whose indexes number the rows. A huge table is sampled as it passes."""
    settings = (asdict(fitted.schema_.roles) if fitted else {}) | dict(settings)
    drawn = draw_sample(original, settings)
    first = Table(drawn.frame, settings.get("decimal"), settings.get("date_order"))
    roles, second = Roles.resolve(first.header, settings), None
    if mapped is not None:
        kept, rows, ids = [], 0, first.id_keys(roles.id) if roles.id else np.zeros(0)
        for chunk in mapped:
            is_sampled = (
                chunk.index.isin(drawn.frame.index)
                if not roles.id
                else np.isin(first.like(chunk).id_keys(roles.id), ids)
            )
            kept.append(chunk[is_sampled])
            rows += len(chunk)
        if not roles.id:
            check_lengths(drawn.table_rows, rows)
        second = first.like(pd.concat(kept))
    positions = (first if second is None else second).frame.index.to_numpy()
    context = Context(
        roles.sensitive, roles.label, roles.favourable, drawn.table_rows, drawn.table_rows, sha256=hashes
    )
    # Under the map's own roles, its groups stand: learning them again could choose another privileged one.
    same_groups = fitted and all(
        getattr(roles, name) == getattr(fitted.schema_.roles, name) for name in _GROUP_ROLES
    )
    groups = fitted.schema_.groups if fitted and same_groups else learn_groups(first, roles)
    columns = fitted.schema_.columns if fitted else None
    return report_on(
        Tables(first, second, roles, groups, columns, positions, weights=drawn.weights),
        options,
        context,
        fitted,
    )

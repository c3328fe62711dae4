"""Audit a table, or a table and any tool's repair of it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd

from fairmap.auditing.certificate import Certificate
from fairmap.auditing.deciding import DecisionOptions
from fairmap.auditing.metrics.shifts import Shift, measure_shifts
from fairmap.auditing.pairing import check_lengths
from fairmap.auditing.preparation import Tables
from fairmap.messages import FairmapError, listed, notice
from fairmap.methods.base import BaseMap
from fairmap.methods.certified import CertifiedMap
from fairmap.report.record import Context
from fairmap.report.result import Report
from fairmap.table.cells import Cells
from fairmap.table.frames import to_pandas
from fairmap.table.given import is_array, with_columns
from fairmap.table.groups import people_of
from fairmap.table.learning import learn_groups
from fairmap.table.roles import Header, Roles, as_list
from fairmap.table.sampling import draw_sample
from fairmap.table.table import Table
from fairmap.table.weights import GIVEN_WEIGHT, checked_weights
from fairmap.workflows.reporting import AuditOptions, report_on

_COLUMN_ROLES = ("sensitive", "label", "id", "weight", "keep", "fixed", "score", "decision")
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
    score: Any = None,
    decision: Any = None,
    approve: float | None = None,
    lower_is_better: bool = False,
    favourable_decision: Any = None,
    sample_weight: Any = None,
    sensitive_features: Any = None,
    **roles: Any,
) -> Report:
    """Measure how much a table gives away and, given `mapped`, what a repair gained and cost.

    Parameters
    ----------
    original : pandas, polars or Arrow table, or array
        It holds the columns that the roles name.
    mapped : table, optional
        Any tool's repair of it. Rows pair by ``id``, or else by position.
    fitted_map : map, optional
        The map that made `mapped`. It supplies the roles, and adds the decisions that depend on a random
        draw, what has shifted since its fit, and a `CertifiedMap`'s bound.
    attackers : str or list of str, default="fast"
        Panels ("fast", or Fair Mapping's "comparison" and "fairness"), or single models.
    estimator : str or classifier, default="trees"
        The model that decides in the use cases. A `Pipeline` and a `FrozenEstimator` are given your frame, and
        any other classifier a matrix of numbers from 0 to 1, with categories one-hot.
    examples : bool, default=False
        Show a few real rows in the page.
    require : str or list of str, optional
        Requirements such as ``"ber>=0.45"``. `Report.failures` lists those that are not met.
    score, decision : str or array, optional
        A column with your own model's scores, or its decisions. They are audited with or without a label.
    approve : float, optional
        The share of people who are approved: those with the best scores, yours and the audit's own models'. With
        a label, this or either column also compares less discriminatory alternatives.
    lower_is_better : bool, default=False
        The score is a risk.
    favourable_decision : value, optional
        The good decision, if it is neither `favourable` nor a plain yes.
    sample_weight : array, optional
        A weight for each row of `original`, in place of a ``weight`` column.
    sensitive_features : array, series or table, optional
        Fairlearn's name for ``sensitive``.
    **roles
        ``sensitive``, ``privileged``, ``label``, ``favourable`` and the other roles, as for a map. In place of a
        column's name, each takes an array with a value for every row of `original`.

    Returns
    -------
    Report
        With ``headline``, ``flags`` and ``failures``, and ``to_text``, ``to_html``, ``to_json``, ``to_dict``
        and ``to_csv``.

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
    if sensitive_features is not None:
        roles["sensitive"] = sensitive_features
    first, second, roles = _with_arrays(
        first, second, roles | {"score": score, "decision": decision}, fitted_map
    )
    score, decision = roles.pop("score"), roles.pop("decision")
    hashes = {
        name: frame_digest(frame)
        for name, frame in (("original", first), ("mapped table", second))
        if frame is not None
    }
    if sample_weight is not None:
        if roles.get("weight") is not None or np.shape(sample_weight) != (len(first),):
            raise FairmapError(
                f"`sample_weight` is one number for each of {len(first):,} rows, in place of `weight`."
            )
        weights = checked_weights(np.asarray(sample_weight, float), "`sample_weight`")
        first, roles = first.assign(**{GIVEN_WEIGHT: weights}), roles | {"weight": GIVEN_WEIGHT}
    deciding = DecisionOptions(score, decision, approve, lower_is_better, favourable_decision)
    options = AuditOptions(attackers, estimator, examples, require, deciding)
    return audit_chunks([first], None if second is None else [second], roles, options, hashes, fitted_map)


def _with_arrays(
    original: pd.DataFrame, mapped: pd.DataFrame | None, roles: dict[str, Any], fitted: BaseMap | None
) -> tuple[pd.DataFrame, pd.DataFrame | None, dict[str, Any]]:
    """Make a column of every role that was given as an array. It takes the name that the map knows it by."""
    roles, known = dict(roles), asdict(fitted.schema_.roles) if fitted else {}
    for role in (role for role in _COLUMN_ROLES if is_array(roles.get(role), original)):
        values, names = roles[role], as_list(known.get(role)) if role in ("sensitive", "label") else []
        original, names = with_columns(original, values, role, names)
        takes_several = role in ("sensitive", "keep", "fixed")
        if len(names) > 1 and not takes_several:
            raise FairmapError(
                f"`{role}` takes one value for each row, and has {len(names)}. Of predict_proba's columns, pass that "
                "of the favourable class."
            )
        roles[role] = names if takes_several else names[0]
        if role in ("id", "keep", "fixed") and mapped is not None:
            check_lengths(len(original), len(mapped))
            mapped = with_columns(mapped, values, role, names)[0]
    label = known.get("label")
    if (
        fitted
        and label in fitted.schema_.left_out
        and "label" not in roles
        and not Header(original).find(label)
    ):
        roles |= {"label": None, "favourable": None, "map_label": False}  # the map had it as `y`
    return original, mapped, roles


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
    deciding = options.deciding
    if (
        deciding.decision is not None
        and settings.get("label") is None
        and settings.get("favourable") is not None
    ):
        good = settings.pop("favourable")
        good = good if deciding.favourable_decision is None else deciding.favourable_decision
        options = replace(options, deciding=replace(deciding, favourable_decision=good))
    drawn = draw_sample(original, settings)
    first = Table(drawn.frame, settings.get("decimal"), settings.get("date_order"))
    roles, second = Roles.resolve(first.header, settings), None
    # A model's output is no input of the audit's own models.
    outputs = [first.header.require(name, "`score` or `decision`") for name in deciding.columns]
    roles = replace(
        roles, drop=roles.drop + [name for name in outputs if name not in [*roles.carried, *roles.drop]]
    )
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
    tables = Tables(first, second, roles, groups, columns, positions, weights=drawn.weights)
    certificate = _certificate(fitted, tables) if isinstance(fitted, CertifiedMap) and same_groups else None
    shifts = (
        _shifts(fitted, tables)
        if fitted and all(map(first.header.find, fitted.schema_.roles.sensitive))
        else None
    )
    return report_on(tables, options, context, fitted, certificate=certificate, shifts=shifts)


def _certificate(fitted: CertifiedMap, tables: Tables) -> Certificate:
    """The bound is about the map, so it is not given beside a table that the map cannot have written."""
    conventions = tables.original.conventions
    fitted = fitted.adjusted(decimal=conventions.decimal, date_order=conventions.date_order)
    if tables.mapped is not None and not fitted.could_write(tables.mapped.frame):
        return Certificate(
            None,
            "No certificate is given: the mapped table has rows or columns that this map does not write.",
        )
    return fitted.certify(tables.original.frame)


def _shifts(fitted: BaseMap, tables: Tables) -> list[Shift] | None:
    schema, table, profile = fitted.schema_, tables.original, fitted.fitted_map_.profile
    if profile is None:
        notice(
            "This map does not record the table that it was fitted on, so shifts are not measured. Fit it again."
        )
        return None
    parsed = schema.parse(table)
    values = np.where([reading is None for reading in parsed.readings], np.inf, parsed.values)
    groups, people = schema.groups.assign(table), people_of(table, tables.roles)
    return measure_shifts(
        profile, schema.columns, values, schema.groups.names, groups, people, tables.row_weights
    )

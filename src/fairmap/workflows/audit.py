"""Audit a table by itself, or together with its repair by any tool."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd

from fairmap.auditing.audit import Audit
from fairmap.auditing.certificate import Certificate
from fairmap.auditing.data import AuditData
from fairmap.auditing.deciding import DecisionOptions
from fairmap.auditing.pairing import PairedTables, check_lengths
from fairmap.auditing.prepared import PreparedTable
from fairmap.messages import FairmapError
from fairmap.methods.certified import CertifiedMap
from fairmap.methods.map_estimator import MapEstimator
from fairmap.report.context import Context
from fairmap.report.result import Report
from fairmap.table.cells import Cells, holds_numbers
from fairmap.table.frames import to_pandas
from fairmap.table.given import is_array, with_columns
from fairmap.table.learning import learn_groups
from fairmap.table.roles import EXCLUSIVE_ROLES, Header, Roles, as_list
from fairmap.table.sampling import draw_sample
from fairmap.table.table import Table
from fairmap.table.text.words import word_key
from fairmap.table.weights import GIVEN_WEIGHT, checked_weights
from fairmap.workflows.decided_rows import DecidingMap, every_decided_row, without_outputs
from fairmap.workflows.reporting import AuditOptions, report_on

# The roles that name columns. Each of them can be given as an array instead.
_COLUMN_ROLES = ("sensitive", "label", "id", "weight", "keep", "fixed", "score", "decision")
# The roles that together decide each row's group.
_GROUP_ROLES = ("sensitive", "privileged", "cut", "group", "continuous")


def audit(
    original: Any,
    mapped: Any = None,
    *,
    sensitive: Any = None,
    privileged: Any = None,
    continuous: Any = None,
    group_probabilities: Any = None,
    cut: Any = None,
    group: Any = None,
    label: Any = None,
    favourable: Any = None,
    map_label: bool | None = None,
    id: Any = None,
    keep: Any = None,
    fixed: Any = None,
    drop: Any = None,
    weight: Any = None,
    categorical: Any = None,
    numeric: Any = None,
    decimal: str | None = None,
    date_order: str | None = None,
    fitted_map: MapEstimator | None = None,
    attackers: str | Sequence[str] | None = None,
    alternatives: bool = False,
    estimator: Any = "trees",
    examples: bool = False,
    trade_off: bool = False,
    require: str | Sequence[str] = (),
    known: str | Sequence[str] = (),
    score: Any = None,
    decision: Any = None,
    approve: float | None = None,
    lower_is_better: bool = False,
    favourable_decision: Any = None,
    sample_weight: Any = None,
    sensitive_features: Any = None,
) -> Report:
    """Measure how well the group can be inferred from a table and, given `mapped`, what a repair gained and cost.

    Attackers, which are classifiers, are trained to guess each row's group and are scored by cross-validation. With a
    label, a score or a decision, the report also measures how fair the decisions are.

    Given a `score` or a `decision` and no mapped table, the audit trains nothing unless it is asked to. It gives the
    adverse-impact tables and your model's figures, from every row.

    Parameters
    ----------
    original : pandas, polars or Arrow table, or array
        The table before any repair. It must contain the columns that the roles name.
    mapped : table, optional
        The same table after repair by any tool. Rows are paired by ``id``, or else by position.
    sensitive, privileged, continuous, cut, group : optional
        Which group each row is in, as for a map. `continuous` names a sensitive column that is an amount.
    group_probabilities : dict, optional
        As for `DecisionRepair`. It takes the place of `sensitive` in an audit of decisions.
    label, favourable, map_label, id, keep, fixed, drop, weight : optional
        The other columns' roles, as for a map. In place of a column's name, `sensitive`, `label`, `id`, `keep`, `fixed`
        and `weight` each take an array with a value for every row of `original`.
    categorical, numeric, decimal, date_order : optional
        How to read ambiguous columns, as for a map.
    fitted_map : map, optional
        The map that made `mapped`. It supplies the roles. The report then also gives the decisions that change
        with the random seed, the columns that have shifted since the map was fitted, and a `CertifiedMap`'s bound.
        A `DecisionRepair` or a `ScoreRepair` is applied if `mapped` is not given, and is audited as your own model.
    attackers : str or list of str, optional
        The models that try to guess the group. Name single models, such as "linear", or panels of models: "fast",
        or the Fair Mapping paper's "comparison" and "fairness". The default is "fast", or none for an audit of
        your own model.
    alternatives : bool, default=False
        Also search for less discriminatory alternatives to your model. This needs a label. The report recommends the
        most accurate that meets `require`, and its ``save_alternatives(folder)`` writes each as a map.
    estimator : str or classifier, default="trees"
        The classifier that predicts the label, and whose decisions are compared before and after mapping. A
        `Pipeline` or a `FrozenEstimator` is given your frame. Any other classifier is given a matrix with numbers
        scaled from 0 to 1 and categories one-hot encoded.
    examples : bool, default=False
        Show a few real rows, before and after mapping, on the HTML page.
    trade_off : bool, default=False
        Also measure and chart protection against cost at each amount of partial repair.
    known : str or list of str, optional
        The columns that an outsider may know about a person, and look up in the table. By default the look-up
        attacker tries several sets of columns, and only if there is a mapped table.
    require : str or list of str, optional
        Requirements such as ``"ber>=0.45"``. `Report.failures` lists those that are not met.
    score, decision : str or array, optional
        A column with your own model's scores, or its decisions. They are audited with or without a label. If the label
        is a number, the scores are also audited as predictions of it. Decisions with over two values are audited as
        classes, unless one of the values is named as favourable.
    approve : float, optional
        The share of people to approve, starting from the best score. It sets the cut-off for `score` and for the
        models that the audit trains.
    lower_is_better : bool, default=False
        Whether a lower `score` is better, as with a risk score.
    favourable_decision : value, optional
        The favourable value of `decision`. Of two values, it is by default `favourable`, or yes, true or 1.
    sample_weight : array, optional
        A weight for each row of `original`, in place of a ``weight`` column.
    sensitive_features : array, series or table, optional
        Each row's group. This is Fairlearn's name for passing ``sensitive`` as an array.

    Returns
    -------
    Report
        ``headline`` has the main figures, ``flags`` the warnings, and ``failures`` the reasons not to publish.
        ``to_text``, ``to_html``, ``to_json``, ``to_dict`` and ``to_csv`` render the report.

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
    arguments = dict(locals())
    roles = {
        name: arguments[name]
        for name in (*Roles.__annotations__, "decimal", "date_order")
        if arguments[name] is not None
    }
    original_frame = to_pandas(original)[0].reset_index(drop=True)
    mapped_frame = None if mapped is None else to_pandas(mapped)[0].reset_index(drop=True)
    if (
        isinstance(mapped, np.ndarray)
        and mapped_frame is not None
        and mapped_frame.shape[1] != original_frame.shape[1]
    ):
        # An array's columns are named by position. At another width, equal positions are not the same columns.
        mapped_frame = mapped_frame.add_prefix("mapped ")
    if sensitive_features is not None:
        roles["sensitive"] = sensitive_features
    original_frame, mapped_frame, roles = _with_arrays(
        original_frame, mapped_frame, roles | {"score": score, "decision": decision}, fitted_map
    )
    score, decision = roles.pop("score"), roles.pop("decision")
    deciding = DecisionOptions(score, decision, approve, lower_is_better, favourable_decision)
    options = AuditOptions(attackers, estimator, examples, require, deciding, alternatives, known, trade_off)
    frames = {"original": original_frame, "mapped table": mapped_frame}
    hashes = {name: frame_digest(frame) for name, frame in frames.items() if frame is not None}
    if sample_weight is not None:
        if roles.get("weight") is not None or np.shape(sample_weight) != (len(original_frame),):
            raise FairmapError(
                f"`sample_weight` needs one number for each of the {len(original_frame):,} rows, and "
                "cannot be combined with `weight`."
            )
        weights = checked_weights(np.asarray(sample_weight, float), "`sample_weight`")
        original_frame, roles = (
            original_frame.assign(**{GIVEN_WEIGHT: weights}),
            roles | {"weight": GIVEN_WEIGHT},
        )
    mapped_chunks = None if mapped_frame is None else [mapped_frame]
    begun, context = begin_audit([original_frame], mapped_chunks, roles, options, fitted_map)
    return report_on(begun, options, fitted_map, replace(context, sha256=hashes))


def _with_arrays(
    original: pd.DataFrame, mapped: pd.DataFrame | None, roles: dict[str, Any], fitted: MapEstimator | None
) -> tuple[pd.DataFrame, pd.DataFrame | None, dict[str, Any]]:
    """Turn each role that was given as an array into a column, and return both tables and the updated roles.

    With a fitted map, a sensitive or label column gets the name that the map uses for it.
    """
    roles = dict(roles)
    map_roles = asdict(fitted.schema_.roles) if fitted else {}
    for role in (role for role in _COLUMN_ROLES if is_array(roles.get(role), original)):
        values = roles[role]
        names = as_list(map_roles.get(role)) if role in ("sensitive", "label") else []
        original, names = with_columns(original, values, role, names)
        takes_several = role in ("sensitive", "keep", "fixed")
        if len(names) > 1 and not takes_several:
            raise FairmapError(
                f"`{role}` takes one value for each row, but was given {len(names)}. If this is the output of "
                "predict_proba, pass only the column of the favourable class."
            )
        roles[role] = names if takes_several else names[0]
        if role in ("id", "keep", "fixed") and mapped is not None:
            check_lengths(len(original), len(mapped))
            mapped = with_columns(mapped, values, role, names)[0]
    label = map_roles.get("label")
    if (
        fitted
        and label in fitted.schema_.left_out
        and "label" not in roles
        and not Header(original).find(label)
    ):
        # The map was given its label as `y`, and this table has no such column, so the audit goes without a label.
        roles |= {"label": None, "favourable": None, "map_label": False}
    return original, mapped, roles


def frame_digest(frame: pd.DataFrame) -> str:
    """Return the SHA-256 digest of a frame's column names and values."""
    digest = sha256()
    for name, column in frame.items():
        if isinstance(column.dtype, np.dtype) and holds_numbers(column):
            digest.update(json.dumps([str(name), column.dtype.str]).encode())
            digest.update(np.ascontiguousarray(column).data)
        else:
            cells = Cells(column)
            digest.update(json.dumps([str(name), *cells.texts]).encode())
            digest.update(cells.index.astype(np.min_scalar_type(len(cells.texts))).data)
    return digest.hexdigest()


def begin_audit(
    original: Iterable[pd.DataFrame],
    mapped: Iterable[pd.DataFrame] | None,
    settings: Mapping[str, Any],
    options: AuditOptions,
    fitted: MapEstimator | None,
) -> tuple[Audit, Context]:
    """Read tables that arrive in chunks, and return their audit. A table that is too long for memory is sampled.

    The index of each chunk must give its rows' positions in the whole table. `settings` has the roles, which
    override those of `fitted`.
    """
    inherited = asdict(fitted.schema_.roles) if fitted else {}
    if fitted and "keep" not in settings:
        # A repair of scores keeps every column that has no role, and the audit may now give such a column one.
        named = {word_key(str(name)) for role in EXCLUSIVE_ROLES for name in as_list(settings.get(role))}
        inherited["keep"] = [name for name in inherited["keep"] if word_key(name) not in named]
    settings = inherited | dict(settings)
    deciding = options.deciding
    if (
        deciding.decision is not None
        and settings.get("label") is None
        and settings.get("favourable") is not None
    ):
        # With a decision column and no label, `favourable` can only mean the favourable decision.
        favourable_decision = settings.pop("favourable")
        favourable_decision = (
            favourable_decision if deciding.favourable_decision is None else deciding.favourable_decision
        )
        options = replace(options, deciding=replace(deciding, favourable_decision=favourable_decision))
    deciding_map = DecidingMap.of(fitted, deciding, mapped) if fitted else None
    if options.needs_only_decisions and (
        deciding_map or (mapped is None and fitted is None and deciding.columns)
    ):
        audit = every_decided_row(original, settings, options, deciding_map)
        table_rows = len(audit.data.tables.original.table)
    else:
        audit, table_rows = _sampled_audit(original, mapped, settings, options, fitted)
    prepared = (audit.sample or audit.data).tables.original
    if fitted and all(map(prepared.table.header.find, fitted.schema_.groups.column_names)):
        shifts = fitted.fitted_map_.drift.shifts(prepared.table, prepared.people, prepared.weights)
        audit = replace(audit, shifts=shifts)
    roles = prepared.roles
    return audit, Context(roles.sensitive, roles.label, roles.favourable, table_rows, table_rows)


def _sampled_audit(
    original: Iterable[pd.DataFrame],
    mapped: Iterable[pd.DataFrame] | None,
    settings: Mapping[str, Any],
    options: AuditOptions,
    fitted: MapEstimator | None,
) -> tuple[Audit, int]:
    """Return the audit, with attackers, of a sample that fits in memory. Also return the whole table's length."""
    if settings.get("group_probabilities"):
        raise FairmapError(
            "With `group_probabilities`, only decisions can be audited, since an attacker needs each row's true group. "
            "Name your model's column with `score` or `decision`, and leave out the mapped table and `attackers`."
        )
    sample = draw_sample(original, settings)
    table, written = Table(sample.frame, settings.get("decimal"), settings.get("date_order")), None
    roles = without_outputs(Roles.resolve(table.header, settings), table, options.deciding.columns)
    if mapped is not None:
        # Keep the mapped rows that pair with the sampled original rows, by id or else by position.
        wanted = table.id_keys(roles.id) if roles.id else sample.frame.index
        kept, rows = [], 0
        for chunk in mapped:
            kept.append(
                chunk[np.isin(table.like(chunk).id_keys(roles.id) if roles.id else chunk.index, wanted)]
            )
            rows += len(chunk)
        if not roles.id:
            check_lengths(sample.table_rows, rows)
        written = table.like(pd.concat(kept))
    # If the roles define the groups as the map's did, reuse the map's groups. Learning them again from this table
    # could choose a different privileged group.
    same_groups = fitted and all(
        getattr(roles, name) == getattr(fitted.schema_.roles, name) for name in _GROUP_ROLES
    )
    groups = fitted.schema_.groups if fitted and same_groups else learn_groups(table, roles)
    prepared = PreparedTable(table, roles, groups, fitted.schema_.columns if fitted else None, sample.weights)
    tables = PairedTables(prepared, written, (table if written is None else written).frame.index.to_numpy())
    proof = _certificate(fitted, tables) if isinstance(fitted, CertifiedMap) and same_groups else None
    return options.audit_of(AuditData(tables), fitted, proof=proof), sample.table_rows


def _certificate(fitted: CertifiedMap, tables: PairedTables) -> Certificate:
    """Return the map's certificate for these rows, unless the map cannot have written the mapped table."""
    conventions = tables.original.table.conventions
    fitted = fitted.adjusted(decimal=conventions.decimal, date_order=conventions.date_order)
    if tables.mapped is not None and not fitted.could_write(tables.mapped.frame):
        return Certificate(
            None,
            "No certificate is given: the mapped table has rows or columns that this map does not write.",
        )
    return fitted.certify(tables.original.table.frame)

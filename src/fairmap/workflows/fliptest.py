"""FlipTest: ask a model about each protected row, and about its counterpart under a map."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from fairmap.arrays import Floats, Mask
from fairmap.auditing.deciding import DecisionOptions
from fairmap.auditing.metrics.estimates import top_share
from fairmap.auditing.metrics.flipsets import GroupFlips, flipset
from fairmap.encoding.schema import Schema
from fairmap.files.values import as_text
from fairmap.messages import FairmapError, listed, quoted
from fairmap.methods.base import BaseMap
from fairmap.report.flips import FlipReport
from fairmap.table.columns import CategoryColumn, DateColumn
from fairmap.table.frames import to_pandas
from fairmap.table.table import Table
from fairmap.table.text.words import word_key

_MOST_LEVELS = 100  # of a column; rarer ones flip too few rows to rank


def fliptest(
    model: Any,
    fitted_map: BaseMap,
    table: Any,
    *,
    favourable: Any = None,
    approve: float | None = None,
    within_label: bool = False,
    sensitive_features: Any = None,
) -> FlipReport:
    """Find the rows whose decision turns when they are mapped, and the columns that turn it.

    Parameters
    ----------
    model : object with ``predict``, or function
        It is given a table of the same kind as `table`, with the columns in its ``feature_names_in_``, or else
        those that the map writes, less the label and id.
    fitted_map : map
        Gives each row its counterpart.
    table : pandas, polars or Arrow table, or array
        The rows to test, with their sensitive columns.
    favourable : value, optional
        The model's good decision. By default it is the map's favourable label.
    approve : float, optional
        For a model that gives scores or has ``predict_proba``: the share of the table's rows that are approved.
        The same cut-off is applied to their counterparts.
    within_label : bool, default=False
        Map each row within its true label, which tests equalised odds. For that a map with the same settings
        is fitted on `table`, with the label fixed.
    sensitive_features : array, series or table, optional
        Each row's group, in place of the sensitive columns in `table`.

    Returns
    -------
    FlipReport
        ``groups`` holds each protected group's two flipsets.

    References
    ----------
    Black, Yeom and Fredrikson (2020). FlipTest: fairness testing via optimal transport.

    Examples
    --------
    >>> from fairmap import SequentialMap, fliptest
    >>> from fairmap.datasets import make_lipton
    >>> table = make_lipton(600)
    >>> fitted = SequentialMap(sensitive="gender", privileged="man", label="hired").fit(table)
    >>> (women,) = fliptest(lambda rows: rows["hair_length"] < 12, fitted, table, favourable=True).groups
    >>> women.group, women.rows
    ('woman', 300)
    """
    frame, rebuild = to_pandas(table, fitted_map.schema_.names)
    frame, roles = fitted_map.with_groups(frame, sensitive_features), fitted_map.schema_.roles
    favourable = roles.favourable if favourable is None else as_text(favourable)
    DecisionOptions(approve=approve)  # checks it
    if favourable is None and (approve is None or hasattr(model, "predict_proba")):
        raise FairmapError("Name the model's good decision with `favourable`.")
    if within_label:
        if roles.label is None:
            raise FairmapError("Mapping within each label needs the label's column: name it with `label`.")
        changes = {
            "label": None,
            "favourable": None,
            "map_label": False,
            "fixed": [*roles.fixed, roles.label],
        }
        privileged = list(fitted_map.groups_[0])
        fitted_map = clone(fitted_map).set_params(**changes, privileged=privileged).fit(frame)
    schema, before = fitted_map.schema_, Table(frame, fitted_map.decimal, fitted_map.date_order)
    groups = schema.groups.assign(before)
    counterparts = frame.copy()
    for label, column in fitted_map.transform(frame).items():
        counterparts[label] = column
    if (groups == 0).any():
        for name in roles.sensitive:
            cells = before.cells(name).series
            counterparts[cells.name] = cells.array.take(np.full(len(frame), np.argmax(groups == 0)))

    unread = (roles.label, roles.id)
    default = [name for name in schema.output_names(keep_sensitive=False) if name not in unread]
    shown = [
        before.cells(name, "read by the model").series.name
        for name in getattr(model, "feature_names_in_", default)
    ]
    predict = getattr(model, "predict", model) if approve is None else _scorer(model, str(favourable))
    answers = [_decide(predict, rebuild(version[shown]), len(frame)) for version in (frame, counterparts)]
    was, now = _favoured(answers, str(favourable)) if approve is None else _approved(answers, approve)
    columns, old, new = _spread_out(schema, before, before.like(counterparts), roles.label)

    strata: dict[str | None, Mask] = {None: groups >= 0}
    if within_label and roles.label:
        labels = np.array(before.cells(roles.label).texts)[before.cells(roles.label).index]
        strata = {str(label): labels == label for label in np.unique(labels)}
    found = []
    for g, name in list(enumerate(schema.groups.names))[1:]:
        for label, rows in strata.items():
            if (members := rows & (groups == g)).any():
                sets = (
                    flipset(np.flatnonzero(members & flips), columns, old, new)
                    for flips in (was > now, was < now)
                )
                found.append(GroupFlips(name, label, int(members.sum()), *sets))
    return FlipReport(schema.groups.names[0], found)


def _decide(predict: Callable[[Any], Any], table: Any, rows: int) -> pd.Series:
    decisions = np.asarray(predict(table))
    if decisions.size != rows:
        raise FairmapError(
            f"The model must give one decision for each of {rows:,} rows, not {decisions.shape}."
        )
    return pd.Series(decisions.ravel())


def _scorer(model: Any, favourable: str) -> Callable[[Any], Any]:
    """The probability of the favourable class, or else whatever the model gives."""
    if not hasattr(model, "predict_proba"):
        return getattr(model, "predict", model)
    (is_favourable,) = _favoured([pd.Series(model.classes_)], favourable)
    return lambda table: model.predict_proba(table) @ is_favourable


def _approved(answers: list[pd.Series], approve: float) -> list[Mask]:
    """By the cut-off that approves this share of the original rows, which come first."""
    scores = [pd.to_numeric(given, errors="coerce").to_numpy(float) for given in answers]
    if np.isnan(scores).any():
        raise FairmapError("`approve` needs a model that gives a number for every row.")
    cut_off = scores[0][top_share(scores[0], np.ones(len(scores[0])), approve)].min()
    return [version >= cut_off for version in scores]


def _favoured(decisions: list[pd.Series], favourable: str) -> list[Mask]:
    distinct = {value: word_key(as_text(value)) for value in pd.concat(decisions).unique()}
    if len(distinct) > 2 and any(isinstance(value, float) and value % 1 for value in distinct):
        raise FairmapError(
            "The model gives scores, and not decisions. Say what share is approved with `approve`."
        )
    if word_key(favourable) in distinct.values():
        return [(decided.map(distinct) == word_key(favourable)).to_numpy() for decided in decisions]
    if all(decided.dtype == bool for decided in decisions):
        return [decided.to_numpy() for decided in decisions]
    if len(distinct) == 1:
        return [np.zeros(len(decided), bool) for decided in decisions]
    raise FairmapError(
        f"The model never decides {quoted(favourable)}: it gives {listed(distinct, 6)}. Name its good "
        "decision with `favourable`."
    )


def _spread_out(
    schema: Schema, before: Table, after: Table, label: str | None
) -> tuple[list[tuple[str, str | None]], Floats, Floats]:
    """Both tables with a column for each number, and for each common category."""
    values = np.stack([schema.parse(table).values for table in (before, after)])
    names: list[tuple[str, str | None]] = []
    parts = []
    for j, column in enumerate(schema.columns):
        if column.name == label:
            continue
        if isinstance(column, CategoryColumn):
            levels = pd.Series(values[0, :, j]).value_counts().index[:_MOST_LEVELS]
            names += [(column.name, column.label(level)) for level in levels]
            parts += [values[:, :, j] == level for level in levels]
        else:
            names.append((column.name, None))
            parts.append(values[:, :, j] * (column.tick / 86_400e6 if isinstance(column, DateColumn) else 1))
    old, new = np.stack(parts, axis=2).astype(float)
    return names, old, new

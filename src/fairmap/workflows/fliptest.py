"""FlipTest: compare a model's decision on each protected row with its decision on the row's mapped counterpart."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from fairmap.arrays import Floats, Mask
from fairmap.auditing.deciding import DecisionOptions
from fairmap.auditing.metrics.estimates import top_share
from fairmap.auditing.metrics.flipsets import GroupFlips, flipset
from fairmap.files.values import as_text
from fairmap.messages import FairmapError, listed, quoted
from fairmap.methods.base import BaseMap
from fairmap.methods.map_estimator import MapEstimator
from fairmap.report.flips import FlipReport
from fairmap.table.columns import CategoryColumn, DateColumn
from fairmap.table.frames import to_pandas
from fairmap.table.table import Table
from fairmap.table.text.words import word_key
from fairmap.transport.schema import Schema

# Only this many of a column's most common categories are ranked. Rarer ones are in too few flipped rows to matter.
_MOST_LEVELS = 100


def fliptest(
    model: Any,
    fitted_map: MapEstimator,
    table: Any,
    *,
    favourable: Any = None,
    approve: float | None = None,
    within_label: bool = False,
    sensitive_features: Any = None,
) -> FlipReport:
    """Find the rows whose decision flips when they are mapped, and the columns that changed in those rows.

    A flipset is the set of a group's rows whose decision flips in one direction. A row is disadvantaged if only its
    mapped counterpart gets the favourable decision, and advantaged if only the row itself does.

    Parameters
    ----------
    model : object with ``predict``, or function
        The model to test. It is given a table of the same type as `table`, with the columns in its
        ``feature_names_in_``. If it has no such attribute, it gets the map's output columns except the label and id.
    fitted_map : map
        The fitted map that gives each row its counterpart.
    table : pandas, polars or Arrow table, or array
        The rows to test, with their sensitive columns.
    favourable : value, optional
        The model's favourable decision. By default it is the map's favourable label.
    approve : float, optional
        For a model that gives scores or has ``predict_proba``: the share of the table's rows that are approved.
        The same cut-off is applied to their counterparts.
    within_label : bool, default=False
        Map each row within its true label, which tests equalised odds. To do so, a new map with the same settings
        is fitted on `table`, with the label as a fixed column.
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
    frame = fitted_map.with_groups(frame, sensitive_features)
    roles = fitted_map.schema_.roles
    favourable = roles.favourable if favourable is None else as_text(favourable)
    DecisionOptions(approve=approve)  # raises an error unless `approve` is a valid share
    if favourable is None and (approve is None or hasattr(model, "predict_proba")):
        raise FairmapError("Name the model's favourable decision with `favourable`.")
    if within_label:
        if roles.label is None:
            raise FairmapError("`within_label=True` needs the column of true labels. Name it with `label`.")
        if not isinstance(fitted_map, BaseMap):
            raise FairmapError(
                "`within_label=True` needs a map that takes `fixed` columns, such as a SequentialMap."
            )
        changes = {
            "sensitive": roles.sensitive,  # a map that was given `sensitive_features` has no such keyword yet
            "label": None,
            "favourable": None,
            "map_label": False,
            "fixed": [*roles.fixed, roles.label],
        }
        privileged = list(fitted_map.groups_[0])
        fitted_map = clone(fitted_map).set_params(**changes, privileged=privileged).fit(frame)
    schema = fitted_map.schema_
    before = Table(frame, fitted_map.decimal, fitted_map.date_order)
    groups = schema.groups.assign(before)
    counterparts = frame.copy()
    for label, column in fitted_map.transform(frame).items():
        counterparts[label] = column
    # The model may read the sensitive columns, so every counterpart gets those of the first privileged row.
    if (groups == 0).any():
        for name in roles.sensitive:
            cells = before.cells(name).series
            counterparts[cells.name] = cells.array.take(np.full(len(frame), np.argmax(groups == 0)))

    not_inputs = (roles.label, roles.id)
    default_inputs = [name for name in schema.output_names(keep_sensitive=False) if name not in not_inputs]
    inputs = [
        before.cells(name, "read by the model").series.name
        for name in getattr(model, "feature_names_in_", default_inputs)
    ]
    predict = getattr(model, "predict", model) if approve is None else _scorer(model, str(favourable))
    outputs = [_decide(predict, rebuild(version[inputs]), len(frame)) for version in (frame, counterparts)]
    favoured_before, favoured_after = (
        _favoured(outputs, str(favourable)) if approve is None else _approved(outputs, approve)
    )
    columns, old, new = _one_hot(schema, before, before.like(counterparts), roles.label)

    strata: dict[str | None, Mask] = {None: groups >= 0}
    if within_label and roles.label:
        labels = np.array(before.cells(roles.label).texts)[before.cells(roles.label).index]
        strata = {str(label): labels == label for label in np.unique(labels)}
    group_flips = []
    for g, name in list(enumerate(schema.groups.names))[1:]:
        for label, rows in strata.items():
            if (members := rows & (groups == g)).any():
                flipsets = (
                    flipset(np.flatnonzero(members & flips), columns, old, new)
                    for flips in (favoured_before > favoured_after, favoured_before < favoured_after)
                )
                group_flips.append(GroupFlips(name, label, int(members.sum()), *flipsets))
    return FlipReport(schema.groups.names[0], group_flips)


def _decide(predict: Callable[[Any], Any], table: Any, rows: int) -> pd.Series:
    decisions = np.asarray(predict(table))
    if decisions.size != rows:
        raise FairmapError(
            f"The model must give one decision for each of the {rows:,} rows, but it returned an array of "
            f"shape {decisions.shape}."
        )
    return pd.Series(decisions.ravel())


def _scorer(model: Any, favourable: str) -> Callable[[Any], Any]:
    """Return a function that scores a table: by the favourable class's probability, or else by the model's output."""
    if not hasattr(model, "predict_proba"):
        return getattr(model, "predict", model)
    (is_favourable,) = _favoured([pd.Series(model.classes_)], favourable)
    return lambda table: model.predict_proba(table) @ is_favourable


def _approved(answers: list[pd.Series], approve: float) -> list[Mask]:
    """Turn the model's scores into approvals. `answers` has the scores of the original rows, then of the counterparts.

    The cut-off approves the share `approve` of the original rows, and the same cut-off applies to the counterparts.
    """
    scores = [pd.to_numeric(given, errors="coerce").to_numpy(float) for given in answers]
    if np.isnan(scores).any():
        raise FairmapError("`approve` needs a model that gives a number for every row.")
    cut_off = scores[0][top_share(scores[0], np.ones(len(scores[0])), approve)].min()
    return [version >= cut_off for version in scores]


def _favoured(decisions: list[pd.Series], favourable: str) -> list[Mask]:
    """Return a mask of the favourable decisions for each series of decisions.

    The decisions are compared with `favourable` as text. If none matches, True counts as favourable for a boolean
    model, and a model with a single answer favours nobody. Any other output is an error.
    """
    distinct = {value: word_key(as_text(value)) for value in pd.concat(decisions).unique()}
    if len(distinct) > 2 and any(isinstance(value, float) and value % 1 for value in distinct):
        raise FairmapError(
            "The model gives scores instead of decisions. Pass the share of rows to approve with `approve`."
        )
    if word_key(favourable) in distinct.values():
        return [(decided.map(distinct) == word_key(favourable)).to_numpy() for decided in decisions]
    if all(decided.dtype == bool for decided in decisions):
        return [decided.to_numpy() for decided in decisions]
    if len(distinct) == 1:
        return [np.zeros(len(decided), bool) for decided in decisions]
    raise FairmapError(
        f"The model never decides {quoted(favourable)}: it gives {listed(distinct, 6)}. Name its favourable "
        "decision with `favourable`."
    )


def _one_hot(
    schema: Schema, before: Table, after: Table, label: str | None
) -> tuple[list[tuple[str, str | None]], Floats, Floats]:
    """Convert both tables to numeric arrays, with a 0/1 column for each common category and dates in days.

    Returns the (column, category) of each array column, with None as the category of a number, and then the two
    arrays, each of shape (n_rows, n_array_columns). The label is left out.
    """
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
            # A date is a number of ticks, a tick is given in microseconds, and a day has 86,400e6 microseconds.
            parts.append(values[:, :, j] * (column.tick / 86_400e6 if isinstance(column, DateColumn) else 1))
    old, new = np.stack(parts, axis=2).astype(float)
    return names, old, new

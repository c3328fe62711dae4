"""The fitting pipeline that all methods share. It calls the hooks that a method overrides in `BaseMap`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import threadpool_limits

from fairmap.arrays import Floats
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.profile import Profile
from fairmap.messages import FairmapError, notice, quoted
from fairmap.methods.inputs import FitInput
from fairmap.methods.settings import seed_from
from fairmap.models.transport_cost import transport_cost
from fairmap.table.people import share_in_crowds
from fairmap.table.table import Table
from fairmap.transport.fitted_map import FittedMap
from fairmap.transport.outliers import KeepOutliers
from fairmap.transport.partial import PartialRepair
from fairmap.transport.schema import Schema
from fairmap.transport.step import Step

if TYPE_CHECKING:
    from fairmap.methods.base import BaseMap

# People with identical records get the same random numbers if they are mapped one at a time. Up to this share of the
# rows, that hardly shows as a difference between the groups. Above it, the map refuses single records.
_MOST_IN_CROWDS = 0.2


def fit_maps(
    estimators: Sequence["BaseMap"],
    fit_steps: Callable[[Dataset, np.random.Generator], Sequence[list[Step]]],
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    sensitive_features: Any = None,
) -> None:
    """Fit `estimators` in place. The arguments from `X` on are those of `BaseMap.fit`.

    The estimators must read a table in the same way, because only the first one reads it. `fit_steps` takes the
    training rows and a random generator, and returns each estimator's steps.
    """
    for estimator in estimators:
        estimator.check_settings()
    first = estimators[0]
    if not first.takes_weights and (sample_weight is not None or first.weight is not None):
        raise FairmapError(
            f"{type(first).__name__} cannot take weights. Leave `weight` out, or use one of the methods "
            "sequential, blind, certified, score, decision, barycenter and dirm."
        )
    given = FitInput.of(X, y, sensitive_features, first.get_params())
    seed = seed_from(first.random_state)
    # The matrices are small, so more BLAS threads would only add waiting, and make the rounding vary by machine.
    with threadpool_limits(1, "blas"):
        table, schema, data = _read_training_rows(first, given, sample_weight)
        steps_of_each = fit_steps(data, np.random.default_rng(seed))
        costs = [transport_cost(steps, data, seed) for steps in steps_of_each]
    parsed = schema.parse(table)
    profile = Profile.of(schema.columns, parsed.values, data.groups, data.people, data.weights)
    keying = first._keying(table, schema, data)
    outliers = [KeepOutliers.around(schema.variables)] if first.keeps_outliers else []
    for estimator, steps, cost in zip(estimators, steps_of_each, costs, strict=True):
        estimator._added_columns, estimator.transport_cost_ = given.added, cost
        all_steps = [*steps, *outliers, PartialRepair(estimator.amount, estimator.partial)]
        fitted = FittedMap(schema, all_steps, str(seed), keying, estimator._provenance(), profile)
        keys_without_index = fitted.row_rng(parsed, by_index=False).keys
        crowded_share = share_in_crowds(keys_without_index, data.people, estimator.harmless_crowd)
        estimator._set_fitted_map(replace(fitted, needs_id_alone=crowded_share > _MOST_IN_CROWDS))


def weighted_table(given: FitInput, sample_weight: Any) -> tuple[Table, Floats | None]:
    """Return the table without its rows of weight zero, and the other rows' weights, or None if there are none."""
    weights = given.weights(sample_weight)
    if weights is None or weights.all():
        return given.table, weights
    return given.table.like(given.table.frame[weights > 0]), weights[weights > 0]


def _read_training_rows(
    estimator: "BaseMap", given: FitInput, sample_weight: Any
) -> tuple[Table, Schema, Dataset]:
    """Return the table without its rows of weight zero, the schema learned from it, and its rows as variables."""
    table, weights = weighted_table(given, sample_weight)
    schema, data = estimator._read(table, estimator.role_settings(table, given.settings))
    label = schema.roles.label
    if label and given.label_is_target:
        schema = replace(schema, left_out=schema.left_out | {label: "it was given as y"})
    if weights is not None:
        data = data.weighted(weights)
    if (
        label
        and data.label is None
        and getattr(estimator, "keep_rank", False)
        and not getattr(estimator, "graph", None)
    ):
        notice(
            f"The label {quoted(label)} has several classes, so people's ranks within their group are not kept. "
            "To keep them, name the favourable class with `favourable`."
        )
    return table, schema, data

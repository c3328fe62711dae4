"""Attack a map's own training rows, quickly enough to do so in every fit."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_ndtr

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.attackers.cross_validation import balanced_error, out_of_fold_predictions
from fairmap.auditing.attackers.forensic import Screen
from fairmap.auditing.features.feature import Feature
from fairmap.encoding.binning import FEW_VALUES
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.variables import Variable
from fairmap.randomness import RowGenerator
from fairmap.table.columns import CategoryColumn
from fairmap.table.folds import stratified_group_folds
from fairmap.table.people import once_per_person
from fairmap.transport.fitted_map import FittedMap
from fairmap.transport.schema import Parsed
from fairmap.transport.step import Batch, Step, apply_steps

# The most rows of each side, privileged and protected, whose exact values are tested.
_TESTED_ROWS = 10_000
# A trace counts if the sides' distributions of it are this far apart, which gives an attacker half a point.
_LEAST_TRACE = 0.01
# The chance of finding a trace in a table that has none, over all its columns together.
_FALSE_ALARMS = 0.002
# A value that this many others share is stored in the map, which already gives it its share in every group.
_COMMON = 25
# The attackers get about a third of the table from each side, within these limits. That takes a fixed share of the fit.
_ATTACKED_ROWS = 750, 3000
# The group still shows if the balanced error is this far under a half, and also this many standard errors.
_SHOWS, _SURE_Z = 0.03, 3
_FEWEST_PEOPLE, _NAMED_COLUMNS = 10, 5


def revealing_by_value(steps: Sequence[Step], data: Dataset) -> list[int]:
    """Return the variables whose exact values, once mapped, tell privileged rows from the others."""
    data = data[_some_people(data, _TESTED_ROWS)]
    row_rng, members = RowGenerator.keyed(1, data.people.astype(np.uint64)), []
    mapped = apply_steps(steps, Batch(data.variables, data.values, data.values, data.groups, row_rng))
    tested = [
        j for j, variable in enumerate(data.variables) if _has_unstored_values(variable, data.values[:, j])
    ]
    for j in tested:
        rows = np.flatnonzero(once_per_person(data.people, mapped[:, j]) & ~np.isnan(mapped[:, j]))
        if _is_a_trace(
            mapped[rows, j], (data.groups[rows] > 0).astype(int), np.log(_FALSE_ALARMS / len(tested))
        ):
            members.append(j)
    return members


def _is_a_trace(values: Floats, sides: Ints, most_log_p: float) -> bool:
    """Test whether one side's values recur more often than the other's, or equal values tend to share a side."""
    if len(np.unique(sides)) < 2:
        return False
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    screen = Screen([Feature("recurrence", (), 1.0 * counts.clip(max=_COMMON)[codes])])
    every_row = np.full(len(sides), True)
    privileged, protected = screen.counts(every_row, sides)[0].cumsum(axis=1) / np.bincount(sides)[:, None]
    if (
        screen.test(every_row, sides)[0][0] < most_log_p
        and np.abs(privileged - protected).max() > _LEAST_TRACE
    ):
        return True
    # By chance, the product of the standardised sides of two rows with one value has mean 0 and variance 1.
    scores, is_shared = (sides - sides.mean()) / sides.std(), (counts > 1) & (counts < _COMMON)
    products = (np.bincount(codes, scores) ** 2 - np.bincount(codes, scores**2))[is_shared] / 2
    pairs = max((counts * (counts - 1) / 2)[is_shared].sum(), 1)
    # The products are skewed, so their observed spread is used where it is the larger.
    z = products.sum() / np.sqrt(max(pairs, products @ products))
    return bool(log_ndtr(-z) < most_log_p and products.sum() / pairs * is_shared[codes].mean() > _LEAST_TRACE)


def attack_training_rows(fitted: FittedMap, parsed: Parsed, data: Dataset) -> tuple[float | None, list[str]]:
    """Return the lowest balanced error of boosted trees and a linear model that tell privileged rows from the others.

    They see the fully mapped columns, and how often each value recurs. If the group still shows, the columns that
    reveal it most are returned too. The error is None if there are too few people. `data` has the rows of `parsed`.
    """
    rows, roles = _some_people(data, int(np.clip(len(data) // 3, *_ATTACKED_ROWS))), fitted.schema.roles
    sides, people = (data.groups[rows] > 0).astype(int), data.people[rows]
    sizes = np.array([len(np.unique(people[sides == side])) for side in (0, 1)])
    if sizes.min() < _FEWEST_PEOPLE:
        return None, []
    groups, row_rng = data.groups[rows] * fitted.needs_groups, fitted.row_rng(parsed)[rows]
    mapped, features = fitted.in_full().map_rows(parsed.values[rows], groups, row_rng).values, []
    for column, values in zip(fitted.schema.columns, mapped.T, strict=True):
        if column.name not in (*roles.fixed, roles.label):
            features.append(Feature("value", (column.name,), values, not isinstance(column, CategoryColumn)))
            _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
            if len(counts) > FEW_VALUES:
                features.append(Feature("recurrence", (column.name,), 1.0 * counts[codes]))
    if not features:
        return None, []
    inputs, categorical = (
        np.column_stack([f.values for f in features]),
        np.array([not f.ordered for f in features]),
    )
    folds = stratified_group_folds(sides, np.random.default_rng(0), people)
    guesses = (
        out_of_fold_predictions(model, inputs, categorical, sides, folds) for model in ("trees", "linear")
    )
    error = min(0.5, *(balanced_error(guessed, sides) for guessed in guesses))
    if 0.5 - error <= max(_SHOWS, _SURE_Z * 0.25 * np.sqrt((1 / sizes).sum())):
        return error, []
    log_p = Screen(features).test(np.full(len(sides), True), sides)[0]
    return error, list(dict.fromkeys(features[k].columns[0] for k in np.argsort(log_p)))[:_NAMED_COLUMNS]


def _some_people(data: Dataset, most: int) -> Mask:
    """Return the rows of a random share of the privileged people, and of the others, with about `most` rows of each."""
    sides = (data.groups > 0).astype(int)
    shares = most / np.bincount(sides, minlength=2).clip(1)
    return RowGenerator.keyed(0, data.people.astype(np.uint64)).uniform() < shares[sides]


def _has_unstored_values(variable: Variable, values: Floats) -> bool:
    """Whether the map must invent values for this variable, because it does not store all of the real `values`."""
    encoder = variable.encoder
    if variable.fixed or variable.is_label:
        return False
    if isinstance(encoder, Discretiser):
        return not encoder.spikes.all()
    return bool(np.mean(encoder.code(values) == encoder.rare) > _LEAST_TRACE)

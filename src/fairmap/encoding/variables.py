"""The variables that methods move, and the conversion between their values and their codes.

Arrays of values or codes have shape (n_rows, n_variables). A blank value is NaN.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from fairmap.arrays import Floats, Ints, differs
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.rare_values import RareValueMixer
from fairmap.encoding.value_sampler import ValueSampler
from fairmap.randomness import Keys, RowGenerator, value_keys
from fairmap.stored import stored

#: The value of `Variable.column` for a variable that has no column in the table, because a step of the map computes it.
#: The within-group rank is one such variable.
NO_COLUMN = -1


@stored("variable", added={"is_ending": False, "drawn_apart": 0.0})
class Variable:
    """A quantity that methods map: a table column, a derived column such as a time of day, or a rule's residual."""

    name: str
    # The variable's index among the schema's columns, which are followed by the columns that rules derive.
    column: int
    encoder: Discretiser | CategoryEncoder
    within_bin: ValueSampler | None
    mixer: RareValueMixer | None  # Only older map files have one.
    blank_share: float  # The share of the training rows in which the variable was blank.
    # If True, the variable is never changed, but other variables are mapped conditionally on it.
    fixed: bool
    # A mapped label may be absent when the map is applied, so no model uses it as a predictor.
    is_label: bool
    # If True, the variable only records how another variable's digits end, such as in 00 or 99, so changing it costs
    # almost nothing.
    is_ending: bool = False
    # The share of people whose rows each get separate random numbers for this variable. For everyone else, all of a
    # person's rows share random numbers, which keeps the rows alike. If all people shared them, a mapped person's rows
    # would vary less than a real person's.
    drawn_apart: float = 0.0


def variable_rngs(
    variables: Sequence[Variable], codes: Ints, row_rng: RowGenerator
) -> Callable[[int], RowGenerator]:
    """Return a function that takes a variable's index and returns the random generator for mapping that variable.

    With `row_rng`, all the rows of one person get the same random numbers. For a share of the people, given by the
    variable's `drawn_apart`, the generator is also seeded with a hash of the row's codes. Such a person's rows then get
    independent random numbers, unless their codes are equal.
    """

    # The hash reads every variable, so computing it again for each one would take quadratic time.
    @cache
    def row_hashes() -> Keys:
        return value_keys(1.0 * codes[:, [not variable.is_label for variable in variables]])

    def for_variable(j: int) -> RowGenerator:
        if not variables[j].drawn_apart:
            return row_rng
        is_apart = row_rng.uniform("apart", j) < variables[j].drawn_apart
        return replace(row_rng, keys=np.where(is_apart, row_rng.keys ^ row_hashes(), row_rng.keys))

    return for_variable


def encode(variables: Sequence[Variable], values: Floats) -> Ints:
    """Return the code of each value."""
    return np.array([variable.encoder.code(values[:, j]) for j, variable in enumerate(variables)]).T


def decode(
    variables: Sequence[Variable],
    values: Floats,
    new: Ints,
    row_rng: RowGenerator,
    groups: Ints | None = None,
    target: Floats | None = None,
    old: Ints | None = None,
) -> Floats:
    """Return the mapped values of rows that had these `values` and have been moved to the `new` codes.

    If `groups` is given, differences between the groups' exact values within a code are removed too. `target` then
    holds each group's weight in the distribution to aim for. By default that is group 0's distribution. `old` has
    the codes of `values`, if the caller knows them.
    """
    old, mapped = encode(variables, values) if old is None else old, values.copy()
    rng_of = variable_rngs(variables, old, row_rng)
    for j, variable in enumerate(variables):
        value_rng = rng_of(j).fork("value", j)
        rows = np.flatnonzero(new[:, j] != old[:, j])
        mapped[rows, j] = variable.encoder.recode(values[rows, j], new[rows, j], value_rng[rows])
        if variable.within_bin:
            mapped[:, j] = variable.within_bin.resample(
                variable.encoder, mapped[:, j], old, new, j, value_rng, groups, target
            )
        if variable.mixer and groups is not None and isinstance(variable.encoder, Discretiser):
            mapped[:, j] = variable.mixer.mixed(
                variable.encoder, values[:, j], mapped[:, j], groups, value_rng, new
            )
    return mapped


def distances(variables: Sequence[Variable], before: Floats, after: Floats) -> Floats:
    """Return how far each value moved, from 0 to 1.

    For an ordered value this is its change in rank. A change of category, or to or from a blank, counts as 1.
    """
    moved = differs(before, after).astype(float)
    for j, variable in enumerate(variables):
        if isinstance(discretiser := variable.encoder, Discretiser):
            gaps = np.abs(discretiser.rank(before[:, j]) - discretiser.rank(after[:, j]))
            moved[:, j] = np.where(np.isnan(gaps), moved[:, j], gaps)
    return moved

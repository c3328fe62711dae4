"""What methods move: a column, or something that stands for several constrained ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairmap.arrays import Floats, Ints, differs
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.rare_values import RareValueMixer
from fairmap.encoding.value_sampler import ValueSampler
from fairmap.randomness import RowGenerator, value_keys
from fairmap.stored import stored

NO_COLUMN = -1  # of a variable that a step works out for itself


@stored("variable", added={"is_ending": False, "drawn_apart": 0.0})
class Variable:
    name: str
    column: int
    encoder: Discretiser | CategoryEncoder
    within_bin: ValueSampler | None
    mixer: RareValueMixer | None
    blank_share: float  # in training
    fixed: bool
    is_label: bool  # a mapped label may be absent when applying, so nothing else may depend on it
    is_ending: bool = False  # it only says how another variable ends, so changing it costs next to nothing
    # The share of people whose rows each draw for themselves. Shared draws keep a person's cells alike, and with
    # no others a moved person would vary less than a real one.
    drawn_apart: float = 0.0


def draws_for(variables: Sequence[Variable], j: int, codes: Ints, row_rng: RowGenerator) -> RowGenerator:
    """Those of variable j. A person's rows are told apart by their original codes."""
    if not variables[j].drawn_apart:
        return row_rng
    apart = row_rng.uniform("apart", j) < variables[j].drawn_apart
    rows = value_keys(1.0 * codes[:, [k for k, variable in enumerate(variables) if not variable.is_label]])
    return replace(row_rng, keys=row_rng.keys ^ (rows * apart))


def encode(variables: Sequence[Variable], values: Floats) -> Ints:
    return np.array([variable.encoder.code(values[:, j]) for j, variable in enumerate(variables)]).T


def decode(
    variables: Sequence[Variable],
    values: Floats,
    new: Ints,
    row_rng: RowGenerator,
    groups: Ints | None = None,
    target: Floats | None = None,
) -> Floats:
    """The values for rows moved to `new` codes.

    Given `groups`, the exact values within each code also become those of the groups mixed by `target`.
    """
    old, mapped = encode(variables, values), values.copy()
    for j, variable in enumerate(variables):
        value_rng = draws_for(variables, j, old, row_rng).fork("value", j)
        mapped[:, j] = variable.encoder.recode(values[:, j], new[:, j], value_rng)
        if variable.within_bin:
            mapped[:, j] = variable.within_bin.carried(
                variable.encoder, mapped[:, j], old, new, j, value_rng, groups, target
            )
        if variable.mixer and groups is not None and isinstance(variable.encoder, Discretiser):
            mapped[:, j] = variable.mixer.mixed(
                variable.encoder, values[:, j], mapped[:, j], groups, value_rng, new
            )
    return mapped


def distances(variables: Sequence[Variable], before: Floats, after: Floats) -> Floats:
    """For each cell: 1 for another category or a blank, the share of rows passed for an ordered value."""
    moved = differs(before, after).astype(float)
    for j, variable in enumerate(variables):
        if isinstance(discretiser := variable.encoder, Discretiser):
            gaps = np.abs(discretiser.rank(before[:, j]) - discretiser.rank(after[:, j]))
            moved[:, j] = np.where(np.isnan(gaps), moved[:, j], gaps)
    return moved

"""What methods move: a column, or something that stands for several tied ones."""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Ints, differs
from fairmap.encoding.categories import Levels
from fairmap.encoding.discretiser import Ladder
from fairmap.encoding.rare_values import Mingling
from fairmap.encoding.within_bin import Detail
from fairmap.randomness import Draws
from fairmap.stored import stored


@stored
class Variable:
    name: str
    column: int
    coder: Ladder | Levels
    detail: Detail | None
    mingling: Mingling | None
    has_blanks: bool
    fixed: bool
    is_label: bool  # a mapped label may be absent when applying, so nothing else may depend on it


def encode(variables: Sequence[Variable], values: Floats) -> Ints:
    return np.column_stack([variable.coder.code(values[:, j]) for j, variable in enumerate(variables)])


def decode(
    variables: Sequence[Variable],
    values: Floats,
    new: Ints,
    draws: Draws,
    groups: Ints | None = None,
    target: Floats | None = None,
) -> Floats:
    """The values for rows moved to `new` codes.

    Given `groups`, the exact values within each code also become those of the groups mixed by `target`.
    """
    old, images = encode(variables, values), values.copy()
    for j, variable in enumerate(variables):
        own = draws.fork("value", j)
        images[:, j] = variable.coder.recode(values[:, j], new[:, j], own)
        if variable.detail:
            images[:, j] = variable.detail.carried(
                variable.coder, images[:, j], old, new, j, own, groups, target
            )
        if variable.mingling and groups is not None and isinstance(variable.coder, Ladder):
            images[:, j] = variable.mingling.mingled(variable.coder, values[:, j], images[:, j], groups, own)
    return images


def distances(variables: Sequence[Variable], before: Floats, after: Floats) -> Floats:
    """For each cell: 1 for another category or a blank, the share of rows passed for an ordered value."""
    moved = differs(before, after).astype(float)
    for j, variable in enumerate(variables):
        if isinstance(ladder := variable.coder, Ladder):
            gaps = np.abs(ladder.rank(before[:, j]) - ladder.rank(after[:, j]))
            moved[:, j] = np.where(np.isnan(gaps), moved[:, j], gaps)
    return moved

"""Rules that real rows keep. A row that broke one would show that it had been moved.

Methods never see a constrained column: it is folded away before they run and worked out again afterwards.
"""

from collections.abc import Sequence

import numpy as np

from fairmap.arrays import Floats, Mask
from fairmap.encoding.constraints.base import Constraint, ConstraintSearch, part_name
from fairmap.encoding.constraints.calendars import find_calendar_fields, split_timestamps
from fairmap.encoding.constraints.dummies import find_dummies
from fairmap.encoding.constraints.endings import find_endings
from fairmap.encoding.constraints.formula_search import find_formulas, find_steps_in_time
from fairmap.encoding.constraints.lookups import find_lookups
from fairmap.encoding.constraints.near_formulas import close_fits, find_near_formulas
from fairmap.encoding.constraints.orderings import find_orderings, find_orderings_of_timestamps
from fairmap.encoding.constraints.precision import find_precisions
from fairmap.randomness import RowGenerator


def find_constraints(search: ConstraintSearch) -> list[Constraint]:
    """The table's constraints, in the order in which they are restored."""
    precisions = list(find_precisions(search))
    dummies, fields = list(find_dummies(search)), list(find_calendar_fields(search))
    formulas = [*find_formulas(search), *find_steps_in_time(search)]
    lookups, of_timestamps = list(find_lookups(search)), list(find_orderings_of_timestamps(search))
    timestamps, fits = list(split_timestamps(search)), close_fits(search)
    # An ordering says more of two columns than a close fit does, and less of three.
    near = list(find_near_formulas(search, [fit for fit in fits if len(fit.sources) > 1], set()))
    orderings = list(find_orderings(search, [each.columns[0] for each in near]))
    near += find_near_formulas(search, fits, {j for each in [*near, *orderings] for j in each.columns})
    # A column derived early may depend on one that was derived later.
    found: list[Constraint] = [*dummies, *(each for each in orderings if each.reach), *near[::-1]]
    found += [*(each for each in orderings if not each.reach), *timestamps, *of_timestamps]
    found += [*lookups[::-1], *formulas[::-1], *fields]
    # A value is finished as soon as it is worked out, since other columns may be computed from it.
    for finish in [*find_endings(search, precisions), *precisions]:
        writers = [k for k, other in enumerate(found) if other.columns[0] == finish.columns[0]]
        found.insert(max(writers, default=-1) + 1, finish)
    return found


def with_parts(constraints: Sequence[Constraint], values: Floats) -> Floats:
    """A copy of the columns, followed by the parts."""
    splitting = sorted((c for c in constraints if c.parts), key=lambda c: min(c.parts))
    wide = np.zeros((len(values), values.shape[1] + sum(len(c.parts) for c in splitting)), order="F")
    wide[:, : values.shape[1]] = values
    for constraint in splitting:
        constraint.measure(wide)
    return wide


@np.errstate(all="ignore")  # a formula has no result for a zero divisor
def fold(constraints: Sequence[Constraint], wide: Floats) -> Floats:
    folded = wide.copy("K")
    for constraint in constraints:
        constraint.fold(wide, folded)
    return folded


@np.errstate(all="ignore")
def restore(constraints: Sequence[Constraint], before: Floats, after: Floats, row_rng: RowGenerator) -> Mask:
    """Work out the constrained columns of `after` in place.

    Where that cannot be done, a constraint's cells go back. Gives the rows in which that happened.
    """
    for number, constraint in enumerate(constraints):
        constraint.restore(before, after, row_rng.fork(number))
    failed, undone = np.zeros(len(after), bool), True
    while undone:
        undone = False
        for constraint in constraints:
            if (rows := constraint.broken(after)).any() and (
                rows := rows & constraint.changed(before, after)
            ).any():
                for column in constraint.columns:
                    after[rows, column] = before[rows, column]
                failed, undone = failed | rows, True
    return failed


def described(constraints: Sequence[Constraint], columns: Sequence[str]) -> list[str]:
    """Each constraint in words, given the columns' names."""
    names = list(columns)
    for _, (source, word) in sorted(part for c in constraints for part in c.parts.items()):
        names.append(part_name(names[source], word))
    return [constraint.describe(names) for constraint in constraints]

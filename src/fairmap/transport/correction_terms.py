"""Describe the terms of a score's correction by column names and values, for reports and for `inspect`."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fairmap.table.columns import Column
from fairmap.transport.decisions import CorrectedScore, GroupShifts, StepFunction
from fairmap.transport.fitted_map import FittedMap


@dataclass(frozen=True)
class CorrectionTerm:
    """What one column adds to the score, for each range of its values."""

    column: str
    cases: list[str]  # Such as "over 30, up to 45", a category, or "blank".
    amounts: list[float]
    edges: list[float] | None = None  # For a number, the edges between its ranges.
    outcomes: list[float] | None = (
        None  # For each case, the rate of the favourable outcome, if the map has it.
    )


def correction_terms(fitted: FittedMap) -> list[CorrectionTerm]:
    """Return the terms of the map's correction. The list is empty if the map corrects no score."""
    scorer, schema = fitted.decider and fitted.decider.scorer, fitted.schema
    if not isinstance(scorer, CorrectedScore):
        return []
    terms = [CorrectionTerm("(constant)", ["everyone"], [scorer.constant])] if scorer.constant else []
    if scorer.shifts:
        terms.append(_of_shifts(scorer.shifts, " & ".join(schema.roles.sensitive), schema.groups.names))
    return terms + [_of_function(f, schema.columns[f.bins.column]) for f in scorer.functions]


def _of_shifts(shifts: GroupShifts, column: str, names: list[str]) -> CorrectionTerm:
    places = np.argwhere(shifts.shares > 0)
    cases = [
        names[g] + (f", a random {shifts.shares[g, k]:.1%}" if shifts.shares[g, k] < 1 else "")
        for g, k in places
    ]
    return CorrectionTerm(column, cases, shifts.amounts[shifts.shares > 0].tolist())


def _of_function(function: StepFunction, column: Column) -> CorrectionTerm:
    labels, amounts = list(map(column.label, function.bins.points)), function.heights.tolist()
    outcomes = None if function.outcomes is None else function.outcomes.tolist()
    if not function.bins.ordered:
        return CorrectionTerm(column.name, [*labels, "any other value", "blank"], amounts, None, outcomes)
    middle = [f"over {low}, up to {high}" for low, high in pairwise(labels)]
    cases = [f"up to {labels[0]}", *middle, f"over {labels[-1]}"] if labels else ["any number"]
    return CorrectionTerm(column.name, [*cases, "blank"], amounts, function.bins.points.tolist(), outcomes)

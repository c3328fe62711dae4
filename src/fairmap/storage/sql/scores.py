"""The SQL expression for each kind of score that can be exported. Each mirrors a class in `fairmap.transport`."""

import numpy as np
from sqlglot import exp

from fairmap.arrays import Floats
from fairmap.encoding.discretiser import Discretiser
from fairmap.storage.sql.expressions import (
    Inputs,
    Sql,
    by_edges,
    case,
    is_among,
    is_null,
    number,
    rounded_to,
    rounded_to_even,
    times,
    total,
)
from fairmap.table.columns import CategoryColumn
from fairmap.transport.decisions import CorrectedScore, StepFunction
from fairmap.transport.outliers import KeepOutliers
from fairmap.transport.partial import PartialRepair
from fairmap.transport.schema import Schema
from fairmap.transport.scores import MatchScores, rank_intervals

# Rounding to more decimals than this changes a score by less than the errors of the interpolation do.
_MOST_PLACES = 12


def read_number(inputs: Inputs, schema: Schema, j: int) -> Sql:
    column = schema.columns[j]
    return inputs.number(column.name, [column.blank or "", getattr(column, "blank_word", "")])


def corrected_score(inputs: Inputs, schema: Schema, scorer: CorrectedScore, score: Sql) -> Sql:
    terms = [score, *([number(scorer.constant)] if scorer.constant else [])]
    if scorer.shifts:
        terms.append(inputs.by_group(schema.groups, list(map(number, scorer.shifts.amounts[:, 0]))))
    terms += [_step_function(inputs, schema, function) for function in scorer.functions]
    return rounded_to(total(terms), scorer.places)


def _step_function(inputs: Inputs, schema: Schema, function: StepFunction) -> Sql:
    j, (*heights, blank_height) = function.bins.column, function.heights
    if not isinstance(column := schema.columns[j], CategoryColumn):
        value = read_number(inputs, schema, j)
        steps = by_edges(value, function.bins.points.tolist(), list(map(number, heights)))
        return case([(is_null(value), number(blank_height))], steps)
    # No real category is a NUL character, so `value_of` gives it the code for unseen categories.
    codes = np.r_[np.arange(len(column.levels)), column.value_of("\0")]
    *by_level, unseen_height = function(np.broadcast_to(codes[:, None], (len(codes), j + 1)))
    words = {blank_height: list(column.blank_keys)}
    for level, height in zip(column.levels, by_level, strict=True):
        words.setdefault(height, []).append(level)
    branches = [
        (
            is_among(
                inputs.text(column.name, exact_case=column.exact_case), texts, exact_case=column.exact_case
            ),
            number(height),
        )
        for height, texts in words.items()
        if height != unseen_height
    ]
    return case(branches, number(unseen_height))


def repaired_score(
    inputs: Inputs, schema: Schema, step: MatchScores, outliers: KeepOutliers, partial: PartialRepair
) -> Sql:
    """Return the expression for the score after `step`, `outliers` and `partial` are applied in turn.

    These are the steps of a `ScoreRepair` that reads each row's group. The repair must have a single stratum.
    """
    variable = schema.variables[step.variable]
    score = read_number(inputs, schema, variable.column)
    if not isinstance(encoder := variable.encoder, Discretiser) or not partial.amount:
        return score

    def snapped(value: Sql) -> Sql:
        value = (
            rounded_to_even(value, 10.0**encoder.places / encoder.grain)
            if encoder.places <= _MOST_PLACES
            else value
        )
        raised = exp.Greatest(this=value, expressions=[number(encoder.support[0])], ignore_nulls=True)
        return exp.Least(this=raised, expressions=[number(encoder.support[-1])], ignore_nulls=True)

    def of_group(place: int) -> Sql:
        if place < 0 or step.weights[place] == 1:
            return score.copy()
        repaired = snapped(_curve(score, step, place))
        if partial.amount == 1:
            return repaired
        return snapped(total([times(score.copy(), 1 - partial.amount), times(repaired, partial.amount)]))

    by_group = inputs.by_group(
        schema.groups, list(map(of_group, step.group_places or range(len(schema.groups))))
    )
    low, high = outliers.bounds[step.variable]
    return case(
        [(exp.or_(is_null(score), score < number(low), score > number(high)), score.copy())], by_group
    )


def _curve(score: Sql, step: MatchScores, place: int) -> Sql:
    """Return one group's repaired score as a piecewise linear function of `score`.

    `place` is the group's index in `step.quantiles[0]`. The function's knots are the group's fitted scores, and the
    scores whose within-group rank equals the rank of a stored quantile of a target distribution.
    """
    fitted = step.quantiles[0][place].values
    distinct, ranks, _ = rank_intervals(fitted, step.largest_kept_tie)
    sizes = {len(q.values) for q, weight in zip(step.quantiles[0], step.weights, strict=True) if weight}
    target_ranks = np.concatenate([(np.arange(size) + 0.5) * (len(fitted) / size) for size in sizes])
    knots = np.unique(np.r_[distinct, np.interp(target_ranks, ranks, distinct)])

    def at(scores: Floats) -> Floats:
        return step.repaired(0, place, scores, np.zeros(len(scores)))

    heights, (lowest, highest) = at(knots), at(np.nextafter(knots[[0, -1]], [-np.inf, np.inf]))
    # Each piece is measured from its upper end, which it includes, so a fitted score gets its exact result.
    slopes = np.r_[0, np.diff(heights) / np.diff(knots)]
    pieces = [
        total([number(height), *([times(score - number(knot), slope)] if slope else [])])
        for knot, height, slope in zip(knots, heights, slopes, strict=True)
    ]
    inside = by_edges(score, knots.tolist(), [*pieces, number(highest)])
    return case([(score < number(knots[0]), number(lowest))], inside)

"""The SQL expression for each kind of score that can be exported. Each mirrors a class in `fairmap.transport`.

The arithmetic is the same as in Python, operation for operation. An error in the last bit could otherwise round a
score the other way, or take it across the cut-off.
"""

import operator

import numpy as np
from sqlglot import exp

from fairmap.arrays import Floats
from fairmap.encoding.discretiser import Discretiser
from fairmap.storage.sql.expressions import (
    Sql,
    by_edges,
    case,
    divided,
    is_null,
    is_smaller,
    nearest_multiple,
    number,
    rounded_to,
    times,
    total,
)
from fairmap.storage.sql.groups import by_group
from fairmap.storage.sql.numbers import read_number
from fairmap.storage.sql.stages import Stages
from fairmap.storage.sql.texts import read_text
from fairmap.table.columns import CategoryColumn, Column, NumberColumn
from fairmap.transport.decisions import CorrectedScore, StepFunction
from fairmap.transport.outliers import KeepOutliers
from fairmap.transport.partial import PartialRepair
from fairmap.transport.schema import Schema
from fairmap.transport.scores import MatchScores, rank_intervals

# A factor below this counts as zero. Its product could underflow, which is an error in PostgreSQL.
_SMALLEST_FACTOR = 1e-300


def corrected_score(stages: Stages, schema: Schema, scorer: CorrectedScore) -> Sql:
    """Return the score plus its constant, its group's shift and its step functions, within its limit."""
    score = _read(stages, schema.columns[scorer.column])
    corrected = _unlimited_score(stages, schema, scorer, score)
    if not (limit := scorer.limit):
        return corrected
    # Outside the bins, the score itself is both the least and the greatest result.
    least, greatest = (
        stages.double(
            "limit",
            by_edges(
                score,
                limit.edges.tolist(),
                [score.copy(), *map(number, ends), score.copy()],
                right=limit.includes_right,
            ),
        )
        for ends in (limit.least, limit.greatest)
    )
    return stages.double(
        "score", case([(corrected < least, least), (corrected > greatest, greatest)], corrected)
    )


def _unlimited_score(stages: Stages, schema: Schema, scorer: CorrectedScore, score: Sql) -> Sql:
    terms = [score, *([number(scorer.constant)] if scorer.constant else [])]
    if scorer.shifts:
        terms.append(
            by_group(stages, schema.groups, list(map(number, scorer.shifts.amounts[:, 0])), number(0))
        )
    terms += [_step_function(stages, schema, function) for function in scorer.functions]
    corrected = stages.double("score", rounded_to(stages.double("total", total(terms)), scorer.places))
    if scorer.thresholds is None or scorer.sides is None:
        return corrected
    cutoff, declined = scorer.sides
    thresholds = list(map(number, scorer.thresholds[:, 0]))
    threshold = stages.double("threshold", by_group(stages, schema.groups, thresholds, number(cutoff)))
    reaches, misses = (operator.ge, operator.lt) if cutoff > declined else (operator.le, operator.gt)
    moves = [
        (exp.and_(reaches(score, threshold), misses(corrected, number(cutoff))), number(cutoff)),
        (exp.and_(misses(score, threshold), reaches(corrected, number(cutoff))), number(declined)),
    ]
    return stages.double("score", case(moves, corrected))


def _read(stages: Stages, column: Column) -> Sql:
    if not isinstance(column, NumberColumn):
        raise ValueError(f"The column {column.name!r} does not hold numbers.")
    return read_number(stages, column.name, column.style)


def _step_function(stages: Stages, schema: Schema, function: StepFunction) -> Sql:
    """Return the height of the bin that a row's number or category is in."""
    j, (*heights, blank_height) = function.bins.column, function.heights
    if not isinstance(column := schema.columns[j], CategoryColumn):
        value = _read(stages, column)
        steps = by_edges(value, function.bins.points.tolist(), list(map(number, heights)))
        return case([(is_null(value), number(blank_height))], steps)
    # `transform` accepts a category with a final full stop, so the query lists both spellings. The NUL character is a
    # placeholder that matches no category, and is used to look up the height for unseen categories.
    words = [*column.levels, *(f"{level}." for level in column.levels)]
    codes = np.array([column.value_of(word) for word in (*words, "\0")], float)
    *by_word, unseen_height = function(np.broadcast_to(codes[:, None], (len(codes), j + 1)))
    words_by_height: dict[float, list[str]] = {}
    for word, height in zip(words, by_word, strict=True):
        if height != unseen_height:
            words_by_height.setdefault(height, []).append(word)
    words = [word for chosen in words_by_height.values() for word in chosen]
    # The words for a blank are recognised in any case, even if the categories are not.
    folded = read_text(stages, column.name, [*column.blank_keys, *([] if column.exact_case else words)])
    text = read_text(stages, column.name, words, exact_case=True) if column.exact_case and words else folded
    branches = [(text.is_among(chosen), number(height)) for height, chosen in words_by_height.items()]
    return case(
        [(folded.is_among(column.blank_keys), number(blank_height)), *branches], number(unseen_height)
    )


def repaired_score(
    stages: Stages, schema: Schema, step: MatchScores, outliers: KeepOutliers, partial: PartialRepair
) -> Sql:
    """Return the score after `step`, `outliers` and `partial` are applied in turn.

    These are the steps of a `ScoreRepair` that reads each row's group. The repair must have a single stratum.
    """
    variable = schema.variables[step.variable]
    score = _read(stages, schema.columns[variable.column])
    if not isinstance(encoder := variable.encoder, Discretiser) or not partial.amount:
        return score

    # A row whose score stays as it is has no rank, and so every value that is derived from its rank is NULL.
    ranks = [
        exp.Null()
        if place < 0 or step.weights[place] == 1
        else _rank(score, step.quantiles[0][place].values, step.largest_kept_tie)
        for place in step.group_places or range(len(schema.groups))
    ]
    low, high = outliers.bounds[step.variable]
    is_kept = exp.or_(is_null(score), score < number(low), score > number(high))
    # These look-ups have thousands of branches, which nobody reads, and indenting them would multiply their length.
    rank = stages.double(
        "rank",
        case([(is_kept, exp.Null())], by_group(stages, schema.groups, ranks, exp.Null())),
        pretty=False,
    )
    terms = [
        times(_quantile(stages, rank, quantiles.values), weight)
        for quantiles, weight in zip(step.quantiles[0], step.weights, strict=True)
        if weight
    ]
    repaired = _snapped(stages, total(terms), encoder)
    if partial.amount < 1:
        shares = ((score, 1 - partial.amount), (repaired, partial.amount))
        mixed = total([times(_flushed(value), share) for value, share in shares])
        repaired = _snapped(stages, mixed, encoder)
    return exp.Coalesce(this=repaired, expressions=[score.copy()])


def _rank(score: Sql, fitted: Floats, largest_kept_tie: float) -> Sql:
    """Return the rank of `score` among one group's `fitted` scores, from 0 to 1. Equal scores must share a rank."""
    distinct, ranks, _ = rank_intervals(fitted, largest_kept_tie)
    pieces = [
        total([number(rank), times(divided(score - number(start), width), rise)])
        for start, width, rank, rise in zip(distinct, np.diff(distinct), ranks, np.diff(ranks), strict=False)
    ]
    inside = by_edges(score, distinct[1:].tolist(), [*pieces, number(ranks[-1])], right=False)
    outside = [(score < number(distinct[0]), number(0)), (score > number(distinct[-1]), number(1))]
    return case(outside, divided(inside, len(fitted)))


def _quantile(stages: Stages, rank: Sql, values: Floats) -> Sql:
    """Return the quantile of the sorted `values` at `rank`, interpolated as `numpy.interp` does it."""
    position = stages.double("position", total([times(rank.copy(), len(values)), number(-0.5)]))
    values = np.where(np.abs(values) < _SMALLEST_FACTOR, 0, values)
    slopes = np.r_[np.diff(values), 0]
    # A run of equal values needs only one piece.
    starts = np.flatnonzero((slopes != 0) | np.r_[True, slopes[:-1] != 0])
    pieces = [
        total([*([times(position - number(k), slopes[k])] if slopes[k] else []), number(values[k])])
        for k in starts.tolist()
    ]
    curve = by_edges(position, starts.tolist(), [number(values[0]), *pieces], right=False)
    return stages.double("quantile", case([(is_null(position), exp.Null())], curve), pretty=False)


def _flushed(value: Sql) -> Sql:
    return case([(is_smaller(value, _SMALLEST_FACTOR), number(0))], value.copy())


def _snapped(stages: Stages, value: Sql, encoder: Discretiser) -> Sql:
    """Return the nearest value that the column can hold, as `Discretiser.snap` does for a column without empty gaps."""
    value = stages.double("exact", value)
    if encoder.grain > 1:
        value = stages.double("rounded", nearest_multiple(value, encoder.grain * 10.0**-encoder.places))
    value = stages.double("rounded", rounded_to(value, encoder.places))
    low, high = encoder.support[[0, -1]]
    return stages.double(
        "repaired", case([(value < number(low), number(low)), (value > number(high), number(high))], value)
    )

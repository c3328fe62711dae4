"""Assemble the query for a map, or say why the map has none."""

from collections.abc import Sequence

from sqlglot import exp

from fairmap.messages import FairmapError, listed, notice, quoted
from fairmap.storage.sql.databases import TESTED, Database, database_for
from fairmap.storage.sql.expressions import Sql, case, is_null, number
from fairmap.storage.sql.scores import corrected_score, repaired_score
from fairmap.storage.sql.stages import Stages
from fairmap.table.columns import DateColumn, NumberColumn
from fairmap.transport.decisions import CorrectedScore, Decider
from fairmap.transport.fitted_map import FittedMap
from fairmap.transport.outliers import KeepOutliers
from fairmap.transport.partial import PartialRepair
from fairmap.transport.scores import LevelScores, MatchScores, rank_intervals


class _Obstacle(Exception):
    """Says why a map cannot be exported, as the end of a sentence."""


def query_for(fitted: FittedMap, method: str, table: str, dialect: str, columns: Sequence[str]) -> str:
    """Return a SELECT of the `columns` of `table`, with the score replaced, and followed by any decision.

    `method` names the map in the error that is raised if it cannot be exported.
    """
    database = database_for(dialect)
    stages = Stages(database)
    try:
        score_name, score = _score(fitted, stages)
    except _Obstacle as obstacle:
        raise FairmapError(f"This {method} cannot be exported to SQL, because {obstacle}") from None
    if not database.is_tested:
        _notice_untested(database)
    outputs = [
        (database.sql(score) if name == score_name else stages.read("kept", stages.column(name)), name)
        for name in columns
    ]
    if decider := fitted.decider:
        outputs.append((database.sql(_decision(decider, score)), decider.decision_name))
    return stages.query(table, outputs)


def _notice_untested(database: Database) -> None:
    names = (
        " It names plain columns in capitals, as the database stores a name that was created without quotes."
    )
    notice(
        f"The dialect {quoted(database.dialect)} is untested: the tested ones are {listed(TESTED)}. "
        "Compare the query's result with the map's on your own rows before you rely on it. "
        "It needs numbers to be stored in numeric columns, with NULL for a blank."
        + (names if database.has_upper_case_names else "")
    )


def _score(fitted: FittedMap, stages: Stages) -> tuple[str, Sql]:
    """Return the name of the score's column and the expression for its new value, or raise `_Obstacle`."""
    schema = fitted.schema
    match fitted.steps, fitted.decider and fitted.decider.scorer:
        case [], CorrectedScore() as scorer:
            if scorer.shifts and scorer.shifts.is_random:
                raise _Obstacle("it draws among cut-offs at random. Fit it again without `randomise=True`.")
            return schema.columns[scorer.column].name, corrected_score(stages, schema, scorer)
        case [LevelScores(), *_], _:
            raise _Obstacle(
                "a blind score repair runs boosted trees. For a blind correction in SQL, use a DecisionRepair."
            )
        case [MatchScores() as step, KeepOutliers() as outliers, PartialRepair() as partial], _:
            intervals = (rank_intervals(q.values, step.largest_kept_tie) for q in step.quantiles[0])
            moved = [interval for interval, weight in zip(intervals, step.weights, strict=True) if weight < 1]
            column = schema.columns[schema.variables[step.variable].column]
            if not isinstance(column, NumberColumn):
                kind = "a date" if isinstance(column, DateColumn) else "a time"
                raise _Obstacle(f"its score is {kind}, and not a number.")
            if len(step.strata) > 1:
                raise _Obstacle(
                    "it repairs each stratum of its `fixed` columns apart. Fit it again without them."
                )
            if partial.kind == "random" and 0 < partial.amount < 1:
                raise _Obstacle("it picks the rows to repair at random. Use `partial='geometric'`.")
            if any((lowest < highest).any() for _, lowest, highest in moved):
                raise _Obstacle("it separates equal scores at random. Fit it again with `keep_ties=True`.")
            return column.name, repaired_score(stages, schema, step, outliers, partial)
    raise _Obstacle(
        "it changes several columns or runs a model. Only a DecisionRepair and a ScoreRepair can be exported."
    )


def _decision(decider: Decider, score: Sql) -> Sql:
    """Return 1 for an approved row, 0 for a declined one, and NULL for a row without a score."""
    cutoff = number(decider.cutoff)
    is_approved = score <= cutoff if decider.lower_is_better else score >= cutoff
    return case([(is_null(score), exp.Null()), (is_approved, exp.Literal.number(1))], exp.Literal.number(0))

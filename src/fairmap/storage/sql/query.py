"""Assemble the query for a map, or say why the map has none."""

from collections.abc import Sequence

from sqlglot import Dialect, exp
from sqlglot.errors import SqlglotError

from fairmap.messages import FairmapError
from fairmap.storage.sql.expressions import Inputs, Sql, case, is_null, named, number
from fairmap.storage.sql.scores import corrected_score, read_number, repaired_score
from fairmap.table.columns import DateColumn, NumberColumn
from fairmap.transport.decisions import CorrectedScore
from fairmap.transport.fitted_map import FittedMap
from fairmap.transport.outliers import KeepOutliers
from fairmap.transport.partial import PartialRepair
from fairmap.transport.scores import LevelScores, MatchScores, rank_intervals

_NEW_SCORE = "(new score)"


def query_for(fitted: FittedMap, method: str, table: str, dialect: str, columns: Sequence[str]) -> str:
    """Return a SELECT of the `columns` of `table`, with the score replaced, and followed by any decision.

    `method` names the map in the error that is raised if it cannot be exported.
    """
    if obstacle := _obstacle(fitted):
        raise FairmapError(f"This {method} cannot be exported to SQL, because {obstacle}")
    try:
        target = Dialect.get_or_raise({"postgresql": "postgres"}.get(dialect.lower(), dialect.lower()))
    except ValueError as error:
        raise FairmapError(
            f"{error} Name the database, such as duckdb, postgres, sqlite or snowflake."
        ) from None
    inputs, decider = Inputs(), fitted.decider
    score_name, score = _score(fitted, inputs)
    carried = [named(name) for name in columns if name != score_name]
    cleaned = [exp.alias_(value, alias, quoted=True) for alias, value in inputs.selections.items()]
    read = exp.select(*carried, *cleaned).from_(_table(table, target))
    scored = exp.select(
        *(column.copy() for column in carried),
        exp.alias_(score, _NEW_SCORE, quoted=True, copy=False),
        copy=False,
    )
    new_score = named(_NEW_SCORE)
    outputs = [
        exp.alias_(new_score, name, quoted=True) if name == score_name else named(name) for name in columns
    ]
    if decider:
        is_approved = (
            new_score <= number(decider.cutoff)
            if decider.lower_is_better
            else new_score >= number(decider.cutoff)
        )
        decision = case(
            [(is_null(new_score), exp.Null()), (is_approved, exp.Literal.number(1))], exp.Literal.number(0)
        )
        outputs.append(exp.alias_(decision, decider.decision_name, quoted=True))
    query = exp.select(*outputs).from_("fairmap_scored")
    # Unless told otherwise, these two databases copy a cleaned column's expression to every place that reads it.
    materialized = target in ("postgres", "sqlite") or None
    for name, stage in (
        ("fairmap_inputs", read),
        ("fairmap_scored", scored.from_("fairmap_inputs", copy=False)),
    ):
        query.with_(name, stage, materialized=materialized, copy=False)
    # A quantile repair has thousands of branches, which nobody reads, and indenting them would multiply its length.
    return query.sql(target, pretty=not fitted.steps, max_text_width=120, copy=False)


def _score(fitted: FittedMap, inputs: Inputs) -> tuple[str, Sql]:
    """Return the name of the score's column, and the expression for its new value."""
    schema, scorer = fitted.schema, fitted.decider and fitted.decider.scorer
    match fitted.steps, scorer:
        case [MatchScores() as step, KeepOutliers() as outliers, PartialRepair() as partial], _:
            return schema.variables[step.variable].name, repaired_score(
                inputs, schema, step, outliers, partial
            )
        case _, CorrectedScore() as scorer:
            score = read_number(inputs, schema, scorer.column)
            return schema.columns[scorer.column].name, corrected_score(inputs, schema, scorer, score)
    raise ValueError("The map has no score.")


def _obstacle(fitted: FittedMap) -> str | None:
    """Return why the map cannot be exported, as the end of a sentence, or None if it can."""
    match fitted.steps, fitted.decider and fitted.decider.scorer:
        case [], CorrectedScore(shifts=shifts):
            is_random = shifts and shifts.is_random
            return (
                "it draws among cut-offs at random. Fit it again without `randomise=True`."
                if is_random
                else None
            )
        case [LevelScores(), *_], _:
            return "a blind score repair runs boosted trees. For a blind correction in SQL, use a DecisionRepair."
        case [MatchScores() as step, KeepOutliers(), PartialRepair() as partial], _:
            intervals = (rank_intervals(q.values, step.largest_kept_tie) for q in step.quantiles[0])
            moved = [interval for interval, weight in zip(intervals, step.weights, strict=True) if weight < 1]
            column = fitted.schema.columns[fitted.schema.variables[step.variable].column]
            if not isinstance(column, NumberColumn):
                return f"its score is {'a date' if isinstance(column, DateColumn) else 'a time'}, and not a number."
            if len(step.strata) > 1:
                return "it repairs each stratum of its `fixed` columns apart. Fit it again without them."
            if partial.kind == "random" and 0 < partial.amount < 1:
                return "it picks the rows to repair at random. Use `partial='geometric'`."
            if any((lowest < highest).any() for _, lowest, highest in moved):
                return "it separates equal scores at random. Fit it again with `keep_ties=True`."
            return None
    return (
        "it changes several columns or runs a model. Only a DecisionRepair and a ScoreRepair can be exported."
    )


def _table(name: str, dialect: Dialect) -> Sql:
    """Read a table's name as SQL, such as sales.loans or "Loans 2026". Any other text is one name, which is quoted."""
    try:
        table = exp.to_table(name, dialect=dialect)
        if (
            table.sql(dialect) == name
            and all(isinstance(part, exp.Identifier) for part in table.parts)
            and not table.alias
        ):
            return table
    except (SqlglotError, ValueError):
        pass
    return exp.Table(this=exp.Identifier(this=name, quoted=True))

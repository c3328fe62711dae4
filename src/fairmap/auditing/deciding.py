"""Read the user's own scores or decisions, and the categories that they are compared across."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.metrics.decisions import Rates, rates
from fairmap.auditing.metrics.estimates import above_median, top_share
from fairmap.auditing.metrics.impact import Breakdown, ImpactTable, impact_tables
from fairmap.auditing.pairing import pair_rows
from fairmap.auditing.preparation import Tables
from fairmap.files.values import as_text
from fairmap.messages import FairmapError, listed, notice, quoted
from fairmap.table.groups import BLANK, Groups, combinations_of, people_of
from fairmap.table.learning import outcome_of
from fairmap.table.people import RARE_BELOW, count_people
from fairmap.table.table import Table
from fairmap.table.text.words import TRUTH_PAIRS, blank_words, word_key
from fairmap.table.weights import numbers_in

FEW_PEOPLE = f"(categories of under {RARE_BELOW} people)"
_REVERSED_BELOW = 0.4  # an AUC that is no accident of a weak model
_NEAR_SHARE = 0.02  # of the people, between those asked to be approved and those who are


@dataclass(frozen=True)
class DecisionOptions:
    score: str | None = None
    decision: str | None = None
    approve: float | None = None
    lower_is_better: bool = False
    favourable_decision: object = None

    def __post_init__(self) -> None:
        if self.approve is not None and not (
            isinstance(self.approve, float | np.floating) and 0 < self.approve < 1
        ):
            raise FairmapError(
                f"`approve` is the share of people who are approved, between 0 and 1, not {quoted(self.approve)}. "
                "To audit a cut-off on the score itself, add a column of decisions and name it with `decision`."
            )
        if self.lower_is_better and self.score is None:
            raise FairmapError("`lower_is_better=True` describes a score: name its column with `score`.")

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.score, self.decision) if name is not None]


@dataclass(frozen=True)
class OwnModel:
    """The user's model, as one table shows it."""

    subject: str
    approved: float  # the share
    rates: Rates
    auc: float | None
    tables: list[ImpactTable]


def breakdowns_of(
    table: Table, groups: Groups, people: Ints, *, names_all: bool, has_reference: bool
) -> list[Breakdown]:
    """By each sensitive column, and by all together.

    Unless `names_all`, no category names a few people. With `has_reference`, the user chose the privileged group.
    """
    found, privileged = [], dict(zip((column.name for column in groups.columns), groups.keys[0], strict=True))
    for columns in [*([column] for column in groups.columns), *[groups.columns] * (len(groups.columns) > 1)]:
        index, keys = combinations_of(
            columns, [table.cells(column.name) for column in columns], table.conventions
        )
        is_named = (count_people(index, people) >= RARE_BELOW) | names_all
        names = [
            None if BLANK in key else " & ".join(key) if named else FEW_PEOPLE
            for key, named in zip(keys, is_named, strict=True)
        ]
        places, distinct = pd.factorize(np.array(names, object))
        sensitive = [column.name for column in columns]
        reference = " & ".join(privileged[name] for name in sensitive) if has_reference else None
        found.append(Breakdown(sensitive, distinct.tolist(), places[index], people, reference))
    return found


def scores_in(table: Table, options: DecisionOptions) -> Floats | None:
    """Higher is better."""
    if options.score is None or not table.header.find(options.score):
        return None
    return numbers_in(table, options.score, "the `score`") * (-1 if options.lower_is_better else 1)


def own_models(tables: Tables, options: DecisionOptions, breakdowns: Sequence[Breakdown]) -> list[OwnModel]:
    """On every row at hand: as the original shows it, and as the mapped table does, if that has other decisions."""
    original, mapped, found = tables.original, tables.mapped, []
    if not options.columns:
        return []
    everyone: Ints = np.arange(len(original))
    versions = [("", original, everyone, everyone)]
    if mapped is not None and all(map(mapped.header.find, options.columns)):
        versions.append((", mapped", mapped, *pair_rows(original, mapped, tables.roles.id)))
    outcome, groups = outcome_of(original, tables.roles), tables.groups.assign(original)
    earlier: Floats = np.zeros(0)
    for words, table, rows, partners in versions:
        weights, scores = tables.row_weights[rows], scores_in(table, options)
        scores, truth = (
            None if scores is None else scores[partners],
            None if outcome is None else outcome[rows],
        )
        decisions = _decisions(table, options, tables, partners, scores, weights)
        shown = decisions if scores is None else scores
        if len(earlier) and np.array_equal(shown, earlier[rows], equal_nan=True):
            break
        subject, earlier, known = quoted(options.columns[-1]) + words, shown, ~np.isnan(decisions)
        names, people = tables.groups.names, people_of(original, tables.roles)[rows]
        decided = rates(
            decisions[known] == 1, None, groups[rows][known], names, weights[known], people[known]
        )
        auc = None
        if truth is not None and (both := known & ~np.isnan(truth)).any():
            judged = rates(
                decisions[both] == 1, truth[both] == 1, groups[rows][both], names, weights[both], people[both]
            )
            decided = _with_errors(decided, judged)
            auc = None if scores is None else _auc(truth[both], scores[both], weights[both], options)
        found_tables = impact_tables(subject, decisions, scores, [each[rows] for each in breakdowns], weights)
        found.append(
            OwnModel(
                subject,
                float(np.average(decisions[known], weights=weights[known])),
                decided,
                auc,
                _signed(found_tables, options),
            )
        )
    return found


def _decisions(
    table: Table, options: DecisionOptions, tables: Tables, rows: Ints, scores: Floats | None, weights: Floats
) -> Floats:
    if options.decision is not None:
        decisions = _stated_decisions(table, options.decision, options, tables.roles.favourable)[rows]
        decisions = decisions if scores is None else np.where(np.isnan(scores), np.nan, decisions)
    elif scores is not None and (known := ~np.isnan(scores)).any():
        decisions = np.full(len(scores), np.nan)
        decisions[known] = _by_cut_off(scores[known], weights[known], options.approve)
    else:
        decisions = np.full(len(rows), np.nan)
    if np.isnan(decisions).all():
        raise FairmapError(
            f"No row has a value in {listed(options.columns)}, so there is no decision to audit."
        )
    return decisions


def _by_cut_off(scores: Floats, weights: Floats, approve: float | None) -> Mask:
    if approve is None:
        notice("Taking the scores that are better than the median as favourable. `approve` sets the share.")
        return above_median(scores, weights)
    approved = top_share(scores, weights, approve)
    if abs((reached := np.average(approved, weights=weights)) - approve) > _NEAR_SHARE:
        notice(f"Equal scores fare alike, so the nearest cut-off approves {reached:.0%}.")
    return approved


def _stated_decisions(table: Table, name: str, options: DecisionOptions, favourable: str | None) -> Floats:
    cells = table.cells(name, "the `decision`")
    blanks, keys = blank_words(cells.texts), list(map(_decision_key, cells.texts))
    answers = sorted({key for key in keys if key not in blanks})
    if options.favourable_decision is not None:
        good = _decision_key(as_text(options.favourable_decision))
    elif favourable is not None and (good := _decision_key(favourable)) in answers:
        # A good label of 0, as for no default, leaves open whether the decision says "default" or "approve".
        good = "" if any(good == no and {*answers} <= {no, yes} for no, yes in TRUTH_PAIRS) else good
    elif tuple(answers) in TRUTH_PAIRS:
        good = answers[1]
        notice(f"Taking {quoted(good)} as the favourable decision. `favourable_decision` sets it.")
    else:
        good = ""
    if good not in answers:
        raise FairmapError(
            f"Name the good decision with `favourable_decision`: column {quoted(name)} holds {listed(answers, 8)}."
        )
    return np.array([np.nan if key in blanks and key != good else key == good for key in keys])[cells.index]


def _decision_key(text: str) -> str:
    """A column of whole numbers with a blank in it is often saved as 1.0 and 0.0."""
    return word_key(text).removesuffix(".0")


def _with_errors(decided: Rates, judged: Rates) -> Rates:
    """The rates of all decided rows, beside the errors of those that have a label. Often only approved rows do."""
    groups = [
        replace(
            own,
            accuracy=other.accuracy,
            true_positive_rate=other.true_positive_rate,
            false_positive_rate=other.false_positive_rate,
        )
        for own, other in zip(decided.groups, judged.groups, strict=True)
    ]
    return replace(
        judged,
        parity_gap=decided.parity_gap,
        disparate_impact=decided.disparate_impact,
        all_alike=decided.all_alike,
        groups=groups,
    )


def _auc(truth: Floats, scores: Floats, weights: Floats, options: DecisionOptions) -> float | None:
    if not np.ptp(truth):
        return None
    auc = float(roc_auc_score(truth, scores, sample_weight=weights))
    if auc < _REVERSED_BELOW - 1 / np.sqrt(min(truth.sum(), (1 - truth).sum())):
        remedy = "Leave out" if options.lower_is_better else "If it is a risk, pass"
        raise FairmapError(
            f"The score {quoted(options.score)} runs against the label: its AUC is {auc:.2f}. {remedy} "
            "`lower_is_better=True`; otherwise check `favourable`."
        )
    return auc


def _signed(tables: list[ImpactTable], options: DecisionOptions) -> list[ImpactTable]:
    """Mean scores in the column's own sign."""
    if not options.lower_is_better:
        return tables
    return [
        replace(t, categories=[replace(c, mean_score=-(c.mean_score or 0)) for c in t.categories])
        for t in tables
    ]

"""Read the user's own scores or decisions, and the categories of people between which they are compared."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.metrics.decisions import Rates, rates
from fairmap.auditing.metrics.estimates import Estimate, above_median, auc_estimate, top_share
from fairmap.auditing.metrics.impact import Breakdown, ImpactTable, impact_tables
from fairmap.auditing.metrics.membership import Membership
from fairmap.auditing.pairing import PairedTables
from fairmap.auditing.prepared import PreparedTable
from fairmap.files.values import as_text
from fairmap.messages import FairmapError, listed, notice, quoted
from fairmap.table.groups import BLANK, combinations_of
from fairmap.table.people import RARE_BELOW, count_people
from fairmap.table.table import Table
from fairmap.table.text.words import TRUTH_PAIRS, blank_words, word_key
from fairmap.table.weights import numbers_in

#: The name under which a report pools the categories that are too small to be named.
FEW_PEOPLE = f"(categories of under {RARE_BELOW} people)"
# A score whose AUC is clearly under this is taken to be reversed. A merely weak model would be near 0.5.
_REVERSED_BELOW = 0.4
# The user gets a notice if the share that is approved differs from `approve` by more than this.
_NEAR_SHARE = 0.02


@dataclass(frozen=True)
class DecisionOptions:
    """The user's options that say where their model's output is, and how to read it."""

    score: str | None = None  # the name of the column of scores
    decision: str | None = None  # the name of the column of decisions
    approve: float | None = None  # the share of people to approve, starting from the best score
    lower_is_better: bool = False
    favourable_decision: object = None  # the value of the `decision` column that is good for the person

    def __post_init__(self) -> None:
        """Refuse an `approve` that is not a share, and `lower_is_better` without a score."""
        if self.approve is not None and not (
            isinstance(self.approve, float | np.floating) and 0 < self.approve < 1
        ):
            raise FairmapError(
                "`approve` is the share of people who are approved, so it must be a number between 0 and 1, not "
                f"{quoted(self.approve)}. To audit a cut-off on the score itself, add a column of decisions and name "
                "it with `decision`."
            )
        if self.lower_is_better and self.score is None:
            raise FairmapError(
                "`lower_is_better=True` applies to a score, but none was given. Name its column with `score`."
            )

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.score, self.decision) if name is not None]


@dataclass(frozen=True)
class OwnModel:
    """The fairness and accuracy of the user's own model, as measured from one version of the table."""

    subject: str  # names the decisions in the report
    approved: float  # the share of the decisions that are favourable
    rates: Rates
    auc: Estimate | None  # None without scores, or without labels of both kinds
    tables: list[ImpactTable]
    decisions: Floats  # for each row of the original table: 1, 0, or NaN for none


def breakdowns_of(original: PreparedTable, *, names_all: bool = True) -> list[Breakdown]:
    """Return a breakdown of the rows by each sensitive column, and one by their intersection if there are several.

    Categories of under five people are pooled, unless `names_all` is set. If the user chose the privileged group, each
    breakdown records it as the category to compare with.
    """
    table, groups, people, has_reference = (
        original.table,
        original.groups,
        original.people,
        original.roles.privileged,
    )
    if groups.probability_columns:
        probabilities = groups.probabilities(table)
        members = np.where(np.isnan(probabilities[:, 0]), -1, original.members)
        chosen = groups.names[0] if has_reference else None
        return [
            Breakdown(["estimated group"], groups.names, members, people, chosen, Membership(probabilities))
        ]
    privileged = dict(zip((column.name for column in groups.columns), groups.keys[0], strict=True))
    column_sets = [[column] for column in groups.columns]
    if len(groups.columns) > 1:
        column_sets.append(list(groups.columns))
    breakdowns = []
    for columns in column_sets:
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
        breakdowns.append(Breakdown(sensitive, distinct.tolist(), places[index], people, reference))
    return breakdowns


def scores_in(table: Table, options: DecisionOptions) -> Floats | None:
    """Return the table's scores, negated if need be so that higher is better, or None if it has no score column."""
    if options.score is None or not table.header.find(options.score):
        return None
    return numbers_in(table, options.score, "the `score`") * (-1 if options.lower_is_better else 1)


def own_models(
    tables: PairedTables,
    options: DecisionOptions,
    breakdowns: Sequence[Breakdown],
    subjects: Sequence[str] = (),
) -> list[OwnModel]:
    """Measure the user's scores or decisions, on all rows of `tables` and not only on the attackers' sample.

    The first result is for the original table. A second follows if the mapped table has those columns too, with
    different values. The list is empty if `options` names no score and no decision. `subjects` names the two versions
    in the report, which by default names them after their column.
    """
    if not options.columns:
        return []
    original, mapped, outcome = tables.original.table, tables.mapped, tables.original.outcome
    everyone: Ints = np.arange(len(original))
    subjects = subjects or [quoted(options.columns[-1]) + suffix for suffix in ("", ", mapped")]
    versions = [(subjects[0], original, everyone, everyone)]
    if mapped is not None and all(map(mapped.header.find, options.columns)):
        versions.append((subjects[1], mapped, *tables.pairs))
    models = []
    previous_output: Floats = np.zeros((0, 0))
    for subject, table, rows, partners in versions:
        weights = tables.original.weights[rows]
        all_scores = scores_in(table, options)
        scores = None if all_scores is None else all_scores[partners]
        truth = None if outcome is None else outcome[rows]
        decisions = _decisions(table, options, tables.original.roles.favourable, partners, scores, weights)
        output = np.column_stack([decisions] if scores is None else [decisions, scores])
        if len(previous_output) and np.array_equal(output, previous_output[rows], equal_nan=True):
            break
        previous_output = output
        of_rows = [breakdown[rows] for breakdown in breakdowns]
        model = measure_model(
            subject, decisions, scores, truth, tables.original.groups.names[0], of_rows, weights, options
        )
        in_place = np.full(len(original), np.nan)
        in_place[rows] = decisions
        models.append(replace(model, tables=_signed(model.tables, options), decisions=in_place))
    return models


def measure_model(
    subject: str,
    decisions: Floats,
    scores: Floats | None,
    truth: Floats | None,
    privileged: str,
    breakdowns: Sequence[Breakdown],
    weights: Floats,
    options: DecisionOptions | None = None,
) -> OwnModel:
    """Measure one set of decisions. The arrays have shape (n_rows,), with NaN for no decision, score or label.

    If `options` is given, the scores are the user's, and are refused if they are clearly reversed.
    """
    known, people = ~np.isnan(decisions), breakdowns[-1].people
    # The gaps compare the categories of the last adverse-impact table, with the privileged one first.
    names = sorted(breakdowns[-1].names, key=lambda name: name != privileged)
    members = (
        breakdowns[-1].membership
        or np.array([*map(names.index, breakdowns[-1].names), 0])[breakdowns[-1].members]
    )
    # As in the adverse-impact tables, rows with a blank group are not a group to compare with.
    rated = known & (breakdowns[-1].members >= 0)
    decided, auc = (
        rates(decisions[rated] == 1, None, members[rated], names, weights[rated], people[rated]),
        None,
    )
    if truth is not None and (both := rated & ~np.isnan(truth)).any():
        labelled = rates(
            decisions[both] == 1, truth[both] == 1, members[both], names, weights[both], people[both]
        )
        decided = _with_errors(decided, labelled)
    if truth is not None and scores is not None and (both := known & ~np.isnan(truth + scores)).any():
        auc = (
            checked_auc(
                truth[both],
                scores[both],
                weights[both],
                options.score,
                lower_is_better=options.lower_is_better,
            )
            if options
            else auc_estimate(truth[both] == 1, scores[both], weights[both])
        )
    approved = float(np.average(decisions[known], weights=weights[known]))
    tables = impact_tables(subject, decisions, scores, breakdowns, weights)
    if any(table.unrated for table in tables):
        # A sizeable group has no decisions, and might be the one that fares worst.
        decided = replace(decided, parity_gap=None, true_positive_gap=None, false_positive_gap=None)
    return OwnModel(subject, approved, decided, auc, tables, decisions)


def _decisions(
    table: Table,
    options: DecisionOptions,
    favourable: str | None,
    rows: Ints,
    scores: Floats | None,
    weights: Floats,
) -> Floats:
    """Return the decision for each of `rows`: 1 for favourable, 0 for unfavourable, and NaN for none.

    They come from the `decision` column if one is named, and otherwise from a cut-off on `scores`, under which a row
    with a blank score has no decision. `scores` and `weights` have one entry for each of `rows`.
    """
    if options.decision is not None:
        decisions = _stated_decisions(table, options.decision, options, favourable)[rows]
        if options.approve is not None:
            notice(
                f"The decisions in {quoted(options.decision)} are audited as they stand. `approve` sets only the "
                "cut-off of the models that the audit trains."
            )
    elif scores is not None and (known := ~np.isnan(scores)).any():
        decisions = np.full(len(scores), np.nan)
        decisions[known] = _by_cut_off(scores[known], weights[known], options.approve)
    else:
        decisions = np.full(len(rows), np.nan)
    if np.isnan(decisions).all():
        raise FairmapError(
            f"No row has a value in {listed(options.columns)}, so there is no decision to audit. Check that `score` "
            "or `decision` names the right column."
        )
    return decisions


def _by_cut_off(scores: Floats, weights: Floats, approve: float | None) -> Mask:
    """Return which rows are approved: the best-scoring share `approve`, or by default those above the median."""
    if approve is None:
        notice(
            "Scores that are better than the median are counted as favourable decisions. To use another cut-off, set "
            "`approve` to the share of people who are approved."
        )
        return above_median(scores, weights)
    approved = top_share(scores, weights, approve)
    if abs((reached := np.average(approved, weights=weights)) - approve) > _NEAR_SHARE:
        notice(
            f"No cut-off approves the share {approve:g} exactly, because equal scores get the same decision. The "
            f"nearest cut-off is used, which approves {reached:.0%}."
        )
    return approved


def _stated_decisions(table: Table, name: str, options: DecisionOptions, favourable: str | None) -> Floats:
    """Read the column `name` as 1 for a favourable decision, 0 for any other, and NaN for a blank.

    The favourable decision is `options.favourable_decision` if that is given. Otherwise it is the favourable label, if
    the column has that value, or else the positive one of a pair such as yes and no.
    """
    cells = table.cells(name, "the `decision`")
    blanks = blank_words(cells.texts)
    keys = list(map(word_key, cells.texts))
    answers = sorted({key for key in keys if key not in blanks})
    if options.favourable_decision is not None:
        good = word_key(as_text(options.favourable_decision))
    elif favourable is not None and (good := word_key(favourable)) in answers:
        # If the favourable label is 0, as for "did not default", a decision of 1 could mean either "will default" or
        # "approve". The user has to say which.
        if any(good == no and {*answers} <= {no, yes} for no, yes in TRUTH_PAIRS):
            good = ""
    elif tuple(answers) in TRUTH_PAIRS:
        good = answers[1]
        notice(
            f"The value {quoted(good)} in column {quoted(name)} is counted as the favourable decision. To choose the "
            "other value, set `favourable_decision`."
        )
    else:
        good = ""
    if good not in answers:
        raise FairmapError(
            f"It is not clear which value of column {quoted(name)} is the favourable decision. Set "
            f"`favourable_decision` to one of the values that it holds: {listed(answers, 8)}."
        )
    return np.array([np.nan if key in blanks and key != good else key == good for key in keys])[cells.index]


def _with_errors(decided: Rates, labelled: Rates) -> Rates:
    """Combine the favourable rates of all `decided` rows with the error rates of the `labelled` ones.

    The two sets of rows can differ, because the true outcome is often known only for the people who were approved.
    """
    groups = [
        replace(
            of_decided,
            accuracy=of_labelled.accuracy,
            true_positive_rate=of_labelled.true_positive_rate,
            false_positive_rate=of_labelled.false_positive_rate,
            true_positive_gap=of_labelled.true_positive_gap,
            false_positive_gap=of_labelled.false_positive_gap,
        )
        for of_decided, of_labelled in zip(decided.groups, labelled.groups, strict=True)
    ]
    return replace(
        labelled,
        parity_gap=decided.parity_gap,
        disparate_impact=decided.disparate_impact,
        all_alike=decided.all_alike,
        groups=groups,
    )


def is_reversed(auc: Estimate | None, truth: Floats) -> bool:
    """Return whether the AUC is clearly under 0.5, so the score is reversed. In `truth`, 1 is the favourable label."""
    return bool(auc and auc.value < _REVERSED_BELOW - 1 / np.sqrt(min(truth.sum(), (1 - truth).sum())))


def checked_auc(
    truth: Floats, scores: Floats, weights: Floats, name: str | None, *, lower_is_better: bool
) -> Estimate | None:
    """Return the scores' AUC, or None if all labels are equal. Raises an error if the scores are clearly reversed."""
    auc = auc_estimate(truth == 1, scores, weights)
    if auc and is_reversed(auc, truth):
        remedy = (
            "If a higher score is better, leave out"
            if lower_is_better
            else "If a lower score is better, pass"
        )
        raise FairmapError(
            f"The score {quoted(name)} ranks unfavourable labels above favourable ones: its AUC is {auc.value:.2f}. "
            f"{remedy} `lower_is_better=True`. Otherwise check that `favourable` names the good label."
        )
    return auc


def _signed(tables: list[ImpactTable], options: DecisionOptions) -> list[ImpactTable]:
    """Undo the negation of `scores_in`, so that the mean scores are reported as the user's column has them."""
    if not options.lower_is_better:
        return tables
    return [
        replace(
            table,
            categories=[
                replace(category, mean_score=category.mean_score and -category.mean_score)
                for category in table.categories
            ],
        )
        for table in tables
    ]

"""Read the user's own scores or decisions, and the categories of people between which they are compared."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.metrics.decisions import Rates, bad_rate, rates, widest
from fairmap.auditing.metrics.estimates import Estimate, above_median, auc_estimate, top_share, weighted_share
from fairmap.auditing.metrics.impact import SMALL_SHARE, Breakdown, ImpactTable, impact_tables
from fairmap.auditing.metrics.known_groups import FEWEST_KNOWN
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
# A column of decisions with more values than this is more likely a score or an identifier than a set of classes.
_MOST_CLASSES = 20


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

    @property
    def sign(self) -> int:
        """The factor that makes a higher score better."""
        return -1 if self.lower_is_better else 1


@dataclass(frozen=True)
class OwnModel:
    """The fairness and accuracy of the user's own model, as measured from one version of the table."""

    subject: str  # names the decisions in the report
    approved: float | None  # the share of the decisions that are favourable; None if they are classes
    rates: Rates
    auc: Estimate | None  # None without scores, or without labels of both kinds
    tables: list[ImpactTable]
    decisions: Floats  # for each row of the original table: 1, 0, or NaN for none
    scores: Floats | None = None  # likewise, and negated if need be so that higher is better
    bad_rate: Estimate | None = None  # the share of unfavourable labels among the people who are approved
    # If the model chooses among classes, the rates at which it gives each. `rates` then has the widest of their gaps,
    # and `decisions` marks the class with the widest parity gap.
    classes: dict[str, Rates] = field(default_factory=dict)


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


def by_known_group(original: PreparedTable, estimated: Breakdown) -> Breakdown:
    """Given the breakdown by group probabilities, return the one by true group, which most rows may lack."""
    members = original.groups.known_groups(original.table, original.roles)
    return replace(estimated, columns=original.roles.sensitive, members=members, membership=None)


def knows_enough(known: Breakdown) -> bool:
    """Whether at least two groups have enough rows whose true group is known to be compared."""
    return bool(np.count_nonzero(np.bincount(known.members + 1)[1:] >= FEWEST_KNOWN) > 1)


def scores_in(table: Table, options: DecisionOptions) -> Floats | None:
    """Return the table's scores, negated if need be so that higher is better, or None if it has no score column."""
    if options.score is None or not table.header.find(options.score):
        return None
    return numbers_in(table, options.score, "the `score`") * options.sign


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
    classes = _classes_in([table for _, table, *_ in versions], options, tables.original.roles.favourable)
    if classes:
        outcome = _class_labels(tables.original, classes)
    if options.decision is None and options.approve is None and tables.original.amounts is None:
        notice(
            "Scores that are better than the median are counted as favourable decisions. To use another cut-off, set "
            "`approve` to the share of people who are approved."
        )
    models, privileged = [], tables.original.groups.names[0]
    previous_output: Floats = np.zeros((0, 0))
    for subject, table, rows, partners in versions:
        weights = tables.original.weights[rows]
        all_scores = scores_in(table, options)
        scores = None if all_scores is None else all_scores[partners]
        truth = None if outcome is None else outcome[rows]
        if classes:
            decisions = _class_numbers(table, options.columns[0], classes)[partners]
        else:
            decisions = _decisions(
                table, options, tables.original.roles.favourable, partners, scores, weights
            )
        output = np.column_stack([decisions] if scores is None else [decisions, scores])
        if len(previous_output) and np.array_equal(output, previous_output[rows], equal_nan=True):
            break
        previous_output = output
        of_rows = breakdowns if rows is everyone else [breakdown[rows] for breakdown in breakdowns]
        if classes:
            model = _measure_classes(subject, classes, decisions, truth, privileged, of_rows[-1], weights)
        else:
            model = measure_model(subject, decisions, scores, truth, privileged, of_rows, weights, options)
        in_place = np.full((2, len(original)), np.nan)
        in_place[0, rows], in_place[1, rows] = model.decisions, np.nan if scores is None else scores
        scores = None if scores is None else in_place[1]
        models.append(
            replace(model, tables=_signed(model.tables, options), decisions=in_place[0], scores=scores)
        )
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
    known, auc = ~np.isnan(decisions), None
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
    return OwnModel(
        subject,
        approved,
        _rates(
            decisions, truth, privileged, breakdowns[-1], weights, is_unrated=any(t.unrated for t in tables)
        ),
        auc,
        tables,
        decisions,
        bad_rate=None if truth is None else bad_rate(truth[decisions == 1], weights[decisions == 1]),
    )


def _rates(
    decisions: Floats,
    truth: Floats | None,
    privileged: str,
    breakdown: Breakdown,
    weights: Floats,
    *,
    is_unrated: bool,
) -> Rates:
    """Compare the breakdown's categories, with the privileged one first. The arrays are as for `measure_model`.

    `is_unrated` says that a sizeable category has no decisions. It might fare worst, so the gaps are then undefined.
    """
    names, people = sorted(breakdown.names, key=lambda name: name != privileged), breakdown.people
    members = breakdown.membership or np.array([*map(names.index, breakdown.names), 0])[breakdown.members]
    # As in the adverse-impact tables, rows with a blank group are not a group to compare with.
    rated = ~np.isnan(decisions) & (breakdown.members >= 0)
    decided = rates(decisions[rated] == 1, None, members[rated], names, weights[rated], people[rated])
    if truth is not None and (both := rated & ~np.isnan(truth)).any():
        labelled = rates(
            decisions[both] == 1, truth[both] == 1, members[both], names, weights[both], people[both]
        )
        decided = _with_errors(decided, labelled)
    if is_unrated:
        return replace(decided, parity_gap=None, true_positive_gap=None, false_positive_gap=None)
    return decided


def _classes_in(tables: Sequence[Table], options: DecisionOptions, favourable: str | None) -> list[str]:
    """Return the classes among which the decisions choose, in order, or none if one decision is the favourable one."""
    if options.decision is None or options.score is not None or options.favourable_decision is not None:
        return []
    spellings: dict[str, str] = {}
    for cells in (table.cells(options.decision, "the `decision`") for table in tables):
        blanks = blank_words(cells.texts)
        spellings = {
            _class_key(text): text for text in cells.texts if word_key(text) not in blanks
        } | spellings
    if not 2 < len(spellings) <= _MOST_CLASSES or (favourable and _class_key(favourable) in spellings):
        return []
    notice(
        f"Column {quoted(options.decision)} is audited as {len(spellings)} classes. If one of them is the favourable "
        "decision, name it with `favourable_decision` to get the adverse-impact tables."
    )
    # Numbers come first, in their own order, so that 10 follows 9.
    keys = sorted(spellings, key=lambda key: (float(key) if key.isdecimal() else np.inf, key))
    return [spellings[key] for key in keys]


def _class_key(text: str) -> str:
    """Normalise a class's name. A file has 2.0 for the class 2 in a column that was written with blanks."""
    key = word_key(text)
    return key.removesuffix(".0") if key.removesuffix(".0").lstrip("-").isdecimal() else key


def _class_numbers(table: Table, name: str, classes: Sequence[str]) -> Floats:
    """Return each row's index in `classes`, with NaN for a blank. Any other value gets a higher number of its own."""
    cells, numbers = table.cells(name), {_class_key(text): k for k, text in enumerate(classes)}
    blanks = blank_words(cells.texts)
    return np.array(
        [
            np.nan if word_key(text) in blanks else numbers.setdefault(_class_key(text), len(numbers))
            for text in cells.texts
        ],
        float,
    )[cells.index]


def _class_labels(original: PreparedTable, classes: Sequence[str]) -> Floats | None:
    """Return the true classes, numbered as by `_class_numbers`, or None unless the label holds such classes."""
    if (label := original.roles.label) is None:
        return None
    numbers = _class_numbers(original.table, label, classes)
    if original.outcome is None and (numbers < len(classes)).any():
        return numbers
    notice(
        f"The label {quoted(label)} does not hold the classes that the decisions do, so accuracy and error rates are "
        "not measured."
    )
    return None


def _measure_classes(
    subject: str,
    classes: Sequence[str],
    decisions: Floats,
    truth: Floats | None,
    privileged: str,
    breakdown: Breakdown,
    weights: Floats,
) -> OwnModel:
    """Measure each class against all the others. `decisions` and `truth` are numbered as by `_class_numbers`."""

    def indicator(numbers: Floats, k: int) -> Floats:
        return np.where(np.isnan(numbers), np.nan, numbers == k)

    rated = ~np.isnan(decisions) & (breakdown.members >= 0)
    has_none = np.bincount(breakdown.members[rated], minlength=len(breakdown.names)) == 0
    is_unrated = (
        not breakdown.membership and (breakdown.shares_of_people(weights)[has_none] >= SMALL_SHARE).any()
    )
    by_class = [
        _rates(
            indicator(decisions, k),
            None if truth is None else indicator(truth, k),
            privileged,
            breakdown,
            weights,
            is_unrated=bool(is_unrated),
        )
        for k in range(len(classes))
    ]
    gaps = [of_class.parity_gap for of_class in by_class]
    overall = Rates(None, None, widest(gaps), None, None, None, all_alike=False, groups=[])
    if truth is not None and (both := rated & ~np.isnan(truth) & (weights > 0)).any():
        totals = np.bincount(truth[both].astype(int), weights[both], len(classes))
        overall = replace(
            overall,
            accuracy=weighted_share((decisions == truth)[both], weights[both]),
            accuracy_of_commonest=float(totals.max() / totals.sum()),
            # A class that is nobody's label, such as "refer to a person", has no true-positive rate.
            true_positive_gap=widest([r.true_positive_gap for k, r in enumerate(by_class) if totals[k]]),
            false_positive_gap=widest([r.false_positive_gap for r in by_class]),
        )
    most_unequal = indicator(decisions, int(np.argmax([gap.value if gap else 0 for gap in gaps])))
    return OwnModel(
        subject, None, overall, None, [], most_unequal, classes=dict(zip(classes, by_class, strict=True))
    )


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

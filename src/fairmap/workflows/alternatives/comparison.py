"""Evaluate the alternatives on held-out rows, at the user's share of approvals and against their requirements."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fairmap.arrays import Floats
from fairmap.auditing.audit import Audit
from fairmap.auditing.deciding import (
    DecisionOptions,
    breakdowns_of,
    by_known_group,
    knows_enough,
    measure_model,
    scores_in,
)
from fairmap.auditing.findings import Alternative
from fairmap.auditing.metrics.estimates import auc_gain, top_share
from fairmap.auditing.metrics.impact import ImpactTable, worst_category, worst_ratio
from fairmap.auditing.registry import OF_DECISIONS, figures_of
from fairmap.messages import FairmapError, notice, quietly, quoted, tracked
from fairmap.methods.decision import notice_columns_read
from fairmap.methods.map_estimator import MapEstimator
from fairmap.models.decisions.problem import cutoff_for
from fairmap.report.limits import FOUR_FIFTHS
from fairmap.report.requirements import names_in, parse_requirement, unmet
from fairmap.transport.correction_terms import correction_terms
from fairmap.transport.fitted_map import FittedMap
from fairmap.workflows.alternatives.candidates import Candidate, Trial, families

_FEWEST_ROWS = 20  # each value of the label needs this many held-out rows, or no alternatives are compared
# A repair aims at this share of a required gap, since a gap that is just met is missed on half of new samples.
_AIMED_SHARE = 0.5


def measure_alternatives(
    audit: Audit, requirements: Sequence[str], users_map: MapEstimator | None
) -> tuple[list[Alternative], dict[str, FittedMap]]:
    """Fit and evaluate each alternative. Also returns their maps, by file name.

    Every alternative approves as many people as the audited decisions do. `users_map` made the mapped table, if any.
    """
    data, deciding = audit.sample or audit.data, audit.deciding
    table, label = data.tables.original.table, data.label
    approve = audit.own_models[-1].approved if audit.own_models else audit.approve
    if audit.subjects:  # the decisions are a map's, and the table has at most the score that it corrects
        has_score = table.header.find(deciding.score or "")
        deciding = (
            DecisionOptions(deciding.score, lower_is_better=deciding.lower_is_better)
            if has_score
            else DecisionOptions()
        )
    if label is None or approve is None or not data.before.names:
        raise FairmapError(
            "`alternatives=True` needs `label` and `favourable`, some columns to learn from, and a cut-off: "
            "`approve`, `score` or `decision`."
        )
    scores = scores_in(table, deciding)
    # Often only approved people have a label. Models are trained, and accuracy is measured, on the rows that have one.
    # The impact ratio counts the decisions on all the held-out rows.
    usable = np.full(len(label), True) if scores is None else ~np.isnan(scores[data.rows])
    held = usable & (data.folds == 0)
    if min(np.count_nonzero(label[held] == value) for value in (0, 1)) < _FEWEST_ROWS:
        notice(f"No alternatives are compared: each label needs {_FEWEST_ROWS} rows in the held-out third.")
        return [], {}
    requirements = _on_decisions(requirements)
    trial = Trial(data, deciding, approve, _goals(requirements), usable & ~held, held, users_map)
    own_scores = None if scores is None else scores[data.rows][held]
    candidates = [] if own_scores is None else [Candidate("own", "Your score", own_scores)]
    for family in tracked("Trying alternatives", families(trial)):
        try:
            with quietly():
                candidates += family()
        except FairmapError as error:
            notice(f"Some of the less discriminatory alternatives could not be fitted. {error}")
    blind = [
        c.fitted
        for c in candidates
        if c.kind in ("score", "decision") and c.fitted and not _needs_group(c.fitted)
    ]
    if read := list(dict.fromkeys(name for fitted in blind for name in _columns_read(fitted))):
        notice_columns_read("The blind repairs read", read)
    results = list(_evaluated(trial, candidates, own_scores, requirements))
    return [result for result, _ in results], {
        result.file: fitted for result, fitted in results if result.file and fitted
    }


def _needs_group(fitted: FittedMap) -> bool:
    """Whether a decision needs the person's group, or their probabilities of the groups."""
    read = {column.name for column in fitted.schema.columns}
    return fitted.needs_groups or bool(read & {*fitted.schema.roles.group_probabilities.values()})


def _columns_read(fitted: FittedMap) -> list[str]:
    """Return the columns besides the score that a blind repair reads."""
    names = fitted.schema.roles.fixed
    return (
        names if fitted.steps else [term.column for term in correction_terms(fitted) if term.column in names]
    )


def _why_unmet(candidate: Candidate, tables: Sequence[ImpactTable]) -> str | None:
    """Name the category that fares worst under an alternative that misses a requirement, and say why a repair did."""
    if not (worst := worst_category(tables)) or not (ratio := worst[1].ratio):
        return None
    table, category = worst
    fact = (
        f"{quoted(category.category)} is approved {ratio.value:.2f} times as often as {quoted(table.highest)}, "
        f"in {category.count:,} held-out rows."
    )
    if candidate.kind != "decision":
        return fact
    if candidate.fitted and candidate.fitted.schema.roles.group_probabilities:
        return f"{fact} A repair that is fitted on probabilities may leave much of the true disparity."
    if candidate.unmet:
        return f"{fact} {candidate.unmet.partition(' To meet it')[0]}"
    return f"{fact} The repair met its aim on its training rows, so chance in so few rows may explain this."


def _on_decisions(requirements: Sequence[str]) -> list[str]:
    """The requirements that an alternative's decisions can be held to, or the four-fifths rule if there are none."""
    figures = {metric.name for metric in OF_DECISIONS if not metric.name.endswith("_before")}
    return [text for text in requirements if parse_requirement(text)[0] in figures] or [
        f"impact_ratio>={FOUR_FIFTHS}"
    ]


def _goals(requirements: Sequence[str]) -> list[tuple[str, dict[str, Any]]]:
    """Return (aim in words, keywords) for each `DecisionRepair` to try.

    The first equalises approval rates. A second equalises error rates, if a requirement bounds `tpr_gap` or `fpr_gap`.
    """
    bounds = {name: bound for name, _, bound in map(parse_requirement, requirements)}
    ratio = min(max(bounds.get(name, 0) for name in ("impact_ratio", "disparate_impact")) or FOUR_FIFTHS, 1)
    goals = [(f"an impact ratio of {ratio:g}", {"criterion": "parity", "min_ratio": ratio})]
    if "parity_gap" in bounds:
        goals = [
            (
                "equal approval rates",
                {"criterion": "parity", "tolerance": _AIMED_SHARE * bounds["parity_gap"]},
            )
        ]
    tolerance = _AIMED_SHARE * min(bounds.get(name, 1) for name in ("tpr_gap", "fpr_gap"))
    if "fpr_gap" in bounds:
        goals.append(("equalised odds", {"criterion": "odds", "tolerance": tolerance}))
    elif "tpr_gap" in bounds:
        goals.append(("equal opportunity", {"criterion": "opportunity", "tolerance": tolerance}))
    return goals


def _evaluated(
    trial: Trial, candidates: Sequence[Candidate], own_scores: Floats | None, requirements: list[str]
) -> Iterator[tuple[Alternative, FittedMap | None]]:
    """Yield each candidate's figures, and its map with the cut-off at which those were measured."""
    data, held = trial.data, trial.held
    labels, weights, people = np.asarray(data.label)[held], data.weights[held], data.people[held]
    whole = breakdowns_of(data.tables.original)
    estimated = [breakdown[data.rows[held]] for breakdown in whole]
    known = ~np.isnan(labels)
    for candidate in candidates:
        scores, fitted = candidate.scores, candidate.fitted
        approved = top_share(scores, weights, trial.approve)
        breakdowns, judged_by = estimated, "estimate" if trial.probability_columns else None
        if judged_by and candidate.kind == "decision":
            # A repair always looks fair by the probabilities that it was fitted on.
            breakdowns = [by_known_group(data.tables.original, whole[0])[data.rows[held]]]
            judged_by = "known rows" if knows_enough(breakdowns[0]) else "nothing"
            if judged_by == "nothing":
                breakdowns = [replace(breakdowns[0], members=np.full(len(labels), -1))]
        model = measure_model(
            candidate.name,
            1.0 * approved,
            scores,
            labels,
            data.group_names[0],
            breakdowns,
            weights,
        )
        gain = None
        if own_scores is not None and candidate.kind != "own":
            gain = auc_gain(
                scores[known], own_scores[known], labels[known] == 1, weights[known], people[known]
            )
        if fitted and (decider := fitted.decider):
            cutoff = cutoff_for(-np.sort(-scores), int(approved.sum()))
            fitted = replace(
                fitted, decider=replace(decider, cutoff=-cutoff if decider.lower_is_better else cutoff)
            )
        missed = unmet(figures_of(Audit(data, given_models=[model]), names_in(requirements)), requirements)
        alternative = Alternative(
            kind=candidate.kind,
            name=candidate.name,
            needs_group=_needs_group(fitted) if fitted else None,
            auc=model.auc.value if model.auc else 0.0,
            impact_ratio=worst_ratio(model.tables),
            auc_gain=gain,
            accuracy=float(np.average((approved == labels)[known], weights=weights[known])),
            requirements=requirements,
            unmet=missed,
            why_unmet=_why_unmet(candidate, model.tables) if missed else None,
            file=f"{candidate.file_name}.fairmap" if fitted and candidate.may_save else None,
            judged_by=judged_by,
        )
        yield alternative, fitted

"""Measure a decision repair's fairness and accuracy on held-out rows, and describe them in a sentence."""

from collections.abc import Mapping, Sequence
from math import ceil

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.auditing.metrics.estimates import (
    Estimate,
    auc_estimate,
    comparisons,
    disparate_impact,
    effective_counts,
    gap,
    weighted_share,
)
from fairmap.auditing.metrics.known_groups import FEWEST_KNOWN
from fairmap.models.decisions.correction import Correcting, Fitted
from fairmap.table.folds import rows_to_fit_on

# For each criterion, the figures that say whether it is met, with their names in a sentence.
_FIGURES = {
    "parity": {"impact_ratio": "the impact ratio", "parity_gap": "the gap in approval rates"},
    "opportunity": {"tpr_gap": "the gap in true-positive rates"},
    "odds": {"tpr_gap": "the gap in true-positive rates", "fpr_gap": "the gap in false-positive rates"},
}
# A score whose AUC is surely above this has probably seen the labels, so its figures are not called held out.
_SUSPICIOUS_AUC = 0.99
#: The shares of all decisions, and of the declines, that change when a repair is fitted on nine tenths of its rows.
REFIT_FIGURES = ("changed_on_refit", "declines_changed_on_refit")
# Refitting stops after this many fits, or once they have seen this many rows, since a fit on many rows varies little.
_MOST_REFITS, _ENOUGH_REFIT_ROWS = 3, 30_000


def held_out_figures(correcting: Correcting, people: Ints, groups: Ints) -> dict[str, float]:
    """Return the figures that `DecisionRepair.held_out_` describes. One that is undefined is left out.

    `groups` has each row's true group, or -1 where it is unknown. The gaps use only the rows with a known group,
    because a repair always looks fair by the group probabilities that it was fitted on.
    """
    held_rows, *versions = correcting.held_out_decisions()
    held, people = correcting.problem[held_rows], people[held_rows]
    groups, is_known = groups[held_rows].clip(0), groups[held_rows] >= 0
    figures = {"rows": float(len(held_rows))}
    is_present = np.bincount(groups[is_known], minlength=held.group_count) > 0
    if held.probabilities is not None:
        figures["known_rows"] = float(is_known.sum())
        is_present = np.bincount(groups[is_known], minlength=held.group_count) >= FEWEST_KNOWN
    is_present &= held.is_measured
    pairs = comparisons(int(is_present.sum()))
    problem = correcting.problem
    labelled = ~np.isnan(problem.labels)
    figures |= _flattened(
        {
            "auc": auc_estimate(
                problem.labels[labelled] == 1, problem.scores[labelled], problem.weights[labelled]
            )
        },
        "",
    )
    for suffix, approved in zip(("_before", ""), versions, strict=True):
        estimates = {
            "approved": weighted_share(approved, held.weights),
            "accuracy": weighted_share(approved == held.labels, held.weights * ~np.isnan(held.labels)),
        }
        for name, among in (
            ("parity_gap", True),
            ("tpr_gap", held.labels == 1),
            ("fpr_gap", held.labels == 0),
        ):
            counts = effective_counts(
                approved, groups, held.weights, held.group_count, people, among & is_known
            )
            hits, rows = (array[is_present] for array in counts)
            estimates[name] = gap(hits, rows) if len(rows) > 1 else None
            if name == "parity_gap" and len(rows) > 1:
                lowest, highest = np.argsort(hits / rows)[[0, -1]]
                estimates["impact_ratio"] = disparate_impact(
                    hits[lowest], rows[lowest], hits[highest], rows[highest], pairs
                )
        figures |= _flattened(estimates, suffix)
    return figures


def refit_figures(correcting: Correcting, fitted: Fitted, people: Ints) -> dict[str, float]:
    """Return the shares of the decisions, and of the declines, that change if a tenth of the people are left out.

    `fitted` is the fit on all the rows. The shares are means over a few refits, which each leave out another tenth.
    """
    problem = correcting.problem
    refits = [correcting[rows].fit() for rows in nine_tenths(problem.groups, people)]
    first, *others = (correcting.approved(fit.correction, fit.cutoff) for fit in (fitted, *refits))
    return changes_on_refit(first, others, problem.weights)


def nine_tenths(strata: Ints, people: Ints) -> list[Mask]:
    """Return the rows of each refit. Each has nine tenths of the people, and some of every stratum."""
    tenths = np.random.default_rng(1).permutation(people.max() + 1)[people] % 10
    count = min(_MOST_REFITS, ceil(_ENOUGH_REFIT_ROWS / len(tenths)))
    return [rows_to_fit_on(tenths == k, strata) for k in range(count)]


def changes_on_refit(approved: Mask, refitted: Sequence[Mask], weights: Floats) -> dict[str, float]:
    """Return the `REFIT_FIGURES`, from the decisions of one fit and those of its refits on the same rows."""
    if approved.all():
        return {}
    changes = np.mean(np.not_equal(approved, refitted), axis=0)
    shares = (float(np.average(changes, weights=among)) for among in (weights, weights * ~approved))
    return dict(zip(REFIT_FIGURES, shares, strict=True))


def _flattened(estimates: Mapping[str, Estimate | None], suffix: str) -> dict[str, float]:
    return {
        name + suffix + end: value
        for name, estimate in estimates.items()
        if estimate
        for end, value in (("", estimate.value), ("_low", estimate.low), ("_high", estimate.high))
        if value is not None
    }


def cost_in_words(figures: Mapping[str, float], criterion: str) -> str:
    """Return a sentence that compares the repaired decisions with those of one cut-off for everyone."""
    changes = []
    for name, words in (
        _FIGURES[criterion] | {"accuracy": "accuracy", "approved": "the share approved"}
    ).items():
        if name in figures and f"{name}_before" in figures:
            change = f"{words} from {figures[f'{name}_before']:.3f} to {figures[name]:.3f}"
            if name in _FIGURES[criterion] and f"{name}_low" in figures:
                change += f" (95% interval {figures[f'{name}_low']:.3f} to {figures[f'{name}_high']:.3f})"
            changes.append(change)
    if not changes:
        return "There are too few rows to measure the repair on held-out ones."
    *others, last = changes
    in_turn = f"{', '.join(others)}, and {last}" if others else last
    sentence = f"On {figures['rows']:,.0f} held-out rows, the repair takes {in_turn}."
    if figures.get("auc_low", 0) > _SUSPICIOUS_AUC:
        sentence = (
            "The score separates these labels almost perfectly, as a model does on the rows that it was trained on. "
            f"If it was, fit the repair on other rows, because this will not hold for new people: it takes {in_turn}."
        )
    if "known_rows" not in figures:
        return sentence
    if "parity_gap" in figures:
        return (
            f"{sentence} The ratio and the gaps come from the {figures['known_rows']:,.0f} rows whose group is "
            "known."
        )
    return (
        f"{sentence} Whether the decisions are now fair is not known: a repair looks fair by the probabilities that it "
        "was fitted on even if much of the true disparity remains, and too few rows have a known group to check it."
    )

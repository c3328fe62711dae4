"""Measure on held-out rows what a decision repair achieves and costs, and say it in words."""

from collections.abc import Mapping

import numpy as np

from fairmap.arrays import Ints
from fairmap.auditing.metrics.estimates import (
    Estimate,
    disparate_impact,
    effective_counts,
    gap,
    weighted_share,
)
from fairmap.models.decisions.correction import Correcting

# For each criterion, the figures that say whether it is met, with their names in a sentence.
_FIGURES = {
    "parity": {"impact_ratio": "the impact ratio", "parity_gap": "the gap in approval rates"},
    "opportunity": {"tpr_gap": "the gap in true-positive rates"},
    "odds": {"tpr_gap": "the gap in true-positive rates", "fpr_gap": "the gap in false-positive rates"},
}


def held_out_figures(correcting: Correcting, people: Ints) -> dict[str, float]:
    """Return the figures that `DecisionRepair.held_out_` describes. One that is undefined is left out."""
    held_rows, *versions = correcting.held_out_decisions()
    held, people = correcting.problem[held_rows], people[held_rows]
    is_present = np.bincount(held.groups, minlength=held.group_count) > 0
    figures = {"rows": float(len(held_rows))}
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
            counts = effective_counts(approved, held.groups, held.weights * among, held.group_count, people)
            hits, rows = (array[is_present] for array in counts)
            estimates[name] = gap(hits, rows) if len(rows) else None
            if name == "parity_gap" and len(rows):
                lowest, highest = np.argsort(hits / rows)[[0, -1]]
                estimates["impact_ratio"] = disparate_impact(
                    hits[lowest], rows[lowest], hits[highest], rows[highest]
                )
        figures |= _flattened(estimates, suffix)
    return figures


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
    return f"On {figures['rows']:,.0f} held-out rows, the repair takes {in_turn}."

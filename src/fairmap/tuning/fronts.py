"""Pareto fronts of trials, and the distance by which one trial of a front is selected."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairmap.auditing.registry import METRICS

Figures = Mapping[str, float]


@dataclass(frozen=True)
class Trial:
    """One combination of settings that a search tried, with the figures that it scored or the error that it raised."""

    number: int
    settings: dict[str, Any]
    figures: dict[str, float]  # by metric name; empty if the trial failed
    error: str | None


def front(trials: Sequence[Trial], objectives: Sequence[str]) -> list[Trial]:
    """Return the Pareto front: the trials that no other trial dominates.

    One trial dominates another if it is at least as good on every objective, and better on at least one. A trial
    that lacks a figure for some objective is left out.
    """
    scored = [trial for trial in trials if all(name in trial.figures for name in objectives)]
    # Shape (n_trials, n_objectives). A metric that should be low is negated, so that higher is better in every column.
    points = np.array(
        [[METRICS[name].sense * trial.figures[name] for name in objectives] for trial in scored]
    )
    dominated = [((points >= point).all(axis=1) & (points > point).any(axis=1)).any() for point in points]
    return [trial for trial, is_dominated in zip(scored, dominated, strict=True) if not is_dominated]


def paper_coefficients(groups: int) -> tuple[float, float, float, float]:
    """Return Fair Mapping's weights for `distance_from_ideal`, given the number of groups."""
    return (1, 1.7 if groups > 2 else 0, 0.2, 1)


def distance_from_ideal(figures: Figures, coefficients: Sequence[float]) -> float:
    """Return the weighted squared distance of a trial's figures from the ideal ones. Lower is better.

    With `coefficients` (a, b, c, d), this is equation 22 of Fair Mapping:

        a (ber - chance)^2 + b mi^2 + c (pc_prot - 1)^2 + d (fid_priv - 1)^2

    For a repair of scores, the coefficients are ignored and the distance is

        (1 - score_auc)^2 + (1 - impact_ratio)^2
    """
    if "score_auc" in figures:
        return (1 - figures["score_auc"]) ** 2 + (1 - figures.get("impact_ratio", 0)) ** 2
    gaps = (
        figures["ber"] - figures["chance"],
        figures["mi"],
        figures["pc_prot"] - 1,
        figures["fid_priv"] - 1,
    )
    return sum(weight * gap**2 for weight, gap in zip(coefficients, gaps, strict=True))

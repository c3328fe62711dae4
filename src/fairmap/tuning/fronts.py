"""Pareto fronts, and the choice of one point."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairmap.auditing.registry import METRICS

Figures = Mapping[str, float]


@dataclass(frozen=True)
class Trial:
    number: int
    settings: dict[str, Any]
    figures: dict[str, float]  # empty if it failed
    error: str | None


def front(trials: Sequence[Trial], objectives: Sequence[str]) -> list[Trial]:
    """The trials that no other beats on one objective while matching on the rest."""
    done = [trial for trial in trials if all(name in trial.figures for name in objectives)]
    points = np.array([[METRICS[name].sense * trial.figures[name] for name in objectives] for trial in done])
    beaten = [((points >= point).all(axis=1) & (points > point).any(axis=1)).any() for point in points]
    return [trial for trial, is_beaten in zip(done, beaten, strict=True) if not is_beaten]


def paper_coefficients(groups: int) -> tuple[float, float, float, float]:
    return (1, 1.7 if groups > 2 else 0, 0.2, 1)


def distance_from_ideal(figures: Figures, coefficients: Sequence[float]) -> float:
    """Equation 22 of Fair Mapping. Lower is better.

    For a repair of scores, the ideal is an AUC and an impact ratio of 1.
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

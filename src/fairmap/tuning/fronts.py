"""Pareto fronts, and the choice of one point."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Figures = Mapping[str, float]


@dataclass(frozen=True)
class Trial:
    number: int
    settings: dict[str, Any]
    figures: dict[str, float]  # empty if it failed
    error: str | None


def front(trials: Sequence[Trial], objectives: Sequence[str]) -> list[Trial]:
    """The trials that no other beats on one objective while matching on the rest. Higher is better."""
    done = [trial for trial in trials if all(name in trial.figures for name in objectives)]
    points = np.array([[trial.figures[name] for name in objectives] for trial in done])
    beaten = [((points >= own).all(axis=1) & (points > own).any(axis=1)).any() for own in points]
    return [trial for trial, is_beaten in zip(done, beaten, strict=True) if not is_beaten]


def paper_coefficients(groups: int) -> tuple[float, float, float, float]:
    return (1, 1.7 if groups > 2 else 0, 0.2, 1)


def distance_from_ideal(figures: Figures, coefficients: Sequence[float]) -> float:
    """Equation 22. Lower is better."""
    gaps = (
        figures["ber"] - figures["chance"],
        figures["mi"],
        figures["pc_prot"] - 1,
        figures["fid_priv"] - 1,
    )
    return sum(weight * gap**2 for weight, gap in zip(coefficients, gaps, strict=True))

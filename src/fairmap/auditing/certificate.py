"""What can be proved of rows that depend on their group only through a cell.

With TV the total variation between two groups' cells, every attacker's balanced error on that pair is at least
(1 - TV) / 2, and every model's parity gap is at most TV.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.messages import listed, quoted
from fairmap.table.roles import Roles

_RISK = 0.05  # that the bound for new rows fails


@dataclass(frozen=True)
class Certificate:
    gap: float | None  # None where the proof does not apply
    statement: str


def certify_file(masses: Floats, roles: Roles, amount: float, partial: str, is_shuffled: bool) -> Certificate:
    """`masses` is groups x cells, over every row of the file."""
    if reason := _uncovered([*roles.carried, *roles.fixed], amount, partial):
        return Certificate(None, f"No certificate is given for this file: {reason}.")
    if not is_shuffled:
        return Certificate(
            None, "No certificate is given for this file: the proof does not cover the rows' order."
        )
    gap = _with_amount(max(_total_variations(masses[masses.any(axis=1)]).values()), amount)
    return Certificate(
        gap,
        f"Certified for the {masses.sum():,.0f} rows of this file: {_consequences(gap)} The figure is counted exactly, "
        "on average over the map's random draws. It assumes that the model is given one mapped row, and knows neither "
        "the seed, the original rows nor other people's groups in this file. It says nothing of new rows.",
    )


def certify_new_rows(
    masses: Floats,
    groups: Ints,
    people: Ints,
    weights: Floats,
    roles: Roles,
    amount: float,
    partial: str,
    were_fitted: bool,
) -> Certificate:
    """By Hoeffding's inequality, on the one set of cells in which two groups truly differ most."""
    reason = _uncovered(
        [name for name in [*roles.carried, *roles.fixed] if name not in (roles.label, roles.weight)],
        amount,
        partial,
    )
    reason = reason or "the map was fitted on these rows, or on some of them" * were_fitted
    if reason := reason or "a group has no rows here" * (not masses.any(axis=1).all()):
        return Certificate(None, f"No certificate is given for new rows: {reason}.")
    by_person = [np.bincount(people[groups == g], weights[groups == g]) for g in range(len(masses))]
    # One over the number of people, where each has as much weight.
    spreads, distances = [(each @ each) / each.sum() ** 2 for each in by_person], _total_variations(masses)
    bound = max(
        distance + np.sqrt(np.log(len(distances) / _RISK) * (spreads[g] + spreads[h]) / 2)
        for (g, h), distance in distances.items()
    )
    gap = _with_amount(min(float(bound), 1), amount)
    beside = [name for name in (roles.label, roles.weight) if name in roles.carried]
    return Certificate(
        gap,
        f"Certified with {1 - _RISK:.0%} confidence for new rows, from {len(np.unique(people)):,} held-out people: "
        f"{_consequences(gap)} It assumes that these people and the new ones are drawn independently from one "
        "population, that the map was chosen without them, and that the model is given one row's mapped columns alone"
        + "".join(f", without {quoted(name)}" for name in beside)
        + ".",
    )


def _uncovered(carried: list[str], amount: float, partial: str) -> str:
    if carried:
        return f"the proof does not cover the unmapped {listed(carried)}"
    return "the proof does not cover a geometric partial repair" * (amount < 1 and partial != "random")


def _with_amount(gap: float, amount: float) -> float:
    """The rows that a random partial repair leaves alone may differ wholly."""
    return float(amount * gap + 1 - amount)


def _total_variations(masses: Floats) -> dict[tuple[int, int], float]:
    shares = masses / masses.sum(axis=1, keepdims=True)
    return {
        (g, h): float(np.abs(shares[g] - shares[h]).sum() / 2) for g, h in combinations(range(len(shares)), 2)
    }


def _consequences(gap: float) -> str:
    most, least = np.ceil(gap * 1e4 - 1e-6) / 1e4 + 0.0, np.floor((1 - gap) / 2 * 1e4 + 1e-6) / 1e4
    return (
        f"under any model, the favourable rates of two groups differ by at most {most:.4f}, and no attacker tells two "
        f"groups apart with a balanced error under {least:.4f}."
    )

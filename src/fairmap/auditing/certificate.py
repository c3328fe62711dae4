"""What can be proved of exactly matched rows, and of rows that depend on their group only through a cell.

With TV the total variation between two groups' cells, every attacker's balanced error on that pair is at least
(1 - TV) / 2, and every model's parity gap is at most TV.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.auditing.metrics.attacks import Attack
from fairmap.messages import listed, quoted

_RISK = 0.05  # that the bound for new rows fails


@dataclass(frozen=True)
class Certificate:
    gap: float | None  # None where the proof does not apply
    statement: str
    is_refuted: bool = False
    covers_all: bool = True  # False where `gap` holds for the mapped columns, and the file has more

    def checked_against(self, attack: Attack) -> "Certificate":
        """The proof is about values. An attacker who beats it has found something else in the written cells."""
        error = min(attack.ber_by_attacker.values())
        if self.gap is None or not attack.refutes(attack.chance * (1 - self.gap)):
            return self
        return Certificate(
            None,
            f"No certificate is given: an attacker's balanced error on the mapped rows is {error:.3f}, which the "
            "proof rules out, so they hold something that it does not cover.",
            is_refuted=True,
        )


def certify_matching(
    rows: int, *, unmapped: list[str], fixed: list[str], uneven_key: str | None, is_shuffled: bool
) -> Certificate:
    """What exact matching proves of a file.

    `unmapped` names the written columns that were not matched, the `fixed` ones among them. `uneven_key` is a
    published column that links each person's rows, where people differ in their number of rows or span two groups.
    """
    strata = [f"alike in {listed(fixed)}"] * bool(fixed)
    strata += [f"in the same place among equally many rows of one {quoted(uneven_key)}"] * bool(uneven_key)
    if strata:
        return Certificate(
            None,
            f"No bound is certified for this file. Real privileged rows were dealt by lot only among rows "
            f"{' and '.join(strata)}, so the mapped columns still show whatever that reveals of the group. The "
            "attackers judge the file.",
        )
    uncovered = [listed(unmapped)] * bool(unmapped) + ["the order of the rows"] * (not is_shuffled)
    statement = (
        f"Certified for {'the mapped columns of ' * bool(uncovered)}the {rows:,} rows of this file: real privileged "
        "rows were dealt to the groups by lot. On average over that lot, any model gives every group the same "
        "favourable rate, and no attacker beats chance. This assumes that they know neither the seed nor the "
        "original rows, and it says nothing of new rows."
    )
    if uncovered:
        statement += f" The proof does not cover {' or '.join(uncovered)}, which only the attackers judge."
    return Certificate(0.0, statement, covers_all=not uncovered)


@dataclass(frozen=True)
class Release:
    """How a certified map's rows are written."""

    unmapped: list[str]  # the columns that stand beside the mapped ones
    label: str | None
    amount: float
    partial: str
    has_pool: bool  # of groups too small to learn

    def certify_file(self, masses: Floats, *, is_shuffled: bool) -> Certificate:
        """`masses` is groups x cells, over every row of the file."""
        reason = self._uncovered(self.unmapped) or "the proof does not cover the rows' order" * (
            not is_shuffled
        )
        if reason:
            return Certificate(None, f"No certificate is given for this file: {reason}.")
        gap = self._with_amount(max(_total_variations(masses[masses.any(axis=1)]).values()))
        return Certificate(
            gap,
            f"Certified for the {masses.sum():,.0f} rows of this file: {self._consequences(gap)} The figure is "
            "counted exactly, on average over the map's random draws. It assumes that the model is given one mapped "
            "row, and knows neither the seed, the original rows nor other people's groups in this file. It says "
            "nothing of new rows.",
        )

    def certify_new_rows(
        self, masses: Floats, groups: Ints, people: Ints, *, were_fitted: bool | None
    ) -> Certificate:
        """By Hoeffding's inequality, on the one set of cells in which two groups truly differ most."""
        reasons = [
            self._uncovered([name for name in self.unmapped if name != self.label]),
            "the map was fitted on these rows, or on some of them" * bool(were_fitted),
            "a group has no rows here" * (not masses.any(axis=1).all()),
            "rows repeat too often to check that the map was not fitted on these. If you know that it was not, call "
            "certify(table, held_out=True) in Python" * (were_fitted is None),
        ]
        if reason := next(filter(None, reasons), ""):
            return Certificate(None, f"No certificate is given for new rows: {reason}.")
        by_person = [np.bincount(people[groups == g]) for g in range(len(masses))]
        # One over the number of people, where each has as many rows.
        spreads, distances = (
            [(each @ each) / each.sum() ** 2 for each in by_person],
            _total_variations(masses),
        )
        bound = max(
            distance + np.sqrt(np.log(len(distances) / _RISK) * (spreads[g] + spreads[h]) / 2)
            for (g, h), distance in distances.items()
        )
        gap = self._with_amount(min(float(bound), 1))
        without = f", without {quoted(self.label)}" * (self.label in self.unmapped)
        return Certificate(
            gap,
            f"Certified with {1 - _RISK:.0%} confidence for new rows, from {len(np.unique(people)):,} held-out "
            f"people: {self._consequences(gap)} It assumes that these people and the new ones are drawn "
            "independently from one population, that the map was chosen without them, and that the model is given "
            f"one row's mapped columns alone{without}.",
        )

    def _uncovered(self, unmapped: list[str]) -> str:
        if unmapped:
            return f"the proof does not cover the unmapped {listed(unmapped)}"
        return "the proof does not cover a geometric partial repair" * (
            self.amount < 1 and self.partial != "random"
        )

    def _with_amount(self, gap: float) -> float:
        """The rows that a random partial repair leaves alone may differ wholly."""
        return float(self.amount * gap + 1 - self.amount)

    def _consequences(self, gap: float) -> str:
        most, least = np.ceil(gap * 1e4 - 1e-6) / 1e4 + 0.0, np.floor((1 - gap) / 2 * 1e4 + 1e-6) / 1e4
        return (
            f"under any model, the favourable rates of two groups differ by at most {most:.4f}, and no attacker "
            f"tells two groups apart with a balanced error under {least:.4f}."
        ) + " The pooled small groups count as one: none of them is covered by itself." * self.has_pool


def _total_variations(masses: Floats) -> dict[tuple[int, int], float]:
    shares = masses / masses.sum(axis=1, keepdims=True)
    return {
        (g, h): float(np.abs(shares[g] - shares[h]).sum() / 2) for g, h in combinations(range(len(shares)), 2)
    }

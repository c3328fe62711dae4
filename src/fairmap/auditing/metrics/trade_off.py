"""Protection against cost as the amount of repair grows."""

from dataclasses import dataclass

from fairmap.arrays import Floats
from fairmap.auditing.attackers.guessing import balanced_error, guesses
from fairmap.auditing.data import Subject
from fairmap.auditing.metrics.protection import chance
from fairmap.auditing.metrics.use_cases import Decider
from fairmap.encoding.variables import distances
from fairmap.randomness import Draws
from fairmap.transport.partial import PARTIALS, in_part

_AMOUNTS = (0.0, 0.25, 0.5, 0.75, 1.0)
_MOST_CELLS = 80_000


@dataclass(frozen=True)
class Point:
    partial: str
    amount: float
    ber: float  # of the trees alone, on a smaller sample than the headline's
    moved_protected: float
    accuracy: float | None  # of a model of the original table
    parity_gap: float | None


def measure_trade_off(subject: Subject, repaired: Floats, decider: Decider | None) -> list[Point]:
    before, variables, ideal = subject.before.values, subject.variables, chance(subject.groups)
    rows = slice(None, None, len(before) // max(_MOST_CELLS // before.shape[1], 2000) + 1)
    groups, draws = subject.groups[rows], Draws.numbered(0, len(before))
    figures: dict[tuple[float, str], tuple[float, float, float | None, float | None]] = {}
    points = []
    for partial in PARTIALS:
        for amount in _AMOUNTS:
            # At either end the two kinds of repair are the same.
            if (key := (amount, partial if 0 < amount < 1 else "")) not in figures:
                values = in_part(variables, before, repaired, amount, partial, draws) if amount else before
                guessed = guesses(
                    "trees", values[rows], subject.before.categorical, groups, subject.folds[rows]
                )
                rates = decider.rates(values) if decider else None
                figures[key] = (
                    ideal - abs(ideal - balanced_error(guessed, groups)),
                    float(distances(variables, before, values)[subject.protected].mean()),
                    rates.accuracy.value if rates and rates.accuracy else None,
                    rates.parity_gap.value if rates and rates.parity_gap else None,
                )
            points.append(Point(partial, amount, *figures[key]))
    return points

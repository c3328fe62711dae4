"""What a file gives away through all that fairmap chose to write. A table is published only if that is little."""

from collections.abc import Sequence
from dataclasses import dataclass

from fairmap.auditing.attackers.models import PANELS
from fairmap.auditing.data import AuditData, View
from fairmap.auditing.metrics.attacks import Attack, attack

MOST_LEAK = 0.05  # in balanced error, from chance
MOST_IDENTIFIED = 0.02  # of a protected group


@dataclass(frozen=True)
class Exposure:
    columns: list[str]
    attack: Attack
    # What the fixed columns give by themselves, which the user asked for; 0 with none.
    allowed_leak: float
    allowed_identified: float

    @property
    def leak(self) -> float:
        """How far the attacker gets past what is allowed; 0 where luck can explain it."""
        is_sure = not self.allowed_leak or (self.attack.ber.high or 1) < self.allowed_ber
        return max(self.attack.leak - self.allowed_leak, 0) * is_sure

    @property
    def allowed_ber(self) -> float:
        return self.attack.chance - self.allowed_leak

    @property
    def identified(self) -> float:
        return self.attack.identified - self.allowed_identified

    @property
    def is_excessive(self) -> bool:
        return self.leak > MOST_LEAK or self.identified > MOST_IDENTIFIED

    def is_overruled_by(self, held_out: Attack) -> bool:
        """Rows that a map was fitted on can flatter it. Held-out rows are fewer, so they count where they are sure."""
        return (
            held_out.chance - (held_out.ber.high or 1) > self.allowed_leak + MOST_LEAK
            or held_out.identified > self.allowed_identified + 2 * MOST_IDENTIFIED
        )


@dataclass(frozen=True)
class Gate:
    file: AuditData
    view: View  # all that is judged
    attackers: list[str]
    allowed_leak: float
    allowed_identified: float

    @classmethod
    def over(cls, file: AuditData, roles: Sequence[str], attackers: Sequence[str]) -> "Gate":
        """Judges the mapped columns with the carried ones of these roles. A weaker panel does not weaken it."""
        panel, fixed = list(dict.fromkeys([*PANELS["fast"], *attackers])), file.carried_as("fixed")
        view = file.written.beside(file.carried_as("fixed", *roles))
        if not fixed.names:
            return cls(file, view, panel, 0.0, 0.0)
        allowed = attack(file, fixed, panel)[0]
        return cls(file, view, panel, allowed.chance - allowed.ber.value, allowed.identified)

    def without(self, dropped: Sequence[str] = ()) -> View:
        return self.view.columns([name for name in self.view.names if name not in dropped])

    def exposure(self, dropped: Sequence[str] = ()) -> Exposure:
        view = self.without(dropped)
        return Exposure(
            view.names, attack(self.file, view, self.attackers)[0], self.allowed_leak, self.allowed_identified
        )

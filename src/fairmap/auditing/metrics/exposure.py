"""What a file gives away through all that fairmap chose to write. A table is published only if that is little."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from fairmap.arrays import Floats
from fairmap.auditing.attackers.cross_validation import out_of_fold_probabilities
from fairmap.auditing.attackers.models import PANELS, small_models
from fairmap.auditing.data import AuditData, View
from fairmap.auditing.features.surprise import SURPRISE
from fairmap.auditing.metrics.attacks import Attack, attack
from fairmap.auditing.metrics.impossible import RuleCount, count_impossible

MOST_LEAK = 0.05  # in balanced error, from chance
MOST_IDENTIFIED = 0.02  # of a protected group
# Of the protected rows, beyond the share of real rows. A tree knows a rule less well than an expert does, and finds
# about three quarters of the rows that the expert would name.
MOST_BROKEN = 0.75 * MOST_IDENTIFIED


@dataclass(frozen=True)
class Exposure:
    columns: list[str]
    attack: Attack
    # What the fixed columns give by themselves, which the user asked for; 0 with none.
    allowed_leak: float
    allowed_identified: float
    is_proved: bool = False  # a proof covers these columns, so that only a fault in it could make them leak
    broken_rule: RuleCount | None = None  # a rule that trees learned, if too many protected rows break it

    @property
    def leak(self) -> float:
        """How far the attacker gets past what is allowed; 0 where luck can explain it."""
        if self.is_proved and not self.attack.refutes(self.attack.chance):
            return 0.0
        is_sure = not self.allowed_leak or (self.attack.ber.high or 1) < self.allowed_ber
        return max(self.attack.leak - self.allowed_leak, 0) * is_sure

    @property
    def allowed_ber(self) -> float:
        return self.attack.chance - self.allowed_leak

    @property
    def identified(self) -> float:
        return self.attack.identified_beyond_known - self.allowed_identified

    @property
    def is_excessive(self) -> bool:
        return self.leak > MOST_LEAK or self.identified > MOST_IDENTIFIED or bool(self.broken_rule)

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
    is_proved: bool = False
    by_fixed: Floats | None = None  # each row's probability of each group, given the fixed columns alone

    @classmethod
    def over(
        cls, file: AuditData, roles: Sequence[str], attackers: Sequence[str], *, is_proved: bool = False
    ) -> "Gate":
        """Judges the mapped columns with the carried ones of these roles. A weaker panel does not weaken it."""
        panel, fixed = list(dict.fromkeys([*PANELS["fast"], *attackers])), file.carried_as("fixed")
        view = file.written.beside(file.carried_as("fixed", *roles))
        if not fixed.names:
            return cls(file, view, panel, 0.0, 0.0, is_proved)
        with small_models():
            allowed = attack(file, fixed, panel)[0]
            by_fixed = out_of_fold_probabilities(
                "trees", fixed.values, fixed.categorical, file.groups, file.folds_for(fixed), file.weights
            )
        return cls(
            file, view, panel, allowed.chance - allowed.ber.value, allowed.identified, by_fixed=by_fixed
        )

    def without(self, dropped: Sequence[str] = ()) -> View:
        return self.view.columns([name for name in self.view.names if name not in dropped])

    @cached_property
    def exposure(self) -> Exposure:
        return self.exposure_without([])

    def exposure_without(self, dropped: Sequence[str]) -> Exposure:
        view = self.without(dropped)
        with small_models():
            strongest = attack(self.file, view, self.attackers, self.by_fixed)[0]
            broken = self._most_broken_rule(view)
        return Exposure(
            view.names, strongest, self.allowed_leak, self.allowed_identified, self.is_proved, broken
        )

    def _most_broken_rule(self, view: View) -> RuleCount | None:
        if view.reader.owners is not None:  # a real row breaks no true rule
            return None
        learned = (r for r in view.reader.rules if r.kind == SURPRISE and set(r.columns) <= set(view.names))
        counts = count_impossible(self.file, learned).rules
        return next((count for count in counts if count.share - count.real_share > MOST_BROKEN), None)

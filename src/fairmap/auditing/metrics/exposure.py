"""The attack that the gate of `run` makes on a file. `report.verdict` decides whether the file passes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from fairmap.auditing.attackers.cross_validation import out_of_fold_probabilities
from fairmap.auditing.attackers.models import PANELS, small_models
from fairmap.auditing.data import AuditData
from fairmap.auditing.features.surprise import SURPRISE
from fairmap.auditing.metrics.attacks import Attack, attack
from fairmap.auditing.metrics.estimates import Estimate
from fairmap.auditing.metrics.impossible import RuleCount, count_impossible
from fairmap.auditing.metrics.regression import regress, strongest_r2
from fairmap.auditing.views import View


@dataclass(frozen=True)
class Exposure:
    """What an attack on the `columns` of a file revealed, and how much of that is allowed."""

    columns: list[str]
    attack: Attack
    # What the fixed columns reveal by themselves. The user asked to keep those columns, so that much is allowed. Both
    # figures are 0 if no column is fixed.
    allowed_leak: float = 0.0
    allowed_identified: float = 0.0
    is_proved: bool = False  # whether a proof covers these columns, so that only a fault could make them leak
    broken_rule: RuleCount | None = None  # the rule learned by trees that protected rows break most
    r2: Estimate | None = None  # the R² of the strongest regressor of a continuous sensitive attribute
    allowed_r2: float = 0.0  # the R² that the fixed columns reach by themselves

    @property
    def leak(self) -> float:
        """How far the attacker's balanced error is below the allowed error, or 0 if that is not significant."""
        if self.is_proved and not self.attack.refutes(self.attack.chance):
            return 0.0
        is_significant = not self.allowed_leak or (self.attack.ber.high or 1) < self.allowed_ber
        return max(self.attack.leak - self.allowed_leak, 0) if is_significant else 0.0

    @property
    def allowed_ber(self) -> float:
        return self.attack.chance - self.allowed_leak

    @property
    def identified(self) -> float:
        """The share of a protected group that is picked out, beyond the share that the fixed columns allow."""
        return self.attack.identified_beyond_known - self.allowed_identified


@dataclass(frozen=True)
class Gate:
    """Attacks a written file's mapped and fixed columns, and its carried columns that have one of `roles`."""

    file: AuditData
    roles: Sequence[str]
    attackers: Sequence[
        str
    ]  # the "fast" attackers are always added, so choosing weaker ones cannot weaken the gate
    is_proved: bool = False

    def view_without(self, dropped: Sequence[str]) -> View:
        view = self.file.written.beside(self.file.carried_as("fixed", *self.roles))
        return view.columns([name for name in view.names if name not in dropped])

    @cached_property
    def exposure(self) -> Exposure:
        return self.exposure_without([])

    @small_models()
    def exposure_without(self, dropped: Sequence[str], *, first_look: bool = False) -> Exposure:
        """Attack the file as it would be without the `dropped` columns.

        A `first_look` uses boosted trees alone, which need no attacker features. It costs nothing extra, because the
        whole panel reuses their guesses.
        """
        file, view, fixed = self.file, self.view_without(dropped), self.file.carried_as("fixed")
        panel = list(dict.fromkeys([*PANELS["fast"], *self.attackers]))
        by_fixed, allowed_leak, allowed_identified, allowed_r2 = None, 0.0, 0.0, None
        if fixed.names:
            allowed = attack(file, fixed, panel)[0]
            allowed_leak, allowed_identified = allowed.chance - allowed.ber.value, allowed.identified
            allowed_r2 = strongest_r2(regress(file, fixed))
            by_fixed = out_of_fold_probabilities(
                "trees", fixed.values, fixed.categorical, file.groups, file.folds_for(fixed), file.weights
            )
        return Exposure(
            view.names,
            attack(file, view, ["trees"] if first_look else panel, by_fixed)[0],
            allowed_leak,
            allowed_identified,
            self.is_proved,
            None if first_look else self._most_broken_rule(view),
            None if first_look else strongest_r2(regress(file, view)),
            allowed_r2.value if allowed_r2 else 0.0,
        )

    def _most_broken_rule(self, view: View) -> RuleCount | None:
        """Return the rule learned by trees that protected rows break most, if they break any significantly often."""
        if view.reader.owners is not None:  # the rows are copies of real ones, which keep every true rule
            return None
        rules = (
            rule
            for rule in view.reader.rules
            if rule.kind == SURPRISE and set(rule.columns) <= set(view.names)
        )
        return next(iter(count_impossible(self.file, rules).rules), None)

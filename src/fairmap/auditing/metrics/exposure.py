"""The gate of `run`: the test that a file must pass to be published.

A file passes if the tested columns reveal little more about the group than the fixed columns do by themselves.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from fairmap.arrays import Floats
from fairmap.auditing.attackers.cross_validation import out_of_fold_probabilities
from fairmap.auditing.attackers.models import PANELS, small_models
from fairmap.auditing.data import AuditData, View
from fairmap.auditing.features.surprise import SURPRISE
from fairmap.auditing.metrics.attacks import Attack, attack
from fairmap.auditing.metrics.estimates import Estimate
from fairmap.auditing.metrics.impossible import RuleCount, count_impossible
from fairmap.auditing.metrics.regression import MOST_R2, regress, strongest_r2

#: A file fails if an attacker's balanced error is more than this below chance, or below what fixed columns allow.
MOST_LEAK = 0.05
#: A file fails if an attacker picks out more than this share of a protected group with 95% precision.
MOST_IDENTIFIED = 0.02
#: A file fails if the share of protected rows that break a learned rule exceeds that of real rows by more than this. It
#: is below `MOST_IDENTIFIED` because a tree knows a rule less well than an expert does, and finds only about three
#: quarters of the rows that the expert would pick out.
MOST_BROKEN = 0.75 * MOST_IDENTIFIED


@dataclass(frozen=True)
class Exposure:
    """What an attack on the `columns` of a file revealed, and how much of that is allowed."""

    columns: list[str]
    attack: Attack
    # What the fixed columns reveal by themselves. The user asked to keep those columns, so that much is allowed. Both
    # figures are 0 if no column is fixed.
    allowed_leak: float
    allowed_identified: float
    is_proved: bool = False  # whether a proof covers these columns, so that only a fault could make them leak
    broken_rule: RuleCount | None = None  # a rule learned by trees that too many protected rows break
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

    @property
    def explains_too_much(self) -> bool:
        """Whether `r2` exceeds `allowed_r2` by more than `MOST_R2`, and its whole interval lies above `allowed_r2`."""
        r2 = self.r2
        return r2 is not None and r2.value > self.allowed_r2 + MOST_R2 and (r2.low or 0) > self.allowed_r2

    @property
    def is_excessive(self) -> bool:
        is_revealed = self.leak > MOST_LEAK or self.identified > MOST_IDENTIFIED
        return is_revealed or bool(self.broken_rule) or self.explains_too_much

    def is_overruled_by(self, held_out: Attack) -> bool:
        """Return whether an attack on held-out rows fails the file, even if the attack on all rows passed it.

        A map can look better than it is on the rows that it was fitted on. But the held-out rows are fewer and their
        figures noisier, so they count only if they are clearly over a limit.
        """
        return (
            held_out.chance - (held_out.ber.high or 1) > self.allowed_leak + MOST_LEAK
            or held_out.identified > self.allowed_identified + 2 * MOST_IDENTIFIED
        )


@dataclass(frozen=True)
class Gate:
    """Attacks a written file, with all its columns or without some, to decide whether it may be published."""

    file: AuditData
    view: View  # all the columns that are attacked
    attackers: list[str]
    allowed_leak: float
    allowed_identified: float
    is_proved: bool = False
    by_fixed: Floats | None = None  # shape (n_rows, n_groups): probabilities given the fixed columns alone
    allowed_r2: float = 0.0

    @classmethod
    def over(
        cls, file: AuditData, roles: Sequence[str], attackers: Sequence[str], *, is_proved: bool = False
    ) -> "Gate":
        """Return a gate for the mapped columns, the fixed columns, and the carried columns that have these `roles`.

        The "fast" attackers are always added to `attackers`, so choosing weaker ones cannot weaken the gate. If there
        are fixed columns, they are attacked by themselves first, to find how much the file is allowed to reveal.
        """
        panel = list(dict.fromkeys([*PANELS["fast"], *attackers]))
        fixed = file.carried_as("fixed")
        view = file.written.beside(file.carried_as("fixed", *roles))
        if not fixed.names:
            return cls(file, view, panel, 0.0, 0.0, is_proved)
        with small_models():
            allowed = attack(file, fixed, panel)[0]
            by_fixed = out_of_fold_probabilities(
                "trees", fixed.values, fixed.categorical, file.groups, file.folds_for(fixed), file.weights
            )
            r2 = strongest_r2(regress(file, fixed))
        return cls(
            file,
            view,
            panel,
            allowed.chance - allowed.ber.value,
            allowed.identified,
            by_fixed=by_fixed,
            allowed_r2=r2.value if r2 else 0.0,
        )

    def without(self, dropped: Sequence[str] = ()) -> View:
        return self.view.columns([name for name in self.view.names if name not in dropped])

    @cached_property
    def exposure(self) -> Exposure:
        return self.exposure_without([])

    def exposure_without(self, dropped: Sequence[str]) -> Exposure:
        """Attack the file as it would be without the `dropped` columns."""
        view = self.without(dropped)
        with small_models():
            strongest = attack(self.file, view, self.attackers, self.by_fixed)[0]
            broken, r2 = self._most_broken_rule(view), strongest_r2(regress(self.file, view))
        return Exposure(
            view.names,
            strongest,
            self.allowed_leak,
            self.allowed_identified,
            self.is_proved,
            broken,
            r2,
            self.allowed_r2,
        )

    def _most_broken_rule(self, view: View) -> RuleCount | None:
        """Return the rule learned by trees that protected rows break most, if they break it too often."""
        if view.reader.owners is not None:  # the rows are copies of real ones, which keep every true rule
            return None
        learned = (
            rule
            for rule in view.reader.rules
            if rule.kind == SURPRISE and set(rule.columns) <= set(view.names)
        )
        counts = count_impossible(self.file, learned).rules
        return next((count for count in counts if count.share - count.real_share > MOST_BROKEN), None)

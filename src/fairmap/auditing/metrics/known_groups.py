"""Check group probabilities against the rows whose true group is known."""

from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.auditing.metrics.estimates import Z95, Estimate
from fairmap.auditing.metrics.impact import ImpactTable

#: A group is checked only if this many of the known rows are in it, and as many are not.
FEWEST_KNOWN = 20


@dataclass(frozen=True)
class GroupCheck:
    """How one group's probability b compares with true membership B, and with the decision Y.

    Let D be the group's rate of favourable decisions, less everyone else's. The weighted estimate of D is off by
    -E[Cov(Y, B | b)] / Var(B), and the linear one by E[Cov(Y, b | B)] / Var(b). So the two bracket D if both
    covariances have the sign of D.
    """

    group: str
    rows: int  # The known rows that are in the group.
    mean_probability: float
    share: Estimate  # The true share of the group. It equals `mean_probability` if the probabilities are calibrated.
    slope: Estimate  # The regression slope of B on b. It is 1 if the probabilities are calibrated.
    gap: Estimate  # D, as measured from the true groups.
    given_probability: Estimate  # E[Cov(Y, B | b)].
    given_group: Estimate  # E[Cov(Y, b | B)].

    @property
    def is_calibrated(self) -> bool:
        """Whether the share and the slope are each within three standard errors of what calibration implies."""
        return all(
            abs(estimate.value - ideal) <= 3 / Z95 * ((estimate.high or 0) - estimate.value) + 1e-9
            for estimate, ideal in ((self.share, self.mean_probability), (self.slope, 1))
        )

    @property
    def brackets(self) -> bool:
        """Whether neither covariance significantly has the opposite sign to the gap."""
        ends = (c.high if self.gap.value > 0 else c.low for c in (self.given_probability, self.given_group))
        return all((end or 0) * self.gap.value >= -1e-12 for end in ends)


@dataclass(frozen=True)
class ProbabilityChecks:
    """Checks of the group probabilities against the rows whose true group is known."""

    known_rows: int
    checks: list[GroupCheck]
    known_impact: list[ImpactTable]  # the adverse impact in those rows alone; empty if they are too few
    is_fitted_on_them: bool  # whether the decisions come from a repair that was fitted on group probabilities


def check_groups(
    names: list[str], probabilities: Floats, groups: Ints, decisions: Floats, weights: Floats
) -> list[GroupCheck]:
    """Check each group that has enough rows. Every row here has a known group, probabilities and a decision."""
    shares, checks = weights / weights.sum(), []

    def mean(terms: Floats) -> Estimate:
        value = float(shares @ terms)
        return Estimate.around(value, Z95 * float(np.linalg.norm(shares * (terms - value))), -np.inf, np.inf)

    def residuals(values: Floats, *inputs: Floats) -> Floats:
        design, roots = np.column_stack([np.ones(len(values)), *inputs]), np.sqrt(shares)
        return values - design @ np.linalg.lstsq(design * roots[:, None], values * roots)[0]

    def slope(values: Floats, on: Floats) -> Estimate:
        scaled = residuals(on) / (shares @ residuals(on) ** 2)
        return mean(scaled * residuals(values, on) + shares @ (scaled * values))

    for g, name in enumerate(names):
        member, b = 1.0 * (groups == g), probabilities[:, g]
        if min(member.sum(), (1 - member).sum()) >= FEWEST_KNOWN and np.ptp(b):
            given_b = mean(residuals(decisions, b, b**2, b**3) * residuals(member, b, b**2, b**3))
            given_member = mean(residuals(decisions, member) * residuals(b, member))
            figures = mean(member), slope(member, b), slope(decisions, member), given_b, given_member
            checks.append(GroupCheck(name, int(member.sum()), float(shares @ b), *figures))
    return checks

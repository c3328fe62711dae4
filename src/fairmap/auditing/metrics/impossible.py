"""Count the mapped rows that could not be real, because they break a rule that real rows keep."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom

from fairmap.arrays import Mask
from fairmap.auditing.data import AuditData
from fairmap.auditing.features.reader import BrokenRule

# The significance level of the test of each rule. It is low because a table may have some hundred rules.
_SIGNIFICANCE = 1e-3


@dataclass(frozen=True)
class RuleCount:
    """How often one rule is broken."""

    rule: str
    columns: list[str]
    rows: int  # the audited protected rows that break the rule after mapping
    share: float  # those rows' weighted share of the protected rows
    real_share: (
        float  # the share of real privileged or real protected rows that break it, whichever is higher
    )


@dataclass(frozen=True)
class Impossible:
    """The rules that mapped protected rows break significantly more often than real rows do."""

    share: float  # the share of mapped protected rows that break any of them, minus the share of real rows
    rules: list[RuleCount]  # with the largest excess over real rows first


def count_impossible(data: AuditData, checked: Iterable[BrokenRule]) -> Impossible:
    """Test each of the `checked` rules, and return those that the mapped protected rows break too often."""
    protected, weights = data.protected, data.weights
    counts = []
    any_written, any_real = np.zeros((2, len(protected)), bool)

    def share(broken: Mask, rows: Mask) -> float:
        return float(np.average(broken[rows], weights=weights[rows]))

    def real_share(broken: Mask) -> float:
        return max(share(broken, protected), share(broken, ~protected))

    rules: dict[str, BrokenRule] = {}
    for rule in checked:
        # One rule may be checked twice, on exact values and on bins. A row breaks it if it fails either check.
        same = rules.get(rule.rule, rule)
        rules[rule.rule] = rule._replace(written=rule.written | same.written, real=rule.real | same.real)
    for rule in rules.values():
        rows, expected = int(rule.written[protected].sum()), real_share(rule.real)
        # If written and real rows broke the rule at the same rate, the breaks would be divided between them in
        # proportion to their numbers of rows. A binomial test asks whether the written rows have too many.
        breaks = rows + round(expected * len(protected))
        if binom.sf(rows - 1, breaks, protected.sum() / (protected.sum() + len(protected))) < _SIGNIFICANCE:
            counts.append(
                RuleCount(rule.rule, list(rule.columns), rows, share(rule.written, protected), expected)
            )
            any_written, any_real = any_written | rule.written, any_real | rule.real
    excess = max(share(any_written, protected) - real_share(any_real), 0)
    return Impossible(excess, sorted(counts, key=lambda count: count.real_share - count.share))

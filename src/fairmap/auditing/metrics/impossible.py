"""Mapped rows that break a rule which real rows keep."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom

from fairmap.arrays import Mask
from fairmap.auditing.data import AuditData
from fairmap.auditing.features.reader import BrokenRule

_LUCK = 1e-3  # for each of some hundred rules


@dataclass(frozen=True)
class RuleCount:
    rule: str
    columns: list[str]
    rows: int  # audited protected rows that break it once mapped
    share: float  # of those rows
    real_share: float  # of real rows: the privileged or the protected, whichever break it more


@dataclass(frozen=True)
class Impossible:
    share: float  # of mapped protected rows that break one of these rules, less that of real rows
    rules: list[RuleCount]  # those that mapped rows break more often than real ones, the most broken first


def count_impossible(data: AuditData, checked: Iterable[BrokenRule]) -> Impossible:
    protected, weights, counts = data.protected, data.weights, []
    any_written, any_real = np.zeros((2, len(protected)), bool)

    def share(broken: Mask, rows: Mask) -> float:
        return float(np.average(broken[rows], weights=weights[rows]))

    def real_share(broken: Mask) -> float:
        return max(share(broken, protected), share(broken, ~protected))

    rules: dict[str, BrokenRule] = {}
    for rule in checked:
        # A rule may be checked in several ways, as on exact values and on bins.
        same = rules.get(rule.rule, rule)
        rules[rule.rule] = rule._replace(written=rule.written | same.written, real=rule.real | same.real)
    for rule in rules.values():
        rows, expected = int(rule.written[protected].sum()), real_share(rule.real)
        # Of all the breaks, written and real, are too many on the written side?
        breaks = rows + round(expected * len(protected))
        if binom.sf(rows - 1, breaks, protected.sum() / (protected.sum() + len(protected))) < _LUCK:
            counts.append(
                RuleCount(rule.rule, list(rule.columns), rows, share(rule.written, protected), expected)
            )
            any_written, any_real = any_written | rule.written, any_real | rule.real
    excess = max(share(any_written, protected) - real_share(any_real), 0)
    return Impossible(excess, sorted(counts, key=lambda count: count.real_share - count.share))

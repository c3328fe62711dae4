"""Requirements on the headline figures, such as ``ber>=0.45``."""

import operator
import re
from collections.abc import Sequence

from fairmap.auditing.findings import Findings
from fairmap.auditing.metrics.estimates import without_rounding_error
from fairmap.auditing.registry import METRICS
from fairmap.messages import FairmapError, listed, quoted

_SIGNS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_REQUIREMENT = re.compile(r"\s*(\w+)\s*(>=|<=|>|<)\s*(-?(?:\d+[.,]?\d*|[.,]\d+))\s*")


def parse_requirement(text: str) -> tuple[str, str, float]:
    found = _REQUIREMENT.fullmatch(text)
    if not found or found[1] not in METRICS:
        raise FairmapError(
            f"`require` {quoted(text)} is not a figure, a sign and a number, as 'ber>=0.45' is. "
            f"In a shell, put it in quotes. The figures are {listed(METRICS)}."
        )
    return found[1], found[2], float(found[3].replace(",", "."))


def is_on_protection(requirement: str) -> bool:
    return METRICS[parse_requirement(requirement)[0]].judges_protection


def unmet(findings: Findings, requirements: Sequence[str]) -> list[str]:
    """An undefined figure meets no requirement."""
    figures, failures = findings.headline, []
    for name, sign, bound in map(parse_requirement, requirements):
        value = figures[name]
        if value is None or not _SIGNS[sign](without_rounding_error(value), bound):
            # Rounded, a near miss would seem to meet the bound.
            shown = "undefined" if value is None else value if round(value, 4) == bound else f"{value:.4f}"
            failures.append(f"{name} is {shown}, and must be {sign} {bound:g}")
    return failures

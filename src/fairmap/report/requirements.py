"""Parse and check the user's requirements on the headline figures, such as ``ber>=0.45``."""

import operator
import re
from collections.abc import Sequence

from fairmap.auditing.metrics.estimates import without_rounding_error
from fairmap.auditing.registry import METRICS, Figures
from fairmap.messages import FairmapError, listed, quoted

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_REQUIREMENT = re.compile(r"\s*(\w+)\s*(>=|<=|>|<)\s*(-?(?:\d+[.,]?\d*|[.,]\d+))\s*")


def parse_requirement(text: str) -> tuple[str, str, float]:
    """Split a requirement such as "ber>=0.45" into the figure's name, the comparison and the bound."""
    match = _REQUIREMENT.fullmatch(text)
    if not match or match[1] not in METRICS:
        raise FairmapError(
            f"`require` takes a figure's name, a comparison and a number, as in 'ber>=0.45', not {quoted(text)}. "
            f"In a shell, put the requirement in quotes. The figures are {listed(METRICS)}."
        )
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", match[3]):
        raise FairmapError(
            f"The comma in the requirement {quoted(text)} could be a decimal mark or a thousands separator. Write the "
            "number without separators, and with a point for decimals."
        )
    return match[1], match[2], float(match[3].replace(",", "."))


def names_in(requirements: Sequence[str]) -> list[str]:
    """Return the names of the figures that the requirements are about."""
    return [parse_requirement(requirement)[0] for requirement in requirements]


def is_on_protection(requirement: str) -> bool:
    """Return whether the requirement is about how well the group is hidden, as "ber>=0.45" is.

    Such a requirement replaces the default check by which `run` decides whether the mapped table may be written.
    """
    return METRICS[parse_requirement(requirement)[0]].judges_protection


def unmet(figures: Figures, requirements: Sequence[str]) -> list[str]:
    """Describe each requirement that the figures do not meet. An undefined figure meets no requirement."""
    failures = []
    for name, comparison, bound in map(parse_requirement, requirements):
        value = figures[name]
        if value is None or not _COMPARISONS[comparison](without_rounding_error(value), bound):
            # A near miss is shown with all its digits, because after rounding it would seem to meet the bound.
            shown = "undefined" if value is None else value if round(value, 4) == bound else f"{value:.4f}"
            failures.append(f"{name} is {shown}, and must be {comparison} {bound:g}")
    return failures

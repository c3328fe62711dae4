"""The headline figures by name, and requirements on them such as ``ber>=0.45``."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from fairmap.auditing.findings import Findings
from fairmap.messages import FairmapError, listed, quoted

_SIGNS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_REQUIREMENT = re.compile(r"\s*(\w+)\s*(>=|<=|>|<)\s*(-?(?:\d+[.,]?\d*|[.,]\d+))\s*")


def _decisions(findings: Any) -> Any:
    """Those of a model of the original table, on the table as it is now."""
    local = (case.rates for case in findings.fairness.use_cases if case.name == "local sanitisation")
    return next(local, None) if findings.protection.after else findings.fairness.baseline


_FIGURES: dict[str, Callable[[Any], Any]] = {
    "chance": lambda f: f.protection.chance,
    "ber_before": lambda f: f.protection.before.ber.value,
    "ber": lambda f: (f.protection.after or f.protection.before).ber.value,
    "ber_og": lambda f: f.protection.after_og.ber.value,
    "ber_file": lambda f: f.protection.whole_file.ber.value,
    "cells_changed": lambda f: f.cost.all.cells_changed,
    "moved_prot": lambda f: f.cost.protected.moved.value,
    "moved_priv": lambda f: f.cost.privileged.moved.value,
    "fid_priv": lambda f: f.cost.privileged.fidelity,
    "fid_prot": lambda f: f.cost.protected.fidelity,
    "diversity": lambda f: f.cost.diversity_ratio,
    "copies": lambda f: f.cost.copies_after.value,
    "pc_prot": lambda f: f.transformation.pc_protected.value,
    "parity_gap_before": lambda f: f.fairness.baseline.parity_gap.value,
    "parity_gap": lambda f: _decisions(f).parity_gap.value,
    "accuracy_before": lambda f: f.fairness.baseline.accuracy.value,
    "accuracy": lambda f: _decisions(f).accuracy.value,
    "disparate_impact": lambda f: _decisions(f).disparate_impact.value,
}


def headline(findings: Findings) -> dict[str, float | None]:
    figures: dict[str, float | None] = {}
    for name, read in _FIGURES.items():
        try:
            figures[name] = read(findings)
        except AttributeError:  # a part on the way is None: not measured, or undefined
            figures[name] = None
    return figures


def parse_requirement(text: str) -> tuple[str, str, float]:
    found = _REQUIREMENT.fullmatch(text)
    if not found or found[1] not in _FIGURES:
        raise FairmapError(
            f"--require {quoted(text)} is not a figure, a sign and a number, as 'ber>=0.45' is. "
            f"Put it in quotes. The figures are {listed(_FIGURES)}."
        )
    return found[1], found[2], float(found[3].replace(",", "."))


def unmet(findings: Findings, requirements: Sequence[str]) -> list[str]:
    """An undefined figure meets no requirement."""
    figures, failures = headline(findings), []
    for name, sign, bound in map(parse_requirement, requirements):
        value = figures[name]
        if value is None or not _SIGNS[sign](value, bound):
            failures.append(
                f"{name} is {'undefined' if value is None else f'{value:.4f}'}, and must be {sign} {bound:g}"
            )
    return failures

"""The headline figures by name."""

from collections.abc import Callable

from fairmap.auditing.findings import Findings
from fairmap.auditing.metrics.decisions import Rates
from fairmap.auditing.metrics.estimates import Estimate


def _decisions(findings: Findings) -> Rates | None:
    """Those of a model of the original table, on the table as it is now."""
    if findings.fairness is None or findings.protection.after is None:
        return findings.fairness.baseline if findings.fairness else None
    return next(
        (case.rates for case in findings.fairness.use_cases if case.name == "local sanitisation"), None
    )


METRICS: dict[str, Callable[[Findings], float | Estimate | None]] = {
    "chance": lambda f: f.protection.chance,
    "ber_before": lambda f: f.protection.before.ber,
    "ber": lambda f: (f.protection.after or f.protection.before).ber,
    "ber_og": lambda f: f.protection.after_og.ber if f.protection.after_og else None,
    "ber_file": lambda f: f.protection.whole_file.ber,
    "identified": lambda f: f.protection.whole_file.identified,
    "impossible": lambda f: f.impossible.share if f.impossible else None,
    "cells_changed": lambda f: f.cost.all.cells_changed if f.cost else None,
    "moved_prot": lambda f: f.cost.protected.moved if f.cost else None,
    "moved_priv": lambda f: f.cost.privileged.moved if f.cost else None,
    "fid_priv": lambda f: f.cost.privileged.fidelity if f.cost else None,
    "fid_prot": lambda f: f.cost.protected.fidelity if f.cost else None,
    "diversity": lambda f: f.cost.diversity_ratio if f.cost else None,
    "copies": lambda f: f.cost.copies_after if f.cost else None,
    "pc_prot": lambda f: f.transformation.pc_protected if f.transformation else None,
    "parity_gap_before": lambda f: f.fairness.baseline.parity_gap if f.fairness else None,
    "parity_gap": lambda f: rates.parity_gap if (rates := _decisions(f)) else None,
    "accuracy_before": lambda f: f.fairness.baseline.accuracy if f.fairness else None,
    "accuracy": lambda f: rates.accuracy if (rates := _decisions(f)) else None,
    "disparate_impact": lambda f: rates.disparate_impact if (rates := _decisions(f)) else None,
}


def headline(findings: Findings) -> dict[str, float | None]:
    """A figure that was not measured, or is undefined, is None."""
    figures = {name: read(findings) for name, read in METRICS.items()}
    return {
        name: figure.value if isinstance(figure, Estimate) else figure for name, figure in figures.items()
    }

"""The few large figures at the top of a page."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from fairmap.messages import quoted
from fairmap.report.limits import works
from fairmap.report.numbers import amount, impact_ratio, number, percent
from fairmap.report.record import Record
from fairmap.report.verdict import Inference, is_about_rows

_MOST_FIGURES = 4


@dataclass(frozen=True)
class KeyFigure:
    label: str
    value: str
    before: str = ""  # empty if there is nothing to compare the value with


def key_figures(record: Record) -> list[KeyFigure]:
    """Return the most important figures that the audit has, each beside its value before the repair."""
    findings, figures = record.findings, dict(record.findings.headline)
    is_repaired = bool(findings.protection and findings.protection.after) or findings.swaps is not None
    is_repaired |= bool(findings.amounts and findings.amounts.after)
    if findings.protection and findings.protection.after and len(findings.own_decisions) == 1:
        # The mapped table has no new decisions, so the user's model says nothing about the repair.
        figures |= dict.fromkeys(["impact_ratio", "parity_gap", "tpr_gap", "score_auc", "accuracy"])
    ratio = partial(number, places=2)

    def accuracy(error: float) -> str:
        return percent(1 - error)

    def gain(value: float) -> str:
        return percent(max(value, 0))

    # Each row has a label, a format, and the names of the figure and of what it is compared with.
    rows: list[tuple[str, Callable[[float], str], str, str]] = []
    if (chance := figures["chance"]) is not None and is_about_rows(findings):
        lookup = "Accuracy added by looking a person up", gain, "lookup", "lookup_deleted"
        if (
            (found := findings.lookup)
            and found.gain_linked
            and works(found.gain_linked)
            and not works(found.best.gain)
        ):
            lookup = f"Accuracy added by knowing a person's {quoted(found.link)}", gain, "lookup_linked", ""
        # Where a column that was not mapped reveals the group, the title is about the whole file.
        name = "ber" if is_repaired and record.verdict.inference != Inference.FROM_FILE else "ber_file"
        label = f"An attacker guesses the group (chance is {1 - chance:.0%})"
        rows += [
            (label, accuracy, name, "ber_before"),
            lookup,
            ("Statistics that left their intervals", percent, "statistics_missed", ""),
            ("Values changed", percent, "cells_changed", ""),
        ]
    if findings.regression:
        rows += [
            ("Widest gap between the groups' mean predictions", amount, "mean_gap", "mean_gap_before"),
            ("Distance between their predictions, from 0 to 1", ratio, "ks", "ks_before"),
            ("Share of the label's variance explained", percent, "r2", "r2_before"),
        ]
    else:
        rows += [
            (
                "Worst impact ratio (four fifths is the usual limit)",
                impact_ratio,
                "impact_ratio",
                "impact_ratio_before",
            ),
            ("Widest gap in rates, counting small groups too", percent, "parity_gap", "parity_gap_before"),
            ("Bad rate among approvals", percent, "bad_rate", "bad_rate_before"),
            ("Accuracy", percent, "accuracy", "accuracy_before"),
            ("Widest gap in true-positive rates", percent, "tpr_gap", "tpr_gap_before"),
        ]
    shown = [
        KeyFigure(label, written(value), "" if not is_repaired or old is None else written(old))
        for label, written, name, before in rows
        for value, old in [(figures[name], figures.get(before))]
        if value is not None
    ]
    if len(shown) < _MOST_FIGURES - 1:
        shown += [
            KeyFigure("Rows audited", f"{sum(findings.rows):,}"),
            KeyFigure("Groups compared", str(len(findings.groups))),
        ]
    return shown[:_MOST_FIGURES]

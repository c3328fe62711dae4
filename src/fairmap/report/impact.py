"""The audit of decisions as tables of text, and as CSV."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import groupby

from fairmap.auditing.findings import Findings
from fairmap.auditing.metrics.amounts import Amounts
from fairmap.auditing.metrics.estimates import Estimate
from fairmap.auditing.metrics.impact import SMALL_SHARE, CategoryImpact, ImpactTable
from fairmap.messages import listed
from fairmap.report.numbers import amount, number, percent, with_interval
from fairmap.report.tables import Grid

FOUR_FIFTHS = 0.8
NEEDS_GROUP = {True: "yes", False: "no", None: "not known"}
_SURE_P = 0.01  # for a small category to be mentioned, of which there may be many
_MOST_SHIFTS = 20  # the JSON has them all


def decision_tables(findings: Findings) -> list[list[ImpactTable]]:
    """Of the decisions before mapping, and after it if they differ."""
    tables = (table for table in findings.adverse_impact if not table.of_label)
    return [list(own) for _, own in groupby(tables, lambda table: table.subject)]


def against_four_fifths(ratio: Estimate, tables: Sequence[ImpactTable]) -> str:
    """`ratio` is the worst of these tables, in which small categories do not count."""
    is_unsure = ratio.low is not None and ratio.low < FOUR_FIFTHS < (ratio.high or 1)
    if ratio.value < FOUR_FIFTHS:
        return "fail the four-fifths rule" + ", but not surely" * is_unsure
    small = (each for table in tables for each in table.categories if each.small)
    if any(each.ratio and each.ratio.value < FOUR_FIFTHS and (each.p_value or 0) < _SURE_P for each in small):
        return "pass the four-fifths rule, except for a small category"
    return "pass the four-fifths rule" + ", but not surely" * is_unsure


def impact_grid(table: ImpactTable) -> Grid:
    has_scores = table.categories[0].mean_score is not None
    is_weighted = any(each.weighted_count != each.count for each in table.categories)
    header = [" & ".join(table.columns), "Rows", *["Weighted"] * is_weighted, "Rate", "Impact ratio"]
    # Where the chosen group fares best, the impact ratio already compares with it.
    has_reference = table.privileged != table.highest and any(c.ratio_to_privileged for c in table.categories)
    header += [
        *[f"Against {table.privileged}"] * has_reference,
        "p-value",
        "Shortfall",
        *["Score gap", "Lowest ratio"] * has_scores,
    ]
    rows = [
        [
            each.category + " (small)" * each.small,
            f"{each.count:,}",
            *[f"{each.weighted_count:,.0f}"] * is_weighted,
            percent(each.rate),
            "the highest" if each.category == table.highest else with_interval(each.ratio, 2),
            *[
                "the reference"
                if each.category == table.privileged
                else with_interval(each.ratio_to_privileged, 2)
            ]
            * has_reference,
            "" if each.p_value is None else "<0.0001" if each.p_value < 1e-4 else f"{each.p_value:.4f}",
            f"{each.shortfall:,.0f}",
            *[number(each.standardised_difference, 2), number(_lowest_ratio(each), 2)] * has_scores,
        ]
        for each in table.categories
    ]
    note = f"Unknown, since {' or '.join(table.columns)} is blank: {table.unknown:,} rows."
    note += f" Others with no value: {table.undecided:,}." * bool(table.undecided)
    note += f" Nobody in {listed(table.unrated)} has one." * bool(table.unrated)
    note += (
        " The score gap is in standard deviations, and the lowest ratio is over all cut-offs." * has_scores
    )
    if any(each.small for each in table.categories):
        note += f" A small category has under {SMALL_SHARE:.0%} of the people."
    return Grid(f"Adverse impact of {table.subject}", header, rows, note=note)


def _lowest_ratio(category: CategoryImpact) -> float | None:
    return min((ratio for ratio in category.ratio_by_share or [] if ratio is not None), default=None)


def impact_csv(tables: Sequence[ImpactTable]) -> str:
    rows = [
        {
            "subject": _as_text(table.subject.replace("'", "")),
            "sensitive": _as_text(" & ".join(table.columns)),
            "category": _as_text(each.category),
            "count": each.count,
            "weighted_count": each.weighted_count,
            "favoured": each.favoured,
            "rate": each.rate,
            "highest": _as_text(table.highest),
            "impact_ratio": each.ratio and each.ratio.value,
            "ratio_low": each.ratio and each.ratio.low,
            "ratio_high": each.ratio and each.ratio.high,
            "p_value": each.p_value,
            "shortfall": each.shortfall,
            "small": each.small,
            "unknown": table.unknown,
            "undecided": table.undecided,
            "mean_score": each.mean_score,
            "standardised_difference": each.standardised_difference,
            "lowest_ratio": _lowest_ratio(each),
            "ratio_to_privileged": each.ratio_to_privileged and each.ratio_to_privileged.value,
        }
        for table in tables
        for each in table.categories
    ]
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _as_text(cell: str) -> str:
    """A spreadsheet would run it as a formula."""
    return "'" * cell.startswith(("=", "+", "-", "@", "\t", "\r")) + cell


def alternatives(findings: Findings) -> Iterator[Grid]:
    if findings.alternatives:
        yield Grid(
            "Alternatives",
            ["Model", "Needs the group to decide", "AUC", "Worst impact ratio"],
            [
                [
                    f"{k}. {each.name}",
                    NEEDS_GROUP[each.needs_group],
                    number(each.auc),
                    with_interval(each.impact_ratio),
                ]
                for k, each in enumerate(findings.alternatives, 1)
            ],
            words=2,
        )


def amounts(found: Amounts) -> Grid:
    versions = {
        "The original label": found.label,
        "The mapped label": found.written_label,
        "A model of the original table": found.before,
        "A model of the mapped table": found.after,
    }
    rows = [
        [
            *(["", ""] if k else [name, "" if gaps.r2 is None else number(gaps.r2)]),
            group.group,
            amount(group.mean),
            *([amount(group.mean_gap, signed=True), number(group.ks)] if k else ["the reference", ""]),
        ]
        for name, gaps in versions.items()
        if gaps
        for k, group in enumerate(gaps.groups)
    ]
    return Grid("A numeric label", ["", "R²", "Group", "Mean", "Gap in means", "KS distance"], rows, words=3)


def shifts(findings: Findings) -> Iterator[Grid]:
    if findings.shifts:
        yield Grid(
            "What has shifted since the map was fitted",
            ["Group", "Column", "Figure", "Then", "Now", "Distance"],
            [
                [s.group, s.column, s.what, s.before, s.after, number(s.distance, 2)]
                for s in findings.shifts[:_MOST_SHIFTS]
            ],
            words=3,
        )

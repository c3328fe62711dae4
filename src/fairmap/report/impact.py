"""Tables about the fairness of decisions: adverse impact (also as CSV), alternatives, numeric labels and shifts."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from functools import partial

from fairmap.auditing.findings import Findings, OwnDecisions
from fairmap.auditing.metrics.amounts import Amounts
from fairmap.auditing.metrics.impact import SMALL_SHARE, CategoryImpact, ImpactTable
from fairmap.messages import listed, quoted
from fairmap.report.grid import Grid
from fairmap.report.numbers import amount, in_brackets, number, percent, with_interval
from fairmap.report.probabilities import ASSUMPTIONS

NEEDS_GROUP = {True: "yes", False: "no", None: "not known"}
_MOST_SHIFTS = 20  # rows in the table of shifts; the JSON report has them all


def impact_grid(table: ImpactTable) -> Grid:
    """Lay out one adverse-impact table, with a row for each category and only the columns that apply to it."""
    has_scores = table.categories[0].mean_score is not None
    is_weighted = any(category.weighted_count != category.count for category in table.categories)
    # If the privileged group has the highest rate, the impact ratio is already the comparison with that group.
    has_reference = table.privileged != table.highest and any(
        category.ratio_to_privileged for category in table.categories
    )

    header = [" & ".join(table.columns), "Rows"]
    is_estimated = table.categories[0].rate_weighted is not None
    if is_weighted:
        header.append("Expected rows" if is_estimated else "Weighted rows")
    header += (
        ["Rate, linear", "Ratio, linear", "Rate, weighted", "Ratio, weighted"]
        if is_estimated
        else ["Rate", "Impact ratio"]
    )
    if has_reference:
        header.append(f"Against {table.privileged}")
    header += ["p-value", "Shortfall"]
    if has_scores:
        header += ["Score gap", "Lowest ratio"]

    rows = []
    for category in table.categories:
        name = category.category
        row = [f"{name} (small)" if category.small else name, f"{category.count:,}"]
        if is_weighted:
            row.append(f"{category.weighted_count:,.0f}")
        row.append(percent(category.rate))
        row.append("the highest" if name == table.highest else with_interval(category.ratio, 2))
        if is_estimated:
            row += [
                percent(category.rate_weighted),
                "" if name == table.highest else with_interval(category.ratio_weighted, 2),
            ]
        if has_reference:
            is_reference = name == table.privileged
            row.append("the reference" if is_reference else with_interval(category.ratio_to_privileged, 2))
        row += [_p_value(category.p_value), f"{category.shortfall:,.0f}"]
        if has_scores:
            row += [number(category.standardised_difference, 2), number(_lowest_ratio(category), 2)]
        rows.append(row)

    notes = [f"Rows left out because {' or '.join(table.columns)} is blank: {table.unknown:,}."]
    if is_estimated:
        notes = [
            f"Rows without probabilities: {table.unknown:,}. The numbers of rows are expected ones.",
            ASSUMPTIONS,
        ]
    outcome = "label" if table.of_label else "decision"
    if table.undecided:
        notes.append(f"Other rows left out because they have no {outcome}: {table.undecided:,}.")
    if table.unrated:
        notes.append(f"Nobody in {listed(table.unrated)} has a {outcome}.")
    if has_scores:
        notes.append(
            "The score gap is the mean score minus that of the category with the highest rate, in standard "
            "deviations. The lowest ratio is the worst impact ratio at any cut-off from 5% to 95% approved."
        )
    if any(category.small for category in table.categories):
        notes.append(f"A category is marked small if it has under {SMALL_SHARE:.0%} of the people.")
    return Grid(f"Adverse impact of {table.subject}", header, rows, note=" ".join(notes))


def _p_value(p_value: float | None) -> str:
    if p_value is None:
        return ""
    return "<0.0001" if p_value < 1e-4 else f"{p_value:.4f}"


def _lowest_ratio(category: CategoryImpact) -> float | None:
    return min((ratio for ratio in category.ratio_by_share or [] if ratio is not None), default=None)


def impact_csv(tables: Sequence[ImpactTable]) -> str:
    """Return the adverse-impact tables as one CSV text, with a row for each category of each table."""
    rows = [
        {
            "subject": _as_text(table.subject.replace("'", "")),
            "sensitive": _as_text(" & ".join(table.columns)),
            "category": _as_text(category.category),
            "count": category.count,
            "weighted_count": category.weighted_count,
            "favoured": category.favoured,
            "rate": category.rate,
            "highest": _as_text(table.highest),
            "impact_ratio": category.ratio and category.ratio.value,
            "ratio_low": category.ratio and category.ratio.low,
            "ratio_high": category.ratio and category.ratio.high,
            "p_value": category.p_value,
            "shortfall": category.shortfall,
            "small": category.small,
            "unknown": table.unknown,
            "undecided": table.undecided,
            "mean_score": category.mean_score,
            "standardised_difference": category.standardised_difference,
            "lowest_ratio": _lowest_ratio(category),
            "ratio_to_privileged": category.ratio_to_privileged and category.ratio_to_privileged.value,
            **_weighted_estimates(category),
        }
        for table in tables
        for category in table.categories
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _weighted_estimates(category: CategoryImpact) -> dict[str, float | None]:
    """Return the further columns of the CSV for groups that are known as probabilities."""
    if category.rate_weighted is None:
        return {}
    value, low, high = astuple(category.ratio_weighted) if category.ratio_weighted else (None,) * 3
    ends = {"ratio_weighted_low": low, "ratio_weighted_high": high}
    return {"rate_weighted": category.rate_weighted, "impact_ratio_weighted": value, **ends}


def _as_text(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    return "'" + cell if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def alternatives(findings: Findings) -> Iterator[Grid]:
    """Yield the table of less discriminatory alternatives, if any were measured.

    Each row has a number, and the chart marks that alternative's point with the same number.
    """
    if findings.alternatives:
        yield Grid(
            "Alternative models",
            ["Model", "Needs the group", "Meets", "Accuracy", "AUC", "Worst impact ratio"],
            [
                [
                    f"{k}. {alternative.name}",
                    NEEDS_GROUP[alternative.needs_group],
                    "not known"
                    if alternative.judged_by == "nothing"
                    else "no"
                    if alternative.unmet
                    else "yes",
                    number(alternative.accuracy),
                    number(alternative.auc),
                    with_interval(alternative.impact_ratio)
                    + (", in known rows" if alternative.judged_by == "known rows" else ""),
                ]
                for k, alternative in enumerate(findings.alternatives, 1)
            ],
            words=3,
            note=" ".join(
                [
                    "Meets: whether the held-out decisions meet "
                    f"{' and '.join(findings.alternatives[0].requirements)}.",
                    *(
                        f"Number {k}: {alternative.why_unmet}"
                        for k, alternative in enumerate(findings.alternatives, 1)
                        if alternative.why_unmet and alternative.kind in ("score", "decision")
                    ),
                ]
            ),
        )


def error_rates(model: OwnDecisions) -> Iterator[Grid]:
    """Yield the table of each group's error rates, and their gaps from the privileged group's, if there is a label."""
    if model.rates.accuracy and not model.classes:
        yield Grid(
            f"Error rates of {model.subject}",
            ["Group", "True-positive rate", "Gap", "False-positive rate", "Gap"],
            [
                [
                    group.group,
                    number(group.true_positive_rate),
                    with_interval(group.true_positive_gap) if g else "the reference",
                    number(group.false_positive_rate),
                    with_interval(group.false_positive_gap) if g else "the reference",
                ]
                for g, group in enumerate(model.rates.groups)
                if group.rows
            ],
        )


def amounts(measured: Amounts) -> Grid:
    """Lay out each group's mean and its distance from the privileged group, for a numeric label and its predictions."""
    versions = {
        "The original label": measured.label,
        "The mapped label": measured.written_label,
        "Predictions from the original table": measured.before,
        "Predictions from the mapped table": measured.after,
    }
    # The privileged group comes first (k == 0). Its row carries the version's name and R², and has no gaps.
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
    return Grid(
        "A numeric label and its predictions, by group",
        ["", "R²", "Group", "Mean", "Gap in means", "KS distance"],
        rows,
        words=3,
    )


def own_amounts(findings: Findings) -> Iterator[Grid]:
    """Yield a table of each group's predictions and errors for the user's regression, and one more after a repair."""
    if not (measured := findings.amounts) or not measured.score:
        return
    labels = {group.group: group.mean for group in measured.label.groups}
    signed = partial(amount, signed=True)
    for when, gaps in (("", measured.before), (", after the repair", measured.after)):
        if gaps:
            yield Grid(
                f"The predictions in {quoted(measured.score)}{when}",
                [
                    "Group",
                    "Rows",
                    "Mean label",
                    "Mean prediction",
                    "Mean error",
                    "Mean absolute error",
                    "KS distance",
                ],
                [
                    [
                        group.group,
                        f"{group.rows:,}",
                        amount(labels.get(group.group)),
                        in_brackets(group.mean_with_interval, amount),
                        in_brackets(group.mean_error, signed),
                        in_brackets(group.mean_absolute_error, amount),
                        number(group.ks) if k else "the reference",
                    ]
                    for k, group in enumerate(gaps.groups)
                ],
                note="The figures are linear estimates from the group probabilities."
                if findings.probabilities
                else "",
            )


def shifts(findings: Findings) -> Iterator[Grid]:
    """Yield the table of the largest shifts since the map was fitted, if there are any."""
    if findings.shifts:
        yield Grid(
            "What has shifted since the map was fitted",
            ["Group", "Column", "Statistic", "When fitted", "Now", "Distance"],
            [
                [shift.group, shift.column, shift.what, shift.before, shift.after, number(shift.distance, 2)]
                for shift in findings.shifts[:_MOST_SHIFTS]
            ],
            words=3,
        )

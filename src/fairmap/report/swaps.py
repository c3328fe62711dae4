"""What a report says about the swap set: the people whose decision a repair changes."""

from collections.abc import Iterator

from fairmap.auditing.findings import Findings
from fairmap.auditing.metrics.swaps import Swapped
from fairmap.report.grid import Grid
from fairmap.report.numbers import amount, in_brackets, of, percent
from fairmap.report.record import Record
from fairmap.table.people import RARE_BELOW


def swap_sentences(record: Record) -> Iterator[str]:
    """Say how many decisions the repair changes, at what cost in bad outcomes, and how large and steady it is."""
    findings, method = record.findings, record.context.method
    if not (swaps := findings.swaps):
        return
    gained, lost = swaps.everyone.newly_approved, swaps.everyone.newly_declined
    if not findings.regression:
        yield (
            f"Of {swaps.everyone.rows:,} decisions, the repair turns {gained.rows:,} into approvals and {lost.rows:,} "
            "into declines."
        )
    if gained.bad_rate and lost.bad_rate and not swaps.lacks_outcomes:
        yield (
            f"The bad rate is {percent(gained.bad_rate)} among the newly approved, and {percent(lost.bad_rate)} among "
            "the newly declined."
        )
    if swaps.bad_rate_before and swaps.bad_rate:
        yield f"The bad rate of all approvals goes from {percent(swaps.bad_rate_before)} to {percent(swaps.bad_rate)}."
    if swaps.largest_score_change is not None:
        yield (
            f"The largest adjustment of a score is {amount(swaps.largest_score_change)}, and nobody's rank moves past "
            f"more than {percent(swaps.largest_rank_change)} of the people."
        )
    if (changed := method.get("changed_on_refit")) is not None:
        declines = method.get("declines_changed_on_refit")
        of_declines = "" if declines is None else f", and so do {percent(declines)} of the declines"
        yield f"When the repair is fitted again, {percent(changed)} of the decisions change{of_declines}."


def swap_grids(findings: Findings) -> Iterator[Grid]:
    """Yield the table of the newly approved and the newly declined, overall and by group, if a decision changed."""
    if not (swaps := findings.swaps):
        return
    rows = [
        [group.group, change, of(swapped.rows, group.rows), *_figures(swapped)]
        for group in (swaps.everyone, *swaps.groups)
        for change, swapped in (("approved", group.newly_approved), ("declined", group.newly_declined))
        if swapped.rows
    ]
    if not rows:
        return
    header = [
        "Group",
        "Newly",
        "Rows",
        "Lowest score",
        "Mean score",
        "Highest score",
        "With an outcome",
        "Bad rate",
    ]
    # The columns of scores or of outcomes are left out if the table has none.
    filled = [k for k in range(len(header)) if any(row[k] for row in rows)]
    note = f"Scores are those before the repair. Under {RARE_BELOW} rows are only counted."
    if findings.probabilities:
        note += (
            " Each person counts towards each group by their probability, so the groups' figures are blurred, and look "
            "more alike than they are."
        )
    yield Grid(
        "The swap set", [header[k] for k in filled], [[row[k] for k in filled] for row in rows], 2, note
    )


def _figures(swapped: Swapped) -> list[str]:
    scores = swapped.lowest_score, swapped.mean_score, swapped.highest_score
    return [
        *("" if score is None else amount(score) for score in scores),
        # The count is worth a column only where some outcomes are missing.
        f"{swapped.labelled:,}" if swapped.bad_rate and swapped.labelled != swapped.rows else "",
        in_brackets(swapped.bad_rate, percent) if swapped.bad_rate else "",
    ]

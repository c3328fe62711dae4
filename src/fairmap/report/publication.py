"""The parts of a report that only `run` has: how the table was made, and which of its statistics changed."""

from collections.abc import Iterator

from fairmap.auditing.metrics.distortions import Distortion
from fairmap.messages import listed
from fairmap.methods.registry import POPULATION
from fairmap.report.context import MATCHING
from fairmap.report.grid import Grid
from fairmap.report.numbers import amount, of, percent
from fairmap.report.record import Record


def way_and_cost(record: Record) -> str:
    """Return two sentences: how `run` made the table and why, and what that cost. For an audit, return ""."""
    if (publication := record.context.publication) is None:
        return ""
    replaced = (
        f" Text that under five people share was first replaced in {listed(publication.rare_text)}."
        if publication.rare_text
        else ""
    )
    if publication.way == POPULATION:
        return (
            "Everyone was given a new row, which was made from the whole population without reading "
            f"{listed(record.context.sensitive)}. There is no map for later rows.{replaced}"
        )
    if publication.fallback_reason:
        way = f"The sequential map {publication.fallback_reason}, so fairmap fell back to exact matching."
    elif publication.way == MATCHING:
        way = "The table was made by exact matching, since you chose the certified method."
    elif record.verdict.failures:
        way = f"The {publication.way} map made a table that did not pass the audit."
    elif publication.way == "sequential" and record.findings.exposure:
        has_caveat = record.verdict.level == "fail" or record.verdict.has("unrealistic")
        way = "The table was made by the sequential map" + (
            "." if has_caveat else ", which passed the audit."
        )
    else:
        way = f"The table was made by the {publication.way} map, with the settings that you chose."
    is_sample = publication.counted_rows < record.context.table_rows
    subject = f"In a sample of {publication.counted_rows:,} rows, that" if is_sample else "That"
    return (
        f"{way} {subject} changed "
        f"{of(publication.privileged_rows_changed, publication.privileged_rows)} privileged rows and left "
        f"{publication.distinct_rows:,} distinct rows where there were {publication.distinct_rows_before:,}, and "
        f"{'the' if publication.map_saved else 'no'} map for later rows was saved.{replaced}"
    )


def distortions(record: Record, most: int) -> Iterator[Grid]:
    """Yield a table of the `most` means and shares that publishing changed the most, if any changed."""
    if not (changes := record.findings.distortions):
        return
    context = record.context
    rows = "weighted rows" if context.settings.get("weight") else "rows"
    notes = [f"For a mean, the total is the column's sum. For a share, it is the number of {rows}."]
    if len(changes) > most:
        notes.append(f"The JSON report lists all {len(changes):,} changes.")
    if context.publication and context.publication.is_estimated:
        notes.append("The figures are estimated from a sample of the file.")
    yield Grid(
        "Statistics that differ between the original and the published table, the largest change first",
        ["Column", "Statistic", "Before", "After", "Total before", "Total after"],
        list(map(_row, changes[:most])),
        words=2,
        note=" ".join(notes),
    )


def _row(change: Distortion) -> list[str]:
    """Format one changed statistic as a row of the table."""

    def written(value: float | str) -> str:
        if isinstance(value, str):  # a mean date or time is already text
            return value
        return amount(value) if change.category is None else percent(value)

    totals = ("" if total is None else amount(total) for total in (change.total_before, change.total_after))
    statistic = "mean" if change.category is None else f"share of {change.category}"
    return [change.column, statistic, written(change.before), written(change.after), *totals]

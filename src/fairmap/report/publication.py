"""What `run` did to make its table, and what a reader of that table will get wrong."""

from collections.abc import Iterator

from fairmap.auditing.metrics.distortions import Distortion
from fairmap.report.flags import objections
from fairmap.report.numbers import amount, of, percent
from fairmap.report.record import MATCHING, ReportContent
from fairmap.report.tables import Grid


def way_and_cost(record: ReportContent) -> str:
    """Two sentences: which way was taken and why, and what it cost. They are empty for an audit."""
    if (publication := record.context.publication) is None:
        return ""
    if publication.fallback_reason:
        way = f"The sequential map {publication.fallback_reason}, so fairmap fell back to exact matching."
    elif publication.way == MATCHING:
        way = "The table was made by exact matching, since you chose the certified method."
    elif publication.way == "sequential" and record.findings.exposure and not objections(record):
        way = "The table was made by the sequential map, which passed the audit."
    else:
        way = f"The table was made by the {publication.way} map, as your settings ask."
    is_sample = publication.counted_rows < record.context.table_rows
    return (
        f"{way} {f'In a sample of {publication.counted_rows:,} rows, that' if is_sample else 'That'} changed "
        f"{of(publication.privileged_rows_changed, publication.privileged_rows)} privileged rows and left "
        f"{publication.distinct_rows:,} distinct rows where there were {publication.distinct_rows_before:,}, and "
        f"{'the' if publication.map_saved else 'no'} map for later rows was saved."
    )


def distortions(record: ReportContent, most: int) -> Iterator[Grid]:
    """The `most` largest changes."""
    if not (changes := record.findings.distortions):
        return
    context = record.context
    notes = [f"The total of a share counts {'weighted ' * bool(context.settings.get('weight'))}rows."]
    if len(changes) > most:
        notes.append(f"The JSON report lists all {len(changes):,} changes.")
    if context.publication and context.publication.is_estimated:
        notes.append("The figures are estimated from a sample of the file.")
    yield Grid(
        "What a reader of the published table will get wrong, the largest change first",
        ["Column", "Statistic", "Before", "After", "Total before", "Total after"],
        list(map(_row, changes[:most])),
        words=2,
        note=" ".join(notes),
    )


def _row(change: Distortion) -> list[str]:
    def written(value: float | str) -> str:
        return (
            value if isinstance(value, str) else amount(value) if change.category is None else percent(value)
        )

    totals = ("" if total is None else amount(total) for total in (change.total_before, change.total_after))
    statistic = "mean" if change.category is None else f"share of {change.category}"
    return [change.column, statistic, written(change.before), written(change.after), *totals]

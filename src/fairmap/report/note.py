"""`note.md`, which goes out with a published table and tells its readers what they may conclude."""

import re
from collections.abc import Iterator

from fairmap.messages import listed, quoted
from fairmap.methods.registry import POPULATION
from fairmap.report.context import MATCHING, Publication
from fairmap.report.readers import missed_by_kind
from fairmap.report.record import Record
from fairmap.table.columns import OTHER_TEXT


def note(record: Record, publication: Publication, file_name: str) -> str:
    """Return the note as Markdown. It holds no value of any person, and does not say how the groups differ."""
    lines = "".join(f"- {_as_text(line)}\n" for line in _lines(record, publication))
    return f"# Before you use {file_name}\n\n{lines}"


def _lines(record: Record, publication: Publication) -> Iterator[str]:
    context, statistics = record.context, record.findings.statistics
    has_new_rows = publication.way == POPULATION
    how = "The rows were made anew from the whole table" if has_new_rows else "Rows were changed"
    yield f"{how}, to hide {listed(context.sensitive)}. The audit's result: {record.verdict.title}."
    if statistics and statistics.share is not None:
        yield f"Compared with the original, {missed_by_kind(statistics)} lie outside their 95% intervals."
    if has_new_rows:
        yield (
            "You may estimate the population's means, shares, quantiles, correlations and linear regressions. "
            "Interactions and small subgroups are kept less well, so confirm such a finding on the original."
        )
    else:
        target = (
            "an average of the groups"
            if context.method.get("target") == "barycenter"
            else "one of the groups"
        )
        yield (
            f"You may train and compare models. The rows describe {target}, so do not quote their statistics as the "
            "population's."
        )
    roles = (context.settings.get(role, []) for role in ("keep", "fixed"))
    if unchanged := [name for names in roles for name in names]:
        yield f"{listed(unchanged)} stayed with each person, unchanged."
    yield (
        "You may not conclude anything about a person from a row, or compare the hidden groups, even through a column "
        "that stands in for them."
    )
    repeats = publication.way == MATCHING or publication.distinct_rows < publication.distinct_rows_before / 2
    counts = f" Here {publication.counted_rows:,} rows hold only {publication.distinct_rows:,} distinct ones."
    yield (
        "Standard errors are too small where rows repeat, because a copy is no new observation. They also leave out "
        f"the noise of the repair.{counts if repeats else ''}"
    )
    if publication.rare_text:
        yield f"{quoted(OTHER_TEXT)} stands for any text that under five people shared."


def _as_text(line: str) -> str:
    """Escape whatever Markdown would read as markup, since the line may quote the names of columns."""
    return re.sub(r"([\\`*_\[\]<>&~|$])", r"\\\1", line)

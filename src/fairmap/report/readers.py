"""What the written table gives its two kinds of reader: one who knows some of the people, and an analyst."""

from collections.abc import Iterator

from fairmap.auditing.findings import Findings
from fairmap.auditing.metrics.statistics import KINDS, Usefulness
from fairmap.messages import listed, quoted
from fairmap.report.grid import Grid
from fairmap.report.limits import works
from fairmap.report.numbers import amount, number, of, percent, points, with_interval


def neighbour(findings: Findings) -> Iterator[str]:
    """Describe the look-up attack, and count the published rows that are exact copies of one person's record.

    The attacker's gain in accuracy is compared with its gain if the sensitive column were only deleted.
    """
    if lookup := findings.lookup:
        best = lookup.best
        is_noise = best.gain.value >= 0.005 and not works(best.gain)
        yield (
            f"Without the file, someone who knows a person's {listed(best.known)} guesses rightly whether they are "
            f"privileged {percent(best.accuracy_of_facts)} of the time. Searching the file adds "
            f"{points(best.gain)}{', which chance could explain' if is_noise else ''}."
        )
        if findings.cost:
            yield f"If the sensitive column were only deleted, a search would add {points(lookup.gain_deleted)}."
        if lookup.gain_linked:
            yield f"Finding the person's row by {quoted(lookup.link)} adds {points(lookup.gain_linked)}."
    if copies := findings.real_copies:
        yield (
            f"{of(copies.rows, copies.of)} written rows equal one person's real row, where chance would give "
            f"{copies.by_chance:,}."
        )


def missed_by_kind(statistics: Usefulness) -> str:
    """Count the missed statistics, as in "0 of 12 means and shares, 3 of 50 correlations and ..."."""
    names = dict(zip(KINDS, ("means and shares", "correlations", "regression coefficients"), strict=True))
    *first, last = (
        f"{of(statistics.missed[kind], count)} {names[kind]} ({percent(statistics.missed[kind] / count)})"
        for kind, count in statistics.checked.items()
        if count
    )
    return f"{', '.join(first)} and {last}" if first else last


def analyst(findings: Findings) -> Iterator[str]:
    """Say how many statistics left their intervals, and name the worst."""
    if (statistics := findings.statistics) and statistics.share is not None:
        yield f"In the written table, {missed_by_kind(statistics)} lie outside the original's 95% intervals."
        for worst in statistics.worst[:1]:
            yield (
                f"The worst is the {worst.kind.removesuffix('s')} of {worst.name}, which goes from "
                f"{amount(worst.before)} to {amount(worst.after)}."
            )


def lookup_grids(findings: Findings) -> Iterator[Grid]:
    if lookup := findings.lookup:
        linked = [f"Added by the row with their {quoted(lookup.link)}"] if lookup.gain_linked else []
        yield Grid(
            "Looking a person up: balanced accuracy in telling privileged people from others",
            [
                "Known columns",
                "From the facts alone",
                "Added by this file",
                "Added if the column were only deleted",
                *linked,
            ],
            [
                [
                    ", ".join(search.known),
                    number(search.accuracy_of_facts),
                    *map(with_interval, filter(None, (search.gain, search.gain_deleted, search.gain_linked))),
                ]
                for search in lookup.searches
            ],
        )


def missed_grids(findings: Findings) -> Iterator[Grid]:
    """Yield a table of the statistics that lie furthest outside their intervals, if any do."""
    if findings.statistics and (worst := findings.statistics.worst):
        yield Grid(
            "The statistics that left their intervals by the most",
            ["Statistic", "Of", "Original", "Its 95% interval", "Written"],
            [
                [
                    s.kind.removesuffix("s"),
                    s.name,
                    amount(s.before),
                    f"{amount(s.before - s.margin)} to {amount(s.before + s.margin)}",
                    amount(s.after),
                ]
                for s in worst
            ],
            words=2,
        )

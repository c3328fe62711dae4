"""Show the terms of a score's correction, as a table."""

from collections.abc import Iterator, Sequence

from fairmap.report.grid import Grid
from fairmap.transport.correction_terms import CorrectionTerm


def correction_grids(terms: Sequence[CorrectionTerm]) -> Iterator[Grid]:
    """Yield one table that lists what each range or category of each column adds to the score, if anything does."""
    rows = [
        ["" if k else term.column, case, f"{amount:+.10g}" if amount else "0"]
        for term in terms
        for k, (case, amount) in enumerate(zip(term.cases, term.amounts, strict=True))
    ]
    if rows:
        yield Grid("What is added to the score", ["Column", "Value", "Amount"], rows, words=2)

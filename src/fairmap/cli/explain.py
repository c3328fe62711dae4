"""`fairmap explain`: say what a map did to one row of a table, and why."""

from typing import Annotated

import typer

from fairmap.cli.console import show
from fairmap.cli.options import FileOptions, MapFile, TableFile
from fairmap.messages import FairmapError


def explain(
    map_file: MapFile,
    table: TableFile,
    row: Annotated[int, typer.Option(min=1, metavar="N", help="The data row to explain. The first is 1.")],
    files: FileOptions,
) -> None:
    """Show what `apply` changes in one row, and which columns drive each change.

    Example: fairmap explain decision.fairmap applicants.csv --row 12
    """
    from fairmap.files.formats import open_table
    from fairmap.storage.mapfile import read_map
    from fairmap.transport.explanation import explain_record
    from fairmap.transport.table_mapper import TableMapper

    mapper, rows = TableMapper(read_map(map_file), **files.settings(), allow_drift=True), 0
    for chunk in open_table(table, files.reading()).chunks():
        if row <= rows + len(chunk):
            show(explain_record(mapper, chunk, row - rows - 1, by_index=True).to_text())
            return
        rows += len(chunk)
    raise FairmapError(f"There is no data row {row:,}, since the table has {rows:,}.")

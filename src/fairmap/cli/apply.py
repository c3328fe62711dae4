"""`fairmap apply`: map a table with a saved map."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fairmap.cli.console import wrote
from fairmap.cli.options import (
    AMOUNT,
    PARTIAL,
    FileOptions,
    Force,
    MapFile,
    Scheduler,
    Settings,
    Workers,
    given,
    parse_settings,
)


def apply(
    map_file: MapFile,
    table: Annotated[
        Path,
        typer.Argument(help="The table to map: a file, a Parquet folder, or - for JSON Lines on stdin."),
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="Where to write. The file extension sets the format, and - writes JSON Lines to stdout.",
        ),
    ],
    files: FileOptions,
    keep_sensitive: Annotated[
        bool, typer.Option("--keep-sensitive", help="Write the sensitive columns too.")
    ] = False,
    allow_drift: Annotated[
        bool, typer.Option("--allow-drift", help="Map the table even if it is unlike the training table.")
    ] = False,
    amount: Annotated[float | None, AMOUNT] = None,
    partial: Annotated[str | None, PARTIAL] = None,
    settings: Settings = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    force: Force = False,
) -> None:
    """Map a table with a saved map. The rows of a file keep their order.

    Example: fairmap apply people.fairmap new.csv -o fair.csv
    """
    from fairmap.storage.mapfile import read_map
    from fairmap.transport.table_mapper import TableMapper
    from fairmap.workflows.apply import apply_to_file

    choices: dict[str, Any] = files.settings() | {
        "keep_sensitive": keep_sensitive,
        "allow_drift": allow_drift,
    }
    changes = given(amount=amount, partial=partial) | parse_settings(settings)
    if changes:
        # Only changing a setting needs the estimator, and with it scikit-learn, which is slow to import.
        from fairmap.methods.registry import load

        mapper = load(map_file).adjusted(**choices | changes).mapper()
    else:
        mapper = TableMapper(read_map(map_file), **choices)
    cluster = given(workers=workers, scheduler=scheduler)
    apply_to_file(
        mapper, table, output, reading=files.reading(), protected=[map_file], force=force, **cluster
    )
    if output != Path("-"):
        wrote([output])

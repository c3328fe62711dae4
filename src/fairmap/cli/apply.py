from pathlib import Path
from typing import Annotated, Any

import typer

from fairmap.cli.console import wrote
from fairmap.cli.options import (
    AMOUNT,
    PARTIAL,
    FileOptions,
    Force,
    Scheduler,
    Settings,
    Workers,
    given,
    parse_settings,
)


def apply(
    map_file: Annotated[Path, typer.Argument(metavar="MAP", help="A file written by `fit` or `run`.")],
    table: Annotated[Path, typer.Argument(help="A table, a folder of Parquet files, or - for JSON Lines.")],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="OUT", help="Its ending sets the format; - is JSON Lines."),
    ],
    files: FileOptions,
    keep_sensitive: Annotated[
        bool, typer.Option("--keep-sensitive", help="Write the sensitive columns too.")
    ] = False,
    allow_drift: Annotated[
        bool, typer.Option("--allow-drift", help="Map a table unlike the fitted one.")
    ] = False,
    amount: Annotated[float | None, AMOUNT] = None,
    partial: Annotated[str | None, PARTIAL] = None,
    settings: Settings = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    force: Force = False,
) -> None:
    """Map a table's rows with a saved map. They keep their order.

    Example: fairmap apply people.fairmap new.csv -o fair.csv
    """
    from fairmap.storage.mapfile import read_map
    from fairmap.transport.table_mapper import TableMapper
    from fairmap.workflows.apply import apply_to_file

    choices: dict[str, Any] = files.settings() | {
        "keep_sensitive": keep_sensitive,
        "allow_drift": allow_drift,
    }
    if changes := given(amount=amount, partial=partial) | parse_settings(settings):
        from fairmap.methods.registry import load  # scikit-learn is slow to import

        mapper = load(map_file).adjusted(**changes | choices).mapper()
    else:
        mapper = TableMapper(read_map(map_file), **choices)
    cluster = given(workers=workers, scheduler=scheduler)
    apply_to_file(
        mapper, table, output, reading=files.reading(), protected=[map_file], force=force, **cluster
    )
    if output != Path("-"):
        wrote([output])

"""The commands that write or read a map file: `fit`, `apply`, `explain`, `export` and `inspect`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fairmap.cli.console import print_message, show, wrote
from fairmap.cli.options import (
    AMOUNT,
    PARTIAL,
    FileOptions,
    Force,
    MapFile,
    MethodOptions,
    RoleOptions,
    Scheduler,
    Settings,
    TableFile,
    Words,
    Workers,
    given,
    mapping,
    parse_settings,
)
from fairmap.messages import FairmapError, notice


def fit(
    table: TableFile,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MAP", help="The map file to write.")],
    roles: RoleOptions,
    method: MethodOptions,
    files: FileOptions,
    approve: Annotated[
        float | None, mapping("0..1", "For --method decision: the share of people to approve.")
    ] = None,
    force: Force = False,
) -> None:
    """Fit a map to a table, and save it for `fairmap apply`.

    If a decision repair cannot meet its criterion, no map is written and the exit status is 1.

    Example: fairmap fit people.csv --sensitive sex --privileged Male --label hired -o people.fairmap
    """
    from fairmap.files.atomic import claiming
    from fairmap.files.formats import open_table
    from fairmap.table.sampling import draw_sample

    unfitted = method.build(roles, files, approve)
    unfitted.check_saveable()
    with claiming([output], [table], force=force):
        sample = draw_sample(open_table(table, files.reading()).chunks(), unfitted.get_params())
        if len(sample.frame) < sample.table_rows:
            notice(f"Fitting on a sample of {len(sample.frame):,} of the {sample.table_rows:,} rows.")
        fitted = unfitted.fit(sample.frame)
        if getattr(fitted, "unmet_", None):
            print_message("No map is written, because the repair does not meet its criterion.")
            raise typer.Exit(1)
        fitted.save(output)
    wrote([output])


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


def explain(
    map_file: MapFile,
    table: TableFile,
    row: Annotated[int, typer.Option(min=1, metavar="N", help="The data row to explain. The first is 1.")],
    files: FileOptions,
) -> None:
    """Show what `apply` changes in one row, and which columns drive each change.

    For a decision repair, also show whether the model or the correction decided, and rank the reasons for a decline.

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


def export(
    map_file: MapFile,
    sql: Annotated[
        str,
        typer.Option(
            metavar="DIALECT",
            help="The database. The tested ones are duckdb, mysql (on MariaDB), postgres and sqlite.",
        ),
    ],
    table: Annotated[
        str, typer.Option(metavar="NAME", help="The table or view to select from, such as risk.loans.")
    ],
    column: Annotated[
        Words,
        typer.Option(
            metavar="COL", help="A column to select. By default, those that `apply` writes but the label."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write the query here, instead of printing it."),
    ] = None,
    force: Force = False,
) -> None:
    """Write a decision repair or a score repair as a SELECT that gives what `apply` gives.

    Example: fairmap export decision.fairmap --sql postgres --table applicants -o decide.sql
    """
    from fairmap.files.atomic import claiming, replacing
    from fairmap.methods.registry import load

    query = load(map_file).to_sql(table, dialect=sql, columns=column or None) + "\n"
    if output is None:
        # The query is written as UTF-8 whatever the terminal's encoding, since a replaced character would change it.
        typer.echo(query.encode(), nl=False)
        return
    with claiming([output], [map_file], force=force), replacing(output) as temporary:
        temporary.write_text(query, "utf-8")
    wrote([output])


def inspect(
    file: Annotated[Path, typer.Argument(help="A map file or a table.")],
    roles: RoleOptions,
    files: FileOptions,
) -> None:
    """Show what a map file contains, or how a table is read and how each column would be treated."""
    from fairmap.files.formats import looks_like_map
    from fairmap.workflows.inspection import inspect_map, inspect_table

    if looks_like_map(file):
        show(inspect_map(file))
    else:
        show(inspect_table(file, roles.settings() | files.settings(), files.reading()))

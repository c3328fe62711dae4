from typing import TYPE_CHECKING, Annotated

import typer

from fairmap.cli.console import show, tell, wrote
from fairmap.cli.options import (
    AuditOptions,
    FileOptions,
    Folder,
    Force,
    MethodOptions,
    RoleOptions,
    TableFile,
)

if TYPE_CHECKING:
    from fairmap.workflows.run import Outcome


def run(
    table: TableFile,
    output: Folder,
    roles: RoleOptions,
    method: MethodOptions,
    audit: AuditOptions,
    files: FileOptions,
    keep_order: Annotated[bool, typer.Option("--keep-order", help="Never shuffle the rows.")] = False,
    force: Force = False,
) -> None:
    """Map a table to publish it: write the mapped table, its map and a report from held-out rows.

    Example: fairmap run people.csv --sensitive sex --privileged Male --label hired --favourable yes -o out
    """
    from fairmap.workflows.run import run as run_file

    unfitted = method.build(roles, files)
    finish(
        run_file(
            table,
            unfitted,
            output,
            keep_order=keep_order,
            force=force,
            reading=files.reading(),
            **audit.settings(),
        )
    )


def finish(outcome: "Outcome") -> None:
    show(outcome.report.to_text())
    wrote(outcome.written)
    if failures := outcome.report.failures:
        tell(f"The mapped table is withheld. {' '.join(failures)}")
        raise typer.Exit(1)

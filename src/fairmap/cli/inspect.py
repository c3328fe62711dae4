"""`fairmap inspect`: describe a map file or a table, without fitting anything."""

from pathlib import Path
from typing import Annotated

import typer

from fairmap.cli.console import show
from fairmap.cli.options import FileOptions, RoleOptions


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

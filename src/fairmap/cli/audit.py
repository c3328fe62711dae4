from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fairmap.cli.console import show, wrote
from fairmap.cli.options import AuditOptions, FileOptions, Folder, Force, RoleOptions, TableFile, auditing

if TYPE_CHECKING:
    from fairmap.report.result import Result


def audit(
    original: TableFile,
    output: Folder,
    roles: RoleOptions,
    options: AuditOptions,
    files: FileOptions,
    mapped: Annotated[
        Path | None, typer.Argument(help="Any tool's repair of it. Rows pair by --id or position.")
    ] = None,
    map_file: Annotated[
        Path | None, auditing("MAP", "The map that made it, which supplies the roles.", "--map")
    ] = None,
    force: Force = False,
) -> None:
    """Measure what a table gives away, or what any tool's repair of it gained and cost.

    Example: fairmap audit people.csv fair.csv --sensitive sex --label hired --favourable yes -o out
    """
    from fairmap.files.formats import open_table
    from fairmap.methods.registry import load
    from fairmap.workflows import reporting
    from fairmap.workflows.audit import audit_chunks
    from fairmap.workflows.run import file_digest

    inputs = {
        name: path
        for name, path in (("original", original), ("mapped table", mapped), ("map", map_file))
        if path
    }
    reading, checked = files.reading(), reporting.AuditOptions(**options.settings())
    with publishing(output, "report", list(inputs.values()), force=force) as publish:
        first = open_table(original, reading).chunks()
        # Where the names stand in the original says nothing of the file that a tool wrote.
        second = (
            open_table(mapped, replace(reading, names=None, header_line=None, sheet=None)).chunks()
            if mapped
            else None
        )
        hashes = {name: file_digest(path) for name, path in inputs.items()}
        fitted = load(map_file) if map_file else None
        report = audit_chunks(first, second, roles.settings() | files.settings(), checked, hashes, fitted)
        publish(report)
    if any(flag.kind == "requirement" for flag in report.flags):
        raise typer.Exit(1)


@contextmanager
def publishing(
    folder: Path, name: str, inputs: Sequence[Path], *, force: bool
) -> Iterator[Callable[["Result"], None]]:
    """Claims a result's two files before the work starts, and yields the function that writes them."""
    from fairmap.files.atomic import claiming

    paths = [folder / f"{name}.html", folder / f"{name}.json"]

    def publish(result: "Result") -> None:
        result.to_html(paths[0])
        result.to_json(paths[1])
        show(result.to_text())
        wrote(paths)

    with claiming(paths, inputs, force=force):
        yield publish

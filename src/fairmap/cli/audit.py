from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fairmap.cli.console import conclude, wrote
from fairmap.cli.options import (
    AuditOptions,
    FileOptions,
    Folder,
    Force,
    OwnModelOptions,
    RoleOptions,
    TableFile,
    auditing,
)

if TYPE_CHECKING:
    from fairmap.report.result import Result


def audit(
    original: TableFile,
    output: Folder,
    roles: RoleOptions,
    options: AuditOptions,
    own: OwnModelOptions,
    files: FileOptions,
    mapped: Annotated[
        Path | None, typer.Argument(help="Any tool's repair of it. Rows pair by --id or position.")
    ] = None,
    map_file: Annotated[
        Path | None,
        auditing("MAP", "The map that made it. It supplies the roles, and shows what has shifted.", "--map"),
    ] = None,
    force: Force = False,
) -> None:
    """Measure what a table gives away, how fair your model's decisions are, or what any tool's repair gained and cost.

    Example: fairmap audit people.csv fair.csv --sensitive sex --label hired --favourable yes -o out
    """
    from fairmap.auditing.deciding import DecisionOptions
    from fairmap.files.atomic import claiming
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
    settings = options.settings()
    deciding = DecisionOptions(**asdict(own), approve=settings.pop("approve"))
    reading, checked = files.reading(), reporting.AuditOptions(**settings, deciding=deciding)
    tables = output / "adverse_impact.csv"
    with (
        claiming([tables], list(inputs.values()), force=force),
        publishing(output, "report", list(inputs.values()), force=force) as publish,
    ):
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
        if report.findings.adverse_impact:
            report.to_csv(tables)
            wrote([tables])
        else:
            tables.unlink(missing_ok=True)  # an earlier audit's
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
        conclude(result.to_text(), paths)

    with claiming(paths, inputs, force=force):
        yield publish

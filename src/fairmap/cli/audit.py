"""`fairmap audit`: report on a table, on the user's model, or on any tool's repair of the table."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fairmap.cli.console import conclude, print_message, wrote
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
    own_model: OwnModelOptions,
    files: FileOptions,
    mapped: Annotated[
        Path | None,
        typer.Argument(
            help="The table after repair by any tool. Rows are paired by --id, or else by position."
        ),
    ] = None,
    map_file: Annotated[
        Path | None,
        auditing(
            "MAP",
            "A fitted map. It supplies the column roles, and the report lists the columns whose distribution "
            "has shifted since it was fitted. A repair of scores or decisions is applied, and its result is audited.",
            "--map",
        ),
    ] = None,
    alternatives: Annotated[
        bool,
        auditing(
            None,
            "Search for less discriminatory alternatives to your model, and save each as a map.",
            "--alternatives",
        ),
    ] = False,
    force: Force = False,
) -> None:
    """Measure how well a table reveals the group, how fair your model is, or what a repair gained and cost.

    Example: fairmap audit people.csv fair.csv --sensitive sex --label hired --favourable yes -o out
    """
    from fairmap.auditing.deciding import DecisionOptions
    from fairmap.files.atomic import claiming
    from fairmap.files.formats import open_table
    from fairmap.methods.registry import load
    from fairmap.workflows import reporting
    from fairmap.workflows.audit import begin_audit
    from fairmap.workflows.run import file_digest

    inputs = {
        name: path
        for name, path in (("original", original), ("mapped table", mapped), ("map", map_file))
        if path
    }
    settings = options.settings()
    deciding = DecisionOptions(**asdict(own_model), approve=settings.pop("approve"))
    reading = files.reading()
    audit_options = reporting.AuditOptions(**settings, deciding=deciding, alternatives=alternatives)
    impact_path = output / "adverse_impact.csv"
    earlier_maps = sorted((output / "alternatives").glob("*.fairmap")) if alternatives else []
    with (
        claiming([impact_path, *earlier_maps], list(inputs.values()), force=force),
        publishing(output, "report", list(inputs.values()), force=force) as publish,
    ):
        original_chunks = open_table(original, reading).chunks()
        # --names, --header-line and --sheet describe the original file only. A repair tool writes a layout of its own.
        mapped_chunks = (
            open_table(mapped, replace(reading, names=None, header_line=None, sheet=None)).chunks()
            if mapped
            else None
        )
        hashes = {name: file_digest(path) for name, path in inputs.items()}
        fitted = load(map_file) if map_file else None
        begun, context = begin_audit(
            original_chunks, mapped_chunks, roles.settings() | files.settings(), audit_options, fitted
        )
        report = reporting.report_on(begun, audit_options, fitted, replace(context, sha256=hashes))
        publish(report)
        if paths := report.save_alternatives(output / "alternatives"):
            print_message(f"Wrote {len(paths)} maps to {paths[0].parent}")
        if report.findings.adverse_impact:
            report.to_csv(impact_path)
            wrote([impact_path])
        else:
            # A file left by an earlier audit would be mistaken for part of this one.
            impact_path.unlink(missing_ok=True)
    raise typer.Exit(report.verdict.exit_status)


@contextmanager
def publishing(
    folder: Path, name: str, inputs: Sequence[Path], *, force: bool
) -> Iterator[Callable[["Result"], None]]:
    """Check and lock `<name>.html` and `<name>.json` in `folder`, so that a bad output fails before the work starts.

    Yields a function that takes a result, writes it to both files and prints it. Neither file may be one of
    `inputs`, and an existing file is replaced only with `force`.
    """
    from fairmap.files.atomic import claiming

    paths = [folder / f"{name}.html", folder / f"{name}.json"]

    def publish(result: "Result") -> None:
        result.to_html(paths[0])
        result.to_json(paths[1])
        conclude(result.summary(), paths)

    with claiming(paths, inputs, force=force):
        yield publish

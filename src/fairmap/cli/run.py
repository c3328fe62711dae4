import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from fairmap.cli.console import conclude, tell
from fairmap.cli.options import (
    AuditOptions,
    FileOptions,
    Folder,
    Force,
    MethodOptions,
    RoleOptions,
    TableFile,
    Workers,
)
from fairmap.messages import listed

if TYPE_CHECKING:
    from fairmap.workflows.run import Outcome


def run(
    context: typer.Context,
    table: TableFile,
    output: Folder,
    roles: RoleOptions,
    method: MethodOptions,
    audit: AuditOptions,
    files: FileOptions,
    keep_label: Annotated[
        bool, typer.Option("--keep-label", help="Publish the true labels, which may tell the group.")
    ] = False,
    keep_order: Annotated[bool, typer.Option("--keep-order", help="Never shuffle the rows.")] = False,
    no_fallback: Annotated[
        bool, typer.Option("--no-fallback", help="Withhold a table that the map does not hide.")
    ] = False,
    workers: Workers = None,
    force: Force = False,
) -> None:
    """Map a table to publish it: write the mapped table, its map and a report.

    If the map does not hide the group, the table is made by exact matching, and no map is saved. If the audit can
    tell the group even then, the table is withheld and the exit status is 1.

    Example: fairmap run people.csv --sensitive sex --privileged Male --label hired --favourable yes -o out
    """
    from fairmap.workflows.run import run as run_file

    unfitted = method.build(roles, files)
    finish(
        run_file(
            table,
            unfitted,
            output,
            keep_label=keep_label,
            keep_order=keep_order,
            fallback=not no_fallback,
            workers=workers,
            force=force,
            reading=files.reading(),
            **audit.settings(),
        ),
        _typed_words(context),
    )


def finish(outcome: "Outcome", command: Sequence[str]) -> None:
    conclude(outcome.report.to_text(), outcome.written)
    if failures := outcome.report.failures:
        tell(f"The mapped table is withheld. {' '.join(failures)}")
        if outcome.passes_without:
            drops = [word for name in outcome.passes_without for word in ("--drop", name)]
            tell(f"Without {listed(outcome.passes_without)} it passes the audit. To write it so:")
            tell(shlex.join([*command, *drops, "--force"]))
        if "--no-fallback" in command and any(flag.kind == "leak" for flag in outcome.report.flags):
            tell("To keep every column by exact matching, which changes privileged rows too:")
            tell(shlex.join([*(word for word in command if word != "--no-fallback"), "--force"]))
        raise typer.Exit(1)


def _typed_words(context: typer.Context) -> list[str]:
    """The command again, without --force."""
    words = ["fairmap", "run"]
    for option in context.command.params:
        value, flag = context.params[str(option.name)], option.opts[0]
        if option.name == "force" or value == option.default or value is None:
            continue
        if value is True:
            words.append(flag)
        for each in [] if value is True else value if option.multiple else [value]:
            words += [flag, str(each)] if flag.startswith("-") else [str(each)]
    return words

"""`fairmap run`: map a table, audit the result, and write it only if it passes. `demo` is an example of it."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fairmap.cli.console import conclude, print_message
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
from fairmap.messages import listed, notice

if TYPE_CHECKING:
    from fairmap.methods.estimator import TableEstimator
    from fairmap.workflows.run import Outcome

_DEMO_ROLES = "--sensitive sex --sensitive ethnicity --label approved --favourable yes"


def run(
    context: typer.Context,
    table: TableFile,
    output: Folder,
    roles: RoleOptions,
    method: MethodOptions,
    audit: AuditOptions,
    files: FileOptions,
    keep_label: Annotated[
        bool,
        typer.Option("--keep-label", help="Publish the true labels, although they may reveal the group."),
    ] = False,
    keep_order: Annotated[
        bool, typer.Option("--keep-order", help="Keep the order of the rows, even if it reveals the group.")
    ] = False,
    no_fallback: Annotated[
        bool,
        typer.Option(
            "--no-fallback",
            help="If the map does not hide the group, withhold the table instead of using exact matching.",
        ),
    ] = False,
    workers: Workers = None,
    force: Force = False,
) -> None:
    """Write a table that is safe to publish, with a report and a note for its readers.

    By default everyone gets a new row, so that the table keeps its statistics and reveals nobody's group.
    For the least change, --method sequential maps the other groups onto the privileged one, and saves its map.
    If an attacker can still infer the group, the table is withheld and the exit status is 1.

    Example: fairmap run people.csv --sensitive sex --label hired --favourable yes -o out
    """
    from fairmap.methods.population import PopulationMatching
    from fairmap.methods.registry import POPULATION, configured
    from fairmap.workflows.run import run as run_file

    unfitted: TableEstimator
    if method.method == POPULATION or not (method.method or method.describes_a_map or no_fallback):
        unfitted = configured(PopulationMatching, POPULATION, method.keywords(roles, files))
        if roles.privileged and not method.method:
            notice(
                "Everyone gets a new row by default; to keep the privileged group's rows and map the others onto "
                "them, pass --method sequential."
            )
    else:
        unfitted = method.build(roles, files, audit.approve if method.method == "decision" else None)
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
        _command_words(context),
    )


def demo(output: Folder = Path("fairmap-demo"), force: Force = False) -> None:
    """Try `run` on a generated table of loan applications. Needs no network."""
    from fairmap import PopulationMatching, run
    from fairmap.datasets import make_loans
    from fairmap.files.atomic import check_output, replacing

    table = output / "loans.csv"
    for name in (table.name, "mapped.csv", "note.md", "report.html", "report.json"):
        check_output(output / name, [], force=force)
    with replacing(table) as temporary:
        make_loans(15_000).to_csv(temporary, index=False)
    command = [
        "fairmap",
        "run",
        str(table),
        *_DEMO_ROLES.split(),
        "--examples",
        "--seed",
        "0",
        "-o",
        str(output),
    ]
    print_message(f"Running: {shlex.join(command)}")
    unfitted = PopulationMatching(
        sensitive=["sex", "ethnicity"],
        label="approved",
        favourable="yes",
        random_state=0,
    )
    finish(run(table, unfitted, output, force=force, examples=True), command)


def finish(outcome: "Outcome", command: Sequence[str]) -> None:
    """Print the report of a run. If the table was withheld, say why and exit with status 1.

    `command` holds the words of the command that was run. Where a variant of it could publish the table, the variant
    is printed for the user to copy.
    """
    conclude(outcome.report.summary(), outcome.written)
    if failures := outcome.report.failures:
        print_message(f"The mapped table is withheld. {' '.join(failures)}")
        if outcome.passes_without:
            drops = [word for name in outcome.passes_without for word in ("--drop", name)]
            print_message(
                f"The table passes the audit without {listed(outcome.passes_without)}. To write that table, run:"
            )
            print_message(shlex.join([*command, *drops, "--force"]))
        if "--no-fallback" in command and outcome.report.verdict.has("leak"):
            print_message("To keep every column by exact matching, which changes privileged rows too, run:")
            words = [word for word in command if word != "--no-fallback"]
            method = [] if "--method" in command else ["--method", "sequential"]
            print_message(shlex.join([*words, *method, "--force"]))
    raise typer.Exit(outcome.report.verdict.exit_status)


def _command_words(context: typer.Context) -> list[str]:
    """Rebuild the words of the command from its parsed options, leaving out --force and the defaults."""
    words = ["fairmap", "run"]
    for option in context.command.params:
        value, flag = context.params[str(option.name)], option.opts[0]
        if option.name == "force" or value == option.default or value is None:
            continue
        if value is True:
            words.append(flag)
            continue
        for argument in value if option.multiple else [value]:
            words += [flag, str(argument)] if flag.startswith("-") else [str(argument)]
    return words

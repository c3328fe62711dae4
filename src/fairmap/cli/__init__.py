"""The `fairmap` command line. Each command imports its dependencies only when it runs, so that `--help` is quick."""

import gc
import os

import typer

from fairmap import __version__
from fairmap.cli import audit, fliptest, maps, run, search
from fairmap.cli.console import guarded
from fairmap.cli.options import flattened

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    run.demo,
    run.run,
    maps.fit,
    maps.apply,
    audit.audit,
    maps.explain,
    maps.export,
    fliptest.fliptest,
    search.search,
    maps.inspect,
):
    app.command()(guarded(flattened(command)))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"fairmap {__version__}")
        raise typer.Exit


@app.callback()
def _fairmap(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version."
    ),
) -> None:
    """Map a table about people so that nobody can infer the sensitive attribute, and show the evidence.

    Start with `fairmap demo`.
    """


def main() -> None:
    """Run the command line. This changes settings of the whole process, so a library should not call it."""
    # Imports allocate several hundred thousand objects that live on, so collecting sooner than this only costs time.
    gc.set_threshold(1_000_000)
    # POT imports every array library that is installed, although fairmap only passes it NumPy arrays.
    for library in ("CUPY", "JAX", "PYTORCH", "TENSORFLOW"):
        os.environ.setdefault(f"POT_BACKEND_DISABLE_{library}", "1")
    try:
        app()
    finally:
        # Python would otherwise search all the imported modules for garbage as it exits.
        gc.freeze()

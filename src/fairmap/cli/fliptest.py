"""`fairmap fliptest`: run FlipTest on a model that is imported from the user's code."""

import pkgutil
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from fairmap.cli.audit import publishing
from fairmap.cli.options import FileOptions, Folder, Force, MethodOptions, RoleOptions, TableFile
from fairmap.messages import FairmapError, quoted


def fliptest(
    table: TableFile,
    output: Folder,
    model: Annotated[
        str,
        typer.Option(
            metavar="MODULE:NAME",
            help="Your model, which fairmap imports: a function, or an object with `predict`.",
        ),
    ],
    roles: RoleOptions,
    method: MethodOptions,
    files: FileOptions,
    map_file: Annotated[
        Path | None, typer.Option("--map", metavar="MAP", help="Use this saved map instead of fitting one.")
    ] = None,
    favourable_decision: Annotated[
        str | None,
        typer.Option(
            metavar="VALUE", help="The model's favourable decision, if it differs from --favourable."
        ),
    ] = None,
    approve: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="For a model that gives scores: the share of rows to approve."),
    ] = None,
    within_label: Annotated[
        bool,
        typer.Option("--within-label", help="Map rows within each true label, which tests equalised odds."),
    ] = False,
    force: Force = False,
) -> None:
    """Find the people whose decision by your model flips when their row is mapped, and the columns that changed.

    Example: fairmap fliptest people.csv --sensitive sex --favourable yes --model hiring:model -o out
    """
    from fairmap import fliptest, load
    from fairmap.files.formats import open_table
    from fairmap.table.table import Table
    from fairmap.table.typed import for_models

    decide = _imported(model)
    favourable = favourable_decision or roles.favourable
    # Without --label, --favourable describes only the model's decisions, so the map must not be given it.
    roles.favourable = roles.favourable if roles.label else None
    with publishing(output, "fliptest", [table], force=force) as publish:
        source = open_table(table, files.reading())
        frame = for_models(
            Table(source.read(), files.decimal, files.date_order), is_text=source.dialect is not None
        )
        fitted = load(map_file) if map_file else method.build(roles, files).fit(frame)
        try:
            publish(
                fliptest(
                    decide, fitted, frame, favourable=favourable, approve=approve, within_label=within_label
                )
            )
        except FairmapError as error:
            # In Python, `favourable` names the model's decision. The command calls that --favourable-decision,
            # because its --favourable names a value of the label.
            raise FairmapError(
                str(error).replace("decision with `favourable`", "decision with `favourable_decision`")
            ) from None


def _imported(name: str) -> Any:
    """Import the model that `name` gives as package.module:name. The module may be in the working directory."""
    sys.path.append(str(Path.cwd()))
    try:
        model = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise FairmapError(
            f"Cannot import --model {quoted(name)}: {error}. Write it as package.module:name."
        ) from None
    if not callable(getattr(model, "predict", model)):
        raise FairmapError(f"--model {quoted(name)} is neither a function nor an object with `predict`.")
    return model

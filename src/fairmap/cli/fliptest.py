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
            metavar="MODULE:NAME", help="Your model: a function, or an object with `predict`. It is imported."
        ),
    ],
    roles: RoleOptions,
    method: MethodOptions,
    files: FileOptions,
    map_file: Annotated[
        Path | None, typer.Option("--map", metavar="MAP", help="Use this map, and fit none.")
    ] = None,
    favourable_decision: Annotated[
        str | None,
        typer.Option(metavar="VALUE", help="The model's good decision, if it is not --favourable."),
    ] = None,
    approve: Annotated[
        float | None, typer.Option(metavar="SHARE", help="For a model of scores: the share that is approved.")
    ] = None,
    within_label: Annotated[bool, typer.Option("--within-label", help="Map within each true label.")] = False,
    force: Force = False,
) -> None:
    """Find whose decision under your model turns when their row is mapped, and which columns turn it.

    Example: fairmap fliptest people.csv --sensitive sex --favourable yes --model hiring:model -o out
    """
    from fairmap import fliptest, load
    from fairmap.files.formats import open_table
    from fairmap.table.table import Table
    from fairmap.table.typed import for_models

    decide, favourable = _imported(model), favourable_decision or roles.favourable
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
        except FairmapError as error:  # here --favourable is the label's value
            raise FairmapError(
                str(error).replace("decision with `favourable`", "decision with `favourable_decision`")
            ) from None


def _imported(name: str) -> Any:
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

"""`fairmap search`: tune the settings of a method."""

from typing import Annotated

import typer

from fairmap.cli.console import conclude
from fairmap.cli.options import (
    FileOptions,
    Folder,
    MethodOptions,
    RoleOptions,
    Scheduler,
    TableFile,
    Words,
    Workers,
)
from fairmap.messages import FairmapError, quoted


def search(
    table: TableFile,
    output: Folder,
    roles: RoleOptions,
    method: MethodOptions,
    files: FileOptions,
    trials: Annotated[
        int,
        typer.Option(
            min=1, metavar="N", help="The total number of trials, including any already in the folder."
        ),
    ] = 20,
    attackers: Annotated[
        Words, typer.Option(metavar="NAME", help="The attackers that score each trial. Default: fast.")
    ] = None,
    checkers: Annotated[
        Words,
        typer.Option(
            metavar="NAME", help="The attackers that cross-validate the best trial. Default: fairness."
        ),
    ] = None,
    coefficients: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,C,D", help="The weights of ber, mi, pc_prot and fid_priv in choosing the best trial."
        ),
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    force: Annotated[
        bool, typer.Option("--force", help="Discard the folder's earlier search instead of resuming it.")
    ] = False,
) -> None:
    """Tune a method: write its Pareto front, the chosen map and the trials. Run it again to resume.

    Example: fairmap search people.csv --sensitive sex --privileged Male --method fm --trials 20 -o out
    """
    from fairmap import search
    from fairmap.files.atomic import check_output
    from fairmap.files.formats import open_table
    from fairmap.table.sampling import draw_sample

    try:
        weights = list(map(float, coefficients.split(","))) if coefficients else None
    except ValueError:
        raise FairmapError(
            f"--coefficients takes four numbers, as in 1,0,0.2,1, not {quoted(coefficients)}."
        ) from None
    unfitted = method.build(roles, files)
    check_output(output / "trials.csv", [table], force=True)
    frame = draw_sample(open_table(table, files.reading()).chunks(), unfitted.get_params()).frame
    report = search(
        unfitted,
        frame,
        output,
        trials=trials,
        attackers=attackers or "fast",
        checkers=checkers or "fairness",
        coefficients=weights,
        workers=workers,
        scheduler=scheduler,
        force=force,
    )
    conclude(report.to_text(), [output])

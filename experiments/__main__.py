"""Run both papers' experiments, and write their tables and pictures."""

import argparse
import logging
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from experiments import gordaliza
from experiments.entries import ENTRIES
from experiments.folds import cross_validate
from experiments.setting import QUICK, Budget, Folder, Task, tasks
from experiments.trials import search_entries, seconds_to_fit
from experiments.watermark import watermark
from experiments.write_up import write_up


def fair_mapping_results(chosen: dict[str, Task], budget: Budget, folder: Folder) -> dict[str, pd.DataFrame]:
    """Run the experiments of Fair Mapping that `folder` lacks, and return a table for each kind of result."""
    results = defaultdict(list)
    for table, task in chosen.items():
        trials = search_entries(table, task, budget, folder)
        results["trials"] += trials
        for kind, rows in cross_validate(table, task, trials, budget, folder).items():
            results[kind] += rows
        attacks = folder.once(f"{table} watermark", partial(watermark, task, budget))
        results["watermark"] += [{"table": table} | row for row in attacks]
    lipton = tasks(budget)["Lipton"]
    results["times"] = [
        {
            "entry": entry,
            "seconds": folder.once(f"{entry} time", partial(seconds_to_fit, entry, lipton, budget)),
        }
        for entry in ENTRIES
    ]
    return {kind: pd.DataFrame(rows) for kind, rows in results.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments", description=__doc__)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("build/experiments"),
        help="a folder; an earlier run in it is resumed",
    )
    parser.add_argument("--trials", type=int, help="the number of trials for every method; the paper has 100")
    parser.add_argument(
        "--tables", nargs="+", choices=["Lipton", "German", "Adult", "Adult2"], help="run only these tables"
    )
    parser.add_argument("--quick", action="store_true", help="check that the code runs, on generated rows")
    options = parser.parse_args()
    logging.getLogger("fairmap").setLevel(logging.ERROR)
    budget = QUICK if options.quick else Budget()
    if options.trials:
        budget = replace(
            budget, trials=options.trials, default_trials=options.trials, other_trials=options.trials
        )
    folder = Folder(options.output / "quick" if options.quick else options.output)
    chosen = {name: task for name, task in tasks(budget).items() if name in (options.tables or [name])}
    results = fair_mapping_results(chosen, budget, folder) | {"repairs": gordaliza.run(budget, folder)}
    for name, table in results.items():
        table.to_csv(folder.path / f"{name}.csv", index=False)
    print(f"Wrote {write_up(chosen, results, budget, folder.path)}")


if __name__ == "__main__":
    main()

import argparse
import logging
from dataclasses import replace
from pathlib import Path

from experiments import fair_mapping, gordaliza, write_up
from experiments.setting import QUICK, Budget, Folder, tasks


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m experiments", description="Run both papers' experiments."
    )
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("build/experiments"), help="resumed if it exists"
    )
    parser.add_argument("--trials", type=int, help="for every method and table; 100 in the paper")
    parser.add_argument("--tables", nargs="+", help="only these, of Lipton, German, Adult and Adult2")
    parser.add_argument("--quick", action="store_true", help="a trial run on generated rows")
    options = parser.parse_args()
    logging.getLogger("fairmap").setLevel(logging.ERROR)
    budget = QUICK if options.quick else Budget()
    if options.trials:
        budget = replace(
            budget, trials=options.trials, trials_if_long=options.trials, other_trials=options.trials
        )
    folder = Folder(options.output / ("quick" * options.quick))
    chosen = {name: task for name, task in tasks(budget).items() if name in (options.tables or [name])}
    results = fair_mapping.run(chosen, budget, folder) | {"repairs": gordaliza.run(budget, folder)}
    for name, table in results.items():
        table.to_csv(folder.path / f"{name}.csv", index=False)
    parts = [
        f"## {title}\n\n{write_up.markdown(table)}"
        for title, table in write_up.sections(chosen, results).items()
    ]
    (folder.path / "results.md").write_text("\n\n".join([f"# Results\n\n{budget}", *parts]) + "\n")
    write_up.draw_fronts(results["trials"], folder.path / "fronts.png")
    write_up.draw_watermark(results["watermark"], folder.path / "watermark.png")
    write_up.draw_repairs(results["repairs"], folder.path / "repairs.png")
    print(f"Wrote {folder.path / 'results.md'}")


main()

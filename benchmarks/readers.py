"""What the table of `run` gives a reader who knows some of the people, and an analyst, by the figures of its report.

    python -m benchmarks.readers FOLDER

FOLDER is that of `benchmarks.field`.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed

from benchmarks.field import read_index, roles_of
from benchmarks.measuring import print_row
from fairmap import PopulationMatching, SequentialMap, run
from fairmap.messages import quietly
from fairmap.report.limits import works

METHODS = {"population": PopulationMatching, "sequential": SequentialMap}
FIGURES = ("lookup", "statistics_missed", "copies_unique", "impossible", "moved_prot", "moved_priv")


def measure(folder: Path, entry: pd.Series) -> list[dict]:
    """Return the figures of each method on one table, and the look-up's on the table without its sensitive column."""
    results = []
    for name, method in METHODS.items():
        with quietly(), tempfile.TemporaryDirectory() as scratch:
            unfitted = method(**roles_of(entry), random_state=0)
            findings = run(folder / f"{entry.table}.csv.gz", unfitted, scratch).report.findings
        results.append({"method": name, "works": works(findings.lookup.best.gain)} | findings.headline)
    deleted = findings.lookup.gain_deleted
    return [*results, {"method": "deleting the column", "works": works(deleted), "lookup": deleted.value}]


def main(folder: Path) -> None:
    tables = Parallel(-1)(delayed(measure)(folder, entry) for _, entry in read_index(folder).iterrows())
    results = pd.DataFrame([row for rows in tables for row in rows])
    print_row("Method", "Tables on which the look-up works", *FIGURES, header=True)
    for name, own in results.groupby("method", sort=False):
        print_row(name, own["works"].sum(), *(f"{own[figure].mean():.3f}" for figure in FIGURES))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

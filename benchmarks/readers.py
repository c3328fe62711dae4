"""What a published table gives an attacker, a reader who knows some of the people, and an analyst.

    python -m benchmarks.readers FOLDER [--tools NAME ...] [--tables NAME ...]

FOLDER is that of `benchmarks.field`. The tools are `run` by two methods, deleting the sensitive column, and two other
libraries' synthesisers. Those need different versions of pandas, so run each in an environment of its own. Every figure
is one that the report of `run` has. The tables are taken one at a time, and the seconds are CPU time.
"""

import argparse
import io
import tempfile
import time
import warnings
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.field import ATTACKERS, hides, read_index, read_text, roles_of
from benchmarks.measuring import print_row
from benchmarks.peers import SYNTHESISERS
from fairmap import PopulationMatching, SequentialMap, run
from fairmap.auditing.audit import Audit
from fairmap.auditing.data import AuditData
from fairmap.auditing.metrics.attacks import Attack
from fairmap.auditing.metrics.lookup import LookUp
from fairmap.auditing.pairing import PairedTables
from fairmap.auditing.prepared import PreparedTable
from fairmap.auditing.registry import Figures, figures_of
from fairmap.messages import quietly
from fairmap.methods.population import PopulationMatcher
from fairmap.report.limits import works
from fairmap.table.table import Table

METHODS = {"population": PopulationMatching, "sequential": SequentialMap}
DELETION = "deletion"
FIGURES = ("lookup", "statistics_missed", "copies_unique", "impossible", "moved_prot", "moved_priv")


@dataclass(frozen=True)
class Dealer(PopulationMatcher):
    """Gives a synthesiser's rows to people as `run` gives out its own: to groups by lot, and then to the most similar.

    A synthetic row is nobody's, so the change and the row attack are defined only after such an assignment.
    """

    rows: pd.DataFrame | None = None

    def _new_rows(self, *_: object) -> pd.DataFrame:
        return self.rows


def summary(row_attack: Attack, lookup: LookUp, figures: Figures, seconds: float) -> dict[str, float | None]:
    return {
        "row attack works": not hides(row_attack),
        "look-up works": works(lookup.best.gain),
        "leak": row_attack.chance - row_attack.ber.value,
        **{name: figures[name] for name in FIGURES},
        "seconds": seconds,
    }


def by_run(path: Path, roles: dict[str, str | None], method: str) -> dict[str, float | None]:
    """Return the figures of the report of `run`. Its seconds include making that report."""
    with tempfile.TemporaryDirectory() as scratch:
        start = time.process_time()
        findings = run(path, METHODS[method](**roles, random_state=0), scratch).report.findings
    return summary(findings.protection.after, findings.lookup, findings.headline, time.process_time() - start)


def by_other_tool(path: Path, roles: dict[str, str | None], tool: str) -> dict[str, float | None]:
    """Give a tool the columns that `run` would publish, and audit what it writes as `run` audits its own table."""
    text = read_text(path)
    original = Table(text)
    settings = PopulationMatching(**roles, map_label=roles["label"] is not None).get_params()
    dealer = Dealer.learn(original, settings)
    written, seconds, is_synthetic = text[dealer.written], 0.0, tool != DELETION
    if is_synthetic:
        import_module(tool)  # not timed
        start = time.process_time()
        new = SYNTHESISERS[tool](pd.read_csv(path)[dealer.written]).to_csv(index=False)
        seconds = time.process_time() - start
        dealer = replace(dealer, rows=read_text(io.StringIO(new)))
        written = dealer.match(text, np.random.default_rng(0)).written.sort_index()
    prepared = PreparedTable(original, dealer.roles, dealer.groups, dealer.columns)
    tables = PairedTables(prepared, original.like(written), are_copies=is_synthetic, is_dealt=is_synthetic)
    audit = Audit(AuditData(tables), ATTACKERS)
    return summary(audit.attack, audit.lookup, figures_of(audit, FIGURES), seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    tools = [DELETION, *METHODS]
    parser.add_argument("--tools", nargs="+", choices=[*tools, *SYNTHESISERS], default=tools)
    parser.add_argument("--tables", nargs="+")
    args = parser.parse_args()
    index, rows = read_index(args.folder), []
    for tool in args.tools:
        measure = by_run if tool in METHODS else by_other_tool
        for name in args.tables or index.table:
            with quietly(), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the peers' deprecation warnings
                figures = measure(args.folder / f"{name}.csv.gz", roles_of(index.loc[name]), tool)
            if not rows:
                print_row("Tool", "Table", *figures, header=True)
            print_row(
                tool, name, *(f"{np.nan if value is None else value:.3f}" for value in figures.values())
            )
            rows.append({"tool": tool} | figures)

    results = pd.DataFrame(rows).groupby("tool", sort=False)
    counts, means = ["row attack works", "look-up works"], ["leak", *FIGURES, "seconds"]
    print()
    print_row("Tool", *counts, *means, header=True)
    for tool, own in results:
        print_row(tool, *own[counts].sum(), *(f"{own[name].mean():.3f}" for name in means))


if __name__ == "__main__":
    main()

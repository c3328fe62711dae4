"""Our maps beside other libraries' repairs: fit on two thirds of a table, map the rest, and audit the result.

python -m benchmarks.comparison [--tables NAME ...] [--repairs NAME ...]
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measuring import print_row, spent
from benchmarks.peers import PEERS
from benchmarks.tables import Task, tasks
from fairmap.auditing.audit import Audit
from fairmap.auditing.data import AuditData
from fairmap.auditing.pairing import PairedTables
from fairmap.auditing.prepared import PreparedTable
from fairmap.auditing.registry import figures_of
from fairmap.methods.registry import make_map
from fairmap.table.learning import learn_groups
from fairmap.table.roles import Roles
from fairmap.table.table import Table

ROLES = {"sensitive": "group", "privileged": "privileged", "label": "good", "favourable": True}
OURS = {
    "`sequential`": ("sequential", {}),
    "`sequential`, `keep_rank=false`": ("sequential", {"keep_rank": False}),
    "`blind`": ("blind", {}),
    "`certified`": ("certified", {}),
}
ON_ADULT = {f"`{method}`": (method, {}) for method in ("fm", "barycenter", "dirm")}


def split(task: Task) -> tuple[pd.DataFrame, pd.DataFrame]:
    table = task.features.assign(group=np.where(task.protected, "protected", "privileged"), good=task.good)
    table = table.sample(frac=1, random_state=0, ignore_index=True)
    return table[len(table) // 3 :], table[: len(table) // 3]


def repair(table: str, name: str, output: str) -> None:
    train, test = split(next(task for task in tasks() if task.name == table))
    start, cpu_start = time.perf_counter(), time.process_time()
    if name in PEERS:
        sides = (
            (own.drop(columns=["group", "good"]), (own["group"] == "protected").to_numpy())
            for own in (train, test)
        )
        mapped = PEERS[name](*next(sides), *next(sides))
    else:
        method, settings = (OURS | ON_ADULT)[name]
        mapped = make_map(method, **ROLES, **settings, random_state=0).fit(train).transform(test)
    mapped.attrs["seconds"] = [time.perf_counter() - start, time.process_time() - cpu_start]
    mapped.to_parquet(output)


def figures(test: pd.DataFrame, mapped: pd.DataFrame) -> list[str]:
    original = Table(test)
    roles = Roles.resolve(original.header, ROLES)
    data = AuditData(
        PairedTables(PreparedTable(original, roles, learn_groups(original, roles)), Table(mapped))
    )
    audit = Audit(data, ["trees", "linear", "traces"])
    errors, chance = audit.attack.ber_by_attacker, data.chance
    plain = chance - max(abs(chance - errors[name]) for name in ("trees", "linear"))
    found = figures_of(audit, ["ber", "auc", "moved_prot", "moved_priv", "fid_priv"])
    return [f"{figure:.3f}" for figure in (plain, *found.values())]


def main(tables: Sequence[str] = (), repairs: Sequence[str] = ()) -> None:
    """Print a row for each table and repair. Either list selects those that it names, or all of them if it is empty."""
    measures = ("BER", "BER, seeing traces", "AUC", "Moved, protected", "Moved, privileged", "`fid_priv`")
    print_row("Table", "Repair", *measures, "Seconds", "CPU seconds", "Peak MB", header=True)
    with tempfile.TemporaryDirectory() as folder:
        for task in tasks():
            if tables and task.name not in tables:
                continue
            test, output = split(task)[1], Path(folder, "mapped.parquet")
            print_row(task.name, "none", *figures(test, test.drop(columns="group")), "", "", "")
            for name in repairs or [*PEERS, *OURS, *(ON_ADULT if task.name == "Adult" else [])]:
                code = f"from benchmarks.comparison import repair; repair{task.name, name, str(output)}"
                peak = spent("-c", code)[1]
                mapped = pd.read_parquet(output)
                times = (f"{seconds:.1f}" for seconds in mapped.attrs["seconds"])
                print_row(task.name, name, *figures(test, mapped), *times, f"{peak:,.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tables", nargs="+", default=())
    parser.add_argument("--repairs", nargs="+", default=(), choices=[*PEERS, *OURS, *ON_ADULT])
    main(**vars(parser.parse_args()))

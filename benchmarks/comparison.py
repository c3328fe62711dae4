"""Every method and every peer on Adult by sex: fit on two thirds, map the rest, and attack the result."""

import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks.measuring import print_row, spent
from benchmarks.peers import PEERS
from fairmap.auditing.preparation import Tables, prepare
from fairmap.datasets import load_adult

ROLES = {"sensitive": "sex", "privileged": "Male"}


def split() -> tuple[pd.DataFrame, pd.DataFrame]:
    table = load_adult().drop(columns="income").sample(frac=1, random_state=0, ignore_index=True)
    return table[len(table) // 3 :], table[: len(table) // 3]


def repair(name: str, output: str) -> None:
    from fairmap.methods.registry import make_map

    train, test = split()
    start = time.perf_counter()
    if name in PEERS:
        mapped = PEERS[name](
            *(
                part
                for own in (train, test)
                for part in (own.drop(columns="sex"), (own["sex"] != "Male").to_numpy())
            )
        )
    else:
        mapped = make_map(name, **ROLES, random_state=0).fit(train).transform(test)
    mapped.attrs["seconds"] = time.perf_counter() - start
    mapped.to_parquet(output)


def main() -> None:
    from fairmap import audit
    from fairmap.auditing.metrics.attacks import attack
    from fairmap.auditing.metrics.cost import measure_cost
    from fairmap.methods.registry import METHODS
    from fairmap.table.learning import learn_groups
    from fairmap.table.roles import Roles
    from fairmap.table.table import Table

    test, times = Table(split()[1]), {}
    roles = Roles.resolve(test.header, ROLES)
    print_row(
        "Method",
        "BER",
        "BER, seeing traces",
        "Moved, protected",
        "Moved, privileged",
        "Seconds",
        "Peak MB",
        header=True,
    )
    raw = audit(test.frame, **ROLES).findings.protection.before.ber_by_attacker
    print_row("no repair", f"{min(raw['trees'], raw['linear']):.3f}", f"{raw['traces']:.3f}", 0, 0, "", "")
    with tempfile.TemporaryDirectory() as folder:
        for name in [*PEERS, *(method for method in METHODS if method != "score")]:
            peak = spent("-m", "benchmarks.comparison", name, output := Path(folder, "mapped.parquet"))[1]
            mapped = pd.read_parquet(output)
            data = prepare(Tables(test, Table(mapped), roles, learn_groups(test, roles))).data
            errors = attack(data, data.after, ["trees", "linear", "traces"])[0].ber_by_attacker
            cost, times[name] = measure_cost(data, data.after.values, []), mapped.attrs["seconds"]
            figures = (
                min(errors["trees"], errors["linear"]),
                errors["traces"],
                cost.protected.moved.value,
                cost.privileged.moved.value,
            )
            print_row(
                name if name in PEERS else f"`{name}`",
                *(f"{figure:.3f}" for figure in figures),
                f"{times[name]:.1f}",
                f"{peak:,.0f}",
            )
    for name in ("sequential", "barycenter"):
        print(f"\n`{name}` is {times['POT EMDTransport'] / times[name]:.1f} times as fast as EMDTransport.")


if __name__ == "__main__":
    repair(*sys.argv[1:])

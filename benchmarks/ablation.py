"""What each mechanism of the sequential map is worth: switch it off, and attack held-out rows of real tables.

    python -m benchmarks.ablation FOLDER [--tables NAME ...] [--mechanisms NAME ...]

FOLDER is laid out as for `benchmarks.field`. Each map is fitted on two thirds of the people.
"""

import argparse
from dataclasses import fields, replace
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed

from benchmarks.field import held_out_third, read_index, read_text, roles_of
from benchmarks.measuring import print_row
from fairmap import SequentialMap
from fairmap.auditing.attackers.models import small_models
from fairmap.auditing.data import AuditData
from fairmap.auditing.metrics.attacks import attack
from fairmap.auditing.pairing import PairedTables
from fairmap.auditing.prepared import PreparedTable
from fairmap.encoding.settings import Mechanism
from fairmap.encoding.variables import distances
from fairmap.messages import quietly
from fairmap.models.settings import FitSettings
from fairmap.table.table import Table

MECHANISMS = [field.name for field in fields(FitSettings) if isinstance(field.default, Mechanism)]


def map_without(mechanism: str) -> type[SequentialMap]:
    """A sequential map in which one of the `MECHANISMS` is switched off."""
    switched_off = replace(getattr(FitSettings(), mechanism), enabled=False)
    return type("AblatedMap", (SequentialMap,), {"fit_settings": FitSettings(**{mechanism: switched_off})})


def figures(held_out: pd.DataFrame, mapped: pd.DataFrame, whole: SequentialMap) -> dict[str, float]:
    """The audit's leak, the share of a protected group that it picks out, and the mean change of a protected value."""
    schema, original, written = whole.schema_, Table(held_out), Table(mapped)
    data = AuditData(
        PairedTables(PreparedTable(original, schema.roles, schema.groups, schema.columns), written)
    )
    with small_models():
        result = attack(data, data.written, ["linear", "traces"])[0]
    moved = distances(data.variables, data.before.values, data.written.values)
    return {
        "leak": result.chance - result.ber.value,
        "picked out": result.identified,
        "moved": moved[data.groups > 0].mean(),
    }


def ablate(folder: Path, entry: pd.Series, mechanisms: list[str]) -> dict[str, dict[str, float]]:
    """The figures with every mechanism, under the key "", and without each one that changes this table's rows."""
    table = read_text(folder / f"{entry.table}.csv.gz")
    is_held_out = held_out_third(table, entry)
    training, held_out = table[~is_held_out], table[is_held_out]
    with quietly():
        whole = SequentialMap(**roles_of(entry), random_state=0, allow_drift=True).fit(training)
        mapped = whole.transform(held_out)
        results = {"": figures(held_out, mapped, whole)}
        for mechanism in mechanisms:
            ablated = map_without(mechanism)(**whole.get_params()).fit(training).transform(held_out)
            if not ablated.equals(mapped):
                results[mechanism] = figures(held_out, ablated, whole)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--mechanisms", nargs="+", choices=MECHANISMS, default=MECHANISMS)
    args = parser.parse_args()
    index = read_index(args.folder)
    names = args.tables or list(index.table)
    results = Parallel(-1)(delayed(ablate)(args.folder, index.loc[name], args.mechanisms) for name in names)

    print_row("Without", "Tables changed", "Leak", "Picked out", "Moved", "Largest rise in leak", header=True)
    means = pd.DataFrame([result[""] for result in results]).mean()
    print_row("nothing", len(names), *(f"{mean:.3f}" for mean in means), "")
    for mechanism in args.mechanisms:
        changes = pd.DataFrame(
            pd.Series(result[mechanism], name=name) - pd.Series(result[""], name=name)
            for name, result in zip(names, results, strict=True)
            if mechanism in result
        ).reindex(columns=means.index)
        worst = f"{changes.leak.max():+.3f}, {changes.leak.idxmax()}" if len(changes) else ""
        print_row(
            f"`{mechanism}`", len(changes), *(f"{mean:+.3f}" for mean in changes.mean().fillna(0)), worst
        )


if __name__ == "__main__":
    main()

"""How many real tables each tool makes safe to publish, and how much it changes them.

    python -m benchmarks.field FOLDER [--tables NAME ...]

FOLDER holds NAME.csv.gz for each table, and an index.csv with the columns table, sensitive, privileged, label,
favourable and person. The last three may be blank. `person` names a column that links one person's rows.
"""

import argparse
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.measuring import print_row
from benchmarks.peers import PEERS
from fairmap import SequentialMap, run
from fairmap.auditing.data import AuditData
from fairmap.auditing.metrics.attacks import Attack, attack
from fairmap.auditing.pairing import PairedTables
from fairmap.auditing.prepared import PreparedTable
from fairmap.encoding.variables import distances
from fairmap.messages import quietly
from fairmap.table.learning import learn_groups
from fairmap.table.roles import Roles
from fairmap.table.table import Table

ATTACKERS = ("trees", "linear", "traces")
# A table hides the group if the attacker's balanced error is within _LEAK of chance, or within _STANDARD_ERRORS of it,
# and at most the share _PICKED_OUT of the protected people are identified with 95% precision.
_LEAK, _STANDARD_ERRORS, _PICKED_OUT = 0.05, 4, 0.03
# The peers need one-hot columns, so they are spared any text column with more values than this, such as a date.
_MOST_CATEGORIES = 50


def read_index(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "index.csv", dtype=str, keep_default_na=False).set_index("table", drop=False)


def read_text(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def roles_of(entry: pd.Series) -> dict[str, str | None]:
    """Return the keywords that a map is given for one row of the index."""
    return {role: entry[role] or None for role in ("sensitive", "privileged", "label", "favourable")}


def held_out_third(table: pd.DataFrame, entry: pd.Series) -> np.ndarray:
    """Return a mask of the rows of a random third of the people."""
    people = pd.factorize(table[entry.person])[0] if entry.person else np.arange(len(table))
    return (np.random.default_rng(0).random(people.max() + 1) < 1 / 3)[people]


def hides(result: Attack) -> bool:
    """Whether an attack on single rows failed, so that the table counts as hiding the group."""
    leak, standard_error = result.chance - result.ber.value, (result.ber.high - result.ber.low) / (2 * 1.96)
    return leak <= max(_LEAK, _STANDARD_ERRORS * standard_error) and result.identified <= _PICKED_OUT


def judged(
    original: pd.DataFrame, written: pd.DataFrame, sides: pd.Series, attackers: Sequence[str] = ATTACKERS
) -> dict[str, float]:
    """Attack the rows that are in both `written` and `sides`, and measure their change.

    `sides` holds "privileged" or "protected". All three are matched by their index.
    """
    rows, names = written.index.intersection(sides.index), [name for name in original if name in written]
    before, after = (
        Table(frame.reset_index(drop=True))
        for frame in (original.loc[rows, names].assign(side=sides[rows]), written.loc[rows, names])
    )
    roles = Roles.resolve(before.header, {"sensitive": "side", "privileged": "privileged"})
    data = AuditData(PairedTables(PreparedTable(before, roles, learn_groups(before, roles)), after))
    result = attack(data, data.after, attackers)[0]
    moved = distances(data.variables, data.before.values, data.after.values)
    return {
        "hidden": hides(result),
        "untouched": moved[~data.protected].mean() < 0.001,
        "ber": result.ber.value,
        "moved, protected": moved[data.protected].mean(),
        "moved, privileged": moved[~data.protected].mean(),
    }


def compare(folder: Path, entry: pd.Series) -> list[dict]:
    """Return each tool's figures on one table."""
    path = folder / f"{entry.table}.csv.gz"
    text = read_text(path)
    has_group = text[entry.sensitive] != ""
    protected = text[entry.sensitive] != entry.privileged
    sides = pd.Series(np.where(protected, "protected", "privileged"))[has_group]
    if entry.person:
        # One random row of each person is attacked, so that no attacker is tested on people that it was trained on.
        sides = sides.groupby(text[entry.person]).sample(random_state=0).sort_index()
    others = text.columns.difference([entry.sensitive, entry.person], sort=False)
    results = {}
    with quietly(), tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the peers' deprecation warnings
        run(path, SequentialMap(**roles_of(entry), random_state=0), scratch, keep_order=True)
        published = read_text(next(Path(scratch).glob("mapped.*")))
        columns = [name for name in others if name in published]
        results["`fairmap run --method sequential`"] = judged(text[columns], published, sides)

        typed = pd.read_csv(path).loc[has_group, columns]
        categories = typed.select_dtypes(exclude="number").nunique()
        typed = typed.drop(columns=categories.index[categories > _MOST_CATEGORIES])
        typed = typed.loc[:, typed.nunique() > 1]
        results["none"] = judged(typed, typed, sides)
        rows = typed.reset_index(drop=True), protected[has_group].to_numpy()
        for name, repair in PEERS.items():
            results[name] = judged(typed, repair(*rows, *rows).set_axis(typed.index), sides)

        is_new = held_out_third(text, entry)
        fitted = SequentialMap(**roles_of(entry), random_state=0, allow_drift=True).fit(text[~is_new])
        new = text[is_new & has_group]
        # A map that is saved for later rows carries the true label, which is therefore not attacked.
        features = [name for name in columns if name != entry.label]
        mapped = fitted.transform(new)
        results["a saved map, on new rows"] = judged(new[features], mapped, sides)
        results["the same, without `traces`"] = judged(new[features], mapped, sides, ATTACKERS[:2])
    return [{"table": entry.table, "tool": tool} | figures for tool, figures in results.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+")
    args = parser.parse_args()
    index = read_index(args.folder)
    tables = Parallel(-1)(
        delayed(compare)(args.folder, index.loc[name]) for name in args.tables or index.table
    )
    results = pd.DataFrame([row for rows in tables for row in rows])

    means = ["ber", "moved, protected", "moved, privileged"]
    print_row("Tool", "Hidden", "Hidden, privileged rows untouched", *means, header=True)
    for tool, own in results.groupby("tool", sort=False):
        counts = own["hidden"].sum(), (own["hidden"] & own["untouched"]).sum()
        print_row(tool, *counts, *(f"{own[name].mean():.3f}" for name in means))
    print()
    print(results.pivot(index="table", columns="tool", values="ber").round(3).to_string())
    print()
    for tool, own in results[~results["hidden"]].groupby("tool", sort=False):
        print(f"Not hidden by {tool}: {', '.join(own['table'])}")


if __name__ == "__main__":
    main()

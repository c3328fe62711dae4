"""How the default map's time and memory grow, each figure beside a reference from the same run."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from benchmarks.measuring import print_row, seconds, spent
from fairmap import SequentialMap, audit
from fairmap.datasets import load_adult

ROLES = {"sensitive": "sex", "privileged": "Male"}
COPY_CSV = "import pandas, sys; pandas.read_csv(sys.argv[1]).to_csv(sys.argv[2], index=False)"
_COPY_PARQUET = "import pyarrow.parquet as pq, sys; pq.write_table(pq.read_table(sys.argv[1]), sys.argv[2])"


def fit(table: pd.DataFrame, **roles) -> SequentialMap:
    return SequentialMap(**ROLES, **roles, random_state=0).fit(table)


def like_adult(adult: pd.DataFrame, rows: int, seed: int) -> pd.DataFrame:
    """Drawn with replacement, and with new weights, so that rows do not simply repeat."""
    table = adult.sample(rows, replace=True, random_state=seed, ignore_index=True)
    weights = table["fnlwgt"] + np.random.default_rng(seed).integers(-500, 500, rows)
    return table.assign(fnlwgt=weights.clip(adult["fnlwgt"].min(), adult["fnlwgt"].max()))


def widened(table: pd.DataFrame, columns: int) -> pd.DataFrame:
    """Further copies of the columns, each from another person of the same sex."""
    table = table.sort_values("sex", ignore_index=True)
    copies = (
        table.groupby("sex")
        .sample(frac=1, random_state=k)
        .drop(columns="sex")
        .reset_index(drop=True)
        .add_suffix(f" {k}")
        for k in range(columns // (table.shape[1] - 1) + 1)
    )
    wide = pd.concat([table["sex"], *copies], axis=1).iloc[:, : columns + 1]
    return wide.sample(frac=1, random_state=0, ignore_index=True)


def in_groups(table: pd.DataFrame, groups: int) -> pd.DataFrame:
    """Each sex is parted by lot."""
    lots = np.random.default_rng(0).integers(groups // 2, size=len(table))
    return table.assign(sex=table["sex"] + np.where(lots > 0, lots.astype(str), ""))


def compare(what: str, ours: float, reference: str, theirs: float, unit: str = "s") -> None:
    def written(value: float) -> str:
        return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"

    print_row(what, written(ours), reference, written(theirs), f"{ours / theirs:.2f}")


def fitting() -> None:
    adult = load_adult().drop(columns="income")
    print_row("Work", "Measured", "Reference", "Measured", "Ratio", header=True)

    def growth(what: str, work, tables, reference: str) -> None:
        small, large = (seconds(partial(work, table)) for table in tables)
        compare(what, large, reference, small)

    audited = partial(audit, **ROLES)
    growth(
        "Fit on 300,000 rows", fit, (like_adult(adult, rows, 0) for rows in (30_000, 300_000)), "30,000 rows"
    )
    growth("Fit on 300 columns, 3,000 rows", fit, (widened(adult[:3000], k) for k in (30, 300)), "30 columns")
    growth(
        "Fit on 2,000 columns, 1,000 rows",
        fit,
        (widened(adult[:1000], k) for k in (199, 1999)),
        "200 columns",
    )
    growth(
        "Audit of 300 columns, 1,500 rows",
        audited,
        (widened(adult[:1500], k) for k in (30, 300)),
        "30 columns",
    )
    growth(
        "Audit of 40 groups, 6,000 rows", audited, (in_groups(adult[:6000], k) for k in (4, 40)), "4 groups"
    )


def applying() -> None:
    adult = load_adult()
    fitted = fit(adult[:30_000], label="income", keep_rank=False)
    print_row("Work", "Measured", "Reference", "Measured", "Ratio", header=True)
    features, records = adult.drop(columns="income"), adult[-300:].to_dict("records")
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), list(features.select_dtypes(exclude="number"))),
        remainder="passthrough",
    )
    model = make_pipeline(encoder, HistGradientBoostingClassifier()).fit(features, adult["income"])
    ours, theirs = (
        seconds(lambda: list(map(fitted.transform, records))) / 300,
        seconds(partial(model.predict_proba, features[:1]), 300),
    )
    compare(
        "One record, as a dict",
        1000 * ours,
        "one-row `predict_proba` of a boosting pipeline",
        1000 * theirs,
        "ms",
    )
    with tempfile.TemporaryDirectory() as folder:
        saved, ranked, table, output = (Path(folder, name) for name in ("map", "ranked", "in.csv", "out.csv"))
        fitted.save(saved)
        fit(adult[:30_000], label="income").save(ranked)
        apply = partial(spent, "-m", "fairmap", "apply", "--force")
        adult[-1:].to_csv(table, index=False)
        runs = [(apply(saved, table, "-o", output)[0], spent("-c", "import pandas")[0]) for _ in range(5)]
        ours, theirs = np.min(runs, axis=0)
        compare("`apply`, one row", ours, "`import pandas`", theirs)

        rows, parquet = (
            like_adult(adult, 10**6, 1),
            [path.with_suffix(".parquet") for path in (table, output)],
        )
        rows.to_parquet(parquet[0])
        header, body = rows.to_csv(index=False).split("\n", 1)
        table.write_text(f"{header}\n{body}")
        million = apply(saved, table, "-o", output)
        copy = spent("-c", COPY_CSV, table, output)[0]
        compare("`apply`, a million rows, CSV to CSV", million[0], "pandas `read_csv` and `to_csv`", copy)
        compare("The same, keeping ranks", apply(ranked, table, "-o", output)[0], "pandas", copy)
        ours, theirs = apply(saved, parquet[0], "-o", parquet[1])[0], spent("-c", _COPY_PARQUET, *parquet)[0]
        compare(
            "`apply`, a million rows, Parquet to Parquet",
            ours,
            "pyarrow `read_table` and `write_table`",
            theirs,
        )
        with table.open("a") as file:
            file.writelines([body] * 9)
        ten_million = apply(saved, table, "-o", output)
        compare("`apply`, ten million rows, CSV to CSV", ten_million[0], "one million", million[0])
        compare("Its peak memory", ten_million[1], "one million", million[1], "MB")

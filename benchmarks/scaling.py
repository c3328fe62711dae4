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
from fairmap import SequentialMap
from fairmap.datasets import load_adult


def fit(table: pd.DataFrame) -> SequentialMap:
    return SequentialMap(sensitive="sex", privileged="Male", label="income", random_state=0).fit(table)


def like_adult(adult: pd.DataFrame, rows: int, seed: int) -> pd.DataFrame:
    """Drawn with replacement, and with new weights, so that rows do not simply repeat."""
    table = adult.sample(rows, replace=True, random_state=seed, ignore_index=True)
    weights = table["fnlwgt"] + np.random.default_rng(seed).integers(-500, 500, rows)
    return table.assign(fnlwgt=weights.clip(adult["fnlwgt"].min(), adult["fnlwgt"].max()))


def widened(table: pd.DataFrame, times: int) -> pd.DataFrame:
    """Further copies of the columns, each from another person of the same sex."""
    table = table.sort_values("sex", ignore_index=True)
    others = (
        table.groupby("sex").sample(frac=1, random_state=k).drop(columns=["sex", "income"])
        for k in range(1, times)
    )
    return pd.concat(
        [table, *(own.reset_index(drop=True).add_suffix(f" {k}") for k, own in enumerate(others))], axis=1
    )


def compare(what: str, ours: float, reference: str, theirs: float, unit: str = "s") -> None:
    print_row(what, f"{ours:,.3g} {unit}", reference, f"{theirs:,.3g} {unit}", f"{ours / theirs:.2f}")


def fitting() -> None:
    adult = load_adult()
    print_row("Work", "Measured", "Reference", "Measured", "Ratio", header=True)
    small, large = (like_adult(adult, rows, 0) for rows in (30_000, 300_000))
    base = seconds(partial(fit, small))
    compare("Fit on 300,000 rows", seconds(partial(fit, large)), "30,000 rows", base)
    compare("Fit on 130 columns", seconds(partial(fit, widened(small, 10))), "13 columns", base)


def applying() -> None:
    adult = load_adult()
    fitted = fit(adult[:30_000])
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
    ours, theirs = (
        min(spent(*words)[0] for _ in range(5))
        for words in (["-m", "fairmap", "--help"], ["-c", "import pandas"])
    )
    compare("`fairmap --help`", ours, "`import pandas`", theirs)

    with tempfile.TemporaryDirectory() as folder:
        saved, table, output = (Path(folder, name) for name in ("map", "in.csv", "out.csv"))
        fitted.save(saved)
        header, body = like_adult(adult, 10**6, 1).to_csv(index=False).split("\n", 1)
        table.write_text(f"{header}\n{body}")
        apply = partial(spent, "-m", "fairmap", "apply", saved, table, "-o", output, "--force")
        million = apply()
        copy = spent(
            "-c",
            "import pandas, sys; pandas.read_csv(sys.argv[1]).to_csv(sys.argv[2], index=False)",
            table,
            output,
        )
        compare("`apply`, a million rows, CSV to CSV", million[0], "pandas `read_csv` and `to_csv`", copy[0])
        with table.open("a") as file:
            file.writelines([body] * 9)
        ten_million = apply()
        compare("`apply`, ten million rows", ten_million[0], "one million", million[0])
        compare("Its peak memory", ten_million[1], "one million", million[1], "MB")

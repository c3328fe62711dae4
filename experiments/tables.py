"""The papers' tables, made from our results, with the published figures beside them."""

import pandas as pd

from experiments import published
from experiments.entries import DIVERGENCES
from experiments.folds import GAPS, TUNED
from experiments.setting import Task
from fairmap.table.learning import favourable_rows, learn_groups
from fairmap.table.roles import Roles
from fairmap.table.table import Table

_KEYS = ["table", "entry"]


def result_tables(tasks: dict[str, Task], results: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Return each table, by its heading."""
    trials, repairs = results["trials"], results["repairs"]
    folds = results["folds"].groupby(_KEYS, sort=False)
    means, deviations = folds.mean().reset_index(), folds.std().reset_index()
    diversities = ["diversity_all", "diversity_prot", "diversity_priv"]
    cases = results["use_cases"].groupby([*_KEYS, "use_case", "view", "group"], sort=False)
    rates = mean_and_deviation(cases[["accuracy", *GAPS, *GAPS.values()]]).reset_index()
    is_overall = rates["group"] == "all"
    return {
        "Table 2: the tables": pd.DataFrame([_description(*item) for item in tasks.items()]),
        "Table 4: the selected trade-offs": _selected_trade_offs(trials, results["repeated_trials"]),
        "The trials nearest to Table 4": _beside(
            _nearest_to_published(trials), published.SELECTED, "settings"
        ),
        "Every entry's selected trial": trials.loc[
            trials["selected"], [*_KEYS, *published.SELECTED, "settings"]
        ],
        "Table 5: cross-validation": _beside(means, published.CHECKED),
        "Table 6: diversity": means[[*_KEYS, *diversities]],
        "Table 7: seconds for a fit on Lipton, once compiled": results["times"],
        "Tables 9 and 10: standard deviations": deviations[[*_KEYS, *published.CHECKED, *diversities[1:]]],
        "Sinkhorn divergences of the mapped protected rows": means[[*_KEYS, *DIVERGENCES]],
        "Use cases": rates[is_overall].drop(columns=["group", *GAPS.values()]),
        "Use cases, by group": rates[~is_overall].drop(columns=list(GAPS)),
        "The watermark of a plain autoencoder": results["watermark"],
        "Partial repair": repairs[repairs["amount"].isin([0, 0.5, 0.8, 1])],
    }


def mean_and_deviation(folds: pd.api.typing.DataFrameGroupBy) -> pd.DataFrame:
    """Return the mean and the standard deviation over each set of folds, as text such as "0.412 ± 0.020"."""
    means = folds.mean()
    return (means.map("{:.3f}".format) + folds.std().map(" ± {:.3f}".format)).where(means.notna())


def _description(name: str, task: Task) -> dict:
    table = Table(task.frame)
    roles = Roles.resolve(table.header, task.roles)
    groups, good = learn_groups(table, roles), favourable_rows(table, roles)
    privileged = groups.assign(table) == 0
    shares = {
        "privileged share": privileged.mean(),
        "favourable": good.mean(),
        "favourable if privileged": good[privileged].mean(),
    }
    return {"table": name, "rows": len(table), "groups": len(groups)} | shares


def _beside(ours: pd.DataFrame, printed: dict, *more: str) -> pd.DataFrame:
    """Return our rows with the `printed` figures above them, table by table. `more` names further columns to keep."""
    theirs = pd.DataFrame(printed).assign(table=published.TABLES, entry="published")
    both = pd.concat([theirs[theirs["table"].isin(ours["table"])], ours])[[*_KEYS, *printed, *more]]
    return both.sort_values("table", key=lambda names: names.map(published.TABLES.index), kind="stable")


def _selected_trade_offs(trials: pd.DataFrame, repeated: pd.DataFrame) -> pd.DataFrame:
    """Return each selected trial's figures on the rows that selected it, and on the other quarters."""
    selecting = trials[trials["selected"] & trials["entry"].isin(TUNED)].assign(rows="selection quarter")
    others = mean_and_deviation(repeated.groupby(_KEYS, sort=False)[list(published.SELECTED)]).reset_index()
    both = pd.concat([selecting, others.assign(rows="other quarters")])
    in_order = both.sort_values("entry", key=lambda names: names.map(TUNED.index), kind="stable")
    return _beside(in_order, published.SELECTED, "rows")


def _nearest_to_published(trials: pd.DataFrame) -> pd.DataFrame:
    """Return each tuned entry's trial whose worst figure is furthest above the published point, or least below it."""
    trials = trials[trials["entry"].isin(TUNED)]
    printed = pd.DataFrame(published.SELECTED, published.TABLES).loc[trials["table"]].set_axis(trials.index)
    # Fidelity lies so near 1 that each figure counts as a share of the room that is left above the published one.
    ideal = pd.DataFrame({"fid_priv": 1, "ber": trials["chance"], "pc_prot": 1})
    worst = ((trials[list(printed)] - printed) / (ideal - printed)).min(axis=1)
    return trials.loc[worst.groupby([trials["table"], trials["entry"]], sort=False).idxmax()]

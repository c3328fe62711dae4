"""The experiments' results as Markdown tables and pictures."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from experiments import published
from experiments.setting import Task
from fairmap.report.drawing import colour
from fairmap.table.learning import favourable_rows, learn_groups
from fairmap.table.roles import Roles
from fairmap.table.table import Table

_DIVERGENCES = ["from_original_privileged", "from_mapped_privileged", "from_original_protected"]


def markdown(table: pd.DataFrame) -> str:
    def text(cell: object) -> str:
        return "" if pd.isna(cell) else f"{cell:.3f}" if isinstance(cell, float) else str(cell)

    rows = [list(table), ["---"] * table.shape[1], *table.astype(object).to_numpy()]
    return "\n".join("| " + " | ".join(map(text, row)) + " |" for row in rows)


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
    theirs = pd.DataFrame(printed).assign(table=published.TABLES, entry="published")
    both = pd.concat([theirs[theirs["table"].isin(ours["table"])], ours])[["table", "entry", *printed, *more]]
    return both.sort_values("table", key=lambda names: names.map(published.TABLES.index), kind="stable")


def _nearest_to_published(trials: pd.DataFrame) -> pd.DataFrame:
    """Each entry's trial that is furthest above the published point, or least below, on its worst figure."""
    printed = pd.DataFrame(published.SELECTED, published.TABLES).loc[trials["table"]].set_axis(trials.index)
    # Fidelity lies so near 1 that each figure counts as a share of the room that is left above it.
    ideal = pd.DataFrame({"fid_priv": 1, "ber": trials["chance"], "pc_prot": 1})
    worst = ((trials[list(printed)] - printed) / (ideal - printed)).min(axis=1)
    return trials.loc[worst.groupby([trials["table"], trials["entry"]], sort=False).idxmax()]


def sections(tasks: dict[str, Task], results: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    trials, folds, repairs = (
        results["trials"],
        results["folds"].groupby(["table", "entry"], sort=False),
        results["repairs"],
    )
    means, deviations = folds.mean().reset_index(), folds.std().reset_index()
    cases = results["use_cases"].groupby(["table", "entry", "use_case", "view"], sort=False)
    nearest = _nearest_to_published(trials[trials["entry"].isin(["FM paper, BER", "fm"])])
    spreads = ["diversity_all", "diversity_prot", "diversity_priv"]
    timed = trials[trials["table"] == "Lipton"].groupby("entry", sort=False, as_index=False)["seconds"].min()
    return {
        "Table 2: the tables": pd.DataFrame([_description(*item) for item in tasks.items()]),
        "Table 4: the selected trade-offs": _beside(trials[trials["selected"]], published.SELECTED),
        "The trials nearest to Table 4": _beside(nearest, published.SELECTED, "settings"),
        "Table 5: cross-validation": _beside(means, published.CHECKED),
        "Table 6: diversity": means[["table", "entry", *spreads]],
        "Table 7: seconds for a fit on Lipton, once compiled": timed,
        "Tables 9 and 10: standard deviations": deviations[
            ["table", "entry", *published.CHECKED, *spreads[1:]]
        ],
        "Sinkhorn divergences of the mapped protected rows": means[["table", "entry", *_DIVERGENCES]],
        "Use cases: means over the folds": cases.mean().reset_index(),
        "Use cases: standard deviations": cases.std().reset_index(),
        "The watermark of a plain autoencoder": results["watermark"],
        "Partial repair": repairs[repairs["amount"].isin([0, 0.5, 0.8, 1])],
    }


def draw_fronts(trials: pd.DataFrame, path: Path) -> None:
    tables, measures = list(trials["table"].unique()), ["ber", "ber_og", "pc_prot", _DIVERGENCES[0]]
    figure = Figure((3.2 * max(len(tables), 3), 10), layout="constrained")
    panels = figure.subplots(len(measures), len(tables), sharex="col", squeeze=False)
    for k, (entry, own) in enumerate(trials[trials["fm_front"]].sort_values("fid_priv").groupby("entry")):
        for table, column in zip(tables, panels.T, strict=True):
            for measure, axes in zip(measures, column, strict=True):
                rows = own[own["table"] == table]
                axes.plot(
                    rows["fid_priv"],
                    rows[measure],
                    "osD^v"[k % 5] + "-",
                    color=colour(k),
                    label=entry,
                    linewidth=0.7,
                )
                axes.set(ylabel=measure, title=table if measure == "ber" else "")
            column[-1].set_xlabel("fid_priv")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=6)
    figure.savefig(path, dpi=80)


def draw_repairs(repairs: pd.DataFrame, path: Path) -> None:
    cases = repairs.groupby(["table", "model"], sort=False)
    figure = Figure((10, 5), layout="constrained")
    for ((table, model), rows), (top, bottom) in zip(
        cases, figure.subplots(2, len(cases), sharex=True).T, strict=True
    ):
        for k, (kind, own) in enumerate(rows.groupby("partial", sort=False)):
            top.plot(own["amount"], own["impact"], color=colour(k), label=kind)
            top.fill_between(own["amount"], own["low"], own["high"], color=colour(k), alpha=0.15, linewidth=0)
            bottom.plot(own["amount"], own["error"], color=colour(k))
        top.set(title=f"{table}, {model}", ylabel="Disparate impact")
        bottom.set(xlabel="Amount", ylabel="Error")
    top.legend(frameon=False)
    figure.savefig(path, dpi=90)


def draw_watermark(rows: pd.DataFrame, path: Path) -> None:
    """Figure 22: how well the autoencoder's rows are told from real ones, against their fidelity."""
    figure = Figure((10, 3.2), layout="constrained")
    labels = {"accuracy": "Attacker's accuracy", "ber": "Balanced error", "mi": "Mutual information"}
    for (measure, label), axes in zip(labels.items(), figure.subplots(1, 3), strict=True):
        for k, (table, own) in enumerate(rows.sort_values("fidelity").groupby("table")):
            axes.plot(1 - own["fidelity"], own[measure], "o-", color=colour(k), label=table)
        axes.set(xlabel="1 - fidelity", ylabel=label)
        axes.set_xscale("symlog", linthresh=1e-6)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=90)

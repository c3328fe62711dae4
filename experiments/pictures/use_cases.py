"""A model's accuracy and fairness in the three use cases: Figures 11 to 14 and 35 to 42 of Fair Mapping."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.entries import PAPER
from experiments.folds import GAPS
from experiments.pictures.panels import LABELS, grid, with_legend
from fairmap.report.drawing import BEFORE, colour

_UNMAPPED = "unmapped"


def use_case_pictures(results: pd.DataFrame) -> dict[str, Figure]:
    """Return two pictures for each use case, by the name of its file: of all the rows, and of each group."""
    # Every entry is measured on the same unmapped rows, so the paper's entry stands for all of them.
    unmapped = results[(results["use_case"] == _UNMAPPED) & (results["entry"] == PAPER)].assign(bar=_UNMAPPED)
    pictures = {}
    for name, rows in results[results["use_case"] != _UNMAPPED].groupby("use_case"):
        # The paper shows its method in both views. Ours are shown as they are used, with every row mapped.
        shown = rows[(rows["entry"] == PAPER) | (rows["view"] == "rc")]
        views = shown["view"].map({"rc": "", "og": " (og)"})
        bars = pd.concat([unmapped, shown.assign(bar=shown["entry"] + views)])
        is_overall, file = bars["group"] == "all", name.replace(" ", "_")
        pictures[file] = _bar_grid(bars[is_overall], ["accuracy", *GAPS])
        pictures[f"{file}_by_group"] = _bar_grid(bars[~is_overall], ["accuracy", *GAPS.values()])
    return pictures


def _bar_grid(rows: pd.DataFrame, measures: list[str]) -> Figure:
    """Draw a column of panels for each table, and a row for each of the `measures`."""
    tables = list(rows["table"].unique())
    figure, panels = grid(len(measures), tables, sharex="col")
    for measure, row in zip(measures, panels, strict=True):
        row[0].set_ylabel(LABELS[measure])
        for table, axes in zip(tables, row, strict=True):
            _bars(axes, rows[rows["table"] == table], measure)
    return with_legend(figure, columns=6)


def _bars(axes: Axes, rows: pd.DataFrame, measure: str) -> None:
    """Draw a cluster of bars for each group: the mean over the folds, with its standard deviation as a line."""
    groups, bars = list(rows["group"].unique()), rows.groupby("bar", sort=False)
    width = 0.8 / len(bars)
    for k, (label, own) in enumerate(bars):
        summary = own.groupby("group")[measure].agg(["mean", "std"]).reindex(groups)
        places = np.arange(len(groups)) + (k - (len(bars) - 1) / 2) * width
        fill = BEFORE if label == _UNMAPPED else colour(k - 1)
        axes.bar(
            places, summary["mean"], width, yerr=summary["std"], color=fill, label=label, error_kw={"lw": 0.8}
        )
    axes.set_xticks(
        range(len(groups)), ["" if name == "all" else name.replace(" & ", "\n") for name in groups]
    )
    axes.set_ylim(bottom=0)

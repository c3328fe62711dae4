"""What mapping does to the rows themselves: Figures 10, 22 and 43 to 49 of Fair Mapping."""

import pandas as pd
from matplotlib.figure import Figure

from experiments.entries import PAPER
from experiments.pictures.panels import LABELS, grid, with_legend
from fairmap.report.drawing import colour


def categorical_damage(damage: pd.DataFrame) -> Figure:
    """Draw, as a box plot over the categorical columns, the share of each side's rows whose category changed."""
    tables, sides = list(damage["table"].unique()), ["privileged", "protected"]
    means = damage.groupby(["table", "entry", "column"], sort=False)[sides].mean()
    figure, panels = grid(len(sides), tables, sharex="col", sharey="row")
    for side, row in zip(sides, panels, strict=True):
        row[0].set_ylabel(f"Share of {side} rows\nwith another category")
        for table, axes in zip(tables, row, strict=True):
            shares = means[side][table].unstack("entry", sort=False)
            axes.boxplot(shares, positions=range(shares.shape[1]), manage_ticks=False, widths=0.5)
            axes.set_xticks(range(shares.shape[1]), list(shares))
    return figure


def two_dimensional_views(views: pd.DataFrame) -> Figure:
    """Draw a column for each table: its original rows, the paper's method in both views, and our default map."""
    views = views[views["quarter"] == views["quarter"].min()]
    original, mapped = ["x", "y"], ["mapped_x", "mapped_y"]
    # Each row of panels has a label, an entry, and the columns that place its privileged and its protected rows.
    layouts = [
        ("Original rows", PAPER, original, original),
        (f"{PAPER}, with the original\nprivileged rows", PAPER, original, mapped),
        (PAPER, PAPER, mapped, mapped),
        ("sequential", "sequential", mapped, mapped),
    ]
    tables = list(views["table"].unique())
    figure, panels = grid(len(layouts), tables, sharex="col", sharey="col")
    for (label, entry, *places), row in zip(layouts, panels, strict=True):
        row[0].set_ylabel(label)
        for table, axes in zip(tables, row, strict=True):
            rows = views[(views["table"] == table) & (views["entry"] == entry)]
            for k, side in enumerate(["privileged", "protected"]):
                points = rows.loc[rows["protected"] == bool(k), places[k]].to_numpy()
                axes.scatter(*points.T, s=9, alpha=0.6, linewidths=0, color=colour(k), label=side)
            axes.set(xticks=[], yticks=[])
    return with_legend(figure)


def watermark(attacks: pd.DataFrame) -> Figure:
    """Draw how well a plain autoencoder's rows are told from real ones, against their fidelity."""
    labels = {"accuracy": LABELS["sacc"], "ber": LABELS["ber"], "mi": LABELS["mi"]}
    figure, (panels,) = grid(1, list(labels.values()))
    for measure, axes in zip(labels, panels, strict=True):
        for k, (table, own) in enumerate(attacks.sort_values("fidelity").groupby("table")):
            axes.plot(1 - own["fidelity"], own[measure], "o-", color=colour(k), label=table)
        axes.set_xlabel("1 - fidelity")
        axes.set_xscale("symlog", linthresh=1e-6)
    return with_legend(figure)
